"""Reading history, up to an array of rows in time order, beside pandas doing the same."""

import gzip
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.table import Row, cpu_seconds, main
from kpcamon.history.layout import Layout
from kpcamon.history.reader import open_history

SENSORS = 52


def ours(path: Path) -> int:
    return sum(len(chunk.values) for chunk in open_history([path], Layout()).chunks())


def rival(read: Callable[[Path], pd.DataFrame], path: Path) -> int:
    frame = read(path)
    if "tag" in frame:
        return len(frame.pivot(index="time", columns="tag", values="value").to_numpy())
    return len(frame.set_index("time").sort_index().to_numpy())


def files(folder: Path, size: int) -> Iterator[tuple[str, Path, Callable[[Path], pd.DataFrame]]]:
    """Each file, with a pandas call that has been told its format."""
    values = np.random.default_rng(0).normal(100, 10, (size, SENSORS)).round(5)
    times = pl.Series("time", (np.arange(size) + 1_800_000_000) * 1000).cast(pl.Datetime("ms"))
    frame = pl.DataFrame(values, schema=[f"sensor_{i}" for i in range(SENSORS)]).insert_column(0, times)
    iso, european = "%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"
    csv = partial(pd.read_csv, parse_dates=["time"], date_format=iso)
    path, packed = folder / "history", folder / "history.gz"

    frame.write_csv(path, datetime_format=iso)
    yield f"wide CSV, {size:,} × {SENSORS}", path, csv
    with path.open("rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
        shutil.copyfileobj(source, target)
    yield f"gzip CSV, {size:,} × {SENSORS}", packed, csv
    frame.write_csv(path, separator=";", decimal_comma=True, datetime_format=european)
    yield (
        f"European CSV, {size:,} × {SENSORS}",
        path,
        partial(csv, sep=";", decimal=",", date_format=european),
    )
    long = frame.head(size // 10).unpivot(index="time", variable_name="tag").sort("time")
    long.write_csv(path, datetime_format=iso)
    yield f"long CSV, {len(long):,} readings", path, csv
    frame.write_parquet(path)
    yield f"Parquet, {size:,} × {SENSORS}", path, pd.read_parquet


def rows(quick: bool) -> Iterator[Row]:
    for size in (1000, 20_000 if quick else 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for name, path, read in files(Path(folder), size):
                assert ours(path) == rival(read, path)
                repeats = 3 if size > 100_000 else 5
                mine = cpu_seconds(partial(ours, path), repeats)
                theirs = cpu_seconds(partial(rival, read, path), repeats)
                yield Row(f"Read {name}", f"{mine:.3g} CPU s", f"pandas {theirs:.3g} CPU s")


if __name__ == "__main__":
    main(rows)
