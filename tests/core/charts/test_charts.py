"""Each chart against a plain loop, and what all of them must do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kpcamon_agent.core.arrays import one_stream
from kpcamon_agent.core.charts.fixed import FixedLimit, FixedLimitChart
from kpcamon_agent.core.charts.flatline import FlatlineChart
from kpcamon_agent.core.charts.noise import NoiseChart
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.charts.trend import Trend

ONES = np.ones(3)
SHIFT = ShiftChart(0.3, 0.025, 0.02, 2 * ONES, ONES, 10 * ONES, 5 * ONES, 1.9 * ONES, 0.7 * ONES, 1.5)
CHARTS = {
    "shift": SHIFT,
    "noise": NoiseChart(3.6 * ONES, 0.1),
    "flatline": FlatlineChart(ONES > 0, 8 * ONES, ONES, -ONES, ONES),
    "fixed": FixedLimitChart.of([FixedLimit(0, 4.5, below=True), FixedLimit(1, 1.0, below=False)], ONES),
}


def charted(chart, series, judged=None, edges=()):
    judged = np.ones(series.shape, dtype=bool) if judged is None else judged
    state = one_stream(chart.start())
    parts = zip(np.split(series, edges), np.split(judged, edges), strict=True)
    return np.concatenate([chart.advance(state, a[:, None], b[:, None]).ratios[:, 0] for a, b in parts])


def rough(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(600, 3)) + rng.choice([0, 3, -8, 20], (12, 3)).repeat(50, axis=0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CHARTS)
def test_neither_the_cuts_nor_a_step_that_is_not_judged_changes_the_rest(name, seed):
    chart, series, rng = CHARTS[name], np.abs(rough(seed)), np.random.default_rng(seed)
    whole = charted(chart, series)
    assert_allclose(charted(chart, series, edges=np.unique(rng.integers(1, 600, 200))), whole, atol=1e-9)
    judged = np.arange(1200) % 2 == 0
    with_wild = np.where(judged[:, None], series.repeat(2, axis=0), 1e6)
    assert_allclose(charted(chart, with_wild, judged[:, None].repeat(3, axis=1))[judged], whole, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_the_shift_chart_is_what_a_plain_loop_gives(seed):
    series = rough(seed)
    for column, found in zip(series.T, charted(SHIFT, series).T, strict=True):
        recent, fast, slow, level = [0.0] * 4, 0.0, 0.0, 0.0
        for residual, ratio in zip(column, found, strict=True):
            recent = [*recent[-4:], residual]
            median = np.median(recent)
            fast += 0.3 * (median - fast)
            moved = level + 0.02 * (np.clip(median, -12, 12) - level)
            low, high = sorted([0, np.clip(moved, -10, 10)])
            level = level if max(fast - high, low - fast) > 5 else moved
            low, high = sorted([0, np.clip(level, -10, 10)])
            slow += 0.025 * (np.clip(median, low - 1.9, high + 1.9) - slow)
            wear = max(slow - high, low - slow, abs(slow) / 11)
            excess = max(fast - high, low - fast) / (1 if wear > 1 else 2)
            assert abs(ratio) == pytest.approx(max(wear, excess), abs=1e-9)


@pytest.mark.parametrize(
    ("size", "ramp", "stays"), [(4, 1, False), (7, 1, True), (7, 1000, False), (13, 1000, True)]
)
def test_a_baseline_follows_wandering_but_neither_a_jump_nor_wear_past_its_limit(size, ramp, stays):
    series = size * np.minimum(np.arange(1, 3001) / ramp, 1)[:, None] * ONES
    assert (charted(SHIFT, series)[-1, 0] > 1) == stays


def test_many_columns_near_their_limits_pass_the_joint_one():
    state, judged = one_stream(SHIFT.start()), np.ones((8, 1, 3), dtype=bool)
    ratios, averages = SHIFT.advance(state, np.full((8, 1, 3), 2.3), judged)
    assert np.abs(ratios).max() < 1 < SHIFT.together(averages, judged).max()


def test_the_noise_chart_passes_its_limit_for_noise_and_never_for_a_spike():
    moves = np.abs(np.diff(np.random.default_rng(0).normal(size=(400, 3)) * [1, 1, 10], axis=0))
    moves[200:202, 1] = 1e9
    assert (charted(CHARTS["noise"], moves)[50:].max(axis=0) > 1).tolist() == [False, False, True]


def test_only_a_lively_reading_within_its_range_and_finely_given_may_stick():
    chart = FlatlineChart(
        np.array([True, True, True, False]), 8 * np.ones(4), np.ones(4), np.zeros(4), np.full(4, 9.0)
    )
    found = chart.may_stick(np.array([5.0, 9.0, 5.0, 5.0]), np.array([0.1, 0.0, 1.0, 0.0]))
    assert found.tolist() == [True, False, False, False]


def test_a_fixed_limit_is_passed_on_its_own_side_alone():
    chart, rows = (
        CHARTS["fixed"],
        np.array([[4.4, 1.1, 1e9], [5.0, 9.0, 0.0], [-9.0, 0.0, 0.0], [5.0, -3.0, 0.0]]),
    )
    ratios = charted(chart, rows)
    assert_allclose(ratios, [[0, 0, 0], [1.5, 0, 0], [0, -2, 0], [1.5, -5, 0]])
    assert chart.worst_broken(ratios[:, None])[:, 0].tolist() == [-1, 0, 1, 1]


def test_the_trend_of_a_line_gives_its_slope_and_the_steps_left():
    trend, drift = Trend(0.1, (0.02,) * 5), 0.1 + np.arange(1200)[:, None, None] / 2000
    slope, left = trend.advance(one_stream(trend.start()), drift, np.ones(drift.shape, dtype=bool))
    assert (slope[-1, 0, 0], left[-1, 0, 0]) == pytest.approx((1 / 2000, 600), rel=0.02)
