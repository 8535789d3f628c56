"""Typed tables: Parquet files, and polars and pandas frames."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from kpcamon.history.arrays import Rows
from kpcamon.history.cells.columns import TableReader
from kpcamon.history.cells.table import CellTable, Column, column_name
from kpcamon.history.names import check_width
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.errors import InputError

WINDOW_CELLS = 16_000_000
FEW_COLUMNS = 3  # a long table's, in which every tag's rows span the file


class _Stretch:
    """The stretch of a frame's numeric columns that was last asked for, so that a file can exceed memory.

    Rows asked for in rising or falling order are read once. Shuffled rows span the file, and load all of it.
    """

    def __init__(self, where: str, frame: pl.LazyFrame, names: list[str], height: int) -> None:
        self.where = where
        self.frame = frame.select(pl.col(names).cast(pl.Float64))
        self.height = height
        whole = len(names) <= FEW_COLUMNS or len(names) * height <= 4 * WINDOW_CELLS
        self.length = height if whole else WINDOW_CELLS // len(names)
        self.start = self.stop = 0
        self.arrays: dict[str, Floats] = {}

    def take(self, name: str, rows: Rows) -> Floats:
        start, stop = rows.indices(self.height)[:2] if isinstance(rows, slice) else _span(rows)
        if stop <= start:
            return np.empty(0)
        if start < self.start or stop > self.stop:
            if stop - start == self.height > self.length:  # a whole column: the time, the run or the tag
                return collect(self.where, self.frame.select(name)).to_series().to_numpy()[rows]
            self._load(start, stop)
        if isinstance(rows, slice):
            return self.arrays[name][start - self.start : stop - self.start]
        return self.arrays[name][rows - self.start]

    def release(self) -> None:
        self.start = 0
        self.stop = 0
        self.arrays = {}

    def _load(self, start: int, stop: int) -> None:
        spare = max(self.length - (stop - start), 0)
        if stop - start > 2 * self.length:
            start = 0
            stop = self.height
        elif start < self.start:
            start = max(start - spare, 0)
        self.start = start
        self.stop = min(max(stop, start + self.length), self.height)
        self.arrays = {}  # let go of the old stretch first
        frame = collect(self.where, self.frame.slice(self.start, self.stop - self.start))
        self.arrays = {name: frame.drop_in_place(name).to_numpy() for name in frame.columns}


class _Stored:
    def __init__(self, window: _Stretch, name: str) -> None:
        self.window = window
        self.name = name

    def __getitem__(self, rows: Rows) -> Floats:
        return self.window.take(self.name, rows)


def _span(rows: np.ndarray) -> tuple[int, int]:
    return (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)


@contextmanager
def damage_reported(where: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{where}: the file is damaged ({cause}); export it again") from None


def collect(where: str, frame: pl.LazyFrame) -> pl.DataFrame:
    with damage_reported(where):
        return frame.collect()


def read_frame(
    where: str, frame: pl.LazyFrame, verbatim: Callable[[str], bool], decimal: str | None
) -> CellTable:
    schema = collect(where, frame.head(0)).schema
    check_width(where, len(schema))
    height = collect(where, frame.select(pl.len())).item()
    # Plain names, since polars takes one such as ^a$ or * for a pattern.
    frame = frame.rename({name: str(i) for i, name in enumerate(schema)})
    numeric = [
        str(i) for i, (name, kind) in enumerate(schema.items()) if kind.is_numeric() and not verbatim(name)
    ]
    window = _Stretch(where, frame, numeric, height)
    table = CellTable(where, height, [], release=window.release, typed=True)
    for position, (title, kind) in enumerate(schema.items()):
        name, named = column_name(title, position)
        if kind.is_numeric() and not verbatim(title):
            table.columns.append(Column(name, _Stored(window, str(position)), named=named))
            continue
        one = frame.select(str(position))
        if isinstance(kind, pl.List | pl.Array):
            column = Column(name, np.full(height, np.nan), bursts=one)
        elif isinstance(kind, pl.Datetime | pl.Date | pl.Duration) and not verbatim(title):
            column = _temporal(name, collect(where, one).to_series())
        elif isinstance(kind, pl.Struct | pl.Binary | pl.Object):
            table.notes.append(f"column {name!r} is of type {kind.base_type()}, which is not read")
            continue
        else:
            reader = TableReader([title], verbatim, decimal, "point")
            for block in collect(where, one.cast(pl.String)).iter_slices(1_000_000):
                reader.add(block)
            (column,) = reader.columns()
        column.name = name
        column.named = named
        table.columns.append(column)
    return table


def _temporal(name: str, series: pl.Series) -> Column:
    if series.dtype == pl.Duration:
        return Column(name, series.dt.total_microseconds().to_numpy() / 1e6)
    zone = series.dtype.time_zone if isinstance(series.dtype, pl.Datetime) else None
    return Column(name, series.dt.epoch("us").to_numpy() / 1e6, clock="utc" if zone else "wall", zone=zone)


def from_pandas(where: str, frame: Any) -> pl.DataFrame:
    """An index of times, or one with a name, becomes a column."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    kept = [index for index in levels if index.name is not None or index.dtype.kind in "MmO"]
    titles = [str(index.name or ("time" if index.dtype.kind in "Mm" else "")) for index in kept]
    titles += [
        " ".join(map(str, title)) if isinstance(title, tuple) else str(title) for title in frame.columns
    ]
    series = [index.to_series() for index in kept] + [values for _, values in frame.items()]
    columns: dict[str, pl.Series] = {}
    for title, values in zip(titles, series, strict=True):
        while title in columns:  # polars wants distinct names; blanks are trimmed again later
            title += " "
        columns[title] = _from_pandas_series(values)
    if not columns:
        raise InputError(f"{where}: it has no columns")
    return pl.DataFrame(columns)


def _from_pandas_series(values: Any) -> pl.Series:
    if values.dtype.name.startswith("period"):
        values = values.dt.to_timestamp()
    if getattr(values.dtype, "tz", None):  # polars knows zones by name only
        values = values.dt.tz_convert("UTC")
    try:
        return pl.Series(pl.from_pandas(values))
    except (TypeError, ValueError, pl.exceptions.PolarsError):  # numbers and status words in one column
        return pl.Series(pl.from_pandas(values.astype("string")))
