"""The loop-free recurrences against plain loops, however the steps are cut into calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter, medfilt

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import one_stream
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.core.smoothing import ewma, running_median, smooth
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
    rng, rule = np.random.default_rng(seed), AlarmRule(3, 4, 0.8)
    ratios, window = rng.choice([0.5, 0.9, 1.5], 100, p=[0.6, 0.1, 0.3]).repeat(4), rng.random(400) < 0.85
    alarm, over, calm, expected = False, 0, 0, []
    for ratio, scored in zip(ratios, window, strict=True):
        if scored:
            over, calm = (over + 1) * (ratio > 1), (calm + 1) * (ratio < 0.8)
            alarm = over >= 3 or (alarm and calm < 4)
        expected.append(alarm)
    state = one_stream(rule.start(1))
    found = in_pieces(rng, lambda *a: rule.advance(state, *a), ratios[:, None, None], window[:, None, None])
    assert found[:, 0, 0].tolist() == expected
    assert 0 < np.mean(expected) < 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("holes", [0, 0.4])
def test_the_running_median_and_the_ewma_pass_over_what_is_not_valid(seed, holes):
    rng = np.random.default_rng(seed)
    values, valid = rng.standard_cauchy((120, 2, 3)), rng.random((120, 2, 3)) >= holes
    recent, level = np.zeros((2, 4, 3)), np.zeros((2, 3))
    medians = in_pieces(rng, lambda v, k: running_median(v, k, recent), values, valid)
    averages = in_pieces(rng, lambda v, k: ewma(v, 0.1, k, level), values, valid)
    for at in np.ndindex(2, 3):
        own = valid[:, *at]
        series = values[own, *at]
        assert_array_equal(medians[own, *at], medfilt(np.append(np.zeros(4), series), 5)[2:-2])
        assert_allclose(averages[own, *at], lfilter([0.1], [1, -0.9], series), atol=1e-12)


def test_a_step_is_the_mean_of_its_samples_at_the_time_of_the_newest():
    times = np.array([0.0, 4, 9, 10, 12, 35])
    values = np.array([[1, np.nan], [2, np.nan], [6, np.nan], [BAD, 1], [5, BAD], [np.nan, 7]])
    step_times, steps = Grid(10.0, -0.5).steps(times, values)
    assert step_times.tolist() == [9, 12, 35]
    assert_array_equal(steps, [[3, np.nan], [5, BAD], [np.nan, 7]])


def test_an_angle_is_averaged_round_the_circle():
    values = np.array([[350, 350], [20, 20], [np.nan, 1], [np.nan, 3], [170, 0], [200, 0]], dtype=float)
    _, steps = Grid(2.0, angles=(0,)).steps(np.arange(6.0), values)
    assert_allclose(steps, [[5, 185], [np.nan, 2], [185, 0]])
