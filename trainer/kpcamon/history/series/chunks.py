"""A history, ready to be read run by run in chunks of rows."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from kpcamon.history import names
from kpcamon.history.cells.table import Column, Rows
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Quality
from kpcamon.history.roles.series import Series
from kpcamon.history.series.runs import Strand
from kpcamon.history.series.values import Encoder, merge_equal_times
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Sensor, first_columns

TILE_ROWS = 1024


class Run(NamedTuple):
    name: str
    times: Floats  # of every row, rising


class Chunk(NamedTuple):
    run: int
    times: Floats  # (n,)
    values: Floats  # (n, C): NaN for an empty cell, BAD for a status word or bad quality
    target: Floats | None  # (n,): NaN where there is none
    labels: NDArray[np.object_] | None  # (n,) of str: "" where there is none


class Plan(NamedTuple):
    """What one series gives to a chunk."""

    encoders: list[tuple[int, Encoder]]  # each with its first column in `values`
    target: Encoder | None
    label: Column | None


@dataclass
class History:
    sensors: tuple[Sensor, ...]
    timed: bool  # if not, a row's time is its number in its run × the period
    runs: list[Run]
    absent: tuple[str, ...]  # sensors that were asked for and that no file has
    quality: Quality
    _strands: list[list[Strand]]
    _plans: dict[Series, Plan]
    zone: str = "UTC"  # in which to show its times: the one that was given, or else the last file's own
    units: dict[str, str] = field(default_factory=dict)  # by sensor, where it or the files have one

    @property
    def rows(self) -> int:
        return self.quality.rows

    def joined(self, runs: Sequence[int], start: float = -np.inf, end: float = np.inf) -> "History":
        """Those runs as one, from `start` until just before `end`."""
        times = np.unique(np.concatenate([self.runs[run].times for run in runs]))
        one = Run(self.runs[runs[0]].name, times[(times >= start) & (times < end)])
        strands = [strand for run in runs for strand in self._strands[run]]
        quality = msgspec.structs.replace(self.quality, rows=len(one.times))
        return replace(self, runs=[one], quality=quality, _strands=[strands])

    def chunks(self, rows: int = 65536) -> Iterator[Chunk]:
        """Run by run, in time order. Every call starts again, and every chunk has arrays of its own."""
        width = sum(len(sensor.columns) for sensor in self.sensors)
        targeted = any(plan.target for plan in self._plans.values())
        labelled = any(plan.label for plan in self._plans.values())
        for number, (run, strands) in enumerate(zip(self.runs, self._strands, strict=True)):
            for start in range(0, len(run.times), rows):
                times = run.times[start : start + rows].copy()
                target = np.full(len(times), np.nan) if targeted else None
                labels = np.full(len(times), "", object) if labelled else None
                chunk = Chunk(number, times, np.full((len(times), width), np.nan), target, labels)
                for strand in strands:
                    _fill(chunk, strand, self._plans[strand.series], len(strands) == 1)
                yield chunk
            following = {s.series.table for later in self._strands[number + 1 : number + 2] for s in later}
            for table in {strand.series.table for strand in strands} - following:
                table.release()

    def bursts(self, chunk: Chunk, sensor: Sensor) -> list[object]:
        """The samples behind a waveform's features: a list for each row that has one, else None."""
        found: list[object] = [None] * len(chunk.times)
        for strand in self._strands[chunk.run]:
            times, rows = _within(chunk, strand)
            for _, encoder in self._plans[strand.series].encoders:
                if encoder.sensor is sensor:
                    for row, burst in zip(
                        np.searchsorted(chunk.times, times), encoder.samples(rows), strict=True
                    ):
                        found[row] = burst or found[row]
        return found


def plan_chunks(
    series: list[Series], sensors: Sequence[Sensor], absent: tuple[str, ...], layout: Layout
) -> dict[Series, Plan]:
    places = {
        names.key(sensor.name): (first, sensor)
        for first, sensor in zip(first_columns(sensors).tolist(), sensors, strict=True)
        if sensor.name not in absent
    }
    plans = {}
    for one in series:
        columns = {names.key(name): column for name, column in one.columns.items()}
        used = sorted(
            ((*places[key], column) for key, column in columns.items() if key in places), key=lambda u: u[0]
        )
        target, label = (columns.get(names.key(name or "")) for name in (layout.target, layout.label))
        plans[one] = Plan(
            [(first, Encoder(sensor, one, column)) for first, sensor, column in used],
            Encoder(Sensor(target.name), one, target) if target else None,
            label,
        )
    return plans


def _within(chunk: Chunk, strand: Strand) -> tuple[Floats, Rows]:
    start = int(np.searchsorted(strand.times, chunk.times[0]))
    stop = int(np.searchsorted(strand.times, chunk.times[-1], side="right"))
    return strand.times[start:stop], strand.select(start, stop)


def _fill(chunk: Chunk, strand: Strand, plan: Plan, alone: bool) -> None:
    times, rows = _within(chunk, strand)
    if not len(times):
        return
    aligned = alone and len(times) == len(chunk.times)
    if plan.encoders:
        columns = [first + i for first, encoder in plan.encoders for i in range(encoder.width)]
        pieces = [encoder(rows) for _, encoder in plan.encoders]
        if aligned and len(columns) == chunk.values.shape[1]:
            _side_by_side(pieces, chunk.values)
        else:
            at, values = merge_equal_times(times, _side_by_side(pieces, np.empty((len(times), len(columns)))))
            cells = np.searchsorted(chunk.times, at)[:, None], columns
            chunk.values[cells] = np.where(np.isnan(values), chunk.values[cells], values)
    if plan.target and chunk.target is not None:
        at, values = merge_equal_times(times, plan.target(rows))
        known = np.isfinite(values[:, 0])
        chunk.target[np.searchsorted(chunk.times, at[known])] = values[known, 0]
    if plan.label and chunk.labels is not None:
        texts, index = plan.label.spelled(rows)
        labels = np.array(texts, object)[index]
        chunk.labels[np.searchsorted(chunk.times, times[labels != ""])] = labels[labels != ""]


def _side_by_side(pieces: list[Floats], out: Floats) -> Floats:
    """Columns → rows, a tile at a time, which keeps the writes in the cache."""
    for start, stop in itertools.pairwise(range(0, len(out) + TILE_ROWS, TILE_ROWS)):
        np.concatenate([piece[start:stop] for piece in pieces], axis=1, out=out[start:stop])
    return out
