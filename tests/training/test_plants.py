"""Ordinary behaviour that looks like a fault raises no alarm, and hides none."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from benchmarks import plants
from benchmarks.histories import day_of, days
from kpcamon.demo.machine import NOISE, simulate
from tests.support.frames import shifted

pytestmark = pytest.mark.parametrize("seed", range(2))
MOST_FALSE = {plants.three_starts: 0.005, plants.changes_of_shift: 0.005, plants.unseen_summer: 0.1}


def alarms(scores):
    return int((np.diff(scores["alarm"], prepend=0) > 0).sum())


@pytest.mark.parametrize("plant", plants.PLANTS, ids=lambda plant: plant.__name__)
def test_it_is_quiet_while_healthy_and_a_lasting_fault_is_one_alarm(plant, seed):
    history, healthy, faulty = plant(seed)
    model = kpcamon.train(history)
    quiet, loud = kpcamon.replay(model, healthy), kpcamon.replay(model, faulty)
    assert quiet["alarm"].mean() <= MOST_FALSE.get(plant, 0.01)
    assert plant is not plants.changes_of_shift or alarms(quiet) <= 1
    assert loud["alarm"].mean() > 0.9
    assert alarms(loud) == 1


def test_a_first_stop_appears_off_and_a_known_one_is_off(seed):
    history, later, _ = plants.first_stop(seed)
    scores = kpcamon.replay(kpcamon.train(history), later)
    assert scores.filter(later["speed_rpm"] == 0).select("state", "notice").unique().rows() == [
        ("off", "appears_off")
    ]
    history, later, _ = plants.frequent_stops(seed)
    scores = kpcamon.replay(kpcamon.train(history), later)
    assert (scores["state"] == "off").equals(later["speed_m_s"] == 0, check_names=False)
    assert set(scores["notice"]) == {""}


def test_a_sensor_that_fails_to_zero_is_neither_a_stop_nor_a_standby(seed):
    history, later, _ = plants.weekly_swaps(seed)
    scores = kpcamon.replay(kpcamon.train(history), days(later, 56, 63).with_columns(a_current_a=0.0))
    assert set(scores["state"]) == {"scoring"}
    assert scores[50:].select("alarm", "top_sensor").unique().rows() == [(1, "a_current_a")]


def test_a_hot_gearbox_stays_one_alarm_through_every_warm_up(seed):
    history, later, _ = plants.frequent_stops(seed)
    assert (
        alarms(kpcamon.replay(kpcamon.train(history), later.with_columns(pl.col("gearbox_temp_c") + 20))) == 1
    )


def test_retraining_is_due_in_a_season_that_was_never_seen_and_then_a_small_fault_is_found(seed):
    year = plants.chiller(seed)
    scores = kpcamon.replay(kpcamon.train(days(year, 0, 90)), year)
    due = year.filter(scores["notice"].str.contains("retrain_due")).select(day_of()).to_series()
    assert 90 < due[0] < 151
    again = kpcamon.train(days(year, 0, 200))
    assert kpcamon.replay(again, days(year, 200))["alarm"].mean() <= 0.02
    assert kpcamon.replay(again, days(plants.chiller(seed, fouled_from=215), 215, 245))["alarm"].mean() > 0.9


@pytest.mark.parametrize("sensor", ["vibration_mm_s", "power_kw"])
@pytest.mark.parametrize("noises", [1, 40])
def test_a_users_shift_is_the_smallest_that_alarms_whether_tighter_or_looser(seed, sensor, noises):
    shift, later = noises * NOISE[sensor], simulate(1500, seed=seed + 10)
    model = kpcamon.train(simulate(3000, seed=seed), shifts={sensor: shift})
    under, over = (kpcamon.replay(model, shifted(later, sensor, size * shift))[200:] for size in (0.3, 2))
    assert under["alarm"].mean() < 0.05
    assert over["alarm"].mean() > 0.9
    if noises > 1:
        nearly = kpcamon.replay(model, shifted(later, sensor, 0.8 * shift))
        assert not nearly["alarm"].sum()
        assert (nearly["spe"] > nearly["spe_limit"]).mean() < 0.1
        assert kpcamon.replay(model, shifted(later, "bearing_temp_c", 5))["alarm"].mean() > 0.9


def test_a_sudden_loss_in_a_sensor_that_wanders_stays_an_alarm(seed):
    rng = np.random.default_rng(seed)
    drifting = pl.Series(100 + 0.02 * rng.normal(size=6000).cumsum() + 0.3 * rng.normal(size=6000))
    rows = simulate(6000, seed=seed).with_columns(oil_flow=drifting)
    model, loss = kpcamon.train(rows[:3000]), 8 * drifting[:3000].std()
    assert kpcamon.replay(model, shifted(rows[3000:], "oil_flow", -loss, 100))["alarm"][110:].mean() > 0.9
