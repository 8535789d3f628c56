"""Assets that traffic names, under one model."""

import pytest
from msgspec.structs import replace

import kpcamon
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon_agent.formats.model_writer import serialise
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
def test_a_new_asset_is_scored_from_its_first_step_as_a_named_one_is(tmp_path, fans, sister):
    rig = Rig(tmp_path, fans)
    frame = life(sister, 3)
    assert plant.state(send(rig, frame[:2]), "a") == "scoring"
    page = send(rig, frame[2:])
    plant.assert_equals_replay(page, fans[0]["model"], frame, "a")
    assert (page.value("alarm"), page.value("baseline_moved")) == (1, None)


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
    (case,) = cases(rig.config)
    assert (case["status"], "vibration_mm_s" in case["sensors"]) == ("open", True)
    rig.obey("accept", "a", confirmed=True)
    assert (rig.page().value("alarm"), rig.page().value("notice")) == (0, None)


def test_sisters_with_baselines_of_their_own_share_their_arrays(tmp_path, fans):
    rig = Rig(tmp_path, fans)
    for name in "ab":
        send(rig, life(3, 2), name)
        rig.obey("accept", name)
    for assets in rig.fleet.assets, Rig(tmp_path, fans).fleet.assets:
        assert len(assets) == 2
        for asset in assets.values():
            own, shared = asset.entry.model.detector, asset.configured.model.detector
            assert own is not shared
            assert own.behaviour.anchors is shared.behaviour.anchors


def test_a_new_model_never_takes_a_standing_alarm_for_a_baseline(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(0, 3), 50, vibration_mm_s=0.5)
    send(rig, frame[:100])
    model = kpcamon.load(fans[0]["model"]).core
    (tmp_path / "new.onnx").write_bytes(serialise(replace(model, patience=model.patience + 1)))
    rig.reload([fans[0] | {"model": "new.onnx"}])
    assert (send(rig, frame[100:]).value("alarm"), rig.page().value("notice")) == (1, None)
