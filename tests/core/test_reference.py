"""The reference against textbook conditional Gaussians."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from kpcamon_agent.core.kpca.reference import Reference

COLUMNS = 4


def mixture(rng, regions):
    roots = rng.normal(size=(regions, COLUMNS, COLUMNS))
    covariances = roots @ roots.swapaxes(1, 2) + 0.1 * np.eye(COLUMNS)
    mean, scale, far = rng.normal(size=COLUMNS), rng.uniform(0.5, 2, COLUMNS), np.full(COLUMNS, 1e9)
    weights, centres = rng.dirichlet(np.ones(regions)), rng.normal(size=(regions, COLUMNS))
    return Reference(mean, scale, -far, far, weights, centres, covariances)


def conditional(reference, row, hidden):
    """Each region's weight, and its mean and variance of the hidden columns."""
    scaled, seen = (row - reference.mean) / reference.scale, ~hidden
    for weight, centre, cov in zip(reference.weights, reference.centres, reference.covariances, strict=True):
        slopes = np.linalg.solve(cov[seen][:, seen], cov[seen][:, hidden]).T
        mean = centre[hidden] + slopes @ (scaled - centre)[seen]
        variance = np.diag(cov[hidden][:, hidden] - slopes @ cov[seen][:, hidden])
        density = weight * multivariate_normal(centre[seen], cov[seen][:, seen]).pdf(scaled[seen])
        yield density, reference.mean[hidden] + mean * reference.scale[hidden], variance


@pytest.mark.parametrize("seed", range(4))
def test_one_region_gives_the_regression_on_the_others(seed):
    rng = np.random.default_rng(seed)
    reference, row = mixture(rng, 1), rng.normal(size=COLUMNS)
    compared = reference.compare(row[None])
    for column, hidden in enumerate(np.eye(COLUMNS, dtype=bool)):
        ((_, mean, variance),) = conditional(reference, row, hidden)
        assert_allclose(compared.expected[0, column], mean[0])
        spread = np.sqrt(variance[0]) * reference.scale[column]
        assert_allclose(compared.deviations[0, column], (row[column] - mean[0]) / spread)


@pytest.mark.parametrize("seed", range(4))
def test_several_regions_are_weighed_by_the_others_and_softly_by_the_column_itself(seed):
    rng = np.random.default_rng(seed)
    reference, row = mixture(rng, 3), rng.normal(size=COLUMNS)
    for column, hidden in enumerate(np.eye(COLUMNS, dtype=bool)):
        densities, means, variances = map(np.ravel, zip(*conditional(reference, row, hidden), strict=True))
        own = np.square((row[column] - means) / reference.scale[column]) / variances
        expected = np.average(means, weights=densities / (own + 50) ** 4)
        assert_allclose(reference.compare(row[None]).expected[0, column], expected)


@pytest.mark.parametrize("seed", range(4))
def test_lost_columns_get_their_conditional_mean(seed):
    rng = np.random.default_rng(seed)
    reference, rows = mixture(rng, 3), rng.normal(size=(40, COLUMNS))
    lost = rng.random(rows.shape) < 0.4
    lost[:, 0] = False
    completed = reference.complete(np.where(lost, np.inf, rows), lost)
    assert_allclose(completed[~lost], rows[~lost])
    for row, hidden, found in zip(rows, lost, completed, strict=True):
        densities, means, _ = zip(*conditional(reference, row, hidden), strict=True)
        if hidden.any():
            assert_allclose(found[hidden], np.average(means, axis=0, weights=densities))
