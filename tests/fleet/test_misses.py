"""Which new models `compare` fails and `fleet` holds back."""

from datetime import timedelta

import polars as pl
import pytest

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.machine import START, simulate
from kpcamon.evaluation.compare import misses
from kpcamon.evaluation.compare.sides import score_both
from kpcamon.training.settings import Settings

SHAKE, PRESSURE = "vibration_mm_s", "discharge_bar"
ROW = pl.int_range(pl.len())


def later(seed, **options):
    return simulate(1500, seed=seed + 100, start=START + timedelta(days=1), **options)


def shifted(history, column, size, first=0, last=10**9):
    return history.with_columns(pl.col(column) + size * ROW.is_between(first, last))


@pytest.fixture(scope="module", params=range(3))
def current(request):
    return request.param, kpcamon.train(simulate(2000, seed=request.param))


@pytest.fixture
def status(current, tmp_path, capsys):
    def compared(new, history, *options):
        paths = [tmp_path / name for name in ("current.onnx", "new.onnx", "history.parquet")]
        current[1].save(paths[0])
        new.save(paths[1])
        history.write_parquet(paths[2])
        status = main(["compare", *map(str, [*paths, *options])])
        assert ("The new model misses" in capsys.readouterr().out) == (status == 1)
        return status

    return compared


def test_a_model_of_a_recalibrated_machine_passes_unless_it_takes_both_levels_as_normal(current, status):
    history = shifted(later(current[0]), PRESSURE, 0.5, first=700)
    sound = kpcamon.train(shifted(later(9), PRESSURE, 0.5))
    assert status(sound, history) == status(sound, history[700:]) == 0
    assert status(kpcamon.train(history, clean=False), history) == 1


def test_a_model_that_learned_a_developing_fault_fails(current, status):
    history = later(current[0], fault_from=900)
    assert status(kpcamon.train(later(9)), history) == 0
    assert status(kpcamon.train(history, clean=False), history) == 1


def test_a_fault_that_was_mended_is_no_new_normal(current, status):
    history = shifted(later(current[0]), SHAKE, 0.8, 400, 700)
    assert status(kpcamon.train(shifted(later(9), SHAKE, 0.8)), history) == 1
    assert status(kpcamon.train(later(9), ignore=SHAKE), history.drop("time")) == 1


@pytest.mark.parametrize("seed", range(3))
def test_shifts_are_planted_on_the_baseline_that_a_wandering_sensor_has_reached(seed):
    def wandering(history, reach):
        return history.with_columns(pl.col(SHAKE) + reach * ROW / pl.len())

    model = kpcamon.train(wandering(simulate(2000, seed=seed), 0.5), clean=False)
    allowed = next(each.smallest_shift for each in model.summary.sensitivities if each.column == SHAKE)
    history = wandering(later(seed), 0.6 * allowed)
    assert kpcamon.replay(model, history)["alarm"].mean() < 0.02
    sides = score_both(model, model, [history], Settings())
    assert misses.Testbed(sides, sides.new).finds(PRESSURE, 0.5)


def test_labels_say_which_alarms_were_faults(current, status):
    history = shifted(later(current[0]), SHAKE, 0.8, first=700)
    worn, blind = kpcamon.train(shifted(later(9), SHAKE, 0.8)), kpcamon.train(later(9), ignore=SHAKE)
    labelled = history.with_columns(fault=pl.when(ROW >= 700).then(pl.lit("Bearing")))
    assert status(worn, labelled, "--label", "fault") == 1
    assert status(kpcamon.train(later(9)), labelled, "--label", "fault") == 0
    assert status(blind, history.with_columns(fault=pl.lit("normal")), "--label", "fault") == 0


def test_an_alarm_that_ends_in_a_logged_failure_was_a_fault(current, status, tmp_path):
    history = shifted(later(current[0]), SHAKE, 0.8, first=700)
    worn, log = kpcamon.train(shifted(later(9), SHAKE, 0.8)), tmp_path / "log.csv"
    log.write_text("time,kind\n2026-01-02 00:30,failure\n")
    assert status(worn, history, "--events", log) == 1
    assert status(kpcamon.train(later(9)), history, "--events", log) == 0
    log.write_text("time,kind\n2026-01-02 00:11,overhaul\n")
    assert status(worn, history, "--events", log) == 0


def test_fleet_finds_the_log_beside_the_manifest_and_notices_a_change(plant):
    plant.write("a", "b")
    plant.manifest.write_text(plant.manifest.read_text().replace("{'anchors'", "{events: log.csv, 'anchors'"))
    assert plant.run("--jobs", "1") == (1, {"a": "failed", "b": "failed"})
    assert "check `events`" in plant.out
    for end, left_out in ("00:00:30", 30), ("00:01:00", 60):
        rows = f"time,end,kind,asset\n2026-01-01 00:00:00,2026-01-01 {end},ignore,a\n"
        (plant.folder / "log.csv").write_text(rows)
        assert plant.run("--jobs", "1") == (0, {"a": "trained", "b": "trained"})
        assert [kpcamon.load(plant.model(name)).summary.excluded for name in "ab"] == [left_out, 0]


def test_fleet_holds_back_a_model_that_misses_a_fault_until_it_is_accepted(plant):
    plant.write("worn", "recalibrated")
    for name in "worn", "recalibrated":
        simulate(2000, seed=0).write_csv(plant.history(name))
    plant.run("--jobs", "1")
    earlier, held = plant.model("worn").read_bytes(), plant.models / ".kpcamon-fleet/worn.onnx"
    later(0).with_columns(pl.col(SHAKE) + ROW / 1000).write_csv(plant.history("worn"))
    shifted(later(0), PRESSURE, 0.5).write_csv(plant.history("recalibrated"))

    assert plant.run("--jobs", "1", "--force") == (1, {"worn": "held", "recalibrated": "trained"})
    assert f"the current one finds: {SHAKE} +" in plant.out
    assert f"takes as normal {PRESSURE} +" in plant.out
    assert plant.model("worn").read_bytes() == earlier
    waiting = held.read_bytes()
    assert plant.run("--accept", "wron") == (2, {})
    assert plant.run("--accept", "worn") == (0, {"worn": "trained", "recalibrated": "unchanged"})
    assert plant.model("worn").read_bytes() == waiting != earlier
    assert not held.exists()
