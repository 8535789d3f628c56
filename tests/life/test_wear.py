"""Which history is healthy: wear, logged failures and overhauls."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from benchmarks.histories import timed
from benchmarks.machines import SENSORS, machine
from kpcamon.demo.life import DAY, OFF_WHEN, simulate_life
from kpcamon.training.dataset import sampling


def hourly(life):
    return life.history.gather_every(6)


def share(model, history, start, end=np.inf):
    rows = history.filter(pl.col("time").dt.epoch("s").is_between(start, end), pl.col("speed_rpm") > 290)
    return kpcamon.replay(model, rows)["alarm"].mean()


def worn(model):
    return [each for each in model.summary.set_aside if each.why != "abnormal"]


@pytest.mark.parametrize(
    ("seed", "shape", "off_when"), [(1, "linear", None), (2, "quadratic", OFF_WHEN), (3, "exponential", None)]
)
def test_wear_that_ends_in_a_stop_is_set_aside_and_then_alarms(seed, shape, off_when):
    life = simulate_life(seed=seed, shape=shape)
    model = kpcamon.train(hourly(life), off_when=off_when)
    assert len(worn(model)) == 2 and worn(model)[0].sensor == "vibration_mm_s"
    for found, failure in zip(worn(model), life.failures, strict=True):
        assert found.start < (failure.onset + failure.trip) / 2
        assert found.end == pytest.approx(failure.trip, abs=2 * DAY)
        assert share(model, hourly(life), failure.trip - 3 * DAY, failure.trip) > 0.5
    assert share(model, hourly(life), life.failures[1].restart + DAY) < 0.02
    assert "Set aside as wear that ended in a repair: 2024-" in str(model)


@pytest.mark.parametrize(("seed", "second_ends"), [(1, 600), (2, 600), (3, 751)])
def test_two_failures_would_alarm_again_though_the_machine_never_stopped(seed, second_ends):
    readings = machine(np.random.default_rng(seed))
    day = np.arange(len(readings)) / 12
    for end, moved in (300, [0, 0, 15, 15, 15, 0]), (second_ends, [0, 0, 0, 15, 0, 0]):
        readings += np.outer(((day - end) / 50 + 1).clip(0) ** 2 * (day < end), moved)
    history = timed(7200, dict(zip(SENSORS, readings.T, strict=True)))
    alarm = kpcamon.replay(kpcamon.train(history), history)["alarm"].to_numpy()
    for end in 300, second_ends:
        assert alarm[(day > end - 10) & (day < end)].mean() > 0.9
    assert alarm[(day < 240) | ((day > 320) & (day < 540))].mean() <= 0.02


def test_wear_is_found_in_a_sampled_history_of_many_files(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_STEPS", 8000)
    life = simulate_life(450, seed=4, shape="linear")
    model = kpcamon.train([life.days(day, day + 50) for day in range(400, -1, -50)])
    assert [each.end for each in worn(model)] == [pytest.approx(life.failures[0].trip, abs=3 * DAY)]
    assert model.summary.sisters == []


@pytest.mark.parametrize("seed", [1, 2])
def test_seasons_are_no_wear_even_with_no_ambient_tag(seed):
    assert not worn(kpcamon.train(hourly(simulate_life(seed=seed, failing=False)).drop("ambient_c")))


def test_fouling_that_every_stop_washes_off_is_a_way_of_running():
    history = hourly(simulate_life(300, seed=5, failing=False))
    hours = pl.int_range(pl.len()).over((pl.col("speed_rpm") < 290).cum_sum())
    assert not worn(kpcamon.train(history.with_columns(pl.col("power_kw") + hours.clip(0, 200) / 100)))


@pytest.mark.parametrize(("seed", "late"), [(6, "0h"), (7, "-6h"), (8, "2d")])
def test_the_state_after_the_last_overhaul_is_the_baseline(seed, late):
    life = simulate_life(500, seed=seed)
    (failure,), history = life.failures, hourly(life)
    log = life.log.with_columns(pl.col("time").dt.offset_by(late))
    model = kpcamon.train(
        history.filter(pl.col("time").dt.epoch("s") < failure.restart + 10 * DAY), events=log
    )
    assert [each.why for each in worn(model)] == ["failure"]
    assert model.summary.overhauls[0].moved["vibration_mm_s"] == pytest.approx(0.2, abs=0.06)
    assert share(model, history, failure.restart + 10 * DAY) < 0.02  # in seasons seen only before it
    shaking = history.with_columns(pl.col("vibration_mm_s") + 0.4)
    assert share(model, shaking, failure.restart + 10 * DAY) > 0.9


def test_a_logged_failure_needs_no_return_to_normal():
    life = simulate_life(400, seed=9)
    (failure,), history = life.failures, hourly(life)
    model = kpcamon.train(history.filter(pl.col("time").dt.epoch("s") < failure.trip), events=life.log)
    assert worn(model)[0].start < failure.onset + 15 * DAY
    assert share(model, history, failure.trip - 20 * DAY, failure.trip) > 0.9


def test_a_sudden_failure_costs_only_what_follows_it():
    history = hourly(simulate_life(100, seed=9, failing=False, stopping=False))
    broken = pl.int_range(pl.len()).is_between(1000, 1399)
    log = pl.DataFrame({"time": history["time"][[1000, 1400]], "kind": ["failure", "overhaul"]})
    model = kpcamon.train(history.with_columns(pl.col("vibration_mm_s") + 2 * broken), events=log)
    assert [(each.steps, each.sensor) for each in worn(model)] == [(400, "")]
