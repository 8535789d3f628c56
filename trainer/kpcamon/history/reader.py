"""Open history files and data frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kpcamon.history.layout import Layout
from kpcamon.history.quality import Quality
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Sensor


class Run(NamedTuple):
    name: str
    times: Floats


class Chunk(NamedTuple):
    run: int
    times: Floats
    values: Floats
    target: Floats | None
    labels: Any


@dataclass
class History:
    sensors: tuple[Sensor, ...]
    rows: int
    timed: bool
    runs: list[Run]
    absent: tuple[str, ...]
    quality: Quality
    _whole: list[Chunk]

    def chunks(self, rows: int = 65536) -> Iterator[Chunk]:
        for run, *arrays in self._whole:
            for start in range(0, len(arrays[0]), rows):
                yield Chunk(run, *(a if a is None else a[start : start + rows] for a in arrays))


def open_history(sources: Sequence[Any], layout: Layout, sensors: Sequence[Sensor] | None = None) -> History:
    runs, whole, timed, absent = [], [], False, ()
    for source in sources:
        if isinstance(source, str | Path):
            with Path(source).open("rb") as file:
                separator = ";" if b";" in file.readline() else ","
            table = pl.read_csv(source, separator=separator, try_parse_dates=True, infer_schema_length=5000)
        else:
            table = source if isinstance(source, pl.DataFrame) else pl.from_pandas(source, include_index=True)
        time = layout.time or next((n for n, kind in table.schema.items() if kind == pl.Datetime), None)
        timed = time is not None
        roles = {time, layout.run, layout.target, layout.label, *layout.ignore}
        sensors = sensors or [Sensor(n) for n, k in table.schema.items() if k.is_numeric() and n not in roles]
        absent = tuple(sensor.name for sensor in sensors if sensor.name not in table.columns)
        table = table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in absent)
        for part in table.partition_by(layout.run) if layout.run else [table]:
            times = np.arange(len(part)) * float(layout.period or 1)
            if time:
                part = part.sort(time)
                scale = 1e6 if part[time].dtype == pl.Datetime else 1
                column = part[time].dt.epoch("us") if scale > 1 else part[time]
                times = column.to_numpy() / scale
            values = part.select(pl.col(s.name).cast(pl.Float64) for s in sensors).to_numpy(order="c")
            target = part[layout.target].cast(pl.Float64).to_numpy() if layout.target else None
            labels = part[layout.label].cast(pl.String).fill_null("").to_numpy() if layout.label else None
            whole.append(Chunk(len(runs), times, values, target, labels))
            runs.append(Run(str(len(runs)), times))
    rows = sum(len(run.times) for run in runs)
    return History(tuple(sensors or ()), rows, timed, runs, absent, Quality(rows=rows), whole)
