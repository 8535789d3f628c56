"""The same three rows, saved in every way that people save them, read the same."""

import gzip
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from kpcamon.history.cells import sources
from kpcamon_agent.errors import InputError

START = datetime(2026, 3, 14, 13, 0)
MOMENTS = [START + timedelta(minutes=i) for i in range(3)]
TIMES = [moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
FLOW, OIL = [1234.5, 999.25, 1236.0], [-0.5, 20.25, 21.0]
T0, T1, T2 = map(str, MOMENTS)
CLEAN = f"time,Flow,Oil °C\n{T0},1234.5,-0.5\n{T1},999.25,20.25\n{T2},1236,21\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
BODY = "".join(ROWS)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
CELLS = [
    (t, *cell)
    for t, *row in zip(MOMENTS, FLOW, OIL, strict=True)
    for cell in zip(["Flow", "Oil °C"], row, strict=True)
]


def long(header, row, cells=CELLS):
    return header + "\n" + "".join(row.format(t=t, tag=tag, v=v) + "\n" for t, tag, v in cells)


INFLUX_HEAD = (
    "#group,false,false,true,true,false,false,true,true,true\n"
    "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\n"
    "#default,_result,,,,,,,,\n,result,table,_start,_stop,_time,_value,_field,_measurement,unit"
)
INFLUX_ROW = ",,0,2026-03-01T00:00:00Z,2026-04-01T00:00:00Z,{t:%Y-%m-%dT%H:%M:%SZ},{v},{tag},pump,P1"

FILES = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blanks": CLEAN.replace(" 13", "T13").replace("Oil °C", '"Oil °C"').replace(",", "   "),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "padded": CLEAN.replace(",", " , "),
    "quoted and padded": "".join('"' + '", "'.join(row.split(",")) + '"\n' for row in CLEAN.splitlines()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows only": HEADER + BODY.replace("\n", ",\n"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "numpy's header": "# " + CLEAN,
    "comments": "# made by the logger, version 2, at site A, in 2026\n" + CLEAN + "# end\n",
    "header again": CLEAN.replace(ROWS[2], HEADER + ROWS[2]),
    "wrapped header": CLEAN.replace("Oil °C", '"Oil\n°C"'),
    "groups above the header": ",Pump,Pump\n" + CLEAN,
    "details above the header": "Site,North\nExported,2026-04-01 08:00\nRows,3\n\n" + CLEAN,
    "descriptions below the header": HEADER + ",Feed flow,Oil temperature\n" + BODY,
    "totals": CLEAN + "\nTotal,3469.75,40.75\nEnd of report\n",
    "pandas index": "," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
    "newest first": HEADER + "".join(reversed(ROWS)),
    "duplicate rows": CLEAN + ROWS[0] + ROWS[2],
    "a column twice": "".join(f"{row},{row.split(',')[1]}\n" for row in CLEAN.splitlines()),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("1236", '"1,236"'),
    "typographic minus": CLEAN.replace("-0.5", "−0.5"),
    "trailing minus": CLEAN.replace("-0.5", "0.5-"),
    "historian: unnamed time": CLEAN.removeprefix("time"),
    "historian: long": long("Tag,Timestamp,Value", "{tag},{t},{v}"),
    "historian: long, tag by tag": long(
        "tag,time,value,quality", "{tag},{t},{v},Good", CELLS[::2] + CELLS[1::2]
    ),
    "historian: long, other names": long("Wann;Messstelle;Messung", "{t};{tag};{v}"),
    "historian: Ignition": long("tagpath,intvalue,floatvalue,dataintegrity,t_stamp", "{tag},,{v},192,{t}"),
    "historian: a time for each tag": "Time,Flow,Time,Oil °C\n"
    + "".join(f"{MOMENTS[i]},{FLOW[i]},{MOMENTS[2 - i]},{OIL[2 - i]}\n" for i in range(3)),
    "influxdb": long(INFLUX_HEAD, INFLUX_ROW),
    "influxdb: two tables": "\n".join(long(INFLUX_HEAD, INFLUX_ROW, CELLS[i::2]) for i in (0, 1)),
    "influxdb: pivoted": ",result,table,_start,_measurement,_"
    + HEADER
    + "".join(f",,0,2026-03-01T00:00:00Z,pump,{row}" for row in ROWS),
    "grafana: BOM": CLEAN.encode("utf-8-sig"),
    "grafana: sep line": ("sep=,\n" + CLEAN).encode("utf-8-sig"),
    "grafana: UTF-16 and tabs": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "grafana: units": HEADER + f"{T0},1.2345 kW,-0.5 °C\n{T1},999.25 W,20.25 °C\n{T2},1.236 kW,21 °C\n",
    "excel: decimal commas": EUROPEAN,
    "excel: thousands points": EUROPEAN.replace("1234,5", "1.234,5").replace("1236", "1.236"),
    "excel: thousands blanks": EUROPEAN.replace("1234,5", "1\xa0234,5").replace("1236", "1\u202f236"),
    "excel: everything": ("Pump 7;;\n;;\n" + EUROPEAN.replace("°C\n", "°C\n;m³/h;°C\n"))
    .replace("2026-03-14", "14.03.2026")
    .replace("\n", "\r\n")
    .encode("cp1252"),
}


def assert_clean(result):
    assert result.names == ["Flow", "Oil °C"]
    assert result.times.tolist() == TIMES
    np.testing.assert_allclose(result.values, np.transpose([FLOW, OIL]), rtol=1e-15)
    assert result.history.timed
    assert not result.quality.status_words


@pytest.mark.parametrize("name", FILES)
def test_text_file(read, name):
    assert_clean(read(FILES[name]))


@pytest.mark.parametrize("name", ["clean", "gzip", "crlf", "grafana: UTF-16 and tabs", "quoted and padded"])
def test_rows_cut_by_the_edge_of_a_block(read, monkeypatch, name):
    for size in range(121, 141, 3):
        monkeypatch.setattr(sources, "BLOCK_BYTES", size + 60 * ("UTF-16" in name))
        assert_clean(read(FILES[name]))


def test_frames_and_parquet(read, tmp_path):
    frame = pl.DataFrame({"when": MOMENTS, "Flow": FLOW, "Oil °C": OIL})
    indexed = pd.DataFrame({"Flow": FLOW, "Oil °C": OIL}, index=pd.DatetimeIndex(MOMENTS))
    frame.write_parquet(tmp_path / "[polars].parquet")
    frame.unpivot(index="when").write_parquet(tmp_path / "long.parquet")
    indexed.to_parquet(tmp_path / "pandas.parquet")
    zoned = indexed.tz_localize("UTC").tz_convert("Asia/Tokyo")
    text = frame.cast(pl.String)
    for source in (
        frame,
        frame.lazy(),
        text,
        indexed,
        zoned,
        indexed.reset_index(),
        *tmp_path.glob("*.parquet"),
    ):
        assert_clean(read(source))


def test_workbook(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        book.add_worksheet("Cover").write(0, 0, "Monthly report")
        sheet = book.add_worksheet("Data")
        rows = [["Pump 7"], [], ["time", "Flow", "Oil °C"], ["", "m³/h", "°C"]]
        for i, row in enumerate([*rows, *zip(MOMENTS, FLOW, OIL, strict=True), ["Total", 1, 2]]):
            sheet.write_row(i + 1, 1, row)
    assert_clean(read(tmp_path / "a.xlsx"))


def test_workbook_keeps_every_digit_and_joins_date_and_time(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["Date", "Time", "strain"])
        for i, moment in enumerate(MOMENTS, 1):
            sheet.write_datetime(i, 0, moment.date(), book.add_format({"num_format": "dd/mm/yyyy"}))
            sheet.write_datetime(i, 1, moment.time(), book.add_format({"num_format": "hh:mm"}))
            sheet.write(i, 2, 1.23456789e-11)
        sheet.write_formula(2, 2, "=NA()", None, "#N/A")
    result = read(tmp_path / "a.xlsx")
    assert result.times.tolist() == TIMES
    assert result.column("strain") == [1.23456789e-11, np.inf, 1.23456789e-11]
    assert result.quality.status_words == {"strain": {"#N/A": 1}}


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Öl °C", "cp1252"),
        ("Débit m³/h", "cp1252"),
        ("Давление", "cp1251"),
        ("ポンプ温度", "cp932"),
        ("轴承温度", "gbk"),
        ("Direction (°)", "gbk"),
        ("Vitesse à vide", "cp1252"),
    ],
)
def test_legacy_code_page(read, name, encoding):
    assert read(CLEAN.replace("Oil °C", name).encode(encoding)).names == ["Flow", name]


def test_any_code_page_can_be_named(read):
    assert (
        read(CLEAN.replace("Oil °C", "Przepływ").encode("cp1250"), encoding="cp1250").names[1] == "Przepływ"
    )


def test_a_sensor_is_not_lost_to_another_encoding(read):
    sensors = read(CLEAN).history.sensors
    with pytest.raises(InputError, match=r"the model's 'Oil °C' in another encoding.*--encoding"):
        read(CLEAN.encode("cp1252"), sensors=sensors, encoding="gb18030")
    garbled = read(CLEAN.encode("cp1252"), encoding="gb18030").history.sensors
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN, sensors=garbled)


def test_a_name_does_not_depend_on_the_rows_below_it(read):
    header = b"time,Direction (\xa1\xe3),state\n"
    states = ["Störung".encode("cp1252"), "Авария".encode("cp1251"), "停止运行".encode("gbk"), b"run"]
    assert len({read(header + f"{T0},1.5,".encode() + state).names[0] for state in states}) == 1


@pytest.mark.parametrize("text", ["1 2.5\n3  4.5 \n", "1\t2.5\n3\t4.5\n", "1,2.5\n3,4.5\n", "1;2,5\n3;4,5\n"])
def test_no_header_and_no_time(read, text):
    result = read(text, period=180.0)
    assert result.names == ["column_1", "column_2"]
    assert result.values.tolist() == [[1, 2.5], [3, 4.5]]
    assert result.times.tolist() == [0, 180]
    assert not result.history.timed


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("a,b\n1,2.5\n3,4.5\nTotal,7\n", ["a", "b"]),
        ("Pump test\n\na,b\nbar,°C\n1,2.5\n3,4.5\n", ["a", "b"]),
        (",0,1\n0,1,2.5\n1,3,4.5\n", ["0", "1"]),
        ("index,a,b\n0,1,2.5\n1,3,4.5\n", ["a", "b"]),
        ("a,b\n1,2.5\n3,4.5\n2 rows exported\n", ["a", "b"]),
        ("a b\n1 2.5\n3 4.5\n", ["a", "b"]),
        ("a,b\n1 V,2.5 A\n3 V,4.5 A\n", ["a", "b"]),
    ],
)
def test_header_and_no_time(read, text, names):
    result = read(text)
    assert result.names == names
    assert result.values.tolist() == [[1, 2.5], [3, 4.5]]


def test_one_column(read):
    assert read("Oil temperature\n1.5\n2.5\n").column("Oil temperature") == [1.5, 2.5]
