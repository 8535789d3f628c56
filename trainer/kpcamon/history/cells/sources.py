"""A path or a data frame → a Table. A file's format is told by its first bytes, not by its name."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from kpcamon.history.cells.columns import read_columns
from kpcamon.history.cells.frames import from_pandas, read_frame
from kpcamon.history.cells.table import Table
from kpcamon.history.layout import Layout
from kpcamon.history.text.delimited import read_delimited
from kpcamon.history.text.header import Header, data_rows
from kpcamon_agent.errors import InputError

BLOCK_BYTES = 8 << 20
# History packs about 5 to 1, and 100 to 1 if little changes. gzip can reach 1,000 to 1.
MAX_GZIP_RATIO = 500


def read_source(source: Any, position: int, layout: Layout, verbatim: Callable[[str], bool]) -> Table:
    if isinstance(source, str | os.PathLike):
        try:
            table = _read_file(Path(source), layout, verbatim)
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
        table = read_frame(where, source.lazy(), verbatim, layout.decimal)
    if not table.height:
        raise InputError(f"{table.name}: it has no rows of data; export a period that has some")
    return table


def _read_file(path: Path, layout: Layout, verbatim: Callable[[str], bool]) -> Table:
    where = str(path)
    plain: dict[int, str] = {}

    def text_table(header: Header, blocks: Iterable[pl.DataFrame], usual_mark: str | None) -> Table:
        rows = data_rows(where, header.names, blocks)
        columns = read_columns(header.names, rows, verbatim, layout.decimal, usual_mark, plain)
        return Table(where, len(columns[0].numbers[:]), columns, header.notes)

    with path.open("rb") as file:
        magic = file.peek(4)[:4]
        if magic == b"PAR1":
            return read_frame(where, pl.scan_parquet(path.absolute(), glob=False), verbatim, layout.decimal)
        if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from kpcamon.history.text.workbook import read_workbook

            header, cells = read_workbook(where, file.read(), layout.sheet)
            return text_table(header, [cells], "point")
        raw = (
            _unpacked(where, file) if magic[:2] == b"\x1f\x8b" else iter(lambda: file.read(BLOCK_BYTES), b"")
        )
        header, blocks, separator = read_delimited(where, raw, layout.encoding, plain)
        return text_table(header, blocks, {",": "point", ";": "comma"}.get(separator))


def _unpacked(where: str, file: io.BufferedReader) -> Iterator[bytes]:
    with gzip.open(file) as text:
        while block := text.read(BLOCK_BYTES):
            if file.seekable() and text.tell() > max(MAX_GZIP_RATIO * file.tell(), BLOCK_BYTES):
                raise InputError(
                    f"{where}: it unpacks to over {MAX_GZIP_RATIO} times its size, which is the limit; "
                    "if it really is history, unpack it first"
                )
            yield block
