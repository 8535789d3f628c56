import re
from datetime import timedelta

import polars as pl
import pytest

import kpcamon
from kpcamon.demo.machine import FAULT_SENSOR, SENSORS, START, simulate
from kpcamon.reporting.narrator import readings
from kpcamon.text.wording import percent
from tests.reporting.pages import ROW, Report, blank

HEALTHY, FAULTY = simulate(600, seed=2), simulate(600, seed=3, fault_from=200)


def stopped(frame, where):
    return frame.with_columns(pl.exclude("time", "suction_bar", "bearing_temp_c") * ~where)


def bad(frame, where):
    return frame.with_columns(
        pl.when(where).then(pl.lit("Bad")).otherwise(pl.col(name).cast(str)).alias(name)
        for name in SENSORS[:4]
    )


def later(frame, seconds):
    return frame.with_columns(pl.col("time") + timedelta(seconds=seconds))


def test_a_healthy_history_reads_as_healthy(stopping_pump, tmp_path, capsys):
    report = Report(tmp_path, stopping_pump, HEALTHY)
    assert report.level == "healthy"
    assert "10 min of history 100% of it watched 0 alarms" in report.verdict
    assert capsys.readouterr().out.startswith("Healthy: no alarm was raised\nWrote ")


UNWATCHED = {
    "stale throughout": ([bad(HEALTHY, ROW >= 0)], "none of this history could be scored"),
    "off throughout": ([stopped(HEALTHY, ROW >= 0)], "none of this history could be scored"),
    "one row": ([HEALTHY[:1]], "only 1 step of this history could be scored"),
    "mostly off": ([stopped(HEALTHY, ROW >= 60)], "the machine was off for 90% of this history"),
    "stale in the middle": ([bad(HEALTHY, ROW.is_between(100, 399))], "50% of this history was not watched"),
    "stale at the end": ([bad(HEALTHY, ROW >= 590)], "at the end too few sensors are reporting"),
    "a gap": ([HEALTHY.filter(~ROW.is_between(100, 399))], "No data from 2026-01-01 00:01:40 to"),
    "a gap between files": ([HEALTHY[:200], HEALTHY[400:]], "33% of this history was not watched"),
    "a sensor absent": ([HEALTHY.drop(FAULT_SENSOR)], f"could go unseen: {FAULT_SENSOR}"),
    "a sensor lost at the end": (
        [blank(HEALTHY, [FAULT_SENSOR], ROW > 585)],
        "dead since 2026-01-01 00:09:46",
    ),
    "a sensor dead from file to file": (
        [blank(HEALTHY[:300], [FAULT_SENSOR], ROW >= 200), blank(HEALTHY[300:], [FAULT_SENSOR], ROW < 299)],
        "was dead from 2026-01-01 00:03:20 to 2026-01-01 00:09:59",
    ),
    "one run off": ([HEALTHY, stopped(HEALTHY[:50], ROW >= 0)], "in run run2.csv could be scored"),
}


@pytest.mark.parametrize("case", UNWATCHED)
def test_what_was_not_watched_never_reads_as_healthy(stopping_pump, tmp_path, case):
    histories, words = UNWATCHED[case]
    report = Report(tmp_path, stopping_pump, *histories)
    assert report.level == "blind"
    assert words in report.verdict
    assert "healthy" not in report.verdict.lower()


def test_the_timeline_shows_each_kind_of_unwatched_time(stopping_pump, tmp_path):
    history = bad(stopped(HEALTHY, ROW.is_between(60, 119)), ROW.is_between(240, 299))
    report = Report(tmp_path, stopping_pump, history.filter(~ROW.is_between(420, 479)))
    for kind, start in ("Switched off", 60), ("Too few sensors", 240), ("No data", 420):
        assert report.spans(kind) == [(start, start + 60)]
    assert report.figures["control"][0]["data"][0]["y"].count(None) == 3


def test_an_alarm_names_its_start_its_sensor_and_its_worst_reading(stopping_pump, tmp_path):
    report = Report(tmp_path, stopping_pump, FAULTY)
    start = kpcamon.replay(stopping_pump, FAULTY).filter(pl.col("alarm").diff() > 0)["time"][-1]
    assert (report.level, report.headline) == ("alarm", f"In alarm: check {FAULT_SENSOR}")
    assert f"began at {start:%Y-%m-%d %H:%M:%S} UTC and was still on" in report.verdict
    told = r"read ([\d.]+) at (.{19}), where .*? read ([\d.]+) \(severity ([\d.]+)\)"
    value, time, expected, severity = re.search(told, report.verdict).groups()
    then = pl.col("time").dt.strftime("%F %T") == time
    (scored,) = kpcamon.replay(stopping_pump, FAULTY, expected=True).filter(then).to_dicts()
    assert float(value) == pytest.approx(FAULTY.filter(then)[FAULT_SENSOR].item(), abs=0.006)
    assert float(expected) == pytest.approx(scored[f"expected:{FAULT_SENSOR}"], abs=0.006)
    assert float(severity) == pytest.approx(scored["severity"], abs=0.06) and float(severity) > 1


@pytest.mark.parametrize(
    ("histories", "level", "words"),
    [
        ([pl.concat([FAULTY, later(HEALTHY[:250], 600)])], "caution", "No alarm now"),
        ([stopped(FAULTY, ROW > 550)], "alarm", "Switched off since 2026-01-01 00:09:11"),
        ([bad(FAULTY, ROW > 550)], "alarm", "Too few sensors since 2026-01-01 00:09:11"),
        ([FAULTY, later(HEALTHY, 600)], "healthy", "no alarm in the last 10 min"),
        ([FAULTY, stopped(later(HEALTHY, 600), ROW >= 0)], "alarm", "In alarm"),
        ([later(FAULTY, 600), HEALTHY], "alarm", "In alarm"),
        ([FAULTY, HEALTHY], "alarm", "1 of 2 runs ends in alarm"),
        ([FAULTY.drop("time"), HEALTHY.drop("time")], "alarm", "in run run1.csv"),
    ],
)
def test_the_verdict_follows_how_the_history_ends(stopping_pump, tmp_path, histories, level, words):
    report = Report(tmp_path, stopping_pump, *histories)
    assert report.level == level
    assert words in report.verdict


def test_a_unit_in_alarm_is_not_excused_by_a_later_one(stopping_pump, tmp_path):
    history = pl.concat([FAULTY.with_columns(unit=1), later(HEALTHY, 600).with_columns(unit=2)])
    report = Report(tmp_path, stopping_pump, history, options=["--run", "unit"])
    assert report.verdict.startswith("1 of 2 runs ends in alarm")


@pytest.mark.parametrize("start", [START, START + timedelta(days=400)], ids=["overlapping", "far apart"])
def test_runs_that_share_no_calendar_stand_side_by_side(stopping_pump, tmp_path, start):
    report = Report(tmp_path, stopping_pump, HEALTHY, simulate(600, seed=3, fault_from=200, start=start))
    (_, _, first_length, _), (name, second_start, *_) = report.timeline["runs"]
    assert first_length < second_start < report.spans("Alarm")[0][0]
    assert name == report.entries[0].cells[0] == "run2.csv"
    assert f"began at {start:%Y-%m-%d} 00:0" in report.verdict


def test_rounding_hides_no_difference():
    shares = [percent(share) for share in (0, 1e-7, 0.0123, 0.5, 0.9999, 1)]
    assert shares == ["0%", "<0.01%", "1.2%", "50%", ">99%", "100%"]
    assert readings(3.4912, 1.6277) == ["3.49", "1.63"]
    assert readings(2705.31, 2705.62) == ["2,705.31", "2,705.62"]
    assert readings(0.0, 0.0) == ["0", "0"]
