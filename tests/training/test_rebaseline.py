"""A new normal: what was accepted is quiet, and all else is still found."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo import machine
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import NOISE, SENSORS, simulate
from tests.support.frames import shifted

SEEDS = range(3)


@pytest.fixture(scope="module")
def trained(pump):
    return kpcamon.load(pump.model)


def alarms(model, rows):
    return kpcamon.replay(model, rows)["alarm"].mean()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("rows", [20, 432])
@pytest.mark.parametrize("sensors", [None, "discharge_bar"])
def test_a_recalibration_is_an_offset_and_a_later_loss_is_found(trained, seed, rows, sensors):
    before, later = trained.content, shifted(simulate(2500, seed=seed + 10), "discharge_bar", 0.25)
    new = kpcamon.rebaseline(trained, later[:rows], sensors)
    (change,) = new.core.changes
    assert (change.kind, change.parent, trained.content) == ("offset", trained.id, before)
    assert next(iter(change.moved.items())) == ("discharge_bar", pytest.approx(0.25, abs=0.05))
    assert alarms(trained, later) > 0.9
    assert alarms(new, later[rows:]) <= 0.01
    assert alarms(new, shifted(later[rows:], "discharge_bar", -0.25)) >= 0.8


def overdriven(rows, seed):
    rng = np.random.default_rng(seed)
    true = machine.true_readings(1.25 + 0.01 * rng.normal(size=rows), np.full(rows, 0.9), np.zeros(rows))
    noisy = {name: true[name] + NOISE[name] * rng.normal(size=rows) for name in SENSORS}
    return simulate(rows, seed=seed).with_columns(**noisy)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_new_load_is_added_to_the_old_ones(trained, seed):
    new, fast, usual = (
        kpcamon.rebaseline(trained, overdriven(100, seed)),
        overdriven(500, seed + 5),
        simulate(800, seed=seed + 10),
    )
    assert new.core.changes[0].kind == "way of running"
    assert (alarms(trained, fast) > 0.9, alarms(new, fast), alarms(new, usual)) == (True, 0, 0)
    for rows in fast, usual:
        assert alarms(new, shifted(rows, "vibration_mm_s", 1.5)) > 0.9
        (expected,) = onnxruntime.InferenceSession(new.content).run(
            ["expected"], {"features": rows[:, 1:].to_numpy()}
        )
        assert_allclose(expected, kpcamon.replay(new, rows, expected=True).select("^expected:.*$"), rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sister_is_watched_closely_from_its_own_baseline(trained, seed):
    offsets = dict(zip(SENSORS, 6 * np.random.default_rng(seed).normal(size=7), strict=True))
    sister = simulate(2000, seed=seed + 10).with_columns(
        pl.col(n) + NOISE[n] * size for n, size in offsets.items()
    )
    new = kpcamon.rebaseline(trained, sister[:288])
    assert alarms(new, sister[288:]) <= 0.02
    assert alarms(new, shifted(sister[288:], "vibration_mm_s", 0.5)) >= 0.8


def test_a_new_set_point_is_accepted():
    model = kpcamon.train(simulate(1000, seed=0).with_columns(target=45.0))
    later = simulate(300, seed=1).with_columns(target=50.0)
    new = kpcamon.rebaseline(model, later[:50])
    assert (new.core.changes[0].settings, set(kpcamon.replay(new, later)["notice"])) == ({"target": 50}, {""})


def test_inspect_shows_each_change_and_the_total(pump, tmp_path, capsys):
    model = pump.model
    for step in 1, 2:
        shifted(simulate(200, seed=step + 10), "vibration_mm_s", 0.5 * step).write_csv(
            rows := tmp_path / "new.csv"
        )
        parent, model = model, tmp_path / f"{step}.onnx"
        assert main(["rebaseline", str(parent), str(rows), "-o", str(model)]) == 0
    capsys.readouterr()
    assert main(["inspect", str(model)]) == 0
    said, facts = capsys.readouterr().out, kpcamon.load(model).facts()
    assert said.count("moved vibration_mm_s +0.") == 2
    assert "Moved in all since training: vibration_mm_s +" in said
    assert facts["parent"] == kpcamon.load(tmp_path / "1.onnx").id
    assert facts["moved_since_training"]["vibration_mm_s"] == pytest.approx(1, abs=0.05)


def test_what_cannot_be_a_baseline_is_said_plainly(pump, trained, tmp_path, capsys):
    with pytest.raises(kpcamon.InputError, match="watches no sensor 'flow'"):
        kpcamon.rebaseline(trained, simulate(50, seed=1), ["flow"])
    with pytest.warns(UserWarning, match="only 2 steps could be scored"):
        assert kpcamon.rebaseline(trained, simulate(2, seed=1)).id == trained.id
    simulate(2, seed=1).write_csv(tmp_path / "short.csv")
    assert (
        main(["rebaseline", str(pump.model), str(tmp_path / "short.csv"), "-o", str(tmp_path / "m.onnx")])
        == 2
    )
    assert "short.csv: only 2 steps" in capsys.readouterr().err


@pytest.mark.parametrize("seed", SEEDS)
def test_an_offset_that_is_gone_at_rest_makes_no_stop_an_alarm(seed):
    rows = simulate_life(90, seed=seed, failing=False).history
    model, running = kpcamon.train(rows[:8640]), pl.col("speed_rpm") > 290
    later = rows[8640:].with_columns(pl.col("vibration_mm_s") + 0.6 * running)
    new = kpcamon.rebaseline(model, later.filter(running)[:288])
    assert kpcamon.replay(new, later)["alarm"].filter(later["speed_rpm"] < 290).mean() < 0.02


def test_a_named_sensor_is_not_moved_to_explain_the_fault_of_another(trained):
    with pytest.raises(kpcamon.InputError, match="what has moved is vibration_mm_s"):
        kpcamon.rebaseline(trained, shifted(simulate(300, seed=9), "vibration_mm_s", 1), "discharge_bar")
