"""Bad input gives one line that names the file and the remedy, never a crash."""

import argparse
import gzip
import io
import random
import subprocess
import sys

import polars as pl
import pytest
import xlsxwriter

from kpcamon.history.cells import sources
from kpcamon.history.layout import Layout, add_arguments
from kpcamon.history.text import delimited, workbook
from kpcamon_agent.errors import InputError

CLEAN = "time,Flow,Mode\n" + "".join(f"2026-03-14 10:0{i}:00,{i}.5,auto\n" for i in range(9))


def xlsx(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        for name, cells in sheets.items():
            sheet = book.add_worksheet(name)
            for place, value in cells.items():
                sheet.write(place, value)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pl.read_csv(CLEAN.encode()).write_parquet(file)
    return file.getvalue()


TWO_SHEETS = xlsx(May={"A1": "a", "A2": 1.5}, June={"A1": "a", "A2": 2.5})
FILES = {
    "empty": ("", "is empty"),
    "blank": ("\n \n", "is empty"),
    "header only": ("time,a\n", "no rows of data"),
    "times only": ("time\n2026-03-14 10:00\n", "no column holds"),
    "long row": (CLEAN.replace("1.5", "1,5"), "'2026-03-14 10:01:00', '1', '5'.* more cells"),
    "unquoted decimal commas": ("Flow\n1,5\n2,5\n", "more cells"),
    "open quote": (CLEAN.replace("1.5", '"1.5'), "quote is out of place.*10:01"),
    "one name twice": ("a,A\n1,2\n", "'a' stands twice"),
    "two tables with no time": ("a,b\n1,2\nb,a\n3,4\n", "second table"),
    "long with no time": ("tag,value\na,1\nb,2\n", "--time"),
    "long with tags left out": ("time,tag,value\n1,a,1\n2,,2\n", "row 2 of the data has no tag"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x01\x02" + bytes(range(256)), "not a table"),
    "XML named xls": ('<?xml version="1.0"?>\n<Workbook>\n', "XML spreadsheet.*save it as xlsx or CSV"),
    "HTML named xls": ("<html><table><tr><td>1</td></tr>\n", "a web page"),
    "JSON": ('[{"time": 1, "a": 2}]', "it is JSON"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-20], "cut short"),
    "gzip bomb": (gzip.compress(b"1,2\n" * 9_000_000), "over 500 times"),
    "cut parquet": (parquet()[:-20], "damaged"),
    "cut workbook": (TWO_SHEETS[:-200], "not a workbook"),
    "two sheets": (TWO_SHEETS, "'May', 'June' all hold data; choose one with --sheet"),
    "a cell in the far corner": (xlsx(Data={"A1": "a", "XFD1048576": 1}), "past the limit"),
    "too many columns": ("1," * 30_000, "limit is 20,000"),
}


@pytest.mark.parametrize("name", FILES)
def test_file(read, name):
    content, message = FILES[name]
    with pytest.raises(InputError, match=rf"^\S*a\.csv: .*{message}") as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_limits_of_size(read, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(delimited, "MAX_ROW_BYTES", 1000)
    monkeypatch.setattr(sources, "BLOCK_BYTES", 500)
    with pytest.raises(InputError, match="past the limit"):
        read(TWO_SHEETS)
    with pytest.raises(InputError, match="a row is longer"):
        read(CLEAN + "1" * 3000)
    with pytest.raises(InputError, match="a row is longer"):
        read(CLEAN + "1" * 1001 + "\n" + CLEAN)


def test_choosing_a_sheet(read):
    assert read(TWO_SHEETS, sheet="june").column("a") == [2.5]
    with pytest.raises(InputError, match="did you mean 'June'"):
        read(TWO_SHEETS, sheet="Jun")


@pytest.mark.parametrize("option", ["time", "run", "target", "label", "value", "quality", "ignore", "tag"])
def test_a_misspelt_column(read, option):
    with pytest.raises(InputError, match=f"--{option} names 'Flwo'.*did you mean 'Flow'"):
        read(CLEAN, **{option: ["Flwo"] if option in ("ignore", "tag") else "Flwo"})


def test_other_mistakes(read, tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: No such file"):
        read(tmp_path / "gone.csv")
    with pytest.raises(InputError, match=r"b\.csv: it has no time column"):
        read(CLEAN, "Flow\n1\n")
    with pytest.raises(InputError, match="'latin-99' is no encoding"):
        read(CLEAN, encoding="latin-99")
    with pytest.raises(InputError, match="not list"):
        read([1, 2])


def test_short_rows_and_inches(read):
    result = read('time,a,line\n1,1.5,6" pipe\n2,2.5\n3,3.5,6" pipe\n')
    assert result.column("a") == [1.5, 2.5, 3.5]
    assert result.history.sensors[1].states == ('6" pipe',)


def test_damaged_files_are_read_or_refused(read):
    rng = random.Random(0)
    long = "tag;time;value;quality\n" + "".join(
        f"{'ab'[i % 2]};14.03.2026 10:0{i};{i},5 kW;192\n" for i in range(6)
    )
    pieces = [*'",;\t\n\r\0 .-:/#[]é', "Bad", "1e999", "time", "99999999999999999999", "\n\n", ""]
    refused = 0
    for _ in range(150):
        text = rng.choice([CLEAN, long, "1 2.5\n3 4.5\n"])
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 9]) :]
        try:
            read(text)
        except InputError:
            refused += 1
    assert 0 < refused < 150


def test_options_are_the_fields_of_a_layout():
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    options = vars(parser.parse_args([]))
    assert set(options) <= set(Layout.__struct_fields__)
    assert set(options.values()) == {None}


def test_a_layout_costs_no_table_library():
    code = "import sys, kpcamon.history.layout; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
