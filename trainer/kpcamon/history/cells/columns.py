"""Text cells → numbers and words, block by block, so that a file is never held as text."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import Column, column_name, distinct
from kpcamon_agent.core import units
from kpcamon_agent.core.numerals import MINUS, NUMBER, SIGN, THOUSANDS

# A thousand and more under one decimal mark, and a little over one under the other.
_EITHER = rf"^{SIGN} *[1-9][0-9]{{0,2}}[.,][0-9]{{3}}(?:[^0-9.,eE]|$)"
_SURE = re.compile(r"-?[0-9]+[.,](?:[0-9]{1,2}|[0-9]{4,})(?:e[-+]?[0-9]+)?")
_OTHER = {"point": "comma", "comma": "point"}
_ASK = "say which is the decimal mark with --decimal point or --decimal comma"


class TableReader:
    """Reads blocks of text cells. A column whose name is `verbatim` holds names, even ones like 007.

    A column's decimal mark is `decimal` if given, else the one that its own cells prove, else the one
    that most other columns prove, else the `usual_mark` of the format.
    """

    def __init__(
        self,
        header: Sequence[str],
        verbatim: Callable[[str], bool],
        decimal: str | None,
        usual_mark: str | None,
        expected_rows: int = 0,
    ) -> None:
        self.names = header
        self.usual_mark = usual_mark
        self.height = 0
        self.readers = [_ColumnReader(name, verbatim(name), decimal, expected_rows) for name in header]

    @property
    def plain(self) -> dict[int, str]:
        """The mark of each column that has held only plain numbers. Its cells may be added as numbers."""
        return {i: r.mark for i, r in enumerate(self.readers) if r.mark and r.plain and self.height}

    def add(self, block: pl.DataFrame) -> None:
        pairs = list(zip(self.readers, block.get_columns(), strict=False))  # a block may have spare columns
        for reader, cells in pairs:
            if not reader.mark and not reader.verbatim:
                reader.mark = _proven_mark(cells)
        votes = Counter(reader.mark for reader in self.readers if reader.mark)
        for reader, cells in pairs:
            reader.mark = reader.mark or max(votes, key=votes.__getitem__, default=None)
            reader.add(cells, self.usual_mark)
        self.height += len(block)

    def columns(self) -> list[Column]:
        return [reader.column(position) for position, reader in enumerate(self.readers)]


def _proven_mark(cells: pl.Series) -> str | None:
    """The mark of the first cell that is a number under one mark only. That is nearly always an early one."""
    first = next(iter(cells.head(1)), None) or ""
    if _SURE.fullmatch(first):
        return "point" if "." in first else "comma"
    for some in (cells.head(16), cells):
        marked = _plain(some.filter(some.str.contains("[.,]")))
        if marked.is_empty():
            continue
        point, comma = (marked.str.contains(NUMBER[mark]).to_numpy() for mark in ("point", "comma"))
        if (point != comma).any():
            return "point" if point[(point != comma).argmax()] else "comma"
    return None


def _plain(text: pl.Series) -> pl.Series:
    return _normal(text, "NFKC").str.strip_chars()


def _normal(text: pl.Series, form: Literal["NFC", "NFKC"]) -> pl.Series:
    is_ascii = text.str.len_bytes().sum() == text.str.len_chars().sum()
    return text if is_ascii else text.str.normalize(form)


def _all_times(text: pl.Series) -> bool:
    return text.str.contains(":", literal=True).all()


def _is_unit(suffix: str, numbers: int, all_whole: bool) -> bool:
    """A unit follows many different numbers. In a state, such as `2 running` or `1A`, the word does not."""
    if numbers >= 5 and suffix.startswith(" "):
        return True
    letter = len(suffix) == 1 and suffix.isalpha()
    return not suffix or (units.is_unit(suffix) and not (letter and all_whole and numbers < 5))


class _ColumnReader:
    def __init__(self, name: str, verbatim: bool, mark: str | None, expected_rows: int) -> None:
        self.name = name
        self.verbatim = verbatim
        self.mark = mark
        self.expected_rows = expected_rows
        self.doubt: str | None = None
        self.plain = not verbatim
        self.height = 0
        self.numbers = np.empty(0)  # with room to grow, and only as far as the last cell that has a number
        self.numbered = 0
        self.codes: list[tuple[int, np.ndarray]] = []  # for each block with words, after its first row
        self.words = pl.Series([""])
        self.repeats = False  # its times come again
        self.units: set[str] = set()

    def add(self, cells: pl.Series, usual_mark: str | None) -> None:
        if not self.mark and not self.verbatim:
            self._settle_mark(cells, usual_mark)
        numbers = self._quick_numbers(cells)
        if numbers.null_count() == cells.null_count():
            values = numbers.to_numpy()
        else:
            self.plain = False
            values = numbers.to_numpy(writable=True)
            self._add_rest(cells, (numbers.is_null() & cells.is_not_null()).arg_true().to_numpy(), values)
        if numbers.null_count() < len(cells) or not np.isnan(values).all():
            self._add_numbers(values)
        self.height += len(cells)

    def _add_numbers(self, values: np.ndarray) -> None:
        end = self.height + len(values)
        if end > len(self.numbers):  # room that is never written takes no memory
            earlier = self.numbers[: self.numbered]
            self.numbers = np.empty(self.expected_rows if end <= self.expected_rows else 2 * end)
            self.numbers[: self.numbered] = earlier
        self.numbers[self.numbered : self.height] = np.nan
        self.numbers[self.height : end] = values
        self.numbered = end

    def _settle_mark(self, cells: pl.Series, usual_mark: str | None) -> None:
        """Nothing in the file proves a mark. A column of nothing but 12.345 was written to three places."""
        text = _plain(cells.drop_nulls())
        either = text.filter(text.str.contains(_EITHER))
        either = either.filter(either.str.contains(NUMBER["point"]))
        if either.is_empty():
            return
        self.mark = "comma" if "," in either[0] else "point"
        has_whole = text.str.contains(r"^-?[1-9][0-9]{0,2}$").any()
        if usual_mark == "point" == self.mark:
            return
        if has_whole or (self.mark == "comma" and usual_mark != "comma"):
            self.doubt = f"has {either[0]!r}, which can be read in two ways; {_ASK}"

    def _quick_numbers(self, cells: pl.Series) -> pl.Series:
        if cells.dtype == pl.Float64:
            return cells
        if self.verbatim or (not self.plain and _all_times(cells)):
            return cells.clear(len(cells)).cast(pl.Float64)
        if self.mark == "comma":  # a point is left for the slow path to judge
            cells = cells.str.replace(".", "_", literal=True).str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count() + len(cells) // 2:  # perhaps padded
            numbers = cells.str.strip_chars().cast(pl.Float64, strict=False)
            self.plain = False
        return numbers

    def _add_rest(self, cells: pl.Series, rows: np.ndarray, values: np.ndarray) -> None:
        """Cells that are no plain numbers. Each distinct one is looked at once."""
        rest = cells if len(rows) == len(cells) else cells.gather(rows)
        times = _all_times(rest)
        # Times that are all new need no search for repeats. A long table has its times again for each tag.
        unrepeated = times and rest.head(64).is_unique().all() and not self._times_repeat(rest)
        words, index = (rest, np.arange(len(rest))) if unrepeated else distinct(rest)
        words = _normal(words.str.strip_chars(" \t\r\n\0\xa0\u3000"), "NFC")
        if words.str.starts_with("'").any():
            words = words.str.replace(names.QUOTED_VALUE, "$1").str.replace(names.APOSTROPHE, "$1")
        if not self.verbatim and not times:
            numbers, words = self._spelled_numbers(words)
            values[rows] = numbers[index]
            words, again = distinct(words)
            index = again[index]
        if (words != "").any():
            self._add_words(words, index, rows, len(cells))

    def _add_words(self, words: pl.Series, index: np.ndarray, rows: np.ndarray, height: int) -> None:
        """`index` says which of the words each of these `rows` of the block has."""
        places = np.where((words == "").to_numpy(), 0, -1)
        if self.repeats and len(self.words) < 4 * height:  # beyond that, the search takes too long
            known = self.words.is_first_distinct().arg_true().cast(pl.Int64)
            places = words.replace_strict(self.words.gather(known), known, default=-1).to_numpy(writable=True)
        new = places < 0
        places[new] = len(self.words) + np.arange(new.sum())
        self.words.append(words.filter(new))
        codes = np.zeros(height, np.min_scalar_type(len(self.words)))
        codes[rows] = places[index]
        self.codes.append((self.height, codes))

    def _times_repeat(self, times: pl.Series) -> bool:
        """Whether the file's first time has come again."""
        self.repeats = self.repeats or (len(self.words) > 1 and bool((times == self.words[1]).any()))
        return self.repeats

    def _spelled_numbers(self, words: pl.Series) -> tuple[np.ndarray, pl.Series]:
        """Numbers with thousands marks, another minus or a unit, and what is left of each word."""
        mark = self.mark or "point"
        text = _plain(words)
        numbers = np.full(len(words), np.nan)
        fits = text.str.contains(NUMBER[mark])
        contrary = text.filter(~fits & text.str.contains(NUMBER[_OTHER[mark]]))
        if len(contrary):
            self.doubt = f"has {contrary[0]!r} among numbers with a decimal {mark}; use one mark throughout"
        if not fits.any():
            return numbers, words
        digits, unit = pl.col("digits"), pl.col("unit").fill_null("")
        negative = pl.col("sign").is_in(MINUS) | (pl.col("after") == "-")
        size = (
            digits.str.replace_all(THOUSANDS[mark], "").str.replace(",", ".", literal=True).cast(pl.Float64)
        )
        found = (
            text.filter(fits)
            .str.extract_groups(NUMBER[mark])
            .struct.unnest()
            .select(number=pl.when(negative).then(-size).otherwise(size), unit=unit, row=fits.arg_true())
        )
        kinds = found.group_by("unit").agg(pl.len(), whole=(pl.col("number") % 1 == 0).all())
        self.units.update(suffix for suffix, *seen in kinds.iter_rows() if _is_unit(suffix, *seen))
        found = found.filter(pl.col("unit").is_in(list(self.units)))
        numbers[found["row"].to_numpy()] = found["number"].to_numpy()
        return numbers, words.clone().scatter(found["row"], found["unit"])

    def column(self, position: int) -> Column:
        codes = np.zeros(self.height, np.min_scalar_type(len(self.words))) if self.codes else None
        while codes is not None and self.codes:
            start, some = self.codes.pop()
            codes[start : start + len(some)] = some
        name, named = column_name(self.name, position)
        numbers = np.broadcast_to(np.nan, self.height)  # a column of words needs no room for numbers
        if self.numbered:
            self._add_numbers(np.empty(0))
            numbers = self.numbers[: self.height]
        return Column(name, numbers, codes, self.words, named=named, doubt=self.doubt)
