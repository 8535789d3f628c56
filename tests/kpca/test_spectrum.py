"""The partial eigensolver against LAPACK, on spectra that are hard for Lanczos."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kpcamon.training.kpca import spectrum
from kpcamon.training.kpca.fit import fit_projection
from kpcamon.training.kpca.spectrum import Wanted, leading
from kpcamon.training.kpca.width import rbf

N = 400
FALLING = 0.9 ** np.arange(N)
SPECTRA = {
    "falling": FALLING,
    "flat": np.linspace(2, 1, N),
    "identity": np.ones(N),
    "pairs": np.repeat(0.5 ** np.arange(N // 2), 2),
    "one repeated eight times": np.r_[5, 4, np.full(8, 3.0), FALLING[10:]],
    "three values": np.repeat([3.0, 2.0, 1.0], [4, 4, N - 8]),
    "rank three": np.r_[3, 2, 1, np.zeros(N - 3)],
    "mostly negative": np.r_[FALLING[:6], -10 * FALLING[6:]],
    "zero": np.zeros(N),
}


def with_spectrum(values, seed=0):
    axes, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(N, N)))
    return axes * values @ axes.T


@pytest.mark.parametrize("count", [1, 10, 60])
@pytest.mark.parametrize("name", SPECTRA)
def test_leading_eigenpairs(name, count):
    matrix = with_spectrum(SPECTRA[name], seed=count)
    values, vectors = leading(np.tril(matrix), Wanted(count, None, 1e-10), matrix.trace())
    expected = SPECTRA[name][:count]
    assert_allclose(values, expected[expected > 1e-10], atol=1e-12)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-8)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-12)


def test_an_ordinary_spectrum_needs_no_dense_solver(monkeypatch):
    monkeypatch.delattr(spectrum, "eigh")
    values, _ = leading(with_spectrum(FALLING), Wanted(10, None, 1e-10), FALLING.sum())
    assert_allclose(values, FALLING[:10])


def test_points_on_a_circle_give_both_components_of_each_pair():
    angle = np.linspace(0, 2 * np.pi, 500, endpoint=False)
    fitted = fit_projection(np.column_stack([np.cos(angle), np.sin(angle)]), rbf(1), components=4)
    assert_allclose(fitted.variances[::2], fitted.variances[1::2])
