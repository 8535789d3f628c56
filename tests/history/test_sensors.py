"""What a column is taken for, and how its cells become numbers."""

import json
from math import nan

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from kpcamon.history.cells import sources
from kpcamon.history.quality import Quality, describe
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.errors import InputError


def table(cells, separator=";"):
    rows = [("time", "x", "other"), *((1_800_000_000 + i, cell, i) for i, cell in enumerate(cells))]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def test_status_words_are_bad_and_counted(read):
    result = read(
        table(["1.5", "Bad", "", "I/O Timeout", "BAD", "#N/A", "Site word 7", "NaN", "3.4e38", "2"])
    )
    assert_array_equal(result.column("x"), [1.5, BAD, nan, BAD, BAD, BAD, BAD, nan, BAD, 2])
    counts = {"Bad": 2, "I/O Timeout": 1, "#N/A": 1, "Site word 7": 1, "beyond 1e30": 1}
    assert result.quality.status_words == {"x": counts}
    assert result.quality.missing == {"x": 0.8}


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["Parked"] * 20 + ["1.5"], [BAD] * 20 + [1.5]),
        (["Shutdown"] * 20 + [1], [BAD] * 20 + [1]),
        (["Parked"] * 20 + [1480, 1481], [BAD] * 20 + [1480, 1481]),
        (["ON", "off", "True", "Bad"], [1, 0, 1, BAD]),
        ([""] * 20 + [7], [nan] * 20 + [7]),
        ([5] * 4, [5] * 4),
        (["12,345", "13,125"], [12.345, 13.125]),
        (["12.345", "13.125"], [12.345, 13.125]),
        (["0,125", "1.234", "999"], [0.125, 1234, 999]),
        (["0.125", "1,234", "999"], [0.125, 1234, 999]),
        (["45%", "46.5 %", "0"], [45, 46.5, 0]),
        (["2.5 mm/s", "3 mm/s"], [2.5, 3]),
        (["980 W", "1.5 kW", "2 MW", "Bad"], [980, 1500, 2e6, BAD]),
        ([f"{i} knots" for i in range(6)], range(6)),
    ],
)
def test_numeric(read, cells, values):
    assert_array_equal(read(table(cells)).column("x"), values)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["987", "1.234"], "'1.234', which can be read in two ways.*--decimal"),
        (["987", "1,234"], "'1,234', which can be read in two ways.*--decimal"),
        (["1.5", "2,5"], "'2,5' among numbers with a decimal point"),
        (["20 °C", "70 °F"], "is in °F here and in °C elsewhere"),
        (["980", "1.02 K"], "in K and with no unit"),
    ],
)
def test_numbers_that_are_not_clear_are_refused_unless_ignored(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(table(cells))
    assert read(table(cells), ignore=["x"]).names == ["other"]


def test_decimal_settles_it(read):
    assert read(table(["987", "1.234"]), decimal="comma").column("x") == [987, 1234]
    assert read(table(["987", "1.234"]), decimal="point").column("x") == [987, 1.234]


def test_replay_converts_to_the_unit_of_training(read):
    sensors = read(table(["1.5 kW", "2 kW"])).history.sensors
    assert read(table(["500 W", "2 kW"]), sensors=sensors).column("x") == [0.5, 2]


@pytest.mark.parametrize(
    ("cells", "states"),
    [
        (["Auto", " MANUAL ", "auto", ""], ("auto", "manual")),
        (["Off", "Low", "High", "Off"], ("high", "low", "off")),
        (["N", "N", "R", "1", "2.0"], ("1", "2", "n", "r")),
        (["0 stopped", "1 running", "1 running"], ("0 stopped", "1 running")),
        (["1A", "2A", "1B", "1B", "1C", "1C", "1A"], ("1a", "1b", "1c", "2a")),
        (["ferme\u0301", "fermé"], ("fermé",)),
    ],
)
def test_states(read, cells, states):
    result = read(table(cells))
    assert result.history.sensors[0].states == states
    assert np.nansum(result.values[:, : len(states)]) == sum(map(bool, cells))


def test_cells_are_encoded_as_on_the_wire(read):
    readings = ["Auto", "manual", "never seen", "", 2, 2.5, "Bad", "ON", "nan", 1e35]
    for sensor in Sensor("x"), Sensor("x", states=("2", "auto", "manual")):
        expected = [sensor.encode(reading) for reading in readings]
        assert_array_equal(read(table(readings), sensors=[sensor]).values, expected)
        assert_array_equal(read(pd.DataFrame({"x": readings}), sensors=[sensor]).values, expected)


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([f"note number {i}" for i in range(50)], "free text"),
        ([*(f"checked by {name}" for name in "ABCDEF"), "", ""], "free text"),
        (["", ""], "it is empty"),
        (["Bad", "Shutdown"], "it has no values, only Bad, Shutdown"),
    ],
)
def test_dropped(read, cells, reason):
    result = read(table(cells))
    assert result.names == ["other"]
    assert [(d.name, d.reason[: len(reason)]) for d in result.quality.dropped] == [("x", reason)]


@pytest.mark.parametrize(
    ("usual", "late", "value"),
    [
        ("1,5", "1.234", 1234),
        ("1.5", "1,234", 1234),
        ("1.5", "2.5 ", 2.5),
        ("1,5", "Bad", BAD),
        ("1.5", " ", nan),
    ],
)
def test_a_late_cell_in_a_column_of_plain_numbers(read, usual, late, value):
    assert_array_equal(read(table([usual] * 300 + [late])).column("x"), [1.5] * 300 + [value])


def test_late_empty_rows_headers_and_comments(read):
    rows = "".join(f"{i}.5,2.5\n" for i in range(300))
    for between in "\n,\n", "a,b\n", "# restart\n":
        assert read(f"a,b\n{rows}{between}{rows}").history.rows == 600


def test_the_apostrophe_before_a_formula_is_no_part_of_a_name(read):
    for text in "time,'=A1\n1,'-high\n", "time,tag,value\n1,'=A1,'-high\n":
        assert [(s.name, s.states) for s in read(text).history.sensors] == [("=A1", ("-high",))]


def test_remarks_are_no_states(read):
    assert read("a,Remarks\n1,checked\n2,\n3,checked\n").names == ["a"]


def test_what_appears_only_late_in_a_large_file(read, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_BYTES", 4096)
    result = read(table([*range(2000), "Störung", "2,5"]).encode("cp1252"))
    assert result.column("x") == [*range(2000), BAD, 2.5]
    assert result.quality.status_words == {"x": {"Störung": 1}}
    assert read(table([""] * 2000 + ["auto"] * 300 + ["hand"] * 300)).history.sensors[0].states == (
        "auto",
        "hand",
    )


def test_waveforms(read, tmp_path):
    bursts = np.random.default_rng(0).normal(size=(3, 8192))
    waveform = Waveform(sample_rate=1000.0, fault_frequencies={"outer": 90.0})
    frame = pl.DataFrame({"time": [3, 2, 1, 0], "vib": [*bursts.tolist(), None]})
    frame.write_parquet(tmp_path / "a.parquet")
    cells = [f'{3 - i},"{json.dumps(burst)}"\n' for i, burst in enumerate(bursts.tolist())] + ["0,\n"]
    long = "tag,time,value\n" + "".join(f"vib,{row}" for row in cells)
    expected = [[nan] * len(waveform.names), *(waveform.features(burst) for burst in bursts[::-1])]
    for source in frame, frame.to_pandas(), tmp_path / "a.parquet", "time,vib\n" + "".join(cells), long:
        history, _, values = read(source, waveforms={"VIB": waveform})
        assert_array_equal(values, expected)
        assert history.bursts(next(history.chunks()), history.sensors[0]) == [None, *bursts[::-1].tolist()]
    flagged = read(frame.with_columns(quality=pl.Series(["Bad", "Good", "Good", "Good"])))
    assert_array_equal(flagged.values[:, 0] == BAD, [False, False, False, True])
    assert read(frame).history.sensors[0].waveform.names == Waveform().names


@pytest.mark.parametrize(
    ("good", "bad"), [("Good", "Bad"), ("good", "Uncertain"), (192, 0), (0, 2**31), ("true", "false")]
)
def test_bad_quality_in_a_long_file(read, good, bad):
    result = read(
        f"tag,time,value,quality\na,1,1.5,{good}\na,2,0,{bad}\na,3,2.5,{good}\nb,2,run,{bad}\nb,3,run,\n"
    )
    assert result.column("a") == [1.5, BAD, 2.5]
    assert_array_equal(result.column("b is run"), [nan, BAD, 1])
    assert result.quality.status_words["a"] == {"bad quality": 1}


def test_bad_quality_in_a_wide_file(read):
    for header in "time,a,a Quality,b,b Quality", "time,a,Quality,b,Quality":
        assert read(f"{header}\n1,1,Good,2,Bad\n2,3,Bad,4,Good\n").values.tolist() == [[1, BAD], [BAD, 4]]
    assert read("time,a,quality\n1,1,7\n2,3,8\n").names == ["a", "quality"]


def test_replay_matches_by_name(read):
    sensors = [Sensor("Oil"), Sensor("Lost"), Sensor("Flow")]
    result = read("extra, FLOW ,oil\nx,1,2\n", sensors=sensors)
    assert_array_equal(result.values, [[2, nan, 1]])
    assert result.history.absent == ("Lost",)
    with pytest.raises(InputError, match=r"none of the model's sensors.*did you mean 'Flow1'"):
        read("Flow1,b\n1,2\n", sensors=sensors)


def test_the_summary(read):
    times = [*range(20), 19, 3 * 86400]
    text = "time,a,b\n" + "".join(f"{1_800_000_000 + t},{'Bad' if t == 3 else t},\n" for t in times)
    quality = read(text).quality
    assert describe(quality) == [
        "Rows: 21",
        "Duplicates: 1 merged into rows of the same time",
        "Gaps: 1, lasting 3 days in all and 3 days at most",
        "Missing: a 4.55%",
        "Status 'Bad', read as missing: 1 in a",
        "Dropped b: it is empty",
        "Time is 'time' (s since 1970)",
        "Row 1 as read: 2027-01-15 08:00:00 UTC, a = 0",
        "Row 2 as read: 2027-01-15 08:00:01 UTC, a = 1",
        "Row 3 as read: 2027-01-15 08:00:02 UTC, a = 2",
    ]
    assert msgspec.json.decode(msgspec.json.encode(quality), type=Quality) == quality
