"""A monitor that cannot see says so, and a feed that differs from the history is no fault."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.demo.machine import NOISE, SENSORS, simulate
from tests.support.frames import during, shifted, timed

pytestmark = pytest.mark.parametrize("seed", range(3))
VIBRATION = "vibration_mm_s"


def stopping(rows, start, stop):
    return rows.with_columns(pl.col("speed_rpm", "flow_m3h", "power_kw", VIBRATION) * ~during(start, stop))


@pytest.mark.parametrize("stops", [True, False])
def test_a_dead_tachometer_is_noticed_and_a_real_stop_is_not(seed, stops):
    history, later = simulate(3000, seed=seed), simulate(1000, seed=seed + 10)
    model = kpcamon.train(stopping(history, 1000, 1000 + 300 * stops), off_when="speed_rpm < 290")
    still = later.with_columns(pl.exclude("time", "suction_bar", "bearing_temp_c") * ~during(200, 800))
    assert set(kpcamon.replay(model, still)["notice"]) == {""}
    blind = kpcamon.replay(model, later.with_columns(pl.col("speed_rpm") * ~during(200, 800)))
    assert (blind["notice"][240:800] == "running_while_off").mean() > 0.95
    assert set(blind["notice"][800:]) == {""}


def test_off_when_takes_and_and_or(seed):
    condition = "speed_rpm < 290 AND power_kw < 1 or flow_m3h > 1e3"
    model = kpcamon.train(simulate(1000, seed=seed), off_when=condition)
    rows = stopping(simulate(400, seed=seed + 10), 0, 100).with_columns(
        pl.col("speed_rpm") * ~during(200, 300)
    )
    scores = kpcamon.replay(model, shifted(rows, "flow_m3h", 2000, 350))
    assert (scores["state"] == "off").arg_true().to_list() == [*range(100), *range(350, 400)]
    assert scores[210:300].select("alarm", "top_sensor").unique().rows() == [(1, "speed_rpm")]


def frozen(rows, start, stop=10**9, but=()):
    return rows.with_columns(pl.when(~during(start + 1, stop)).then(pl.exclude("time", *but)).forward_fill())


@pytest.mark.parametrize("but", [(), ("flow_m3h",)])
@pytest.mark.parametrize("past", ["clean", "one freeze", "forward-filled"])
def test_a_frozen_feed_is_noticed_whatever_the_history_held(seed, past, but):
    history = simulate(3000, seed=seed)
    if past == "one freeze":
        history = frozen(history, 1000, 1030)
    elif past == "forward-filled":
        history = frozen(frozen(history, 500, 800), 2000, 2050)
    scores = kpcamon.replay(kpcamon.train(history), frozen(simulate(600, seed=seed + 10), 200, 500, but))
    notice = scores["notice"].str.contains("frozen").arg_true().to_list()
    assert notice == list(range(notice[0], 500))
    assert 200 < notice[0] <= (220 if past == "clean" else 300)
    assert but or not scores["alarm"].sum()


def raw(minutes, seed):
    """A reading every second of a pump whose load changes over half an hour."""
    slow, rng = simulate(minutes, seed=seed), np.random.default_rng(seed)
    smooth = slow.select(pl.col(SENSORS).rolling_mean(5, min_samples=1))
    seconds = np.arange(60 * minutes)
    columns = {
        name: np.interp(seconds / 60, np.arange(minutes), smooth[name])
        + 4 * NOISE[name] * rng.normal(size=len(seconds))
        for name in SENSORS
    }
    return timed(pl.DataFrame(columns), seconds)


@pytest.mark.parametrize("every", [5, 20, 60])
def test_a_few_raw_readings_in_place_of_averages_are_no_alarm_and_hide_no_fault(seed, every):
    averages = raw(2000, seed).group_by_dynamic("time", every="1m").agg(pl.all().mean())
    model, live = kpcamon.train(averages), raw(800, seed + 10)
    scores = kpcamon.replay(model, live.gather_every(every))
    assert scores["alarm"].mean() <= 0.02
    assert every == 5 or scores["notice"].str.contains("feed_differs").mean() > 0.8
    faulty = kpcamon.replay(model, shifted(live, VIBRATION, 1, 60 * 400).gather_every(every))[450:]
    assert faulty["alarm"].mean() > 0.9
    assert faulty["top_sensor"].mode()[0] == VIBRATION


def test_raw_readings_after_an_interpolated_history_are_no_alarm(seed):
    corners = pl.when(pl.int_range(pl.len()) % 20 == 0).then(pl.col(SENSORS).rolling_mean(20, center=True))
    smooth = raw(100, seed).with_columns(corners.interpolate())
    model = kpcamon.train(smooth.drop_nulls())
    scores = kpcamon.replay(model, raw(100, seed)[100:-100])
    assert scores["alarm"].mean() <= 0.02
    assert scores["notice"].str.contains("feed_differs").mean() > 0.9


@pytest.mark.parametrize("sensor", ["flow_m3h", VIBRATION])
def test_one_noisy_sensor_is_a_fault_and_not_a_noisy_feed(seed, sensor):
    noise = 20 * NOISE[sensor] * np.random.default_rng(seed).normal(size=600)
    rows = simulate(600, seed=seed + 10).with_columns(pl.col(sensor) + pl.Series(noise) * during(200))
    scores = kpcamon.replay(kpcamon.train(simulate(3000, seed=seed)), rows)[230:]
    assert scores["alarm"].mean() > 0.9
    assert scores["top_sensor"].mode()[0] == sensor
    assert set(scores["notice"]) == {""}


@pytest.mark.parametrize("deadband", [3, 8])
def test_readings_held_within_a_deadband_are_no_alarm_and_hide_no_fault(seed, deadband):
    def sent(rows):
        values, bands = rows.select(SENSORS).to_numpy().copy(), deadband * np.array(list(NOISE.values()))
        for before, now in pairwise(values):
            now[:] = np.where(abs(now - before) > bands, now, before)
        return rows.with_columns(pl.DataFrame(values, schema=SENSORS))

    model, later = kpcamon.train(simulate(3000, seed=seed)), simulate(1000, seed=seed + 10)
    scores = kpcamon.replay(model, sent(later))
    assert scores["alarm"].mean() <= 0.02
    assert (scores["notice"] == "feed_differs").mean() > 0.9
    assert kpcamon.replay(model, sent(shifted(later, VIBRATION, 3, 300)))["alarm"][350:].mean() > 0.9
