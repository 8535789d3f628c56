import shutil
import subprocess
import sys
import time
from datetime import datetime
from types import SimpleNamespace

import polars as pl
import pytest

import kpcamon
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import simulate
from kpcamon_agent.cli import main
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.models import MOST_KEPT
from kpcamon_agent.tools import state_folder
from tests.service import plant
from tests.service.commands import cases, model_in, refusal, run
from tests.service.rig import Rig
from tests.support.agent import Agent

ROW = pl.int_range(pl.len())
WITHOUT_THE_TRAINER = (
    "import sys; sys.modules.update(dict.fromkeys('kpcamon scipy sklearn polars pandas onnx'.split()));"
    "from kpcamon_agent.cli import main; exit(main())"
)


def recalibrated(count, seed=2):
    return plant.shifted(plant.healthy(count, seed), 300, discharge_bar=0.25)


def moved(rig):
    return rig.page().by("baseline_moved", "sensor")


def test_live_equals_replay_with_the_accepted_model(tmp_path, broker, entry, monkeypatch):
    """The service has its state where the unit puts it, and the command knows nothing of that."""
    frame = plant.shifted(recalibrated(1000), 850, discharge_bar=-0.25)
    monkeypatch.setattr(state_folder, "OF_THE_UNIT", tmp_path / "lib")
    with Agent(tmp_path, broker.url, [entry], {"STATE_DIRECTORY": str(tmp_path / "lib")}) as agent:
        broker.publish(plant.objects(frame[:450]))
        plant.reach(agent, frame[:450])
        broker.publish(plant.objects(frame[450:500]))
        assert plant.reach(agent, frame[:500]).value("alarm") == 1
        assert [(case["status"], case["steps"]) for case in cases(agent.config)] == [("open", 500)]
        model = model_in(run("accept", agent.config, "pump"))
        page, model_id = agent.scrape(), kpcamon.load(model).core.id
        assert (page.value("alarm"), page.by("model_info", "id")) == (0, {model_id: 1})
        (case,) = cases(agent.config)
        assert (case["status"], case["accepted"]["model"]) == ("accepted", model_id)

        broker.publish(plant.objects(frame[500:600]))
        plant.assert_equals_replay(
            plant.reach(agent, frame[:600]), model, frame[500:600], earlier_windows=-500
        )
        agent.reload()
        agent.stop()
        agent.start()
        broker.publish(plant.objects(frame[600:850]))
        assert plant.reach(agent, frame[:850]).value("alarms_total") == 0
        broker.publish(plant.objects(frame[850:]))
        page = plant.reach(agent, frame)
        plant.assert_equals_replay(page, model, frame[500:], earlier_windows=100)
        assert page.value("alarm") == 1  # a real loss of the same size


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("steps", [[(300, 0.25)], [(100, 1.0), (520, -0.5)], [(570, 0.4)]])
def test_only_the_settled_end_counts(tmp_path, entry, seed, steps):
    rig, frame = Rig(tmp_path, [entry]), plant.healthy(1000, seed + 2)
    for first, amount in steps:
        frame = plant.shifted(frame, first, discharge_bar=amount)
    rig.send(plant.objects(frame[:600]))
    (change,) = kpcamon.load(model_in(rig.obey("accept", "pump"))).core.changes
    assert moved(rig)["discharge_bar"] == pytest.approx(sum(amount for _, amount in steps), abs=0.03)
    assert not change.widened
    rig.send(plant.objects(frame[600:]))
    assert (rig.page().value("alarm"), rig.page().value("alarms_total")) == (0, 1)


def test_one_sensor_then_the_rest_and_back_again(tmp_path, entry):
    rig, frame = Rig(tmp_path, [entry]), plant.shifted(recalibrated(900), 300, vibration_mm_s=1.0)
    rig.send(plant.objects(frame[:500]))
    with pytest.raises(InputError, match="watches no sensor 'oil'"):
        rig.obey("accept", "pump", ["oil"])
    first = model_in(rig.obey("accept", "pump", ["Discharge_bar"]))
    rig.send(plant.objects(frame[500:700]))
    assert (moved(rig).keys(), rig.page().value("alarm")) == ({"discharge_bar"}, 1)
    assert "Since training: discharge_bar +0.2" in rig.obey("accept", "pump")
    assert model_in(rig.obey("undo", "pump")) == first
    rig.obey("undo", "pump")
    rig.send(plant.objects(frame[700:]))
    plant.assert_equals_replay(rig.page(), entry["model"], frame[700:], earlier_windows=-700)
    assert [case["status"] for case in cases(rig.config)] == ["undone", "undone", "open"]
    assert [case.get("model_file") for case in cases(rig.config)] == [None, str(first), None]
    with pytest.raises(InputError, match="nothing to undo"):
        rig.obey("undo", "pump")


def test_it_gives_way_to_a_newly_configured_model_and_is_back_after_a_rollback(tmp_path, entry, stoppable):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(recalibrated(400)))
    model = model_in(rig.obey("accept", "pump"))
    rig.reload([entry | {"hold": 5}])
    assert moved(rig)
    rig.reload([entry | {"model": stoppable}])
    assert rig.page().by("model_info", "id") == {kpcamon.load(stoppable).core.id: 1}
    assert not moved(Rig(tmp_path, [entry | {"model": stoppable}]))
    rig.reload([entry])
    assert rig.page().by("model_info", "id") == {model.stem: 1}
    assert Rig(tmp_path, [entry]).page().by("model_info", "id") == {model.stem: 1}
    assert moved(Rig(tmp_path, [entry | {"model": model}]))


def test_a_warning_and_a_changed_setting_can_be_accepted(tmp_path, entry):
    kpcamon.train(simulate(2000, seed=1).with_columns(setpoint=pl.lit(5.0))).save(tmp_path / "m.onnx")
    small = 0.8 * kpcamon.load(tmp_path / "m.onnx").core.detector.smallest_shifts[6]
    frame = plant.healthy(900).with_columns(setpoint=pl.lit(5.0))
    frame = plant.shifted(plant.shifted(frame, 100, setpoint=1.0), 200, bearing_temp_c=small)
    rig = Rig(tmp_path, [entry | {"model": "m.onnx"}])
    rig.send(plant.objects(frame[:200]))
    assert "setpoint is now 6" in rig.obey("accept", "pump")
    rig.send(plant.objects(frame[200:600]))
    assert [rig.page().value(name) for name in ("notice", "warning", "alarm")] == [None, 1, 0]
    rig.obey("accept", "pump")
    rig.send(plant.objects(frame[600:]))
    assert (rig.page().value("warning"), moved(rig).keys()) == (0, {"bearing_temp_c"})


def test_a_stopped_agent_is_stood_in_for_with_the_gateways_own_packages(tmp_path, entry):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(recalibrated(400)))
    rig.stop()
    command = [sys.executable, "-c", WITHOUT_THE_TRAINER, "accept", "-c", rig.config, "pump"]
    model = model_in(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    page = Rig(tmp_path, [entry]).page()
    assert (page.value("alarm"), page.by("model_info", "id")) == (0, {model.stem: 1})
    model.write_bytes(b"damaged")
    rig = Rig(tmp_path, [entry])
    assert (moved(rig), rig.fleet.store.errors["read"]) == ({}, 1)


def test_what_cannot_be_accepted_changes_nothing(tmp_path, entry, capsys):
    rig, frame = Rig(tmp_path, [entry]), plant.faulty(100)
    for part, asset, words in (
        (frame[:40], "pump", "nothing to accept"),
        (frame[40:60], "pump", "a baseline needs 20"),
        (frame[60:80], "fan", "it has pump"),
        (frame[80:], "pump", "nothing was accepted"),
    ):
        rig.send(plant.objects(part))
        rig.stop()
        (rig.fleet.store.folder / "models").touch()
        assert main(["accept", "-c", str(rig.config), asset, "--yes"]) == 2
        assert words in capsys.readouterr().err
    assert Rig(tmp_path, [entry]).page().value("alarm") == 1


def test_an_assets_models_are_bounded_and_follow_its_state(tmp_path, entry):
    rig = Rig(tmp_path, [entry])
    frame = plant.healthy(600).with_columns(pl.col("power_kw") + 2.0 * (1 + pl.int_range(600) // 50))
    for part in frame.iter_slices(50):
        rig.send(plant.objects(part))
        model = model_in(rig.obey("accept", "pump"))
    assert len(list(model.parent.iterdir())) == MOST_KEPT
    assert moved(rig) == {"power_kw": pytest.approx(24, abs=0.3)}
    rig.reload([entry], state_dir="moved")
    shutil.rmtree(tmp_path / "state")
    assert model_in(rig.obey("undo", "pump")).is_relative_to(tmp_path / "moved")


def test_nothing_from_before_a_repair_or_gross_is_accepted_unasked(
    tmp_path, broker, entry, stoppable, monkeypatch
):
    monkeypatch.setenv("SUDO_USER", "fitter")
    frame = plant.shifted(plant.healthy(300), 50, 150, power_kw=2.0)
    frame = plant.stopped(plant.shifted(frame, 200, vibration_mm_s=2.0), ROW.is_between(150, 199))
    assets = [entry | {"model": stoppable, "stale_after": "1h"}]
    with Agent(tmp_path, broker.url, assets, state_dir="state") as agent:
        for start, end, words in (
            (0, 200, "is stopped"),
            (200, 210, "has 10 scored steps"),
            (210, 300, "--yes"),
        ):
            broker.publish(plant.objects(frame[start:end]))
            agent.after(end)
            printed = refusal("accept", agent.config, "pump")
            assert words in printed
        assert "vibration_mm_s goes from about 2." in printed
        assert "would take the last" in run("accept", agent.config, "pump", "--dry-run")
        assert (agent.scrape().value("alarm"), agent.scrape().value("baseline_moved")) == (1, None)

        run("accept", agent.config, "pump", "--yes", "--note", "on a softer base")
        page = agent.scrape()
        assert (page.value("alarm"), page.value("cases_waiting")) == (0, 0)
        assert page.by("baseline_moved", "sensor") == {"vibration_mm_s": pytest.approx(2.0, abs=0.1)}
        (verdict,) = cases(agent.config)[0]["verdicts"]
        assert (verdict["verdict"], verdict["user"], verdict["note"]) == (
            "normal",
            "fitter",
            "on a softer base",
        )
        assert datetime.fromisoformat(verdict["time"]).timestamp() == pytest.approx(time.time(), abs=600)

        for model, moved_by in (entry["model"], None), (stoppable, page.value("baseline_moved")):
            agent.configure([assets[0] | {"model": model}], state_dir="state")
            agent.reload()
            assert agent.scrape().value("baseline_moved") == moved_by
        run("accept", agent.config, "pump", "--undo")
        assert (agent.scrape().value("alarm"), agent.scrape().value("cases_waiting")) == (1, 1)
        agent.kill()
        assert agent.start().value("alarm") == 1


@pytest.mark.parametrize("stop", ["off", "silent"])
def test_a_stop_is_remembered_when_the_agent_stops_too(tmp_path, entry, stoppable, stop):
    rig, frame = Rig(tmp_path, [entry | {"model": stoppable}]), recalibrated(500)
    if stop == "off":
        rig.send(plant.objects(plant.stopped(frame, ROW >= 400)[:450]))
    else:
        rig.send(plant.objects(frame[:400]))
        rig.wait(3600)
    rig.stop()
    assert "is stopped or sends no data" in refusal("accept", rig.config, "pump")
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame[450:460]), then=2)
    with pytest.raises(InputError, match="has 10 scored steps"):
        rig.obey("accept", "pump")
    rig.send(plant.objects(frame[460:]))
    assert "moved discharge_bar +0.2" in rig.obey("accept", "pump")


def test_a_machine_that_runs_in_short_cycles_can_be_accepted_but_not_across_a_long_stop(
    tmp_path, entry, stoppable
):
    frame = plant.shifted(plant.healthy(600), 50, power_kw=2.0)
    frame = plant.stopped(frame, (ROW % 20 < 6) | ROW.is_between(400, 499))
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame[:400]))
    assert "moved power_kw +" in rig.obey("accept", "pump", dry_run=True)
    rig.send(plant.objects(frame[400:520]))
    with pytest.raises(InputError, match="has 14 scored steps"):
        rig.obey("accept", "pump")
    rig.send(plant.objects(frame[520:]))
    rig.obey("accept", "pump")
    assert rig.logbook().verdicts[0].start >= plant.START + 500


@pytest.mark.parametrize(("typed", "status"), [("y\n", 0), ("\n", 2), ("", 2)])
def test_at_a_terminal_a_gross_change_is_a_question(tmp_path, entry, monkeypatch, typed, status):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(plant.faulty(100)))
    rig.stop()
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True, readline=lambda: typed))
    assert main(["accept", "-c", str(rig.config), "pump"]) == status
    assert len(rig.logbook().verdicts) == (status == 0)


def test_a_baseline_outlives_a_damaged_or_deleted_state_file(tmp_path, entry):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(recalibrated(400)))
    rig.obey("accept", "pump")
    (path,) = rig.fleet.store.folder.glob("*.state")
    path.write_bytes(b"damaged")
    assert moved(Rig(tmp_path, [entry])) == moved(rig) != {}
    assert not path.exists()
    assert moved(Rig(tmp_path, [entry])) == moved(rig)


def test_a_baseline_is_back_after_many_accepts_under_another_model(tmp_path, entry, stoppable):
    rig = Rig(tmp_path, [entry])
    frame = plant.healthy(650).with_columns(pl.col("power_kw") + 2.0 * (1 + ROW // 50))
    models = []
    for part in frame.iter_slices(50):
        rig.send(plant.objects(part))
        models.append(model_in(rig.obey("accept", "pump")))
        rig.reload([entry | {"model": stoppable}])
    for _ in range(MOST_KEPT - 1):
        rig.obey("undo", "pump")
    with pytest.raises(InputError, match="no longer kept"):
        rig.obey("undo", "pump")
    rig.reload([entry])
    assert rig.page().by("model_info", "id") == {models[0].stem: 1}


def test_a_stop_counts_under_a_model_that_has_no_off_condition(tmp_path, entry):
    kpcamon.train(simulate_life(90, seed=1, failing=False).history).save(tmp_path / "m.onnx")
    life = simulate_life(10, seed=5, failing=False).history
    stopped = (life["speed_rpm"] < 1).arg_true()
    stop, restart = stopped[0], stopped[-1] + 1
    assert len(stopped) == restart - stop
    frame = plant.shifted(plant.shifted(life, stop - 100, stop, vibration_mm_s=0.6), restart, power_kw=2.0)
    rig = Rig(tmp_path, [entry | {"model": "m.onnx"}])
    for start, end, words in (0, stop + 3, "is stopped"), (stop + 3, restart + 15, "scored steps to go by"):
        rig.send(plant.objects(frame[start:end]))
        with pytest.raises(InputError, match=words):
            rig.obey("accept", "pump", confirmed=True)
