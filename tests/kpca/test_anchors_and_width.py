import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from kpcamon.training.kpca.anchors import choose_anchors
from kpcamon.training.kpca.fit import approximation_error, fit_projection
from kpcamon.training.kpca.width import diagnose, median_distance, rbf
from kpcamon_agent.core.kpca.kernels import Kernel
from tests.kpca.cases import bent


@pytest.mark.parametrize("seed", range(5))
def test_anchors_cover_modes_that_a_plain_sample_would_miss(seed):
    x = bent(50_000, seed=seed)
    for mode in range(3):  # 20 rows each, which a plain sample of 128 meets one time in 20
        x[20 * mode : 20 * mode + 20, mode + 2] += 12
    anchors = choose_anchors(x, rbf(3), 128, seed)
    assert (anchors[:, 2:5] > 8).any(axis=0).all()


def test_spikes_cannot_take_every_anchor():
    x = bent(4000)
    x[:200] *= 1000
    anchors = choose_anchors(x, rbf(3), 64)
    assert (np.abs(anchors).max(axis=1) < 20).sum() >= 24


def test_a_long_idle_spell_does_not_waste_anchors():
    x = np.vstack([np.zeros((9000, 6)), bent(1000)])
    anchors = choose_anchors(x, rbf(3), 64)
    assert len(np.unique(anchors, axis=0)) == len(anchors) == 64


def test_no_more_anchors_than_span_the_rows():
    assert len(choose_anchors(bent(1000), Kernel("linear"), 100)) == 6


def test_more_draws_approximate_better(monkeypatch):
    x = bent(96)

    def error(draws):
        monkeypatch.setattr("kpcamon.training.kpca.anchors.DRAWS", draws)
        fits = (
            fit_projection(x, rbf(2), components=2, method="nystroem", n_anchors=24, seed=s)
            for s in range(10)
        )
        return np.mean([approximation_error(fitted, x) for fitted in fits])

    assert error(8) < error(1)


def test_given_anchors_are_used_and_the_error_is_the_textbook_one():
    x, kernel = bent(200), rbf(2)
    fitted = fit_projection(x, kernel, components=2, method="nystroem", anchors=x[:15])
    cross, centring = kernel.matrix(x, x[:15]), np.eye(200) - 1 / 200
    true = centring @ kernel.matrix(x, x) @ centring
    approximate = centring @ cross @ np.linalg.solve(cross[:15], cross.T) @ centring
    assert approximation_error(fitted, x) == pytest.approx(
        np.linalg.norm(true - approximate) / np.linalg.norm(true)
    )


def test_median_distance():
    x = bent(300)
    assert median_distance(x + 1e7) == pytest.approx(np.median(pdist(x)))
    assert median_distance(bent(20_000)) == pytest.approx(np.median(pdist(bent(3000))), rel=0.05)
    assert median_distance(np.vstack([np.full((90, 2), 0.1), np.full((10, 2), 1.1)])) == pytest.approx(2**0.5)
    assert median_distance(np.ones((5, 2))) == median_distance(np.ones((1, 2))) == 1


def test_a_bad_width_is_named():
    x = bent(500)
    sigma = median_distance(x)
    assert [diagnose(rbf(factor * sigma), x) for factor in (0.2, 1, 10)] == [None] * 3
    assert "so wide that all rows look alike" in diagnose(rbf(1000 * sigma), x)
    assert "so narrow that each row resembles only itself" in diagnose(rbf(sigma / 100), x)
    assert f"median distance, {sigma:.3g}." in diagnose(rbf(sigma / 100), x)


def test_fitting_does_not_load_scikit_learn():
    code = "import sys, kpcamon.training.kpca.fit; print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
