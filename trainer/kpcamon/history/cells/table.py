"""One table of a file, or a frame, in memory, whatever its format, before any column has a role."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kpcamon.history import names
from kpcamon.history.arrays import Numbers, Rows
from kpcamon_agent.core.arrays import Bools, Ints
from kpcamon_agent.errors import InputError

_WHOLE = r"^(?:(-?\d+)\.0+|NaN)$"  # 7.0 is 7, and NaN is nothing


@dataclass(eq=False)
class Column:
    """Each cell is a number, a word, a number with a word (its unit), or neither (empty).

    Words are kept once and referred to by code, so a few status words cost a column one byte a row, and
    work on text is done for each distinct word, not for each cell.
    """

    name: str
    numbers: Numbers  # NaN where a cell has none
    codes: NDArray[np.integer] | None = None  # into `words`; 0 where a cell has none
    words: pl.Series = field(default_factory=lambda: pl.Series([""]))  # may repeat
    bursts: pl.LazyFrame | None = None  # a column of lists
    clock: Literal["wall", "utc", "day"] | None = None  # typed as times: seconds since 1970, or midnight
    zone: str | None = None  # that such a column was saved with
    named: bool = True
    doubt: str | None = None  # why `numbers` cannot be trusted; an error only if they are used

    def trusted(self, where: str) -> Numbers:
        if self.doubt:
            raise InputError(f"{where}: column {self.name!r} {self.doubt}")
        return self.numbers

    def filled(self, rows: Rows = slice(None)) -> Bools:
        numbers = ~np.isnan(self.numbers[rows])
        return numbers if self.codes is None else numbers | (self.codes[rows] > 0)

    def copied(self, rows: Ints) -> "Column":
        codes = None if self.codes is None else self.codes[rows]
        bursts = None if self.bursts is None else self.bursts.select(pl.first().gather(rows)).collect().lazy()
        return replace(self, numbers=self.numbers[rows], codes=codes, bursts=bursts)

    def mostly_numbers(self) -> bool:
        return self.codes is None or bool(2 * np.isfinite(self.numbers[:]).sum() > self.filled().sum())

    def numbers_rows(self) -> bool:
        numbers = self.numbers[:]
        return bool(
            2 * np.count_nonzero(np.diff(numbers) == 1) >= len(numbers) and not (numbers % 1 > 0).any()
        )

    def texts(self, rows: Rows = slice(None)) -> pl.Series:
        texts, index = self.spelled(rows)
        return pl.Series(texts, dtype=pl.String).gather(index)

    def spelled(self, rows: Rows) -> tuple[list[str], Ints]:
        """Cells as names (of runs, tags or labels): the distinct texts, and the index of each row's."""
        if self.codes is not None and np.isnan(self.numbers[rows]).all():
            used = pl.Series(self.codes[rows]).unique(maintain_order=True).to_numpy()
            text, again = distinct(self.words.gather(used).str.replace(_WHOLE, "$1"))
            places = np.zeros(len(self.words), np.int32)
            places[used] = again
            return text.to_list(), places[self.codes[rows]]
        numbers = pl.Series(self.numbers[rows], nan_to_null=True)
        if self.codes is None:
            some, index = distinct(numbers)
            text = some.cast(pl.String).fill_null("")
        else:
            text, index = distinct(
                numbers.cast(pl.String).fill_null("") + self.words.gather(self.codes[rows])
            )
        text, again = distinct(text.str.replace(_WHOLE, "$1"))
        return text.to_list(), again[index]


def _nothing_to_release() -> None:
    """Unlike a lambda, this can be pickled."""


@dataclass(eq=False)
class CellTable:
    name: str
    height: int
    columns: list[Column]
    notes: list[str] = field(default_factory=list)
    above: Sequence[Sequence[str]] = ()  # the rows of a text file that stand above the data
    release: Callable[[], None] = _nothing_to_release  # lets go of whatever can be read again
    typed: bool = False  # it is from a workbook or a frame, in which a date is the same as its midnight
    date_order: str | None = None  # of day and month, once its dates have proved it

    def find(self, *wanted: str) -> Column | None:
        """The column with the first of these names that any has."""
        by_key = {names.key(column.name): column for column in reversed(self.columns)}
        return next((by_key[key] for key in map(names.key, wanted) if key in by_key), None)

    def require(self, option: str, name: str) -> Column:
        if column := self.find(name):
            return column
        raise names.no_such_column(self.name, option, name, (column.name for column in self.columns))


def distinct(series: pl.Series) -> tuple[pl.Series, Ints]:
    """The distinct values in order of first appearance, and the index of each element among them."""
    values = series.unique(maintain_order=True)
    if series.dtype == pl.String and not series.has_nulls():
        return values, series.cast(pl.Enum(values)).to_physical().cast(pl.Int64).to_numpy()
    index = series.replace_strict(values, pl.Series(np.arange(len(values))), return_dtype=pl.Int64)
    return values, index.to_numpy()


def column_name(name: str, position: int) -> tuple[str, bool]:
    """A column's name, and whether it had one of its own."""
    name = re.sub(names.APOSTROPHE, r"\1", names.tidy(name))
    if not name or name.startswith(("Unnamed: ", "__index_level_")):  # what pandas calls a nameless one
        return f"column_{position + 1}", False
    return name, True
