"""A state folder that 0.2.0 wrote.

`pump` had an alarm accepted, `taken` had taken a baseline by itself, and `taking` was still doing so.
"""

import shutil
from pathlib import Path

import pytest

from tests.service import plant
from tests.service.commands import cases
from tests.service.rig import Rig

FOLDER = Path(__file__).with_name("state-of-0.2")
ASSETS = [
    {"name": "pump", "model": FOLDER / "pump.onnx", "topic": "plant/pump"},
    {"model": FOLDER / "pump.onnx", "topic": "fans/{asset}"},
]
OWN_MODELS = {"pump": "5dc39e2ec824e150", "taken": "b7ff67dc16645d3e"}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER, Rig(tmp_path, ASSETS).fleet.store.folder, dirs_exist_ok=True)


def own_models(rig):
    with_own = {sample.labels["asset"] for sample in rig.page().find("baseline_moved")}
    return {name: rig.page().find("model_info", asset=name)[0].labels["id"] for name in with_own}


def test_baselines_are_kept_and_an_accept_can_still_be_undone(tmp_path, folder):
    rig = Rig(tmp_path, ASSETS)
    assert own_models(rig) == OWN_MODELS
    assert (rig.page().value("cases_waiting"), rig.page().value("alarm")) == (0, 0)
    rig.send(plant.objects(plant.shifted(plant.healthy(400), vibration_mm_s=0.5)[220:], "fans/taken"))
    assert rig.page().value("alarms_total") == 0
    assert rig.fleet.store.errors == {"read": 0, "write": 0}
    rig.stop()

    rig = Rig(tmp_path, ASSETS)
    assert own_models(rig) == OWN_MODELS
    assert [(case["asset"], case["status"]) for case in cases(rig.config)] == [("pump", "accepted")]
    rig.obey("undo", "pump")
    assert (own_models(rig).keys(), rig.page().by("alarm", "asset")) == ({"taken"}, {"pump": 1})
    assert len(rig.logbook().verdicts) == 1


def test_baselines_are_kept_if_the_upgrade_came_with_another_model(tmp_path, folder, pump):
    Rig(tmp_path, [entry | {"model": pump.model} for entry in ASSETS]).stop()
    assert own_models(Rig(tmp_path, ASSETS)) == OWN_MODELS


def test_baselines_are_kept_if_the_logbook_cannot_be_written_at_first(tmp_path, folder):
    (folder / "logbooks").touch()
    rig = Rig(tmp_path, ASSETS)
    assert own_models(rig) == OWN_MODELS
    rig.stop()
    (folder / "logbooks").unlink()
    assert own_models(Rig(tmp_path, ASSETS)) == OWN_MODELS


def test_an_asset_that_was_taking_a_baseline_now_asks_for_one(tmp_path, folder):
    rig = Rig(tmp_path, ASSETS)
    rig.send(plant.objects(plant.shifted(plant.healthy(130), vibration_mm_s=0.8)[30:45], "fans/taking"))
    assert rig.page().by("notice", "asset", kind="needs_baseline") == {"taking": 1}
