"""Jumps, rises and trends, in series whose answers are known."""

import numpy as np
import pytest

from kpcamon.training.dataset.baselines import CLEAR
from kpcamon.training.dataset.shapes import best_trend, find_jumps, rise_to, split, wander

TIMES = np.arange(400.0)
pytestmark = pytest.mark.parametrize("seed", range(4))


def noise(seed):
    return np.random.default_rng(seed).normal(size=len(TIMES))


def test_split_is_the_least_squares_one(seed):
    series = noise(seed)[:40]
    errors = [at * series[:at].var() + (40 - at) * series[at:].var() for at in range(1, 40)]
    assert split(series) == 1 + np.argmin(errors)


def test_a_step_is_a_jump_but_noise_a_walk_and_a_steep_rise_are_none(seed):
    assert [jump.block for jump in find_jumps(noise(seed) + 10 * (TIMES >= 250))] == [250]
    for series in noise(seed), noise(seed).cumsum(), noise(seed) + 200 * np.exp((TIMES - 400) / 15):
        assert find_jumps(series) == []


def test_a_rise_is_followed_back_to_its_onset(seed):
    onset, gradual = rise_to(noise(seed) + (TIMES - 350).clip(0), 50, 0)
    assert gradual and 345 <= onset <= 356
    onset, gradual = rise_to(noise(seed) + 50 * (TIMES >= 350), 50, 0)
    assert not gradual and 345 <= onset <= 350


def test_a_trend_is_told_from_a_step(seed):
    trend = best_trend(TIMES, noise(seed) + (TIMES - 200).clip(0) / 10, [], 20)
    assert trend.power == 1 and trend.onset == pytest.approx(200, abs=20)
    assert best_trend(TIMES, noise(seed) + 20 * (TIMES >= 390), [], 20) is None


def test_few_random_walks_show_a_clear_trend(seed):
    clear = 0
    for walk in np.random.default_rng(seed).normal(size=(50, len(TIMES))).cumsum(axis=1):
        if trend := best_trend(TIMES, walk, [], 40):
            rise = np.polyfit(trend.at(TIMES), walk, 1)[0]
            clear += abs(rise) > CLEAR * wander(walk - rise * trend.at(TIMES))
    assert clear <= 4
