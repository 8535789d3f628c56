"""CSV and its relatives → a header and blocks of text cells."""

import codecs
import contextlib
import csv
import itertools
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from kpcamon.history.names import QUOTED_VALUE, check_width
from kpcamon.history.text.header import HEAD_ROWS, Header, find_header, is_number, is_time
from kpcamon_agent.errors import InputError

MAX_ROW_BYTES = 64 << 20
SPARE_COLUMNS = 32  # how much wider than the one before it a table in the same file can be
SEPARATORS = "\t;|, "
# With more to choose from, a short header's "°C" is too often taken for Korean or Arabic.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251", "cp932", "gb18030"]
_QUOTED_VALUE = re.compile(QUOTED_VALUE)
# Web tools save these under the name .xls or .csv.
_OTHER_FORMATS = {
    "an XML spreadsheet or other XML": rb"<(\?xml|workbook)",
    "a web page": rb"<(!doctype|html|head|meta|style|div|table)\b|mime-version",
    "JSON": rb'(\[\s*)?\{\s*"',
}


def read_delimited(
    where: str, raw: Iterator[bytes], encoding: str | None
) -> tuple[Header, Iterator[bytes], str]:
    """The header, blocks of whole rows below it, and the separator."""
    notes: list[str] = []
    blocks = _whole_rows(where, _as_utf8(where, raw, encoding, notes))
    first = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    if first.count(0, 0, 4096) > min(len(first), 4096) // 4 or re.search(rb"[\x01-\x08]", first[:4096]):
        raise InputError(f"{where}: not a table; save it as CSV, Parquet or xlsx")
    for kind, start in _OTHER_FORMATS.items():
        if re.match(start, first[:4096].lstrip(), re.IGNORECASE):
            raise InputError(f"{where}: it is {kind}; open it in a spreadsheet and save it as xlsx or CSV")
    hint = re.match(rb'"?sep=([\t -~])"?[,;\t]*\n', first, re.IGNORECASE)
    lines = first[hint.end() if hint else 0 :].split(b"\n", HEAD_ROWS)
    head = [_outline(line) for line in lines[:HEAD_ROWS]]
    separator = hint[1].decode() if hint else max(SEPARATORS, key=lambda s: _values(where, head, s))
    rows, ends = _split(where, head, separator)
    check_width(where, max(map(len, rows), default=0))
    header = find_header(where, rows)
    # The head goes first, by itself, so that the plain columns are known for all the rest.
    body = [b"\n".join(lines[ends[len(header.above)] : HEAD_ROWS]) + b"\n", *lines[HEAD_ROWS:]]
    if body[0].count(b'"') % 2:
        body = [b"".join(body)]
    notes += header.notes
    return header._replace(notes=notes), itertools.chain(body, blocks), separator


def _whole_rows(where: str, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Cut at line ends, but not at one inside quotes."""
    held = b""
    for block, following in itertools.pairwise(itertools.chain(blocks, [None])):
        assert block is not None
        if len(held) + (block.find(b"\n") + 1 or len(block)) > MAX_ROW_BYTES:
            limit = f"{MAX_ROW_BYTES >> 20} MiB"
            raise InputError(f"{where}: a row is longer than {limit}; look for a quote that is never closed")
        if following is None:
            yield held + block
        elif (end := block.rfind(b"\n") + 1) and b'"' not in held and b'"' not in block:
            yield held + memoryview(block)[:end]  # the usual case, with one copy
            held = block[end:]
        else:
            held += block
            end = held.rfind(b"\n") + 1
            odd = _is_quoted(held) and held.count(b'"', 0, end) % 2
            while odd and end:
                start = held.rfind(b"\n", 0, end - 1) + 1
                odd = (odd + held.count(b'"', start, end)) % 2
                end = start
            if end:
                yield held[:end]
                held = held[end:]


def _is_quoted(block: bytes) -> bool:
    """A quote opens a cell somewhere. Otherwise any that there are mean inches."""
    first = block.find(b'"')
    return first == 0 or (first > 0 and bool(re.compile(rb'[\n\t;|, ]"').search(block, first - 1)))


def _outline(line: bytes) -> str:
    """A line of the head, without the bulk of its waveforms or the # that numpy puts before a header."""
    text = line.decode(errors="replace").removeprefix("# ").replace("\0", "")
    return re.sub(r"\[[-+\d.,eE ]{64,}\]", "[]", text) + "\n"


def _split(where: str, lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows of cells, and how many lines the first 0, 1, 2, ... rows take."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    ends = [0]
    try:
        for row in reader:
            rows.append([_QUOTED_VALUE.sub(r"\1", cell.strip()) for cell in row])
            ends.append(reader.line_num)
    except csv.Error:  # an overlong cell, which a wrong separator gives too
        if not rows and separator == ",":
            raise InputError(f"{where}: the first line is no row of a table; save it as CSV") from None
    return rows, ends


def _values(where: str, head: list[str], separator: str) -> float:
    """How many numbers and times a separator sets free. Blanks also cut up dates, so they count for less."""
    lines = [line[:2000] for line in head if line.strip()]
    rows, _ = _split(where, lines[len(lines) // 2 :][:12], separator)
    values = sum(is_number(cell) or is_time(cell) for row in rows for cell in row)
    if separator == " ":  # and nothing under a header such as time,kind
        return 0 if re.fullmatch(r"\S+[,;]\S+\s*", "".join(lines[:1])) else 0.45 * values
    return values + 0.5 * all(len(row) > 1 for row in rows) + 0.5 * (separator in "".join(lines[:1]))


def parse_block(where: str, separator: str, block: bytes, width: int, plain: dict[int, str]) -> pl.DataFrame:
    """Cells as text, or perhaps as numbers in `plain` columns. Spare columns catch rows that are too long."""
    cells = _parse(where, block, separator, width + 1, plain)
    if cells.to_series(width).null_count() < len(cells):
        return _parse(where, block, separator, width + SPARE_COLUMNS, plain)
    return cells


def _parse(where: str, block: bytes, separator: str, width: int, plain: dict[int, str]) -> pl.DataFrame:
    quoted = _is_quoted(block)
    if separator == " ":
        block = b"\n".join(b" ".join(line.split()) for line in block.split(b"\n"))
    elif quoted and (b' "' in block or b'" ' in block):
        mark = re.escape(separator.encode())
        block = re.sub(rb'(?m)(?:^|(?<=%s)) *("(?:[^"]|"")*+") *(?=%s|$)' % (mark, mark), rb"\1", block)
    read = partial(
        pl.read_csv,
        block,
        has_header=False,
        separator=separator,
        quote_char='"' if quoted else None,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    if len(marks := set(plain.values())) == 1 and (marks == {"point"} or separator != ","):
        with contextlib.suppress(pl.exceptions.PolarsError):
            schema = {str(i): pl.Float64 if i in plain else pl.String for i in range(width)}
            cells = read(schema=schema, decimal_comma="comma" in marks)
            if "point" in marks or _points_are_all_in_text(block, cells):
                return cells
    try:
        return read(schema={str(i): pl.String for i in range(width)})
    except pl.exceptions.PolarsError:
        stray = next((line for line in block.split(b"\n") if line.count(b'"') % 2), b"")[:60]
        place = f" in the row that starts {stray.decode(errors='replace')!r}" if stray else ""
        raise InputError(f"{where}: a quote is out of place{place}; close it, or double it") from None


def _points_are_all_in_text(block: bytes, cells: pl.DataFrame) -> bool:
    """Even with decimal commas, polars reads 1.234 as a little over one."""
    texts = (column for column in cells if column.dtype == pl.String)
    points = np.count_nonzero(np.frombuffer(block, np.uint8) == ord("."))
    return bool(points == sum(text.str.count_matches(".", literal=True).sum() for text in texts))


def _as_utf8(where: str, raw: Iterator[bytes], encoding: str | None, notes: list[str]) -> Iterator[bytes]:
    """The text with \\n for line ends. ASCII needs no decoding, and most history is nothing else."""
    decoder = None
    for block in raw:
        if decoder is None and (encoding or not block.isascii() or b"\0" in block[:4]):
            try:
                decoder = codecs.getincrementaldecoder(encoding or _detect(block, notes))("replace")
                "".encode(encoding or "ascii")
            except LookupError:
                raise InputError(f"{where}: {encoding!r} is no encoding; try utf-8 or cp1252") from None
        text = decoder.decode(block).encode(errors="replace") if decoder else block
        # A \r\n that is cut in two makes an empty row, and those are skipped.
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _detect(block: bytes, notes: list[str]) -> str:
    """chardet judges by language, so it gets the header's foreign words, without the figures around them."""
    import chardet

    line = next(line for line in block.splitlines() if re.search(rb"[^\x01-\x7f]", line))
    words = b" ".join(word for word in re.split(rb"[\s,;]", line) if not word.isascii())
    found = chardet.detect(words or line, include_encodings=ENCODINGS)["encoding"] or "utf-8"
    if not found.lower().startswith("utf"):
        notes.append(f"the text is read as {found}; if a name is garbled, give --encoding")
    return found
