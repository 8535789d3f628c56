"""Where the table is in a sheet of text: below titles, under a header and a units row, above footers."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import polars as pl

from kpcamon.history import names
from kpcamon_agent.core import units
from kpcamon_agent.errors import InputError

HEAD_ROWS = 200

_NUMBER = re.compile(r"[-+−(]?(\d+|\d{1,3}([,.'\s]\d{3})+)?([.,]\d+|\.)?(?<=[\d.])([eE][-+]?\d+)?\)?")
_TIME = re.compile(r"([^\W\d]{3,9},? ){0,2}\d+([-/.:, T]+(\d+|[^\W\d]{3,9})){1,7}\s?[-+\w:.]{0,9}")
_SURELY_TIME = re.compile(r"\d:\d\d|\d([-/.])\d\d?\1\d|\d\d \d\d \d{4}$|[^\W\d]{3}\W+\d\d|\d{8}[T ]\d{6}")
_ANNOTATION = r"^#(\s|$|group$|datatype$|default$)"  # comments, and InfluxDB's rows about its columns


class Header(NamedTuple):
    names: list[str]  # blank where there is none
    above: int  # rows above the first one of data
    notes: list[str]


def is_number(cell: str) -> bool:
    return len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) and cell != "."


def is_time(cell: str) -> bool:
    looks = len(cell) < 60 and _TIME.fullmatch(cell) and not is_number(cell)
    return bool(looks and _SURELY_TIME.search(cell))


def find_header(where: str, rows: Sequence[Sequence[str]]) -> Header:
    """Choose the header among the first rows, whose cells are stripped of blanks."""
    body = [row for row in rows if any(is_number(cell) or is_time(cell) for cell in row[:50])]
    if not body:
        first = next((i for i, row in enumerate(rows) if any(row)), None)
        if first is None:
            raise InputError(f"{where}: the file is empty; export it again")
        return Header(list(rows[first]), first + 1, [])
    sample = body[len(body) // 2 :][:20]
    width = max(map(len, sample))
    filled = min(sum(map(bool, row)) for row in sample)
    anchors, timed = _anchors(sample)

    heads: list[int] = []
    for index, row in enumerate(rows):
        if _is_data(row, anchors, timed):
            if sum(map(bool, row)) >= min(filled, 3):  # fewer is a line such as "Exported,2026-01-01"
                break
        elif any(row) and not re.match(_ANNOTATION, row[0]):
            heads.append(index)
    if not heads:
        note = f"no header, so the columns are named column_1 to column_{width}"
        return Header([""] * width, 0, [note])

    def merit(index: int) -> tuple[float, int, int]:
        blanks_above = sum(not any(row) for row in rows[: list(rows).index(rows[index])])
        return _merit(rows[index], width), blanks_above, -index

    best = max(heads, key=merit)
    if len(rows[best]) < width and any(any(row[len(rows[best]) :]) for row in sample):
        raise InputError(_too_long(where, rows[best], max(sample, key=len)))
    last = best
    while last + 1 in heads:
        last += 1
    skipped = [" ".join(filter(None, rows[index])) for index in heads if index != best and index <= last]
    notes = [f"skipped around the header: {names.listing(skipped, 3)}"] if skipped else []
    return Header(list(rows[best]), last + 1, notes)


def _anchors(sample: Sequence[Sequence[str]]) -> tuple[list[int], bool]:
    """The columns that tell data from headings: one of times, else those of numbers."""
    for test in (is_time, is_number):
        counts = Counter(i for row in sample for i, cell in enumerate(row[:200]) if test(cell))
        if common := sorted(i for i, count in counts.items() if 2 * count >= max(counts.values())):
            if test is is_number:
                return common, False
            if 2 * counts[common[0]] >= len(sample):
                return common[:1], True
    return [0], True


def _is_data(row: Sequence[str], anchors: list[int], timed: bool) -> bool:
    cells = [row[i] for i in anchors if i < len(row) and row[i]]
    if timed:
        return any(is_time(cell) or is_number(cell) for cell in cells)
    numbers = [cell for cell in row if is_number(cell)]
    counted = numbers == [str(i) for i in range(len(numbers))]  # pandas names columns 0, 1, 2, ...
    if counted and len(numbers) > 1:
        return False
    return 2 * sum(is_number(cell) or _is_measure(cell) for cell in cells) > len(cells)


def _is_measure(cell: str) -> bool:
    """A number with a unit, or a waveform."""
    match = re.fullmatch(r"-?\d[\d.,]*(\D.*)", cell)
    return cell == "[]" or bool(match and units.is_unit(match[1]))


def _merit(row: Sequence[str], width: int) -> float:
    """A header fills its row with distinct names, which titles, groups and units do not."""
    cells = [cell for cell in row[:width] if cell]
    unit_like = sum(cell[0] in "[(-" or units.is_unit(cell) for cell in cells)
    beyond = sum(map(bool, row[width:]))
    return len(cells) + len(set(cells)) - unit_like - beyond + 3 * any(map(names.names_time, cells))


def _too_long(where: str, header: Sequence[str], row: Sequence[str | None]) -> str:
    cells = names.listing((cell or "" for cell in row), 4)
    return (
        f"{where}: the row that starts {cells} has more cells than the header's {len(header)}; "
        "name every column, and put quotes around a cell that holds the separator"
    )


def data_rows(where: str, header: Sequence[str], blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Blocks without empty rows, comments and repeats of the header. No row may outrun the header."""
    marker = next((i for i, name in enumerate(header) if name and not is_number(name)), None)
    for block in blocks:
        for beyond in block.get_columns()[len(header) :]:
            if beyond.null_count() < len(block) and (full := beyond.str.strip_chars() != "").any():
                raise InputError(_too_long(where, header, block.filter(full).cast(pl.String).row(0)))
        block = block[:, : len(header)]
        first = block.to_series()
        skip = _is_blank(first)
        for cells in block if skip.any() else ():
            skip &= _is_blank(cells)
            if not skip.any():
                break
        if first.dtype == pl.String and first.str.starts_with("#").any():
            skip |= first.str.contains(_ANNOTATION).fill_null(False)
        if marker is not None and (cells := block.to_series(marker)).dtype == pl.String:
            again = cells.str.contains(header[marker], literal=True).fill_null(False)
            if again.any():
                again &= cells.str.strip_chars(" \ufeff") == header[marker]
                _check_repeats(where, header, block.filter(again & ~skip).cast(pl.String))
                skip |= again
        yield block.filter(~skip) if skip.any() else block


def _is_blank(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_null()


def _check_repeats(where: str, header: Sequence[str], repeats: pl.DataFrame) -> None:
    for row in repeats.unique().iter_rows():
        if [(cell or "").strip(" \ufeff") for cell in row] != list(header):
            raise InputError(
                f"{where}: a second table starts with other columns ({names.listing(filter(None, row))}); "
                "save each table as a file of its own"
            )
