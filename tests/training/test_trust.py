"""Quiet on a healthy machine, early on a failing one, and never healthy-looking while blind."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from benchmarks import machines
from benchmarks.machines import SENSORS
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import NOISE
from tests.support.frames import blanked, during, quick, readings, shifted

NEW = readings(1500, seed=1)


@pytest.mark.parametrize("seed", [7, 8])
@pytest.mark.parametrize("machine", machines.MACHINES, ids=lambda machine: machine.__name__)
def test_awkward_machines(machine, seed):
    case = machine(np.random.default_rng(seed))
    model = kpcamon.train(case.history)
    faulty = kpcamon.replay(model, case.faulty)
    # This load goes further than its history did, and stays there for long.
    most = 0.05 if machine is machines.slow_load else 0.02
    assert kpcamon.replay(model, case.healthy)["alarm"].mean() < most
    assert faulty["alarm"].mean() > 0.9
    assert faulty.filter(alarm=1)["top_sensor"].mode()[0] == machines.FAULTY


@pytest.mark.parametrize("sensor", SENSORS)
def test_the_smallest_shift_in_the_summary_is_about_what_is_noticed(model, sensor):
    (shift,) = (each.smallest_shift for each in model.summary.sensitivities if each.column == sensor)
    noticed, missed = (kpcamon.replay(model, shifted(NEW, sensor, size * shift)) for size in (2, 0.3))
    assert noticed["alarm"].mean() > 0.8
    assert (noticed.filter(alarm=1)["top_sensor"] == sensor).mean() > 0.9
    assert missed["alarm"].mean() < 0.02


@pytest.mark.parametrize("sensors", [["vibration"], ["speed", "flow"], SENSORS])
def test_a_bigger_fault_never_looks_healthier(model, sensors):
    sizes = [30, 100, 1e3, 1e4, 1e5]
    scores = [kpcamon.replay(model, shifted(NEW[:200], sensors, size))[50:] for size in sizes]
    assert all(each["alarm"].all() for each in (s.cast({"alarm": bool}) for s in scores))
    assert (np.diff([each["severity"].median() for each in scores]) > 0).all()
    # An RBF kernel's statistics level off far from the history, but they stay over their limits.
    assert all((each["spe"] > each["spe_limit"]).all() for each in scores)


@pytest.mark.parametrize("row", range(100, 300, 50))
@pytest.mark.parametrize("steps", [1, 2])
def test_a_spike_of_any_size_raises_neither_drift_nor_the_alarm(model, steps, row):
    scores = kpcamon.replay(model, shifted(NEW[:400], "power", 1e6, row, row + steps))
    assert not scores["alarm"].sum()
    assert scores["drift"].max() < scores["drift_limit"][0]


def test_the_alarm_comes_soon_and_clears_soon(model):
    alarm = kpcamon.replay(model, shifted(NEW, "vibration", 50, 300, 900))["alarm"].to_numpy()
    first, last = np.flatnonzero(alarm)[[0, -1]]
    assert 300 < first <= 305
    assert 900 < last < 950
    assert alarm[first:last].all()


def test_wear_is_never_learned_and_its_time_to_the_limit_is_foretold(model):
    rows = readings(6000, seed=2)
    scores = kpcamon.replay(model, rows.with_columns(pl.col("vibration") + pl.int_range(pl.len()) / 1500))
    crossing = (scores["drift"].rolling_mean(100, center=True) > scores["drift_limit"]).arg_true()[0]
    before = scores[crossing - 600 : crossing - 300]
    assert before["time_to_limit"].is_not_null().mean() > 0.8
    assert 150 < before["time_to_limit"].median() < 1350
    assert scores["alarm"][crossing + 500 :].mean() == 1
    assert kpcamon.replay(model, rows)["time_to_limit"].is_not_null().mean() < 0.02


def test_a_frozen_sensor_is_reported_though_it_reads_a_healthy_value(model):
    scores = kpcamon.replay(
        model, NEW.with_columns(ambient=pl.when(during(100)).then(20.0).otherwise("ambient"))
    )
    assert scores[140:].select("alarm", "top_sensor").unique().rows() == [(1, "ambient")]


def test_a_barely_covered_sensor_has_room_and_is_still_watched():
    season = 40 * np.sin(np.arange(9000) / 4000)
    rows = readings(9000, seed=3).with_columns(pl.col("ambient") + season)
    model = quick(rows[:1500])
    assert "slow sensors: ambient" in str(model)
    assert not kpcamon.replay(model, rows[1500:])["alarm"].sum()
    assert kpcamon.replay(model, shifted(rows[1500:], "ambient", 40, 100))["warning"][300:].mean() == 1
    gross = kpcamon.replay(model, shifted(rows[1500:], "ambient", 1000, 100))[108:]
    assert gross.select("alarm", "top_sensor").unique().rows() == [(1, "ambient")]


@pytest.mark.parametrize("sensor", SENSORS)
def test_one_lost_sensor_is_estimated_and_the_others_stay_watched(model, sensor):
    other = "vibration" if sensor != "vibration" else "power"
    scores = kpcamon.replay(model, shifted(blanked(NEW, sensor, 100), other, 30, 1000))
    assert scores[100:].select("state", "sensors_lost").unique().rows() == [("scoring", 1)]
    assert (scores["alarm"][:1000].sum(), scores["alarm"][1010:].mean()) == (0, 1)


@pytest.mark.parametrize("start", range(100, 1000, 150))
def test_a_dropout_goes_stale_with_no_alarm(model, start):
    scores = kpcamon.replay(model, blanked(NEW, SENSORS[:4], start, start + 60))
    assert set(scores["state"][start + 5 : start + 60]) == {"stale"}
    assert scores["t2"][start + 5 : start + 60].is_null().all()
    assert not scores["alarm"].sum()


@pytest.mark.parametrize("lost", [["vibration"], SENSORS[:4]])
def test_losing_sight_of_a_fault_is_no_recovery(model, lost):
    scores = kpcamon.replay(model, blanked(shifted(NEW, "vibration", 20, 100), lost, 200))
    assert scores["alarm"][110:].mean() == 1


def test_sensors_that_come_slower_than_in_training_are_still_scored(model):
    slow = NEW.with_columns(pl.when(pl.int_range(pl.len()) % 4 == 0).then(pl.col("temperature", "ambient")))
    scores = kpcamon.replay(model, shifted(slow, "ambient", 15, 1000))
    assert set(scores["state"]) == {"scoring"}
    assert scores["alarm"][:1000].mean() < 0.01
    assert scores["alarm"][1030:].mean() == 1


def test_a_stop_is_off_alike_in_training_and_replay():
    def stopping(rows):
        return rows.with_columns(pl.col(SENSORS[:4]) * ~during(300, 500))

    model = quick(stopping(readings(1500, seed=0)), off_when="Speed < 100")
    scores = kpcamon.replay(model, blanked(stopping(NEW), SENSORS[1:], 350, 450))
    assert (model.summary.off, model.core.sensors[0].low > 900) == (200, True)
    assert (scores["state"] == "off").arg_true().to_list() == list(range(300, 500))
    assert not scores["alarm"].sum()
    assert "--off-when 'speed <" in str(quick(stopping(readings(1500, seed=0))))


def test_noisy_sensors_that_degrade_together_are_noticed():
    rng = np.random.default_rng(0)

    def engine(wear):
        return pl.DataFrame(0.7 * (wear[:, None] + rng.normal(size=(len(wear), 12))))

    model = quick(engine(rng.normal(size=2000)))
    alarm = kpcamon.replay(model, engine(np.append(rng.normal(size=500), np.full(200, 5.5))))["alarm"]
    assert (alarm[:500].sum(), alarm[550:].mean()) == (0, 1)


@pytest.mark.parametrize("sensor", NOISE)
@pytest.mark.parametrize("size", [-20, 60])
def test_an_alarm_names_the_right_sensor_from_its_first_step(pump_life, sensor, size):
    later = simulate_life(3, seed=1, failing=False, stopping=False).history
    blamed = kpcamon.replay(pump_life, shifted(later, sensor, size * NOISE[sensor], 200)).filter(alarm=1)
    assert blamed["top_sensor"][0] == sensor
    assert (blamed["top_sensor"] == sensor).mean() > 0.9


@pytest.fixture(scope="module")
def pump_life():
    return kpcamon.train(simulate_life(60, seed=1, failing=False).history)
