"""Many assets in one process: sharing, batching, bounds, and one's trouble staying its own."""

from types import SimpleNamespace

import numpy as np
import pytest

from kpcamon_agent import throttle
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.resample.open_step import OpenStep
from kpcamon_agent.mqtt.backlog import Backlog
from kpcamon_agent.service import fleet
from tests.payloads.test_sparkplug import Node, life
from tests.service import plant
from tests.service.rig import Rig


def three(entry):
    return [entry | {"name": name, "topic": name} for name in "abc"]


def test_assets_of_one_model_are_scored_in_one_call(tmp_path, entry, monkeypatch):
    rig, shapes, advance = Rig(tmp_path, three(entry)), [], Monitor.advance_together
    monkeypatch.setattr(
        Monitor, "advance_together", lambda *args: shapes.append(args[1].shape) or advance(*args)
    )
    rig.send(message for name in "abc" for message in plant.objects(plant.healthy(20), name))
    assert shapes == [(20, 3)]


def test_an_asset_that_cannot_be_scored_goes_stale_alone(tmp_path, entry, monkeypatch):
    rig, frame, advance = Rig(tmp_path, three(entry)), plant.healthy(40), Monitor.advance_together
    rig.send(message for name in "abc" for message in plant.objects(frame[:20], name))

    def failing(streams, times, values):
        if rig.fleet.assets["b"].slot in streams[0][1]:
            raise np.linalg.LinAlgError
        return advance(streams, times, values)

    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "advance_together", failing)
        rig.send(message for name in "abc" for message in plant.objects(frame[20:], name))
    page = rig.page()
    assert (plant.state(page, "b"), page.value("t2", asset="b")) == ("stale", None)
    assert plant.drops(page) == {"internal_error": 20}
    for name in "ac":
        plant.assert_equals_replay(page, entry["model"], frame, name)


def test_an_exception_on_one_message_is_contained_and_counted(tmp_path, entry, monkeypatch):
    rig, frame = Rig(tmp_path, three(entry)), plant.healthy(20)
    monkeypatch.setattr(rig.fleet.assets["a"].timeline, "take", lambda *_: 1 / 0)
    rig.send(plant.objects(frame[:1], "a") + plant.objects(frame, "b"))
    assert plant.drops(rig.page()) == {"internal_error": 1}
    plant.assert_equals_replay(rig.page(), entry["model"], frame, "b")


def test_stale_after_defaults_to_fifteen_seconds_for_a_fast_model(tmp_path, entry):
    rig = Rig(tmp_path, three(entry))
    rig.send(plant.objects(plant.healthy(20), "a"), then=14)
    assert [plant.state(rig.page(), name) for name in "ab"] == ["scoring", "warming_up"]
    rig.send([], then=2)
    assert [plant.state(rig.page(), name) for name in "ab"] == ["stale", "stale"]


def test_the_log_ends_on_the_present_state(tmp_path, entry, monkeypatch, caplog):
    rig, frame = Rig(tmp_path, three(entry)[:1]), plant.healthy(40)
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: rig.now))
    caplog.set_level("INFO")
    rig.send(plant.objects(frame[:20], "a"), then=50)
    rig.send([], then=15)
    rig.send(plant.objects(frame[20:], "a"), then=16)
    assert (plant.state(rig.page(), "a"), caplog.messages[-1]) == ("stale", "a: scoring")
    rig.send([], then=60)
    assert caplog.messages[-1].startswith("a: stale")


def test_a_source_that_says_it_is_dead_is_stale_at_once(tmp_path, entry):
    rig, frame = Rig(tmp_path, [entry | {"topic": "p/{sensor}"}]), plant.healthy(30)
    rig.send(plant.single_values(frame[:20], "p"))
    rig.send((f"p/{name}", "Comm Fail") for name in frame.columns[1:])
    assert plant.state(rig.page()) == "stale"
    rig.send(plant.single_values(frame[20:], "p"))
    plant.assert_equals_replay(rig.page(), entry["model"], frame)


def test_what_waits_for_stragglers_is_bounded_over_all_assets(tmp_path, entry, monkeypatch):
    monkeypatch.setattr(fleet, "MOST_WAITING", 1000)
    rig, frame = Rig(tmp_path, three(entry)), plant.healthy(300)
    for first in range(0, 300, 10):  # each ten backwards, so that the timelines are patient
        rig.send(message for name in "abc" for message in plant.objects(frame.slice(first, 10), name)[::-1])
        assert sum(asset.timeline.size for asset in rig.fleet.assets.values()) <= 1000 + 3 * 30
    rig.send([], then=5)
    plant.assert_equals_replay(rig.page(), entry["model"], frame, "c")


def test_a_fleet_faster_than_its_period_is_averaged_and_seldom_squeezed(tmp_path, entry, monkeypatch):
    monkeypatch.setattr(fleet, "MOST_WAITING", 80)  # less than three folded steps take
    folds, fold = [], OpenStep.fold
    monkeypatch.setattr(OpenStep, "fold", lambda *args: folds.append(1) or fold(*args))
    rig, frame = Rig(tmp_path, three(entry)), plant.simulate(400, seed=1, period=0.05)
    for messages in zip(*(plant.objects(frame, name) for name in "abc"), strict=True):
        for message in messages:
            rig.send([message], then=0.05 / 3)
    rig.send([], then=5)
    plant.assert_equals_replay(rig.page(), entry["model"], frame, "b")
    assert 0 < len(folds) < 3 * len(frame) * 0.6


@pytest.mark.parametrize(("count", "size"), [(100, 1), (1, 1 << 20)])
def test_a_full_backlog_is_a_burst_at_first_and_then_a_flood(count, size):
    backlog, flooded = Backlog(10_000), []
    for now in range(14):
        while not backlog.full:
            backlog.put([("t", bytes(size), False)] * count, now, now)
        assert backlog.count <= 10_000
        assert backlog.count * size <= 4 << 20
        flooded.append(backlog.flooded(now))
        backlog.take()
    assert flooded == [False] * 11 + [True] * 3
    assert backlog.count == backlog.shed() > 0
    assert not backlog.flooded(14)
    backlog.put([("t", bytes(size), False)] * 10_000, 15, 15)
    assert not backlog.flooded(15)
    assert backlog.times_full == 2


def test_a_break_has_the_fleet_ask_a_quiet_sparkplug_node_for_its_birth(tmp_path, entry):
    rig = Rig(tmp_path, [entry | {"topic": "spBv1.0/g/DDATA/n/d", "rebirth": True}])
    rig.send((topic, payload) for payload, topic in life(Node(), 7))
    assert rig.outgoing == []
    rig.fleet.interrupt()
    rig.send([])
    assert [topic for topic, _ in rig.outgoing] == ["spBv1.0/g/NCMD/n"]


def test_a_reload_keeps_one_copy_of_a_model_and_frees_the_slots_of_removed_assets(tmp_path, entry):
    rig = Rig(tmp_path, three(entry)[:1])
    monitor = rig.fleet.assets["a"].entry.monitor
    for number in range(10):
        rig.reload([entry | {"name": f"n{number}"}])
        (asset,) = rig.fleet.assets.values()
        assert asset.entry.monitor is monitor and asset.entry.model is monitor.model and asset.slot < 3
