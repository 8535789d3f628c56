"""Lasting steps and steady wear in a history, and what retraining does with them."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import kpcamon
from benchmarks.histories import DAY, START, day_of, days, exchanger, timed
from benchmarks.machines import restless_sensors, swing
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon.demo.machine import simulate

PRESSURE, VIBRATION = "discharge_bar", "vibration_mm_s"
RUNNING = pl.col("speed_rpm") > 290


@cache
def pump(seed):
    return simulate_life(300, seed=seed, failing=False).history.gather_every(6)


def recalibrated(seed):
    return pump(seed).with_columns(pl.col(PRESSURE) + 0.4 * (day_of() >= 120))


def wearing(seed):
    wear = (day_of() - 90).clip(0) / 200 * RUNNING
    return pump(seed).with_columns(pl.col(VIBRATION) + wear)


def train(history, **options):
    return kpcamon.train(history, off_when=OFF_WHEN, **options)


def in_alarm(model, history):
    return kpcamon.replay(model, history).filter(state="scoring")["alarm"].mean()


def smallest_shift(model, sensor):
    return model.core.detector.smallest_shifts[model.sensors.index(sensor)]


def log(kind, first, last=None, **columns):
    times = {"time": first} if last is None else {"time": first, "end": last}
    moments = {name: pl.from_epoch(pl.Series([int(START + day * DAY)])) for name, day in times.items()}
    return pl.DataFrame({**moments, "kind": kind, **columns})


@pytest.mark.parametrize(("seed", "later"), [(1, 10), (2, 120)])
def test_a_recalibration_is_found_with_no_log_and_widens_no_limit(seed, later):
    model = train(days(recalibrated(seed), 0, 120 + later))
    (step,) = model.summary.lasting_steps
    assert (step.sensor, step.confirmed) == (PRESSURE, False)
    assert step.size == pytest.approx(0.4, abs=0.03)
    assert step.time == pytest.approx(START + 120 * DAY, abs=2 * DAY)
    assert f"{PRESSURE} +0.4" in str(model) or f"{PRESSURE} +0.39" in str(model)
    untouched = train(days(pump(seed), 0, 120 + later))
    assert smallest_shift(model, PRESSURE) < 1.25 * smallest_shift(untouched, PRESSURE)
    assert in_alarm(model, days(recalibrated(seed), 120 + later)) <= 0.02
    assert in_alarm(model, days(pump(seed), 120 + later)) >= 0.9


def test_the_log_confirms_a_step_that_is_too_new_to_have_lasted():
    history = days(recalibrated(1), 0, 122)
    assert train(history).summary.lasting_steps == []
    model = train(history, events=log("change", 119.5, sensor=PRESSURE))
    assert [(step.sensor, step.confirmed) for step in model.summary.lasting_steps] == [(PRESSURE, True)]
    assert in_alarm(model, days(recalibrated(1), 122)) <= 0.02


@pytest.mark.parametrize(("first", "last"), [(0, 119), (0, 122), (0, 131), (90, 180), (125, 185)])
def test_an_accepted_step_holds_whichever_history_is_given(first, last):
    history = recalibrated(1)
    accepted = kpcamon.rebaseline(train(days(history, 0, 120)), days(history, 121, 122))
    model = kpcamon.train(days(history, first, last), previous=accepted)
    assert all(step.confirmed for step in model.summary.lasting_steps)
    assert in_alarm(model, days(history, 185, 220)) <= 0.02
    assert in_alarm(model, days(pump(1), 185, 220)) >= 0.9


def test_a_step_is_found_beside_upsets_that_passed():
    upset = day_of().is_between(40, 44) | day_of().is_between(70, 74)
    history = days(recalibrated(2), 0, 200).with_columns(pl.col(PRESSURE) - 0.3 * upset)
    assert [step.size for step in train(history).summary.lasting_steps] == [pytest.approx(0.4, abs=0.04)]


def test_a_sensor_that_was_lost_for_a_week_has_one_step_all_the_same():
    history = recalibrated(1).with_columns(pl.when(~day_of().is_between(60, 67)).then(PRESSURE))
    model = train(days(history, 0, 200))
    assert [step.sensor for step in model.summary.lasting_steps] == [PRESSURE]
    assert smallest_shift(model, PRESSURE) < 1.25 * smallest_shift(train(days(pump(1), 0, 200)), PRESSURE)


def test_a_small_change_that_the_log_names_is_found_among_many_restless_sensors():
    rng = np.random.default_rng(0)
    columns = {f"tag{number}": swing(rng, 300, 2400) + 0.1 * rng.normal(size=2400) for number in range(20)}
    history = timed(3600, columns | {PRESSURE: rng.normal(size=2400) + (np.arange(2400) >= 95 * 24) * 1.5})
    steps = kpcamon.train(history, events=log("change", 95, sensor=PRESSURE)).summary.lasting_steps
    assert [(step.sensor, step.size) for step in steps] == [(PRESSURE, pytest.approx(1.5, abs=0.4))]


@pytest.mark.parametrize("seed", range(2))
def test_in_a_restless_machine_a_step_is_listed_and_left_in_until_the_log_confirms_it(seed):
    readings = restless_sensors(np.random.default_rng(seed)).history
    history = timed(3600, readings.to_dict()).with_columns(pl.col("flow") + 15 * (day_of() >= 80))
    summary = (model := kpcamon.train(history)).summary
    assert ([step.sensor for step in summary.possible_steps], summary.lasting_steps) == (["flow"], [])
    assert "(left in)" in str(model)
    summary = kpcamon.train(history, events=log("change", 80, sensor="flow")).summary
    assert ([step.sensor for step in summary.lasting_steps], summary.possible_steps) == (["flow"], [])


def test_a_false_alarm_that_passed_hides_no_step():
    flushing = day_of().is_between(40, 55) & RUNNING
    history = days(recalibrated(1), 0, 150).with_columns(
        pl.col("flow_m3h") + 12 * flushing, pl.col(PRESSURE) - 0.5 * flushing, pl.col("power_kw") + flushing
    )
    steps = train(history, events=log("normal", 40, 55)).summary.lasting_steps
    assert [(step.sensor, step.size) for step in steps] == [(PRESSURE, pytest.approx(0.4, abs=0.03))]


def test_a_log_with_hundreds_of_idle_changes_moves_nothing():
    history = days(pump(1), 0, 150)
    events = pl.DataFrame({"time": history["time"].gather_every(12), "kind": "change"})
    assert train(history, events=events).summary.lasting_steps == []


def test_a_level_that_keeps_coming_back_is_a_way_of_running():
    history = pump(1).with_columns(pl.col(PRESSURE) + 0.4 * (day_of() // 30 % 2))
    summary = train(days(history, 0, 120)).summary
    assert (summary.lasting_steps, summary.set_aside) == ([], [])


def test_a_long_sudden_fault_is_set_aside_unless_the_log_calls_it_normal():
    history = days(pump(2), 0, 150).with_columns(pl.col(VIBRATION) + (day_of().is_between(60, 80) & RUNNING))
    model = train(history)
    assert [each.sensor for each in model.summary.set_aside] == [VIBRATION]
    assert in_alarm(model, days(history, 61, 80)) > 0.9
    assert train(history, events=log("normal", 60, 63)).summary.set_aside == []


@pytest.mark.parametrize("seed", range(2))
def test_an_exchanger_that_fouls_in_its_history_is_measured_from_its_first_days(seed):
    model = kpcamon.train(days(exchanger(seed), 0, 120))
    assert "hot_out_c" in [drift.sensor for drift in model.summary.drifts]
    assert "The history drifts" in str(model)
    assert in_alarm(model, days(exchanger(seed), 335)) >= 0.8
    assert in_alarm(model, days(exchanger(seed, loss=0), 0, 120)) <= 0.02
    assert kpcamon.train(days(exchanger(seed, loss=0), 0, 120)).summary.drifts == []


@pytest.mark.parametrize(("hours", "drifts"), [(33, [VIBRATION]), (8, [])])
def test_a_rise_over_a_few_hours_may_be_a_warm_up(hours, drifts):
    readings = simulate(60 * hours, seed=2).drop("time")
    history = timed(
        60, readings.with_columns(pl.col(VIBRATION) + pl.int_range(pl.len()) / pl.len()).to_dict()
    )
    assert [drift.sensor for drift in kpcamon.train(history).summary.drifts] == drifts


@pytest.mark.parametrize("seed", range(3))
def test_a_season_is_no_drift_even_with_no_ambient_tag(seed):
    summary = train(days(pump(seed), 0, 200).drop("ambient_c")).summary
    assert (summary.drifts, summary.lasting_steps, summary.set_aside) == ([], [], [])


@pytest.mark.parametrize(("seed", "window"), [(1, np.inf), (2, 60)])
def test_wear_is_not_retrained_away(seed, window):
    history, model = wearing(seed), train(days(pump(seed), 0, 90))
    for day in range(120, 241, 30):
        model = kpcamon.train(days(history, day - window, day), previous=model)
    drifts = {drift.sensor: drift.size for drift in model.summary.drifts}
    assert drifts[VIBRATION] == pytest.approx((240 - 90) / 200, rel=0.1)
    assert in_alarm(model, days(history, 240)) >= 0.9
    assert in_alarm(model, days(pump(seed), 240, 270)) <= 0.02


@pytest.mark.parametrize(("sensor", "covered"), [("", True), (VIBRATION, True), (PRESSURE, False)])
def test_a_verdict_covers_the_wear_of_the_sensor_that_it_is_about(sensor, covered):
    history, verdict = days(wearing(1), 100, 200), log("normal", 197, 200, sensor=sensor)
    model = kpcamon.train(history, previous=train(days(pump(1), 0, 90)), events=verdict)
    assert (in_alarm(model, days(wearing(1), 197, 203)) < 0.1) == covered


def test_a_failure_that_the_log_names_becomes_a_fault_mode():
    def cavitating(first, last):
        return pump(1).with_columns(pl.col(VIBRATION) + 1.5 * day_of().is_between(first, last) * RUNNING)

    model = train(days(cavitating(50, 55), 0, 100), events=log("failure", 50, 55, name="cavitation"))
    assert model.core.mode_names[:2] == ("normal", "cavitation")
    scores = kpcamon.replay(model, days(cavitating(110, 115), 108, 115)).filter(alarm=1, state="scoring")
    assert scores["mode"].mode()[0] == "cavitation"
