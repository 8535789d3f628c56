"""What is set aside as a spike or a short fault, and what is learned as routine."""

import polars as pl
import pytest

import kpcamon
from benchmarks.histories import compressor, days
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import simulate
from tests.support.frames import during

pytestmark = pytest.mark.parametrize("seed", range(2))
VIBRATION = "vibration_mm_s"


def shaking(rows, *starts):
    return rows.with_columns(pl.col(VIBRATION) + sum(3.0 * during(start, start + 25) for start in starts))


def test_a_rare_fault_is_set_aside_and_alarms_when_it_comes_back(seed):
    model = kpcamon.train(shaking(simulate(3000, seed=seed), 500, 2000))
    assert [each.sensor for each in model.summary.set_aside] == [VIBRATION] * 2
    assert kpcamon.replay(model, shaking(simulate(200, seed=seed + 10), 100))["alarm"][110:125].min()


def test_what_a_sensor_does_five_times_is_routine(seed):
    history = shaking(simulate(3000, seed=seed), *range(300, 2800, 500))
    assert kpcamon.train(history).summary.learned_from == 3000


def test_a_rare_stretch_that_moves_many_sensors_is_a_way_of_running(seed):
    history = simulate(3000, seed=seed)
    moved = pl.col("flow_m3h", "power_kw", VIBRATION)
    flushing = moved + 8 * moved.std() * during(1000, 1030)
    assert kpcamon.train(history.with_columns(flushing)).summary.learned_from == 3000


def test_a_stretch_that_the_log_calls_normal_is_never_set_aside(seed):
    history = shaking(simulate(3000, seed=seed), 500)
    history = history.with_columns(pl.col("flow_m3h") + 900 * during(510, 511))
    log = pl.DataFrame({"time": history["time"][[504]], "end": history["time"][[520]], "kind": "normal"})
    assert kpcamon.train(history, events=log).summary.learned_from == 3000


def test_a_normal_stretch_is_learned_with_room_to_spare(seed):
    history = shaking(simulate(3000, seed=seed), 500)
    log = pl.DataFrame({"time": history["time"][[502]], "end": history["time"][[530]], "kind": "normal"})
    scores = kpcamon.replay(kpcamon.train(history, events=log), history)
    assert scores["alarm"].sum() == 0
    assert scores["drift"][505:530].max() < 0.5


def test_calling_all_of_a_healthy_history_normal_costs_no_sensitivity(seed):
    history = simulate(3000, seed=seed)
    log = pl.DataFrame({"time": history["time"][[0]], "end": history["time"][[-1]], "kind": "normal"})
    plain, vouched = (kpcamon.train(history, events=each).core.detector for each in (None, log))
    assert (vouched.smallest_shifts < 1.25 * plain.smallest_shifts).all()


def test_the_surges_of_a_compressor_at_shift_changes_are_learned(seed):
    history = compressor(21, seed)
    model = kpcamon.train(days(history, 0, 7))
    assert model.summary.set_aside == []
    assert (kpcamon.replay(model, days(history, 7))["alarm"].diff() > 0).sum() <= 1


def test_warming_up_is_no_fault(seed):
    assert kpcamon.train(simulate_life(40, seed=seed + 1, failing=False).history).summary.set_aside == []
