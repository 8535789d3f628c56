"""What outlives the process. These drive the fleet directly, on a simulated clock."""

import errno
import os
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest

from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.resample.timeline import SavedTimeline, Timeline
from kpcamon_agent.formats import state
from kpcamon_agent.service import store
from tests.service import plant
from tests.service.commands import cases
from tests.service.rig import Rig
from tests.support.needs import ROOT


def test_a_restart_changes_no_score(tmp_path, entry):
    frame, first = plant.faulty(200), Rig(tmp_path, [entry])
    first.send(plant.objects(frame[:120]))
    first.stop()
    second = Rig(tmp_path, [entry])
    assert (plant.state(second.page()), second.page().value("alarm")) == ("warming_up", 1)
    second.send(plant.objects(frame[110:]))
    plant.assert_equals_replay(
        second.page(), entry["model"], frame, "pump", first.page().value("windows_total")
    )


def test_state_is_written_seldom_but_before_an_alarm_shows(tmp_path, entry, monkeypatch):
    rig, writes = Rig(tmp_path, [entry, entry | {"name": "idle", "topic": "idle"}]), []
    write = rig.fleet.store.write
    monkeypatch.setattr(
        rig.fleet.store, "write", lambda s: writes.append(rig.page().value("alarm")) or write(s)
    )
    for message in plant.objects(plant.faulty(1500)):
        rig.send([message], then=1)
    assert writes in ([0, 1, 1], [0, 1, 1, 1])  # the alarm, and then every ten minutes


def test_the_routine_writes_of_a_fleet_are_spread_out(tmp_path, pump):
    rig, frame = Rig(tmp_path, [{"model": pump.model, "topic": "fans/{asset}"}]), plant.healthy(1)
    rig.send(message for n in range(100) for message in plant.objects(frame, f"fans/f{n}"))
    files = []
    for _ in range(60):
        rig.send([], then=10)
        files.append(len(list(rig.fleet.store.folder.iterdir())))
    assert files[-1] == 100
    assert max(np.diff([0, *files])) < 15


def test_an_asset_named_by_traffic_is_remembered_for_a_month_and_in_alarm_for_good(tmp_path, pump):
    assets = [{"model": pump.model, "topic": "fans/{asset}"}]
    rig = Rig(tmp_path, assets)
    rig.send(plant.objects(plant.healthy(100), "fans/..") + plant.objects(plant.healthy(100), "fans/old"))
    rig.send(plant.objects(plant.faulty(100), "fans/old-in-alarm"))
    rig.stop()
    for path in rig.fleet.store.folder.glob("old-*.state"):
        os.utime(path, (0, 0))
    rig = Rig(tmp_path, assets)
    rig.send([], then=20)
    assert rig.page().by("state", "asset", state="stale").keys() == {"..", "old-in-alarm"}
    assert rig.page().by("alarm", "asset") == {"old-in-alarm": 1}
    assert len(list(rig.fleet.store.folder.glob("*.state"))) == 2


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "newer", "misfit"])
def test_a_damaged_file_costs_one_asset_its_drift_and_not_its_alarm(tmp_path, entry, damage, caplog):
    assets = [entry, entry | {"name": "twin"}]
    rig = Rig(tmp_path, assets)
    rig.send(plant.objects(plant.faulty(100)))
    (path,) = rig.fleet.store.folder.glob("pump-*.state")
    content = path.read_bytes()
    if damage == "misfit":
        rig.fleet.store.write(msgspec.structs.replace(rig.fleet.store.read("pump"), monitor={}))
    else:
        flipped = content[:200] + bytes([content[200] ^ 1]) + content[201:]
        newer = content[:1] + bytes([state.FORMAT + 1]) + content[2:]
        path.write_bytes({"empty": b"", "cut": content[:-9], "flipped": flipped, "newer": newer}[damage])
    rig = Rig(tmp_path, assets)
    assert rig.page().by("alarm", "asset") == {"twin": 1, "pump": 1}
    assert rig.fleet.store.errors == {"read": 1, "write": 0}
    assert f"{path}: cannot use the saved state" in caplog.text
    rig.send(plant.objects(plant.healthy(60)))
    plant.assert_equals_replay(rig.page(), entry["model"], plant.healthy(60))
    kept = path.with_suffix(".unreadable")
    files = Rig(tmp_path, assets).fleet.store
    assert (files.unreadable_files(), files.errors["read"]) == ([str(kept)], 0)
    kept.unlink()
    assert files.unreadable_files() == []


def test_a_full_disk_stops_nothing_and_the_write_is_tried_again(tmp_path, entry, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    rig = Rig(tmp_path, [entry])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        rig.send(plant.objects(plant.faulty(100)))
    assert rig.page().value("alarm") == 1
    assert rig.fleet.store.errors["write"] == 2  # its state and its case
    assert "No space left" in caplog.text
    assert all(path.is_dir() for path in rig.fleet.store.folder.iterdir())
    rig.send([], then=60)
    assert Rig(tmp_path, [entry]).page().value("alarm") == 1


def test_a_folder_that_cannot_be_made_is_reported_at_the_start(tmp_path, entry, caplog):
    (tmp_path / "state").touch()
    rig = Rig(tmp_path, [entry])
    assert "cannot save state" in caplog.text
    rig.send(plant.objects(plant.faulty(100)))
    assert rig.page().value("alarm") == 1


def test_the_folder_follows_the_config_then_systemd_then_the_user(monkeypatch):
    config = Path("/etc/kpcamon/agent.yaml")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/kpcamon:/var/lib/other")
    assert store.folder_for(config, Path("/data")).parent == Path("/data")
    assert store.folder_for(config, None).parent == Path("/var/lib/kpcamon")
    assert store.folder_for(config, None) != store.folder_for(Path("/etc/other/agent.yaml"), None)
    monkeypatch.delenv("STATE_DIRECTORY")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert store.folder_for(config, None).parent == Path.home() / ".local/state/kpcamon"


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_still_opens(tmp_path, version):
    shutil.copytree(Path(__file__).with_name(f"state-format-{version}"), tmp_path, dirs_exist_ok=True)
    files = store.Store()
    files.open(tmp_path)
    saved = files.read("pump")
    assert (saved.model_id, saved.topics) == ("0123456789abcdef", ["plant/pump"])
    if version == 1:
        assert (saved.alarm, saved.monitor) == (False, {"format-1": bytes(16)})
    else:
        assert (saved.alarm, saved.sensor, saved.raised, saved.known) == (True, "a", {"a": 900}, ["a", "b"])
        assert (saved.news, saved.severity) == ([state.News(1, "b", "another_sensor")], 2.5)
        assert (saved.warning, saved.notices, saved.monitor) == (True, {"frozen": ""}, {"alarm": bytes(8)})
        assert saved.earlier_baselines == state.EarlierBaselines("fedcba9876543210", [saved.model_id])
    timeline = Timeline(Grid(1.0, -0.5), [0, 0], 300, pytest.fail, now=0)
    timeline.restore(msgspec.convert(saved.stream, SavedTimeline, from_attributes=True), downtime=0, now=0)
    timeline.take(1003.0, (1,), [8.0], 0, 2e9)
    ((times, values, _),) = timeline.release(0, 2e9)
    assert (times.tolist(), values.tolist()) == ([1003], [[7, 8]])


@pytest.mark.parametrize("retrained", [False, True])
@pytest.mark.parametrize("name", ["alarmed", "quiet"])
def test_what_the_first_release_saved_keeps_its_alarm(tmp_path, pump, name, retrained):
    """Its model has a window, a predictor and modes, which all move the alarm's place in the file."""
    model = pump.model if retrained else ROOT / "tests/core/model-format-1/model.onnx"
    assets = [{"name": name, "model": model, "topic": name}]
    folder = Rig(tmp_path, assets).fleet.store.folder
    shutil.copytree(Path(__file__).with_name("state-format-1"), folder, dirs_exist_ok=True)
    for _ in range(2):  # the second start reads what the first has written
        rig = Rig(tmp_path, assets)
        assert rig.page().value("alarm") == (name == "alarmed")
        assert rig.fleet.store.errors == {"read": 0, "write": 0}
        rig.fleet.assets[name].plan_save(0)
        rig.stop()


def test_an_alarm_whose_sensor_was_not_saved_is_not_blamed_on_the_first_column(tmp_path, pump):
    assets = [{"name": "alarmed", "model": pump.model, "topic": "alarmed"}]
    folder = Rig(tmp_path, assets).fleet.store.folder
    shutil.copytree(Path(__file__).with_name("state-format-1"), folder, dirs_exist_ok=True)
    rig = Rig(tmp_path, assets)
    for message in plant.objects(plant.shifted(plant.healthy(100), vibration_mm_s=0.5), "alarmed"):
        rig.send([message])
        assert rig.page().by("last_alarm_timestamp_seconds", "sensor").keys() <= {"vibration_mm_s"}
    rig.stop()
    assert rig.fleet.store.read("alarmed").sensor == "vibration_mm_s"
    assert [case["sensors"] for case in cases(rig.config)] == [["vibration_mm_s"]]


def test_a_file_of_format_3_still_opens():
    saved = state.decode_state((Path(__file__).with_name("state-format-3") / "pump.state").read_bytes())
    assert (saved.alarm, saved.sensor, saved.broken_limits) == (True, "a", {"a < 2": "a"})
    assert (saved.running, saved.earlier_baselines) == (False, None)
    assert saved.sister == state.SavedSister([0.5, 0.0], 30, steady=True, flagged=True)
