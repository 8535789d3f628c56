"""What the report says of hard histories. Their scores are written by hand, so no detector has a say."""

import copy
import re
from datetime import datetime

import numpy as np
import pytest
from msgspec.structs import replace

from kpcamon.evaluation.episodes import UNSCORED
from kpcamon.history.events import Event
from kpcamon.reporting.figure import shortened
from kpcamon.reporting.narrator import BLIND_NOTICES, KINDS, OTHER_NOTICES
from kpcamon_agent.core.scores import NOTICES, OFF
from tests.reporting import scenes
from tests.reporting.pages import scripted, words
from tests.reporting.scenes import DAY, quiet, x
from tests.support.scores import Script


def test_the_sensor_at_fault_now_comes_before_the_earlier_one(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.relay(plant))
    assert report.headline == f"In alarm: check {x(3)}"
    now, earlier = report.verdict.split("Earlier, from 2026-03-23 11:20:00 to")
    assert re.search(rf"{x(3)}: it read [\d.]+ bar at 2026-03-2[67] .*, where .* \(severity 2.0\)", now)
    assert x(50) in earlier and x(50) not in now
    assert re.search(r"<option selected>…x3…<", report.text)


def test_a_mild_live_alarm_leads_eleven_worse_ones_and_any_sensor_can_be_charted(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.crowded(plant))
    assert report.headline == f"In alarm: check {x(40)}"
    assert [entry.live for entry in report.entries] == [True] + [False] * 11
    assert report.figures["residuals"][0]["data"][0]["columns"][:3] == [39, 12, 13]
    assert [view["heading"].split()[0] for view in report.figures["readings"]] == [*map(x, range(1, 53))]


def test_a_gap_and_a_dead_sensor_are_given_their_times_and_the_gap_one_length(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.holed(plant))
    assert report.level == "blind"
    assert "No data from 2026-03-22 02:00:00 to 2026-03-22 09:30:00 UTC (7.5 h)." in report.verdict
    assert f"{x(8)} has been dead since 2026-03-26 06:00:00 UTC." in report.verdict
    assert set(re.findall(r"7\.\d+ h", words(report.text.partition("</main>")[0]))) == {"7.5 h"}


def test_the_present_state_leads_an_alarm_that_was_repaired_long_ago(plant, tmp_path):
    script = quiet(plant, 130 * DAY, without=range(2 * DAY, 15 * DAY)).fault(x(5), 2 * DAY, 12 * DAY, 20)
    report = scripted(tmp_path, plant, script)
    assert (report.level, report.headline) == ("healthy", "Healthy: no alarm in the last 105 days")
    assert f"An alarm on {x(5)} lasted from 2026-04-04 00:00:00 to 2026-04-14" in report.verdict


@pytest.mark.parametrize("faults", [[(500, 990)], [(start, start + 5) for start in range(0, 1000, 100)]])
def test_an_alarm_that_has_only_just_cleared_or_keeps_returning_is_not_health(plant, tmp_path, faults):
    script = quiet(plant, 1000)
    for start, stop in faults:
        script.fault(x(5), start, stop)
    report = scripted(tmp_path, plant, script)
    assert report.level == "caution" and report.headline.startswith("No alarm now: the last one ended only")


def test_an_alarm_stands_across_a_stop(plant, tmp_path):
    report = scripted(tmp_path, plant, quiet(plant, 1000).fault(x(5), 100).state(OFF, 200))
    assert report.headline == f"In alarm: check {x(5)}"
    assert "Switched off since 2026-03-21 09:20:00 UTC" in report.verdict


def test_a_warning_says_what_to_look_at(plant, tmp_path):
    report = scripted(tmp_path, plant, quiet(plant, 300).fault(x(5), 200, size=0.7, level="warning"))
    assert (report.level, report.headline) == ("caution", f"Warning: plan a look at {x(5)}")


@pytest.mark.parametrize("kind", NOTICES)
@pytest.mark.parametrize("sensor", [x(5), None])
def test_a_notice_is_told_and_a_blind_one_is_never_health(plant, tmp_path, kind, sensor):
    script = quiet(plant, 300).notice(kind, sensor, 297)
    report = scripted(tmp_path, plant, script.state(OFF, 297) if kind == "running_while_off" else script)
    assert "Since 2026-03-22 01:30:00 UTC, " in report.verdict
    assert report.level == ("blind" if kind in BLIND_NOTICES else "healthy")
    assert ("healthy" in report.verdict.lower()) == (kind not in BLIND_NOTICES)


def test_every_kind_of_episode_can_be_shown():
    assert set(KINDS) == {"alarm", "warning", "limit", "dead", *NOTICES, *UNSCORED}
    assert {*BLIND_NOTICES, *OTHER_NOTICES} == set(NOTICES)


def test_one_blind_run_keeps_a_fleet_from_reading_as_healthy(plant, tmp_path):
    runs = quiet(plant, 100), quiet(plant, 100, run=1).notice("frozen", x(5), 98)
    assert scripted(tmp_path, plant, *runs).headline == f"Condition unknown: {x(5)} is frozen in run 2"


def test_the_engine_with_least_life_leads_with_its_interval(engine, tmp_path):
    scripts = scenes.engines(engine)
    report = scripted(tmp_path, engine, *scripts, timed=False)
    assert report.level == "caution"
    assert report.headline == "Run 4 has the least life left, about 23 rows (90% sure: 14 rows to 34 rows)"
    assert re.findall(r'data-range="[^"]*">(\d)<', report.text) == list("452361")
    assert "<th>Life left (rul)</th>" in report.text and "first third of each life" in report.text

    scripts[0].fault("b", 50)
    report = scripted(tmp_path, engine, *scripts, timed=False)
    assert report.level == "alarm" and re.fullmatch(r"Run 4 .*\. 1 of 6 runs ends in alarm", report.headline)
    assert "The alarm in run 1 began at row 51" in report.verdict


@pytest.mark.parametrize(
    ("known", "left"),
    [
        ({"target": "life", "unit_seconds": 1200}, "4.17 h"),
        ({"target": "CyclesLeft"}, "12.5 cycles"),
        ({"target": "life", "unit_seconds": 0}, "12.5 in the unit of “life”"),
    ],
)
def test_a_remaining_life_has_a_unit(engine, tmp_path, known, left):
    model = copy.copy(engine)
    model.summary = replace(engine.summary, prediction=replace(engine.summary.prediction, **known))
    script = Script(model.core, scenes.START + np.arange(100))
    script.said.prediction = np.tile([12.5, 10, 20], (100, 1))
    headline = scripted(tmp_path, model, script).headline
    assert headline.startswith(f"The machine's remaining life is about {left} (90% sure: ")


def test_the_heat_map_has_every_sensor_with_the_blamed_and_the_first_to_move_on_top(plant, tmp_path):
    script = quiet(plant, 1000).fault(x(9), 600).fault(x(30), 650, size=-9).dead(x(8), 900)
    script.said.residuals[400:, 19] += np.linspace(0, 3, 600)
    script.said.residuals[620:, 4] = 20
    script.said.residuals[10, 44] = 3  # a spike that raised nothing
    (trace,) = scripted(tmp_path, plant, script).figures["residuals"][0]["data"]
    assert trace["columns"][:4] == [29, 8, 19, 4] and sorted(trace["columns"]) == [*range(52)]
    assert [row[-1] for row in trace["z"][:3]] == pytest.approx([-9, 3, 3], abs=0.3)
    assert trace["z"][trace["columns"].index(7)][-1] is None


def test_a_row_of_the_log_is_drawn_once_and_only_if_it_falls_in_the_history(plant, tmp_path):
    def row(kind, step, steps=0, **more):
        return Event(
            scenes.START + step * scenes.PERIOD,
            kind,
            scenes.START + (step + steps) * scenes.PERIOD,
            (0,),
            **more,
        )

    log = [row("overhaul", -500), row("normal", -10, 30), row("failure", 305, name="seal", note="leaked")]
    report = scripted(tmp_path, plant, quiet(plant, 300), log=[*log, row("change", 900)])
    assert [(each.title, each.start / 600, each.end / 600) for each in report.entries] == [
        ("Failure", 300, 300),
        ("Judged normal", 0, 20),
    ]
    assert report.entries[0].cells[1:] == ["2026-03-22 02:50:00", "", "", "", "seal: leaked"]


def test_past_notices_fold_into_one_row_behind_the_log_and_keep_their_bands(plant, tmp_path):
    script = quiet(plant, 300).fault(x(5), 10, 20).notice("outside_experience", x(1), 290)
    for start in 50, 100, 150:
        script.notice("outside_experience", x(start // 50), start, start + 10)
    report = scripted(tmp_path, plant, script, log=[Event(scenes.START, "overhaul", scenes.START, (0,))])
    rows = [(each.title, each.cells[3]) for each in report.entries if each.listed]
    notice = "Outside experience"
    assert rows == [(notice, "1.67 h"), ("Alarm", "1.67 h"), ("Overhaul", ""), (notice, "3 times")]
    assert sum(each.lane == "Notice" for each in report.entries) == 4


def test_times_are_in_the_historys_zone_across_the_start_of_summer_time(plant, tmp_path):
    script = quiet(plant, 1400, without=range(1296, 1308))
    report = scripted(tmp_path, plant, script, timezone="Europe/Berlin")
    assert "No data from 2026-03-29 01:00:00 CET to 2026-03-29 04:00:00 CEST (2 h)" in report.verdict
    assert ", Europe/Berlin</p>" in report.text
    change = datetime.fromisoformat("2026-03-29T01:00Z").timestamp()
    assert report.timeline["offsets"] == [[scenes.START, 3600], [change, 7200]]


@pytest.mark.parametrize(
    "names",
    [
        [x(number) for number in range(52)],
        [f"Site/Area{a}/Pump{p}/Bearing/{m}/Value" for a in "12" for p in "123" for m in ("Temp", "Vib")],
        [f"CoolingWaterPump{p}MotorWinding{w}TemperatureDegC" for p in "AB" for w in "123"],
        ["冷却水泵电机绕组温度测量值传感器第一号通道一", "冷却水泵电机绕组温度测量值传感器第一号通道二"],
    ],
)
def test_shortened_names_are_short_and_still_differ(names):
    short = shortened([*names, "flow"], 14)
    assert len(set(short)) == len(short) and max(map(len, short)) <= 20 and short[-1] == "flow"
