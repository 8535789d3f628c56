"""Assets that traffic names, under one model."""

import shutil
from types import SimpleNamespace

import polars as pl
import pytest
from msgspec.structs import replace

import kpcamon
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon_agent.formats.model_writer import serialise
from kpcamon_agent.service.baselines.newcomer import REVIEWS
from tests.service import plant
from tests.service.commands import cases
from tests.service.rig import Rig


@pytest.fixture(scope="module")
def fans(tmp_path_factory):
    path = tmp_path_factory.mktemp("sisters") / "pump.onnx"
    kpcamon.train(simulate_life(60, seed=1, failing=False).history, off_when=OFF_WHEN).save(path)
    return [{"model": path, "topic": "fans/{asset}"}]


def life(sister, days=6):
    return simulate_life(days, seed=1, sister=sister, failing=False, stopping=False).history


def send(rig, frame, asset="a"):
    rig.send(plant.objects(frame, f"fans/{asset}"))
    return rig.page()


@pytest.mark.parametrize("sister", [1, 3, 6])
def test_a_sister_takes_its_own_baseline_visibly_and_keeps_it(tmp_path, fans, sister, caplog):
    frame = plant.shifted(life(sister), 700, vibration_mm_s=0.5)
    assert kpcamon.replay(fans[0]["model"], frame[:700])["alarm"].mean() > 0.9
    for start in range(0, 180, 60):
        rig = Rig(tmp_path, fans)
        page = send(rig, frame[start : start + 60])
        assert (plant.state(page, "a"), page.by("notice", "kind")) == ("warming_up", {"taking_baseline": 1})
        assert [page.value(name) for name in ("alarm", "warning", "severity")] == [0, 0, None]
        rig.stop()
    page = send(rig, frame[180:250])
    assert (plant.state(page, "a"), page.by("notice", "kind")) == ("scoring", {"own_baseline": 1})
    assert "notice own_baseline: moved" in caplog.text
    rig.stop()
    rig = Rig(tmp_path, fans)
    later = send(rig, frame[250:700])
    assert later.by("baseline_moved", "sensor") == page.by("baseline_moved", "sensor") != {}
    assert (later.value("alarms_total"), later.value("notice"), cases(rig.config)) == (0, None, [])
    assert send(rig, frame[700:]).value("alarm") == 1
    assert cases(rig.config)[-1]["sensors"][0] == "vibration_mm_s"


def test_the_machine_that_was_trained_on_is_scored_as_if_it_were_named(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(0, 1), 50, vibration_mm_s=0.5)
    assert plant.state(send(rig, frame[:2]), "a") == "scoring"
    plant.assert_equals_replay(send(rig, frame[2:]), fans[0]["model"], frame, "a")
    assert (rig.page().value("alarm"), rig.page().value("notice")) == (1, None)


@pytest.mark.parametrize("sister", [0, 1, 3])
@pytest.mark.parametrize(
    ("first", "amount", "by"), [(0, 2.0, 30), (25, 0.5, 60), (120, 0.5, 160)], ids=["gross", "early", "later"]
)
def test_a_fault_is_not_taken_for_a_baseline(tmp_path, fans, sister, first, amount, by):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(sister, 3), first, vibration_mm_s=amount)
    assert send(rig, frame[:by]).value("alarm") == 1
    page = send(rig, frame[by:])
    assert (page.value("alarm"), page.value("baseline_moved")) == (1, None)
    if sister or first < 40:
        assert page.by("notice", "sensor", kind="unlike_sisters") == {"vibration_mm_s": 1}
    (case,) = cases(rig.config)
    assert (case["status"], "vibration_mm_s" in case["sensors"]) == ("open", True)
    rig.obey("accept", "a")
    assert (rig.page().value("alarm"), rig.page().value("notice")) == (0, None)


@pytest.mark.parametrize(("spread", "kind"), [(0.01, "unlike_sisters"), (0.3, "own_baseline")])
@pytest.mark.parametrize("amount", [0.5, 1.0])
def test_far_is_judged_by_the_spread_of_the_units(tmp_path, fans, spread, kind, amount):
    model = kpcamon.load(fans[0]["model"]).core
    pooled = replace(model, summary=model.summary | {"sisters": [spread] * len(model.columns)})
    (tmp_path / "pooled.onnx").write_bytes(serialise(pooled))
    rig = Rig(tmp_path, [fans[0] | {"model": "pooled.onnx"}])
    page = send(rig, plant.shifted(life(0, 2), vibration_mm_s=amount))
    assert page.by("notice", "kind") == {kind: 1}


def test_under_a_pooled_model_every_unit_takes_a_baseline_and_is_then_watched_closely(tmp_path):
    units = pl.concat([life(unit, 20).with_columns(unit=unit) for unit in range(1, 7)])
    kpcamon.train(units, run="unit").save(tmp_path / "pooled.onnx")
    rig = Rig(tmp_path, [{"model": "pooled.onnx", "topic": "fans/{asset}"}])
    for sister in 0, 7, 8:
        frame, name = plant.shifted(life(sister, 4), 500, vibration_mm_s=0.5), str(sister)
        assert plant.state(send(rig, frame[:5], name), name) == "warming_up"
        assert send(rig, frame[5:500], name).value("alarms_total", asset=name) == 0
        assert send(rig, frame[500:], name).value("alarm", asset=name) == 1
    page = send(rig, plant.shifted(life(9, 4), vibration_mm_s=2.0), "far")
    assert page.by("notice", "sensor", asset="far", kind="unlike_sisters") == {"vibration_mm_s": 1}


def test_many_sisters_finish_together_and_share_their_arrays(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), life(3)[: REVIEWS[-1]]
    rig.send([message for name in range(10) for message in plant.objects(frame, f"fans/{name}")])
    rig.wait(1)
    for assets in rig.fleet.assets, Rig(tmp_path, fans).fleet.assets:
        assert len(assets) == 10
        for asset in assets.values():
            own, shared = asset.entry.model.detector, asset.configured.model.detector
            assert own is not shared
            assert own.behaviour.anchors is shared.behaviour.anchors
            assert own.behaviour.slopes is shared.behaviour.slopes
            assert own.trajectory is shared.trajectory


def test_a_full_disk_does_not_keep_a_sister_unwatched(tmp_path, fans, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    rig = Rig(tmp_path, fans)
    (rig.fleet.store.folder / "models").touch()
    page = send(rig, life(3, 2))
    assert (plant.state(page, "a"), page.value("alarm")) == ("scoring", 0)


def test_a_new_model_never_takes_a_standing_alarm_for_a_baseline(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(0, 3), 50, vibration_mm_s=0.5)
    send(rig, frame[:100])
    model = kpcamon.load(fans[0]["model"]).core
    (tmp_path / "new.onnx").write_bytes(serialise(replace(model, patience=model.patience + 1)))
    rig.reload([fans[0] | {"model": "new.onnx"}])
    assert (send(rig, frame[100:]).value("alarm"), rig.page().value("notice")) == (1, None)
