"""The fitted projection against textbook algebra and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA, KernelPCA
from sklearn.metrics.pairwise import pairwise_kernels

from kpcamon.training.kpca import fit
from kpcamon.training.kpca.fit import approximation_error, fit_projection
from kpcamon.training.kpca.width import median_distance, rbf
from kpcamon_agent.core.kpca.kernels import Kernel
from tests.kpca.cases import KERNELS, MODELS, bent


def oracle(kernel, x, y):
    settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return pairwise_kernels(x, y, metric=kernel.kind, filter_params=True, **settings)


@pytest.mark.parametrize(
    "kernel", [*KERNELS, *(Kernel("polynomial", 0.3, d, -0.5) for d in (1, 2, 5, 6))], ids=str
)
def test_kernel_values(kernel):
    x, y = bent(30), bent(20, seed=1)
    assert_allclose(kernel.matrix(x, y), oracle(kernel, x, y), rtol=1e-11, atol=1e-13)
    assert_allclose(kernel.diagonal(x), oracle(kernel, x, x).diagonal(), rtol=1e-11)


def test_rbf_keeps_its_precision_far_from_the_origin_and_beside_a_wild_anchor():
    x = bent(50)
    anchors = np.vstack([x, np.full(6, 1e9)])
    assert_allclose(rbf(2).matrix(x + 1e6, anchors + 1e6)[:, :-1], oracle(rbf(2), x, x), atol=1e-9)


@pytest.mark.parametrize("rows", [60, 700])  # the dense solver, and Lanczos
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_exact_matches_scikit_learn(kernel, rows):
    x, new = bent(rows), bent(300, seed=1)
    settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    theirs = KernelPCA(5, kernel=kernel.kind.removesuffix("nomial"), eigen_solver="dense", **settings).fit(x)
    ours = fit_projection(x, kernel, components=5, method="exact")
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-8)
    assert_allclose(ours.variances * rows, theirs.eigenvalues_, rtol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_statistics_follow_the_textbook(kernel):
    x, new = bent(80), 2 * bent(40, seed=1)
    train, cross = oracle(kernel, x, x), oracle(kernel, new, x)
    centring = np.eye(80) - 1 / 80
    values, vectors = np.linalg.eigh(centring @ train @ centring)
    centred = cross - train.mean(axis=0) - cross.mean(axis=1, keepdims=True) + train.mean()
    squares = (centred @ vectors[:, -4:]) ** 2 / values[-4:]
    length = oracle(kernel, new, new).diagonal() - 2 * cross.mean(axis=1) + train.mean()

    _, t2, spe = fit_projection(x, kernel, components=4).project(new)
    assert_allclose(t2, squares @ (80 / values[-4:]), rtol=1e-9)
    assert_allclose(spe, np.maximum(length - squares.sum(axis=1), 0), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", ["exact", "nystroem"])
def test_a_linear_kernel_is_pca(method):
    x, new = bent(900) + 3, bent(50, seed=1)
    pca = PCA(3).fit(x)
    ours = fit_projection(x, Kernel("linear"), components=3, method=method, n_anchors=50)
    scores, _, spe = ours.project(new)
    assert_allclose(np.abs(scores), np.abs(pca.transform(new)), atol=1e-8)
    assert_allclose(spe, ((new - pca.inverse_transform(pca.transform(new))) ** 2).sum(axis=1), atol=1e-8)
    assert_allclose(ours.explained, pca.explained_variance_ratio_, rtol=1e-8)


@pytest.mark.parametrize("width", [2, 6, 40])  # from a singular kernel matrix to a well-conditioned one
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_nystroem_with_every_row_is_exact(kernel, width):
    x, new = bent(250, width), bent(50, width, seed=1)
    x[-10:] = x[:10] if width < 40 else x[-10:]
    exact, nystroem = (fit_projection(x, kernel, components=2, method=m) for m in ("exact", "nystroem"))
    for ours, expected in zip(nystroem.project(new), exact.project(new), strict=True):
        assert_allclose(ours, expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(("kernel", "method"), MODELS, ids=str)
def test_training_scores_are_centred_uncorrelated_and_have_the_stated_variance(kernel, method):
    x = bent(2500 if method != "exact" else 300)
    fitted = fit_projection(x, kernel, components=4, method=method, n_anchors=60)
    scores, t2, spe = fitted.project(x)
    assert_allclose(scores.mean(axis=0), 0, atol=1e-8)
    assert_allclose(scores.T @ scores / len(x), np.diag(fitted.variances), atol=1e-7)
    assert t2.mean() == pytest.approx(4)
    if kernel.definite:
        assert spe.mean() + fitted.variances.sum() == pytest.approx(fitted.total_variance)


@pytest.mark.parametrize(("kernel", "method"), MODELS, ids=str)
@pytest.mark.parametrize("width", [2, 30])
def test_a_row_does_not_depend_on_its_neighbours(kernel, method, width):
    fitted = fit_projection(bent(600, width), kernel, components=100, method=method)
    new = bent(300, width, seed=1)
    new[::7] *= 1e9
    healthy = np.arange(300) % 7 > 0
    alone = [np.concatenate(parts) for parts in zip(*(fitted.project(row[None]) for row in new), strict=True)]
    for one, together in zip(alone, fitted.project(new), strict=True):
        assert_allclose(one[healthy], together[healthy], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("kernel", "method"), [*MODELS, (Kernel("polynomial", 1.0, 20), "exact")], ids=str)
def test_far_rows_stay_finite_and_clear_of_denormals(kernel, method):
    fitted = fit_projection(bent(100), kernel, components=5, method=method, n_anchors=40)
    far = bent(400, seed=1) * np.geomspace(1, 1e9, 400)[:, None]
    with np.errstate(all="raise"):
        scores, t2, spe = fitted.project(far)
    assert np.isfinite(scores).all() and np.isfinite(t2).all() and np.isfinite(spe).all()
    assert (spe >= 0).all()


@pytest.mark.parametrize("method", ["nystroem", "random_features"])
def test_approximations_approach_the_exact_fit(method):
    x = bent(1000)
    kernel = rbf(median_distance(x))
    exact = fit_projection(x, kernel, components=3, method="exact")
    few, many = (fit_projection(x, kernel, components=3, method=method, n_anchors=m) for m in (16, 800))
    assert approximation_error(exact, x) == 0
    assert approximation_error(many, x) < min(0.15, approximation_error(few, x) / 3)
    assert_allclose(many.variances, exact.variances, rtol=0.15 if method == "random_features" else 1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_nystroem_is_stable_with_a_strongly_indefinite_kernel(seed):
    x, kernel = bent(800), Kernel("sigmoid", 1.0)
    exact = fit_projection(x, kernel, components=3, method="exact")
    fitted = fit_projection(x, kernel, components=3, method="nystroem", n_anchors=100, seed=seed)
    assert_allclose(fitted.variances, exact.variances, rtol=0.1)


def test_another_seed_draws_the_same_picture():
    x = bent(3000)
    first, *others = (
        fit_projection(x, rbf(3), components=4, method="nystroem", n_anchors=200, seed=s) for s in range(4)
    )
    for other in others:
        assert_allclose(other.transform(x[:50]), first.transform(x[:50]), atol=1e-3)


@pytest.mark.parametrize("rows", [150, 1100])
def test_components_by_share_of_variance(rows):
    x = bent(rows)
    fitted = fit_projection(x, rbf(2), components=0.9, method="exact")
    assert fitted.explained[:-1].sum() < 0.9 <= fitted.explained.sum()


@pytest.mark.parametrize("rows", [1, 5, 300, 700])
@pytest.mark.parametrize(("kernel", "method"), MODELS, ids=str)
def test_rows_that_are_all_alike_have_no_components(kernel, method, rows):
    for value in (0.0, 2.5):
        fitted = fit_projection(np.full((rows, 3), value), kernel, components=2, method=method)
        scores, t2, spe = fitted.project(np.full((1, 3), value))
        assert scores.shape == (1, 0) and t2 == 0
        assert spe == pytest.approx(0, abs=1e-9)


def test_a_long_history_gives_a_small_model_in_bounded_memory():
    x = bent(100_000)
    tracemalloc.start()
    fitted = fit_projection(x, rbf(2), components=5, method="nystroem", n_anchors=128)
    fitted.project(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fitted.method, fitted.anchors.shape) == ("nystroem", (128, 6))
    assert peak < 100_000 * 128 * 8 / 4


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("components", "rounded"), [(4, True), (64, False)])
def test_single_precision_is_used_only_where_it_leaves_the_scores_alone(
    monkeypatch, seed, components, rounded
):
    x = np.random.default_rng(seed).standard_normal((6000, 4)) * [3, 2, 1.5, 1]

    def scores(fewest_rows_in_single):
        monkeypatch.setattr(fit, "FEWEST_ROWS_IN_SINGLE", fewest_rows_in_single)
        return fit_projection(x, rbf(4), components=components, method="nystroem", n_anchors=64).transform(x)

    double, chosen = scores(len(x) + 1), scores(len(x))
    error = (np.abs(chosen - double) / double.std(axis=0)).max()
    assert error < 1e-4 and (error > 0) == rounded
