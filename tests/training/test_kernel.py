"""The monitor's T², SPE and trajectory are kernel PCA's own."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import pairwise_kernels

import kpcamon
from kpcamon.demo.machine import simulate
from kpcamon_agent.core.monitor import Monitor
from tests.support.frames import quick, readings

KERNELS = {"rbf": {}, "linear": {}, "polynomial": {"degree": 2, "coef0": 0.5}, "sigmoid": {"coef0": 0.0}}


def kernel_function(kernel):
    given = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return lambda x, y: pairwise_kernels(x, y, kernel.kind, filter_params=True, **given)


def textbook(of_training, of_new, own, components):
    """Schölkopf's dense equations, from the kernel matrices of the training rows and of the new ones."""
    means, grand_mean = of_training.mean(axis=0), of_training.mean()
    centred = of_training - means - means[:, None] + grand_mean
    values, vectors = (each[..., ::-1][..., :components] for each in np.linalg.eigh(centred))
    new_means = of_new.mean(axis=1)
    scores = (of_new - means - new_means[:, None] + grand_mean) @ vectors / np.sqrt(values)
    t2 = (scores**2 / (values / len(means))).sum(axis=1)
    return scores, t2, np.maximum(own - 2 * new_means + grand_mean - (scores**2).sum(axis=1), 0)


@pytest.mark.parametrize("method", ["exact", "nystroem"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_they_equal_a_dense_textbook_computation(kernel, method):
    if (kernel, method) == ("sigmoid", "nystroem"):
        method = "exact"  # an indefinite kernel has no Nyström matrix of the textbook's form
    history, later = readings(400, seed=0).drop("time"), readings(200, seed=1).drop("time").to_numpy() * 1.01
    model = quick(history, kernel=kernel, method=method, components=3, clean=False, **KERNELS[kernel]).core
    behaviour, fitted = model.detector.behaviour, model.detector.kernel
    x, new = (
        (rows - behaviour.mean) / behaviour.scale * fitted.weights for rows in (history.to_numpy(), later)
    )
    k, anchors = kernel_function(fitted.projection.kernel), fitted.projection.anchors
    of_training, of_new = k(x, x), k(new, x)
    if method == "nystroem":
        inverse = np.linalg.pinv(k(anchors, anchors), rcond=1e-12, hermitian=True)
        of_training, of_new = (k(rows, anchors) @ inverse @ k(anchors, x) for rows in (x, new))
    scores, t2, spe = textbook(of_training, of_new, k(new, new).diagonal(), components=3)

    monitor = Monitor(model)
    found = monitor.advance(np.array([monitor.open()]), np.arange(200.0)[:, None], later[:, None])
    error = 1e-8 if method == "exact" else 1e-3
    assert_allclose(found.statistics[:, 0, :2], np.column_stack([t2, spe]), rtol=error, atol=error / 100)
    assert_allclose(np.abs(found.components[:, 0]), np.abs(scores), atol=error)


def with_loop(rows, seed, radius, tilt, beside):
    rng = np.random.default_rng(seed)
    angle = 0.03 * np.arange(rows) + 0.3 * rng.normal(size=rows)
    loop = {"x": 80 + 30 * radius * np.sin(angle + tilt), "y": 50 + 30 * radius * np.cos(angle)}
    loop = pl.DataFrame({name: true + rng.normal(size=rows) for name, true in loop.items()})
    return simulate(rows, seed=seed).with_columns(loop) if beside else loop


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("tilt", "beside"), [(0, False), (0.7, False), (0, True)])
def test_spe_alone_finds_a_loop_that_shrinks_and_blames_its_sensors(seed, tilt, beside):
    model = kpcamon.train(with_loop(3000, seed, 1.0, tilt, beside))
    healthy, shrunk = (
        kpcamon.replay(model, with_loop(1500, seed + 10, size, tilt, beside)) for size in (1, 0.6)
    )
    assert healthy["alarm"].mean() < 0.02
    assert shrunk["alarm"].mean() > 0.9
    assert (shrunk["spe"] > shrunk["spe_limit"]).mean() > 0.9
    assert shrunk["drift"].median() < 1
    assert shrunk["top_sensor"].is_in(["x", "y"]).mean() > 0.9


def test_a_lost_sensor_of_a_loop_is_no_alarm():
    rows = with_loop(1000, 1, 1.0, 0, True).with_columns(x=pl.when(pl.int_range(pl.len()) < 100).then("x"))
    assert not kpcamon.replay(kpcamon.train(with_loop(3000, 0, 1.0, 0, True)), rows)["alarm"].sum()
