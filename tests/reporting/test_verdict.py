import re
from datetime import timedelta

import polars as pl
import pytest

import kpcamon
from kpcamon.demo.machine import FAULT_SENSOR, SENSORS, START, simulate
from kpcamon.reporting.phrases import percent, readings
from tests.reporting.pages import ROW, Report, blank

HEALTHY, FAULTY = simulate(600, seed=2), simulate(600, seed=3, fault_from=200)


def stopped(frame, where):
    return frame.with_columns(speed_rpm=pl.when(where).then(0).otherwise("speed_rpm"))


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
    "one row": ([HEALTHY[:1]], "only 1 step could be scored"),
    "mostly off": ([stopped(HEALTHY, ROW >= 60)], "the machine was off 90% of the time"),
    "stale in the middle": ([bad(HEALTHY, ROW.is_between(100, 399))], "50% of the time was not watched"),
    "stale at the end": ([bad(HEALTHY, ROW >= 590)], "the end of the history could not be scored"),
    "a gap": ([HEALTHY.filter(~ROW.is_between(100, 399))], "for 5 min there is no data"),
    "a gap between files": ([HEALTHY[:200], HEALTHY[400:]], "33% of the time was not watched"),
    "a sensor absent": ([HEALTHY.drop(FAULT_SENSOR)], f"could go unseen: {FAULT_SENSOR}"),
    "a sensor lost at the end": ([blank(HEALTHY, [FAULT_SENSOR], ROW > 585)], "1 sensor went unwatched"),
    "one run off": ([HEALTHY, stopped(HEALTHY[:50], ROW >= 0)], "1 run could not be scored"),
}


@pytest.mark.parametrize("case", UNWATCHED)
def test_what_was_not_watched_never_reads_as_healthy(stopping_pump, tmp_path, case):
    histories, words = UNWATCHED[case]
    report = Report(tmp_path, stopping_pump, *histories)
    assert report.level == "blind"
    assert words in report.verdict
    assert "healthy" not in report.verdict.lower()


def test_the_chart_shows_each_kind_of_unwatched_time(stopping_pump, tmp_path):
    history = bad(stopped(HEALTHY, ROW.is_between(61, 120)), ROW.is_between(181, 240))
    report = Report(tmp_path, stopping_pump, history.filter(~ROW.is_between(301, 360)))
    for kind, first, last in ("Switched off", 1, 2), ("Too few sensors", 3, 4), ("No data", 5, 6):
        assert report.stretches(kind) == [(f"2026-01-01T00:0{first}:00.000", f"2026-01-01T00:0{last}:00.000")]
    drift = next(trace for trace in report.figures["control"][0]["data"] if trace.get("yaxis") == "y2")
    assert drift["y"].count(None) == 3


def test_an_alarm_names_its_start_its_sensor_and_a_real_reading(stopping_pump, tmp_path):
    report = Report(tmp_path, stopping_pump, FAULTY)
    start = kpcamon.replay(stopping_pump, FAULTY).filter(pl.col("alarm").diff() > 0)["time"][-1]
    assert report.level == "alarm"
    assert report.verdict.startswith(f"In alarm: check {FAULT_SENSOR}")
    assert f"began at {start:%Y-%m-%d %H:%M:%S} and was still on" in report.verdict
    value, expected = map(
        float, re.search(r"read ([\d.]+), where .* read ([\d.]+)\.", report.verdict).groups()
    )
    row = (FAULTY[FAULT_SENSOR] - value).abs().arg_min()
    assert FAULTY[FAULT_SENSOR][row] == pytest.approx(value, abs=0.006)
    assert 0.7 < value - expected < 1.6


@pytest.mark.parametrize(
    ("histories", "level", "words"),
    [
        ([pl.concat([FAULTY, later(HEALTHY, 600)])], "caution", "no longer on at the end"),
        ([stopped(FAULTY, ROW > 550)], "alarm", "only because the machine was switched off"),
        ([bad(FAULTY, ROW > 550)], "alarm", "so its present condition is unknown"),
        ([FAULTY, later(HEALTHY, 600)], "caution", "no longer on at the end"),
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
    assert report.figures["control"][0]["layout"]["xaxis"]["ticktext"] == ["run1.csv", "run2.csv"]
    (_, first_end), (second_start, _) = report.stretches("Watched")
    assert first_end < second_start < report.stretches("Alarm")[0][0]
    assert f"began at {start:%Y-%m-%d} 00:0" in report.verdict


def test_rounding_hides_no_difference():
    shares = [percent(share) for share in (0, 1e-7, 0.0123, 0.5, 0.9999, 1)]
    assert shares == ["0%", "<0.01%", "1.2%", "50%", ">99%", "100%"]
    assert readings(3.4912, 1.6277) == ["3.49", "1.63"]
    assert readings(2705.31, 2705.62) == ["2,705.31", "2,705.62"]
    assert readings(0.0, 0.0) == ["0", "0"]
