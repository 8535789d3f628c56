"""A path or a data frame → tables. A file's format is told by its first bytes, not by its name."""

import gzip
import io
import itertools
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.columns import TableReader
from kpcamon.history.cells.frames import from_pandas, read_frame
from kpcamon.history.cells.sections import read_sections
from kpcamon.history.cells.table import CellTable
from kpcamon.history.layout import Layout
from kpcamon.history.text.delimited import parse_block, read_delimited
from kpcamon_agent.errors import InputError

BLOCK_BYTES = 8 << 20
# History packs about 5 to 1, and 100 to 1 if little changes. gzip can reach 1,000 to 1.
MAX_GZIP_RATIO = 500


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
        raise InputError(f"{tables[0].name}: it has no rows of data; export a period that has some")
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
            tables = read_sections(where, header, [cells], lambda cells, _width, _plain: cells, reader)
            return [replace(table, typed=True) for table in tables]
        if magic[:2] == b"\x1f\x8b":
            raw, rows = _unpacked(where, file), 0
        else:
            first = file.read(BLOCK_BYTES)
            raw = itertools.chain([first], iter(lambda: file.read(BLOCK_BYTES), b""))
            rows = int(1.25 * first.count(b"\n") * os.fstat(file.fileno()).st_size / (len(first) or 1))
        header, blocks, separator = read_delimited(where, raw, layout.encoding)
        reader = partial(reader, usual_mark={",": "point", ";": "comma"}.get(separator), expected_rows=rows)
        return read_sections(where, header, blocks, partial(parse_block, where, separator), reader)


def _unpacked(where: str, file: io.BufferedReader) -> Iterator[bytes]:
    with gzip.open(file) as text:
        while block := text.read(BLOCK_BYTES):
            if file.seekable() and text.tell() > max(MAX_GZIP_RATIO * file.tell(), BLOCK_BYTES):
                raise InputError(
                    f"{where}: it unpacks to over {MAX_GZIP_RATIO} times its size, which is the limit; "
                    "if it really is history, unpack it first"
                )
            yield block
