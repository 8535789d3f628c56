"""The loop-free recurrences against plain loops, however the steps are cut into calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import medfilt

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.drift.charts import LEVEL, LONE, SIGNS, SPIKE, Drift
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.core.smoothing import smooth
from kpcamon_agent.core.streaks import carry, streak

SEEDS = range(8)


def in_pieces(rng, function, *arrays):
    cuts = np.unique([0, 1, 2, *rng.integers(len(arrays[0]), size=4), len(arrays[0])])
    return np.concatenate(
        [function(*(a[cuts[i] : cuts[i + 1]] for a in arrays)) for i in range(len(cuts) - 1)]
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("width", [3, 100])
def test_smooth(seed, width):
    rng = np.random.default_rng(seed)
    values, weight = rng.normal(size=(90, 2, width)), rng.choice([0, 0.05, 0.3, 1], (90, 2, 1))
    level = rng.normal(size=(2, width))
    expected = [level.copy()]
    for value, share in zip(values, weight, strict=True):
        expected.append((1 - share) * expected[-1] + share * value)
    found = in_pieces(rng, lambda v, w: smooth(v, w, level), values, weight)
    assert_allclose(found, expected[1:], rtol=0, atol=1e-14)


@pytest.mark.parametrize("seed", SEEDS)
def test_carry_and_streak(seed):
    rng = np.random.default_rng(seed)
    values, marked, broken = rng.normal(size=(60, 3)), rng.random((60, 3)) < 0.6, rng.random((60, 3)) < 0.2
    carried, counted = [np.zeros(3)], [np.full(3, 4.0)]
    for value, mark, reset in zip(values, marked, broken, strict=True):
        carried.append(np.where(mark, value, carried[-1]))
        counted.append(counted[-1] * ~reset + mark)
    last, count = np.zeros(3), np.full(3, 4.0)
    assert_array_equal(in_pieces(rng, lambda v, m: carry(v, m, last), values, marked), carried[1:])
    assert_array_equal(in_pieces(rng, lambda m, b: streak(m, b, count), marked, broken), counted[1:])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_alarm_follows_its_table(seed):
    rng, rule, echoes = np.random.default_rng(seed), AlarmRule(3, 4, 0.8), np.array([2, 2, 0])
    ratios = rng.choice([0.5, 0.9, 1.5], (100, 3), p=[0.7, 0.1, 0.2]).repeat(4, axis=0)
    window, off = rng.random(400) < 0.85, rng.random(400) < 0.02
    window &= ~off
    alarm, over, calm, expected = False, np.zeros(3), 0, []
    for ratio, scored, stopped in zip(ratios, window, off, strict=True):
        if scored:
            over, calm = (over + 1) * (ratio > 1), (calm + 1) * (ratio.max() < 0.8)
            alarm = bool((over >= 3 + echoes).any()) or (alarm and calm < 4)
        if stopped:
            alarm, over = False, over * 0
        expected.append(alarm)
    state = rule.start()[None]
    found = in_pieces(
        rng, lambda *a: rule.advance(state, *a, echoes), ratios[:, None], window[:, None], off[:, None]
    )
    assert found[:, 0].tolist() == expected
    assert 0 < np.mean(expected) < 1


def test_drift_cuts_a_spike_back_to_the_running_median():
    deviations = np.random.default_rng(0).standard_cauchy(200)
    drift, yes = Drift(1.0, np.ones(1), np.ones((len(SIGNS), 1))), np.ones((200, 1, 1), dtype=bool)
    series = deviations[:, None, None]
    level = drift.advance(drift.start()[None], series, series, yes, yes, ~yes)[:, 0, LEVEL, 0]
    median = medfilt(np.concatenate([np.zeros(4), deviations]), 5)[2:-2]
    lone = (np.abs(deviations - median) > LONE) & (np.abs(np.append(0, deviations[:-1]) - median) < SPIKE)
    path = np.where(lone, median, deviations.clip(median - SPIKE, median + SPIKE))
    assert lone.any()
    assert_allclose(level, np.minimum(np.abs(path), np.abs(median) + 1.5))


def test_a_step_is_the_mean_of_its_samples_at_the_time_of_the_newest():
    times = np.array([0.0, 4, 9, 10, 12, 35])
    values = np.array([[1, np.nan], [2, np.nan], [6, np.nan], [BAD, 1], [5, BAD], [np.nan, 7]])
    step_times, steps = Grid(10.0, -0.5).steps(times, values)
    assert step_times.tolist() == [9, 12, 35]
    assert_array_equal(steps, [[3, np.nan], [5, BAD], [np.nan, 7]])
