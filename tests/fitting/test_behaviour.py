"""The normal-behaviour model against scikit-learn and plain loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.decomposition import KernelPCA
from sklearn.linear_model import Ridge

from benchmarks.machines import machine
from kpcamon_agent.fitting.behaviour import Columns, fit_behaviour, linear_slopes
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.regression import fit_regression

SEEDS = range(3)
ROLES = ("sensor",) * 6


def fitted(seed, rows=1500, curves=True):
    values = machine(np.random.default_rng(seed))
    history = values[:rows]
    return *fit_behaviour(history, Columns.of(history, ROLES), Constants(), curves), values


def standard(seed):
    values = machine(np.random.default_rng(seed))[:800]
    return (values - values.mean(axis=0)) / values.std(axis=0)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_slopes_are_a_ridge_regression_of_each_column_on_the_others(seed):
    scaled, shrinkage = standard(seed), np.array([0.001, 0.01, 0.1, 1, 0.01, 0.1])
    columns = Columns(ROLES, (), np.ones(6), np.zeros(6))
    errors = scaled @ linear_slopes(np.cov(scaled.T, bias=True), columns, shrinkage)
    for column, amount in enumerate(shrinkage):
        others, own = np.delete(scaled, column, axis=1), scaled[:, column]
        estimate = Ridge(amount * len(scaled)).fit(others, own).predict(others)
        assert_allclose(errors[:, column], own - estimate, atol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_correction_is_a_ridge_regression_on_the_kernel_values_of_the_other_columns(seed):
    scaled = standard(seed)
    regression, left = fit_regression(scaled, scaled, np.ones(6), np.ones(6, dtype=bool))
    assert_allclose(scaled - regression.predict(scaled)[0], left, atol=1e-9)
    for column in range(6):
        rows, points = (
            np.delete(each, column, axis=1) for each in (scaled * regression.metric, regression.points)
        )
        vectors = softmax(-np.square(rows[:, None] - points).sum(axis=2), axis=1)
        scores = KernelPCA(kernel="linear").fit_transform(vectors)
        estimate = Ridge(scores.var(axis=0).sum()).fit(scores, scaled[:, column]).predict(scores)
        assert_allclose(left[:, column], scaled[:, column] - estimate, atol=1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_reading_has_no_say_in_its_own_expected_value(seed):
    (behaviour, _), _, values = fitted(seed)
    scaled = behaviour.scaled(values[2000:2100])
    assert behaviour.regression.curved
    for column, moved in enumerate(1000 * np.eye(6)):
        change = behaviour.compare(scaled + moved).given_others - behaviour.compare(scaled).given_others
        assert_allclose(change[:, column], 1000, rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_lost_column_gets_its_expected_value_and_several_come_close(seed):
    (behaviour, _), _, values = fitted(seed)
    scaled = behaviour.scaled(values[2000:2300])
    expected = scaled - behaviour.compare(scaled).given_others
    for column, lost in enumerate(np.eye(6, dtype=bool)):
        completed = behaviour.complete(scaled, np.tile(lost, (300, 1)))
        assert_allclose(completed[:, column], expected[:, column], atol=1e-9)
    both = behaviour.complete(scaled, np.tile(np.arange(6) < 2, (300, 1)))
    assert (both - scaled)[:, :2].std() < 0.25


@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernel_follows_curves_that_lines_cannot_and_leaves_noise_alone(seed):
    (bent, held_out, _), (straight, _, _) = fitted(seed), fitted(seed, curves=False)
    curved = bent.behaviour.regression.curved
    assert (2 in curved, 5 in curved, straight.behaviour.regression.curved) == (True, False, ())
    assert bent.spread.given_others[2] < straight.spread.given_others[2]
    assert_allclose(held_out.residuals.given_others[:, 5].std(), 1, rtol=0.15)


def test_held_out_residuals_owe_nothing_to_later_rows():
    """Only their scale is the whole history's, and how much each column is shrunk."""
    history = machine(np.random.default_rng(0))[:2000]
    history[1700:, 5] += 5
    held_out = fit_behaviour(history, Columns.of(history, ROLES), Constants())[1]
    before, after = (
        held_out.residuals.given_others[held_out.rows < 1700, 5],
        held_out.residuals.given_others[held_out.rows >= 1700, 5],
    )
    assert abs(before.mean()) < 0.1 * before.std()
    assert after.mean() == pytest.approx(5 * before.std(), rel=0.15)
