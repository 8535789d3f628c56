"""An Excel workbook → a header and a block of text cells."""

import io
import re
import zipfile

import fastexcel
import polars as pl

from kpcamon.history import names
from kpcamon.history.text.header import HEAD_ROWS, Header, find_header
from kpcamon_agent.errors import InputError

MAX_UNPACKED_BYTES = 2 << 30
MAX_CELLS = 60_000_000  # a sheet is loaded as a full rectangle, however empty it is


def read_workbook(where: str, data: bytes, sheet: str | None) -> tuple[Header, pl.DataFrame]:
    try:
        if data.startswith(b"PK"):
            _check_size(where, data)
        cells = _cells(where, fastexcel.read_excel(data), sheet)
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise InputError(
            f"{where}: not a workbook that can be read; unpack it if it is an archive, "
            "or save it again as xlsx with no password"
        ) from None
    head = [[(cell or "").strip() for cell in row] for row in cells.head(HEAD_ROWS).iter_rows()]
    header = find_header(where, head)
    return header, cells.slice(len(header.above))


def _check_size(where: str, data: bytes) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        too_large = sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES
        for name in archive.namelist():
            if not too_large and name.startswith("xl/worksheets/"):
                with archive.open(name) as member:
                    corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', member.read(4096))
                if corner:
                    width = sum((letter - 64) * 26**i for i, letter in enumerate(corner[1][::-1]))
                    too_large = width * int(corner[2]) > MAX_CELLS
    if too_large:
        raise InputError(
            f"{where}: the workbook is past the limit of {MAX_UNPACKED_BYTES >> 30} GiB unpacked or "
            f"{MAX_CELLS:,} cells a sheet; save it as CSV"
        )


def _cells(where: str, book: fastexcel.ExcelReader, wanted: str | None) -> pl.DataFrame:
    titles = [title for title in book.sheet_names if not wanted or names.key(title) == names.key(wanted)]
    if wanted and not titles:
        raise InputError(
            f"{where}: no sheet is named {wanted!r}; {names.suggestion([wanted], book.sheet_names)}"
        )
    sheets = [book.load_sheet(title, header_row=None, dtypes="string") for title in titles]
    sizes = [sheet.height * sheet.width for sheet in sheets]
    if not any(sizes):
        raise InputError(f"{where}: the workbook is empty; export it again")
    # A cover or a sheet of notes is small beside the data.
    large = [sheet for sheet, size in zip(sheets, sizes, strict=True) if size * 10 > max(sizes)]
    if len(large) > 1:
        listed = names.listing(sheet.name for sheet in large)
        raise InputError(f"{where}: the sheets {listed} all hold data; choose one with --sheet")
    text = _text(large[0])
    # As text, a number is rounded to nine places, so those that lost digits are spelled again.
    exact = book.load_sheet(large[0].name, header_row=None, dtypes="float").to_polars()
    return pl.DataFrame(
        numbers.cast(pl.String).zip_with(
            (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False), cells
        )
        for cells, numbers in zip(text, exact, strict=True)
    )


def _text(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """An error cell comes empty. It is a status word, as it is when the sheet is saved as CSV."""
    batch, faults = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    rows: dict[tuple[int, str], list[int]] = {}
    for fault in faults.errors if faults else ():
        row, column = fault.offset_position
        rows.setdefault((column, "#N/A" if "Error(NA)" in fault.detail else "#ERROR"), []).append(row)
    for (column, word), some in rows.items():
        columns[column].scatter(some, word)
    return pl.DataFrame(columns)
