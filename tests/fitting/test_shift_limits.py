"""What the limits make of residuals whose nature is known."""

import numpy as np
import pytest

from benchmarks.machines import swing
from kpcamon_agent.fitting.behaviour import Columns, fit_behaviour
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.shift_limits import Shown, fit_shift_charts, follow, recurring_peak

pytestmark = pytest.mark.parametrize("seed", range(3))
ROWS = 4000


def charts_for(values, rests=False):
    fit, held_out = fit_behaviour(values, Columns.of(values, ("sensor",) * values.shape[1]), Constants())
    judged = np.ones(held_out.residuals.given_others.shape, dtype=bool)
    shown = Shown.of(fit, values, np.full(values.shape[1], rests))
    return fit_shift_charts(fit, held_out.residuals, judged, shown, Constants())


def noise(seed):
    return np.random.default_rng(seed).normal(size=(ROWS, 3))


def test_white_noise_gets_tight_limits_that_more_of_it_never_passes(seed):
    chart = charts_for(noise(seed)).given_others
    assert chart.drift_limits.max() < 1.5
    followed = follow(chart, noise(seed + 10), np.ones((ROWS, 3), dtype=bool))
    assert max(followed.ratios.max(), followed.together.max()) < 1


def test_a_sensor_that_wanders_gets_room_for_a_drift_and_not_for_a_jump(seed):
    values = noise(seed)
    values[:, 0] += 3 * swing(np.random.default_rng(seed), 1000, ROWS)
    chart = charts_for(values).given_others
    assert chart.drift_limits[0] > 5 > chart.step_limits[0] / 2


def test_a_jump_in_the_healthy_history_means_that_none_is_held(seed):
    values = noise(seed)
    values[3000:3030, 0] += 30
    assert charts_for(values).given_others.jump_limits.min() > 1e6


def test_a_held_value_may_stay_wherever_it_may_be(seed):
    chart = charts_for(noise(seed), rests=True).given_others
    assert (chart.slow_limits == chart.fast_limits).all()


def test_a_routine_sets_the_recurring_peak_and_one_accident_or_spikes_do_not(seed):
    series = noise(seed)
    series[np.arange(ROWS) % 400 < 5, 0] = 20
    series[1000:1010, 1] = 20
    series[::50, 2] = 20
    assert (recurring_peak(series, Constants().chance) > 10).tolist() == [True, False, False]
