"""The maintenance log, as people save it."""

from datetime import UTC, datetime

import polars as pl
import pytest

import kpcamon
from kpcamon.demo.life import simulate_life
from kpcamon.history.events import read_events
from kpcamon.history.layout import Layout
from kpcamon.history.reader import open_history

ROWS = simulate_life(4, seed=1).history


def read(tmp_path, text, units=("P-1",), asset=None, **layout):
    (path := tmp_path / "log.csv").write_text(text)
    layout = Layout(run="unit", **layout)
    history = open_history([pl.concat(ROWS.with_columns(unit=pl.lit(unit)) for unit in units)], layout)
    return read_events(path, history, layout, asset)


def at(*parts):
    return datetime(2024, *parts, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "time,kind,end\n2024-01-23 06:00,failure,\n2024-01-13 12:00,ignore,2024-01-14 18:00\n",
        "Log\n\nTime;Kind;End\n13.01.2024 12:00; Ignore ;14.01.2024 18:00\n;;\n23.01.2024 06:00;FAILURE;\n",
        "time,kind,end\n13 Jan 2024 12:00:00,ignore,14 Jan 2024 18:00:00\n23 Jan 2024 06:00:00,failure,\n",
        "time,kind,end\n45304.5,ignore,45305.75\n45314.25,failure,\n",
        "Date,Time,Kind,End\n2024-01-13,12:00,ignore,2024-01-14 18:00\n2024-01-23,06:00,failure,\n",
    ],
)
def test_every_spelling_gives_the_same_events(tmp_path, text):
    wanted = [(at(1, 13, 12), "ignore", at(1, 14, 18)), (at(1, 23, 6), "failure", at(1, 23, 6))]
    assert [event[:3] for event in read(tmp_path, text)] == wanted


def test_dates_count_whole_in_the_historys_zone(tmp_path):
    text = "time,kind,end\n2024-01-13,ignore,2024-01-14\n2024-01-20,ignore,\n"
    events = read(tmp_path, text, timezone="Europe/Berlin")
    assert [(e.time, e.end) for e in events] == [
        (at(1, 12, 23), at(1, 14, 23)),
        (at(1, 19, 23), at(1, 20, 23)),
    ]


def test_verdicts_and_changes_carry_their_sensor_name_and_note(tmp_path):
    text = (
        "time,kind,end,sensor,name,note\n2024-01-02,normal,,,,new grade\n"
        "2024-01-03,change,,flow,,recalibrated\n2024-01-04,failure,2024-01-05,,cavitation,\n"
    )
    assert [(e.kind, e.end, e.sensor, e.name, e.note) for e in read(tmp_path, text)] == [
        ("normal", at(1, 3), "", "", "new grade"),
        ("change", at(1, 3), "flow", "", "recalibrated"),
        ("failure", at(1, 6), "", "cavitation", ""),
    ]


def test_each_row_goes_to_its_asset(tmp_path):
    text = "time,kind,asset\n2024-01-01,failure,p-10\n2024-01-02,failure,\n2024-01-03,failure,P-7\n"
    assert [event.runs for event in read(tmp_path, text, ("P-1", "P-10"))] == [(1,), (0, 1)]
    assert [event.time for event in read(tmp_path, text, asset="p-7")] == [at(1, 2), at(1, 3)]
    with pytest.raises(kpcamon.InputError, match=r"none of its assets.*--asset"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,what\n2024-01-01,failure\n", "needs the columns 'time' and 'kind'"),
        ("time,kind\n2024-01-01,greased\n", "2024-01-01 00:00:00 UTC is of kind 'greased'"),
        ("time,kind\n2024-01-01,failure\n,overhaul\n", "has no time"),
        ("time,kind,end\n2024-01-05,ignore,2024-01-02\n", "ends before it begins"),
        ("time,kind\n01/02/2024,failure\n", "--date-order"),
    ],
)
def test_a_bad_log_names_its_fault(tmp_path, text, message):
    with pytest.raises(kpcamon.InputError, match=f"log.csv.*{message}"):
        read(tmp_path, text)


def test_train_yaml_finds_the_log_beside_it_and_ignored_time_is_not_learned(tmp_path):
    (tmp_path / "log.csv").write_text("time,kind,end\n2024-01-02 00:00,ignore,2024-01-02 10:00\n")
    (tmp_path / "train.yaml").write_text("events: log.csv\n")
    assert kpcamon.train(ROWS, tmp_path / "train.yaml").summary.excluded == 60
