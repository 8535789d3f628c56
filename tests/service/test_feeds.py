"""Feeds that break, fall quiet, lag or come too seldom. The asset must never look well while it is blind."""

import time
from pathlib import Path

import polars as pl
import pytest

import kpcamon
from benchmarks.publishers import PUBLISHERS, protobuf
from tests.service import plant
from tests.service.rig import Rig
from tests.support.agent import Agent

ROW = pl.int_range(pl.len())
KEEP_ALIVE = "plant/pump", '{"values": [{"id": "other", "v": 1, "q": true}]}'


@pytest.fixture
def kepware(entry, stoppable):
    return entry | {"model": stoppable, "format": "kepware"}


def feed(rig, messages, pause=1.0):
    for message in messages:
        rig.send([message])
        rig.wait(pause)


@pytest.mark.parametrize("what", ["agent", "broker"])
def test_a_change_that_is_missed_in_a_restart_leaves_its_sensor_lost(tmp_path, broker, kepware, what):
    frame = plant.healthy(90).with_columns(suction_bar=pl.when(ROW < 32).then(1.3).otherwise(1.4))
    messages = plant.changes(frame)
    with Agent(tmp_path, broker.url, [kepware]) as agent:
        broker.publish(messages[:30])
        assert plant.reach(agent, frame[:30]).value("sensor_estimated") is None
        if what == "agent":
            agent.stop()
            agent.start()
        else:
            broker.restart()
            agent.until(lambda page: page.value("mqtt_connects_total") == 2 and page.value("mqtt_connected"))
        broker.publish(messages[33:60])
        assert plant.reach(agent, frame[:60]).by("sensor_estimated", "sensor") == {"suction_bar": 1}
        broker.publish(plant.changes(frame[60:]))
        assert plant.reach(agent, frame).value("sensor_estimated") is None


@pytest.mark.parametrize("off", [ROW < 32, ROW >= 0, ROW >= 31], ids=["starts", "stays off", "stops"])
def test_a_machine_that_may_be_off_after_a_break_is_neither_off_nor_judged(tmp_path, kepware, off):
    frame = plant.healthy(90).with_columns(speed_rpm=pl.when(ROW < 32).then("speed_rpm").otherwise(2400.0))
    frame = plant.stopped(frame, off)
    messages, rig = plant.changes(frame), Rig(tmp_path, [kepware], plant.START)
    feed(rig, messages[:30])
    rig.fleet.interrupt()
    rig.wait(3)
    feed(rig, messages[33:])
    assert (plant.state(rig.page()), rig.page().value("alarms_total")) == ("stale", 0)


def test_values_that_are_sent_again_under_their_old_times_are_known_again(tmp_path, kepware):
    (message,) = plant.changes(plant.stopped(plant.healthy(1), ROW >= 0))
    rig = Rig(tmp_path, [kepware], plant.START)
    feed(rig, [message], 100)
    rig.stop()
    rig = Rig(tmp_path, [kepware], rig.wall + 3)
    feed(rig, [KEEP_ALIVE] * 3, 10)
    assert plant.state(rig.page()) == "stale"
    feed(rig, [message, *[KEEP_ALIVE] * 3], 10)
    assert plant.state(rig.page()) == "off"


def test_quiet_values_stand_through_a_change_of_model(tmp_path, kepware, pump):
    rig = Rig(tmp_path, [kepware | {"model": pump.model}], plant.START)
    feed(rig, plant.changes(plant.stopped(plant.healthy(30), ROW >= 20)))
    rig.reload([kepware])
    feed(rig, [KEEP_ALIVE] * 3, 10)
    assert plant.state(rig.page()) == "off"


def test_a_quiet_machine_stays_off_while_its_source_is_alive(tmp_path, kepware):
    rig = Rig(tmp_path, [kepware], plant.START)
    feed(rig, plant.changes(plant.stopped(plant.healthy(30), ROW >= 20)))
    for _ in range(30):
        feed(rig, [KEEP_ALIVE], 10)
        assert plant.state(rig.page()) == "off"
    rig.wait(10)
    assert plant.state(rig.page()) == "stale"
    feed(rig, [KEEP_ALIVE], 2)
    assert plant.state(rig.page()) == "off"


@pytest.mark.parametrize("end", ["death", "broker lost"])
def test_a_sparkplug_machine_stays_off_until_its_node_or_the_broker_is_gone(tmp_path, stoppable, end):
    node = PUBLISHERS["sparkplug"]
    rig = Rig(tmp_path, [{"name": "pump", "model": stoppable, **node.settings}], plant.START)
    for count, row in enumerate(plant.rows(plant.stopped(plant.healthy(30), ROW >= 20))):
        rig.send(messages := node.send(count, row.pop("time"), row), then=1)
    rig.wait(3600)
    assert plant.state(rig.page()) == "off"
    if end == "death":
        rig.send([(messages[0][0].replace("DATA", "DEATH"), protobuf((1, round(rig.wall * 1000))))])
    else:
        rig.fleet.online = False
    rig.wait(20)
    assert plant.state(rig.page()) == "stale"


def test_a_running_machine_that_falls_quiet_is_stale_though_its_source_is_alive(tmp_path, kepware):
    rig = Rig(tmp_path, [kepware], plant.START)
    feed(rig, plant.changes(plant.healthy(20)))
    feed(rig, [KEEP_ALIVE] * 3, 10)
    assert plant.state(rig.page()) == "stale"


@pytest.mark.parametrize("pause", [1.0, 0.01])
def test_an_item_that_is_twenty_minutes_late_is_estimated(tmp_path, pause):
    case = Path(__file__).with_name("item-20-min-late")
    kpcamon.train(case / "clean.csv").save(tmp_path / "m.onnx")
    rig = Rig(tmp_path, [{"name": "pump", "model": "m.onnx", "topic": "t", "format": "kepware"}])
    feed(rig, [("t", line) for line in (case / "input.txt").read_text().splitlines()], pause)
    rig.wait(6)
    page = rig.page()
    assert (page.value("alarms_total"), page.by("sensor_estimated", "sensor")) == (0, {"temp": 1})
    assert page.value("windows_total") >= 50


def test_an_upload_of_one_topic_after_another_gives_the_alarm_in_it(tmp_path, broker, entry):
    frame = plant.healthy(320)
    frame = frame.with_columns(pl.col("vibration_mm_s") + 2.0 * ROW.is_between(100, 130))
    with Agent(tmp_path, broker.url, [entry | {"topic": "plant/pump/{sensor}"}]) as agent:
        broker.publish(plant.single_values(frame[:20]))
        plant.reach(agent, frame[:20])
        for name in frame.columns[1:]:
            broker.publish(plant.single_values(frame[20:].select("time", name)))
            time.sleep(0.3)
        page = plant.reach(agent, frame)
    plant.assert_equals_replay(page, entry["model"], frame)
    assert (page.value("alarms_total"), plant.drops(page)) == (1, {})


@pytest.mark.parametrize(("every", "watched"), [(6, True), (20, False)])
def test_a_slow_feed_is_scored_or_else_noticed_within_a_minute(tmp_path, entry, caplog, every, watched):
    kpcamon.train(plant.healthy(600, seed=1)).save(tmp_path / "m.onnx")
    messages = plant.objects(plant.healthy(120))
    rig = Rig(tmp_path, [entry | {"model": "m.onnx"}], plant.START)
    feed(rig, messages[:60:every], every)
    if watched:
        assert (plant.state(rig.page()), rig.page().value("notice")) == ("scoring", None)
    else:
        assert rig.page().by("notice", "kind", sensor="") == {"feed_differs": 1}
        assert f"train with --period {every}s" in caplog.text
        feed(rig, messages[60:])
        assert (plant.state(rig.page()), rig.page().value("notice")) == ("scoring", None)


@pytest.mark.parametrize(("behind", "pause", "said"), [(3600, 1, 1), (600, 1, 0), (86_400, 0.2, 0)])
def test_live_times_that_stay_hours_behind_are_logged_once(tmp_path, entry, caplog, behind, pause, said):
    feed(Rig(tmp_path, [entry], plant.START + behind), plant.objects(plant.healthy(150)), pause)
    assert caplog.text.count("h behind this clock; check `timezone`") == said
