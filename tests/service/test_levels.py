"""The alarm as the asset's own, news while it stands, the warning and the notices."""

import dataclasses
import re
import shutil

import numpy as np
import polars as pl
import pytest

from kpcamon.demo.machine import NOISE
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import FROZEN, NO_NOTICE, SETTING_CHANGED, WHOLE_ASSET
from tests.service import plant
from tests.service.rig import Rig

ROW = pl.int_range(pl.len())


def news(page):
    return [(s.labels["number"], s.labels["reason"], s.labels["sensor"]) for s in page.find("alarm_news")]


def test_the_alarm_stands_under_a_new_model_until_that_scores_it_healthy(tmp_path, entry, pump, stoppable):
    def use(model):
        shutil.copy(model, tmp_path / "m.onnx")
        return [entry | {"model": "m.onnx"}]

    rig = Rig(tmp_path, use(pump.model))
    rig.send(plant.objects(plant.faulty(100)))
    raised = rig.page().by("last_alarm_timestamp_seconds", "sensor")
    assert raised.keys() == {"vibration_mm_s"}
    rig.reload(use(stoppable))
    for page in rig.page(), Rig(tmp_path, use(pump.model)).page():
        assert (page.value("alarm"), page.by("last_alarm_timestamp_seconds", "sensor")) == (1, raised)
    rig.send(plant.objects(plant.faulty(200)[100:]))
    assert (rig.page().value("alarm"), rig.page().value("alarms_total"), news(rig.page())) == (1, 0, [])
    rig.send(plant.objects(plant.healthy(500)[200:]))
    assert rig.page().value("alarm") == 0
    rig.reload(use(pump.model))
    assert rig.page().value("alarm") == Rig(tmp_path, use(pump.model)).page().value("alarm") == 0


def test_an_alarm_that_is_over_is_shown_for_a_day_and_across_a_restart(tmp_path, entry):
    frame = plant.healthy(400).with_columns(pl.col("power_kw") + 2.0 * ROW.is_between(50, 80))
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(frame))
    shown = {"power_kw": rig.wall}
    rig = Rig(tmp_path, [entry], rig.wall + 80_000)
    assert (rig.page().value("alarm"), rig.page().by("last_alarm_timestamp_seconds", "sensor")) == (0, shown)
    rig.wait(7000)
    assert rig.page().value("last_alarm_timestamp_seconds") is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sensor", "more", "told"),
    [
        ("power_kw", 0.0, []),
        ("vibration_mm_s", 3.0, [("1", "another_sensor", "vibration_mm_s")]),
        ("bearing_temp_c", 30.0, [("1", "severity", "bearing_temp_c")]),
    ],
)
def test_news_under_a_standing_alarm(tmp_path, entry, caplog, seed, sensor, more, told):
    frame = plant.healthy(900, seed).with_columns(pl.col("bearing_temp_c") + 5.0 * (ROW >= 50))
    frame = frame.with_columns(pl.col(sensor) + more * (ROW >= 400))
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(frame[:300]))
    rig.stop()
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(frame[300:]))
    assert (rig.page().value("alarm"), news(rig.page())) == (1, told)
    assert caplog.text.count("ALARM worsens") == len(told)
    assert news(Rig(tmp_path, [entry]).page()) == told


@pytest.mark.parametrize("sensor", NOISE)
def test_one_steady_fault_makes_no_news(tmp_path, entry, sensor):
    rig = Rig(tmp_path, [entry])
    rig.send(
        plant.objects(plant.healthy(900).with_columns(pl.col(sensor) + 20 * NOISE[sensor] * (ROW >= 50)))
    )
    assert (rig.page().value("alarm"), news(rig.page())) == (1, [])


def test_a_noisy_feed_is_logged_with_what_it_costs(tmp_path, entry, caplog):
    noise, frame = np.random.default_rng(0).normal(size=(len(NOISE), 300)), plant.healthy(300)
    frame = frame.with_columns(
        frame[name] + 3 * NOISE[name] * each for name, each in zip(NOISE, noise, strict=True)
    )
    caplog.set_level("INFO")
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(frame))
    assert float(re.findall(r"must be ([\d.]+) times as large", caplog.text)[0]) > 1


def test_warnings_and_notices_are_shown_logged_and_kept(tmp_path, entry, monkeypatch, caplog):
    advance = Monitor.advance_together

    def with_levels(*arguments):
        scores = advance(*arguments)
        row = scores.time - plant.START
        notices = np.full_like(scores.notices, NO_NOTICE)
        notices[(row >= 5) & (row < 8), FROZEN] = WHOLE_ASSET
        notices[(row >= 10) & (row < 30), SETTING_CHANGED] = 1
        return dataclasses.replace(scores, warning=(row >= 12) & (row < 30), notices=notices)

    monkeypatch.setattr(Monitor, "advance_together", with_levels)
    caplog.set_level("INFO")
    rig, messages = Rig(tmp_path, [entry]), plant.objects(plant.healthy(40))
    rig.send(messages[:20], then=20)
    rig.stop()
    rig = Rig(tmp_path, [entry])
    page = rig.page()
    assert (page.value("warning"), page.value("alarm")) == (1, 0)
    assert page.by("notice", "kind", sensor="flow_m3h") == page.by("notice", "kind") == {"setting_changed": 1}
    rig.send(messages[20:])
    assert (rig.page().value("warning"), rig.page().value("notice")) == (0, None)
    lines = [(each.levelname, each.message.split(": ")[1]) for each in caplog.records]
    assert [line for line in lines if line[1].startswith(("notice", "warning"))] == [
        ("WARNING", "notice frozen"),
        ("INFO", "notice frozen cleared"),
        ("INFO", "notice setting_changed (flow_m3h)"),
        ("WARNING", "warning"),
        ("INFO", "warning cleared"),
        ("INFO", "notice setting_changed cleared"),
    ]
