"""A path or a data frame → tables. A file's format is told by its first bytes, not by its name."""

import gzip
import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.columns import TableReader
from kpcamon.history.cells.frames import from_pandas, read_frame
from kpcamon.history.cells.table import CellTable
from kpcamon.history.layout import Layout
from kpcamon.history.text.delimited import parse_block, read_delimited
from kpcamon.history.text.header import ANNOTATION, Header, Row, has_values, is_number
from kpcamon_agent.errors import InputError

BLOCK_BYTES = 8 << 20
# History packs about 5 to 1, and 100 to 1 if little changes. gzip can reach 1,000 to 1.
MAX_GZIP_RATIO = 500

Block = TypeVar("Block")


class NoRows(InputError):
    """The source has a header and nothing under it."""


def read_source(source: Any, position: int, layout: Layout, as_text: bool = False) -> list[CellTable]:
    """One table, as a rule. `as_text` leaves every cell as it was written, for `Column.spelled`."""
    times = ",".join(layout.time_columns).split(",") + layout.time_columns if layout.time_format else []
    keys = {names.key(name) for name in (layout.run, layout.label, *layout.tag, *times) if name}

    def verbatim(name: str) -> bool:
        """Tells the columns in which 007 is not 7."""
        if layout.time_format and not layout.time and names.names_time(name):
            return True
        return as_text or names.key(name) in keys or names.names_offset(name)

    if isinstance(source, str | os.PathLike):
        try:
            tables = _read_file(Path(source), layout, verbatim)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{source}: the gzip data is damaged or cut short; copy it again") from None
        except OSError as error:
            raise InputError(f"{source}: {error.strerror or error}") from None
    else:
        where = f"data frame {position + 1}"
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            source = from_pandas(where, source)
        if not isinstance(source, pl.DataFrame | pl.LazyFrame):
            raise InputError(
                f"history is a path or a pandas or polars data frame, not {type(source).__name__}"
            )
        tables = [read_frame(where, source.lazy(), verbatim, layout.decimal)]
    if not any(table.height for table in tables):
        raise NoRows(f"{tables[0].name}: it has no rows of data; export a period that has some")
    return [table for table in tables if table.height]


def _read_file(path: Path, layout: Layout, verbatim: Callable[[str], bool]) -> list[CellTable]:
    where = str(path)
    reader = partial(TableReader, verbatim=verbatim, decimal=layout.decimal, usual_mark="point")
    with path.open("rb") as file:
        magic = file.peek(4)[:4]
        if magic == b"PAR1":
            return [read_frame(where, pl.scan_parquet(path.absolute(), glob=False), verbatim, layout.decimal)]
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from kpcamon.history.text.workbook import read_workbook

            header, cells = read_workbook(where, file.read(), layout.sheet)
            tables = _read_sections(where, header, [cells], lambda cells, _width, _plain: cells, reader)
            return [replace(table, typed=True) for table in tables]
        if magic[:2] == b"\x1f\x8b":
            raw = _unpacked(where, file)
            rows = 0
        else:
            first = file.read(BLOCK_BYTES)
            raw = itertools.chain([first], iter(lambda: file.read(BLOCK_BYTES), b""))
            rows = int(1.25 * first.count(b"\n") * os.fstat(file.fileno()).st_size / (len(first) or 1))
        header, blocks, separator = read_delimited(where, raw, layout.encoding)
        reader = partial(reader, usual_mark={",": "point", ";": "comma"}.get(separator), expected_rows=rows)
        return _read_sections(where, header, blocks, partial(parse_block, where, separator), reader)


def _unpacked(where: str, file: io.BufferedReader) -> Iterator[bytes]:
    with gzip.open(file) as text:
        while block := text.read(BLOCK_BYTES):
            if file.seekable() and text.tell() > max(MAX_GZIP_RATIO * file.tell(), BLOCK_BYTES):
                raise InputError(
                    f"{where}: it unpacks to over {MAX_GZIP_RATIO} times its size, which is the limit; "
                    "if it really is history, unpack it first"
                )
            yield block


def _read_sections(
    where: str,
    header: Header,
    blocks: Iterable[Block],
    parse: Callable[[Block, int, dict[int, str]], pl.DataFrame],
    new_reader: Callable[[Row], TableReader],
) -> list[CellTable]:
    """The rows below a header → tables. A header with other columns, further down, starts another table.

    `parse` cuts a block into cells, given the width and the plain columns of the table that it goes on.
    """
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
    width = len(reader.names)
    first = block.to_series()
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
