"""The rows below a header → tables. A header with other columns, further down, starts another table."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.columns import TableReader
from kpcamon.history.cells.table import CellTable
from kpcamon.history.text.header import ANNOTATION, Header, Row, has_values, is_number
from kpcamon_agent.errors import InputError

Block = TypeVar("Block")


def read_sections(
    where: str,
    header: Header,
    blocks: Iterable[Block],
    parse: Callable[[Block, int, dict[int, str]], pl.DataFrame],
    new_reader: Callable[[Row], TableReader],
) -> list[CellTable]:
    """`parse` cuts a block into cells, given the width and the plain columns of the table that it goes on."""
    current = _trimmed(header.written)
    readers = {current: new_reader(header.names)}
    marker = max((name for name in current if name and not is_number(name)), key=names.names_time, default="")
    for block in blocks:
        cells = parse(block, len(readers[current].names), readers[current].plain)
        again = pl.repeat(False, len(cells), eager=True)
        for column in [column for column in cells[:, :12] if marker and column.dtype == pl.String]:
            if column.str.contains(marker, literal=True).any():
                again |= (column.str.strip_chars(" \ufeff") == marker).fill_null(False)
        start = 0
        found = cells.filter(again).cast(pl.String).iter_rows() if again.any() else ()
        for row, titles in zip(again.arg_true(), map(_trimmed, found), strict=True):
            if titles not in readers and has_values(titles):
                again[row] = False
            elif titles != current:
                cells = cells.cast(pl.String)
                _add_rows(where, readers[current], cells[start:row], again[start:row])
                start, current = row, titles
                readers.setdefault(titles, new_reader(titles))
        _add_rows(where, readers[current], cells[start:], again[start:])
    return [CellTable(where, r.height, r.columns(), header.notes, header.above) for r in readers.values()]


def _trimmed(row: Iterable[str | None]) -> tuple[str, ...]:
    cells = [(cell or "").strip(" \ufeff") for cell in row]
    return tuple(cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)])


def _add_rows(where: str, reader: TableReader, block: pl.DataFrame, headers: pl.Series) -> None:
    """All but headers, empty rows and comments. No row may outrun the header."""
    width, first = len(reader.names), block.to_series()
    skip = _is_blank(first)
    for cells in block if skip.any() else ():
        skip &= _is_blank(cells)
        if not skip.any():
            break
    if first.dtype == pl.String and first.str.starts_with("#").any():
        skip |= first.str.contains(f"{ANNOTATION}|^#$").fill_null(False)
    block = block.filter(~skip) if (skip := skip | headers).any() else block
    for beyond in block[:, width:] if block.width > width else ():
        if beyond.null_count() < len(block) and (full := ~_is_blank(beyond)).any():
            row = names.listing(_trimmed(block.filter(full).cast(pl.String).row(0)), 4)
            raise InputError(
                f"{where}: the row that starts {row} has more cells than the header's {width}; "
                "name every column, and put quotes around a cell that holds the separator"
            )
    reader.add(block)


def _is_blank(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(r"\S").fill_null(False) if cells.dtype == pl.String else cells.is_null()
