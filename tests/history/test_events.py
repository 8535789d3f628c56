"""The maintenance log, as people save it."""

from datetime import UTC, datetime

import polars as pl
import pytest

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.life import simulate_life
from kpcamon.history.events import read_events
from kpcamon.history.layout import Layout
from kpcamon.history.reader import open_history

ROWS = simulate_life(25, seed=1).history[::4]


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
    assert kpcamon.train(ROWS, tmp_path / "train.yaml").summary.excluded == 15


STOP = (at(1, 13, 4), "ignore", at(1, 13, 7, 30))
FROM, TO = "2024-01-13 04:00", "2024-01-13 07:30"


@pytest.mark.parametrize(
    "text",
    [
        f"time,End time,kind\n{FROM},{TO},ignore\n",
        f"# Turbine: T1\nTimestamp start,Timestamp end,Duration,kind\n{FROM},{TO},03:30:00,ignore\n",
        f"WONUM,WORKTYPE,ASSETNUM,REPORTDATE,TARGSTARTDATE,ACTSTART,ACTFINISH\n7,PM,P-1,{TO},{TO},{FROM},{TO}\n",
        "Order;Order Type;Equipment;Start date;Start time;End date;End time\n"
        "4001;Inspection;P-0001;13.01.2024;04:00:00;13.01.2024;07:30:00\n",
        "Malfunct. start;Time;Malfunct.end;Time;Category\n13.01.2024;04:00;13.01.2024;07:30;Shutdown\n",
        "Date,From,To,Event\n2024-01-13,04:00,07:30,outage\n",
        f"Time On,Time Off,Type,Category\n{FROM},{TO},digital,Test\n",
        f"time,kind,Duration\n{FROM},ignore,03:30:00\n",
        f"time;kind;Downtime (min)\n{FROM};ignore;210\n",
        f"time,kind,end,Pump\n{FROM},ignore,{TO},P-1\n2024-01-14,greased,,P-2\n",
        f"time,kind,end\n{FROM},ignore,{TO}\nEnd of report,,\n",
    ],
)
def test_the_usual_names_of_columns_and_kinds(tmp_path, text):
    assert [event[:3] for event in read(tmp_path, text)] == [STOP]


@pytest.mark.parametrize(
    ("text", "question", "options"),
    [
        (f"time,kind,Ferdig\n{FROM},ignore,{TO}\n", "end=Ferdig", {"event_columns": ["end=Ferdig"]}),
        (f"Fra,Til,kind\n{FROM},{TO},ignore\n", "time=Fra", {"event_columns": ["time=Fra", "end=Til"]}),
        (f"time,end,Hva\n{FROM},{TO},ignore\n", "kind=COLUMN", {"event_columns": ["kind=Hva"]}),
        (f"time,end\n{FROM},{TO}\n", r"\*=ignore", {"event_kinds": ["*=ignore"]}),
        (
            f"time,end,kind\n{FROM},{TO},ZM02\n{TO},,ZM05\n",
            "ZM02=ignore",
            {"event_kinds": ["zm02=ignore", "*=skip"]},
        ),
        (
            f"time,end,kind,Objekt\n{FROM},{TO},ignore,K-7\n{TO},,failure,K-8\n",
            "asset=Objekt",
            {"event_columns": ["asset=Objekt"], "asset": "k7"},
        ),
    ],
)
def test_what_is_not_clear_is_asked_and_the_option_settles_it(tmp_path, text, question, options):
    with pytest.raises(kpcamon.InputError, match=f"log.csv.*--event-(column|kind) '?{question}"):
        read(tmp_path, text)
    assert [event[:3] for event in read(tmp_path, text, **options)] == [STOP]


def test_an_asset_that_no_column_names_is_asked_about(tmp_path):
    text = f"time,end,kind,Where\n{FROM},{TO},ignore,North\n{TO},,failure,South\n"
    assert [event[:3] for event in read(tmp_path, text, asset="north")] == [STOP]
    with pytest.raises(kpcamon.InputError, match=r"'Where' .* may name machines"):
        read(tmp_path, text, asset="West")


def test_a_row_means_the_same_alone_as_among_others(tmp_path):
    rows = {
        "2024-01-13,ignore,2024-01-13": at(1, 14),
        "2024-01-14 00:00:00,ignore,2024-01-15 00:00:00": at(1, 15),
        "2024-01-15 04:00,ignore,2024-01-15 07:30": at(1, 15, 7, 30),
        "2024-01-16 15:00,overhaul,-": at(1, 16, 15),
        "2024-01-17 15:00,failure,00.00.0000": at(1, 17, 15),
    }
    for some in [*([row] for row in rows), list(rows)]:
        events = read(tmp_path, "time,kind,end\n" + "\n".join(some))
        assert [event.end for event in events] == [rows[row] for row in some]


def test_a_padded_asset_number_is_the_same_machine_unless_both_are_there(tmp_path):
    text = "time,kind,asset\n2024-01-02,failure,007\n2024-01-03,failure,0008\n"
    assert [event.runs for event in read(tmp_path, text, ("7", "007", "8"))] == [(1,), (2,)]


@pytest.mark.parametrize(
    ("row", "why"), [("2024-01-13,ignore,P-2", "1 about 'P-2'"), ("2021-01-13,failure,P-1", "1 outside")]
)
def test_a_log_of_which_no_row_applies_is_an_error(tmp_path, row, why):
    with pytest.raises(kpcamon.InputError, match=f"none of its rows applies to P-1 .{why}"):
        read(tmp_path, f"time,kind,asset\n{row}\n", asset="P-1")
    read(tmp_path, f"time,kind,asset\n{row}\n", asset="P-1", events_optional=True)


def test_the_summary_says_which_rows_applied(tmp_path, capsys):
    ROWS.write_csv(history := tmp_path / "h.csv")
    (log := tmp_path / "log.csv").write_text(f"time,end,kind,Equipment\n{FROM},{TO},X,P-1\n{FROM},,X,F-3\n")
    options = f"--events {log} --asset P-1 --event-kind X=ignore -o {tmp_path / 'm.onnx'}"
    assert main(["train", str(history), *options.split()]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "apply: 1 (ignore at 2024-01-13 04:00:00 UTC). Not used: 1 about 'F-3'" in said
    assert "asset is 'Equipment'" in said
