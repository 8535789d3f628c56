"""The trainer's commands on long and short histories, each as a process of its own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from benchmarks.machines import swing
from benchmarks.table import Cost, Row, command, main

SENSORS, PART = 52, 500_000


def plant(rows: int) -> Iterator[pl.DataFrame]:
    """52 sensors that bend around three loads, a row a second."""
    rng = np.random.default_rng(0)
    mixing, offsets = rng.standard_normal((3, SENSORS)), rng.uniform(10, 500, SENSORS)
    loads = np.column_stack([swing(rng, memory, rows) for memory in (30, 100, 300)])
    for start in range(0, rows, PART):
        bent = np.tanh(loads[start : start + PART] @ mixing / 2)
        values = (offsets + 20 * bent + rng.standard_normal(bent.shape)).round(4)
        times = pl.Series("time", (1_800_000_000 + start + np.arange(len(values))) * 1000).cast(
            pl.Datetime("ms")
        )
        yield pl.DataFrame(values, schema=[f"sensor_{i}" for i in range(SENSORS)]).insert_column(0, times)


def told(cost: Cost) -> str:
    return f"{cost.cpu:.3g} CPU s ({cost.wall:.3g} s), {cost.peak:,.0f} MiB"


def rows(quick: bool) -> Iterator[Row]:
    count = 50_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        csv, parquet, model, scores = (Path(name, each) for each in ("h.csv", "h.parquet", "m.onnx", "s.csv"))
        pl.concat(plant(count)).write_csv(csv)
        train = command("train", csv, "-o", model)
        yield Row(f"`train`, CSV of {count:,} × 52", told(train))
        replay = command("replay", model, csv, "-o", scores)
        rate = count / replay.cpu
        yield Row("`replay`, the same file", f"{rate:,.0f} rows per CPU-second")

        with pq.ParquetWriter(parquet, next(plant(1)).to_arrow().schema) as writer:
            for part in plant(10 * count):
                writer.write_table(part.to_arrow(), row_group_size=100_000)
        longer = command("train", parquet, "-o", model)
        yield Row(f"`train`, Parquet of {10 * count:,} × 52", told(longer))

        next(plant(1000)).write_csv(csv)
        yield Row("`train`, 1,000 × 52", told(command("train", csv, "-o", model)))
        yield Row("`replay`, 1,000 × 52", told(command("replay", model, csv, "-o", scores)))
        yield Row("`inspect`", told(command("inspect", model)))
        yield Row("`--help`", told(command("--help")))


if __name__ == "__main__":
    main(rows)
