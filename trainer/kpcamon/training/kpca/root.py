"""The matrix that turns kernel values against Nyström anchors into features: K^(-1/2), made safe."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack, svd

from kpcamon.training.kpca.width import sample
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernels import Kernel

# Under this ratio of its least to its greatest eigenvalue, the anchors' kernel matrix is ill conditioned.
ILL_CONDITIONED = 1e-8
# As a share of the trace: just above what rounding can do to an eigenvalue.
ROUNDING = 1e-14
ROWS_PER_ANCHOR = 4


class Root(NamedTuple):
    """With features Z = k(x, anchors) @ matrix, the kernel matrix of x is about Z diag(signs) Zᵀ."""

    matrix: Floats
    signs: Floats
    well_conditioned: bool


def inverse_root(kernel: Kernel, anchors: Floats, x: Floats, least_jitter: float = 0.0) -> Root:
    """For these anchors and rows like x. An ill-conditioned kernel gets at least `least_jitter`
    on its diagonal, which bounds the coefficients, and so the rounding error of every score."""
    if not kernel.definite:
        return _by_least_squares(kernel, anchors, x)
    matrix = kernel.matrix(anchors, anchors)
    norm = np.abs(matrix).sum(axis=0).max()
    jitter = ROUNDING * (matrix.trace() or 1.0)
    while np.isfinite(jitter):
        factor, failed = lapack.dpotrf(matrix + jitter * np.eye(len(matrix)))
        sound = not failed and lapack.dpocon(factor, norm)[0] > ILL_CONDITIONED
        if sound or (not failed and jitter >= least_jitter):
            return Root(lapack.dtrtri(factor)[0], np.ones(len(matrix)), sound)
        jitter = max(10 * jitter, least_jitter)
    raise ValueError("the kernel matrix is not finite: scale the features")


def _by_least_squares(kernel: Kernel, anchors: Floats, x: Floats) -> Root:
    """An indefinite K has eigenvalues that fall near 0 by chance, and its inverse magnifies those without
    bound. So fit the matrix that stands for K⁻¹ to the kernel matrix of several times as many rows."""
    rows = sample(x, ROWS_PER_ANCHOR * len(anchors), seed=0)
    if len(rows) < len(x):
        rows = np.vstack([rows, anchors])
    left, singular, right = svd(kernel.matrix(rows, anchors), full_matrices=False)
    rank = max(1, int((singular > ROUNDING * singular.sum()).sum()))
    left = left[:, :rank]
    inverse = right[:rank].T / np.where(singular[:rank] > 0, singular[:rank], 1.0)
    values, vectors = eigh(left.T @ kernel.matrix(rows, rows) @ left, driver="evd")
    return Root(inverse @ vectors * np.sqrt(np.abs(values)), np.sign(values), False)
