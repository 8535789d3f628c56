"""Fitting a Projection: exactly, through Nyström anchors, or through random Fourier features."""

import math
import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import eigh

from kpcamon.training.kpca.anchors import choose_anchors
from kpcamon.training.kpca.root import inverse_root
from kpcamon.training.kpca.spectrum import Wanted, leading, times
from kpcamon.training.kpca.width import sample
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernels import Basis, FourierBasis, Kernel, chunks
from kpcamon_agent.core.kpca.projection import Method, Projection

FEWEST_ROWS_IN_SINGLE = 50_000
TRIAL_ROWS = 2048
MOST_ROUNDING = 0.01  # as a share of the error that a component has anyway, from a sample of n rows: 1/√n


class _Fit(NamedTuple):
    """What a method finds; see Projection."""

    coefficients: Floats
    basis_means: Floats
    mean_weights: Floats
    variances: Floats


def fit_projection(
    x: Floats,
    kernel: Kernel,
    *,
    components: int | float,
    method: Method = "exact",
    n_anchors: int = 512,
    seed: int = 0,
    anchors: Floats | None = None,
    floor: float = 1e-8,
) -> Projection:
    """Kernel PCA of finite rows x (n, D).

    `components` is a count or, as a float, a share of the variance. Fewer come back, even none, where
    the rest have a variance under `floor` times the mean self-kernel: T² divides by the variance, and
    under the default floor its rounding error would pass 1e-9.

    Nyström uses `anchors` if given, and else chooses up to `n_anchors` of the rows.
    """
    share = components if isinstance(components, float) else None
    own = kernel.diagonal(x)
    count = len(x) if share else min(int(components), len(x))
    wanted = Wanted(count, share, floor * float(np.abs(own).mean()))
    mean_own = float(own.mean())

    if method == "exact":
        anchors = x.copy()
        fit = _exact(x, kernel, wanted, mean_own)
    elif method == "nystroem":
        anchors = np.array(choose_anchors(x, kernel, n_anchors, seed) if anchors is None else anchors)
        fit = _nystroem(x, kernel, anchors, wanted, mean_own)
    else:
        shape = (max(1, n_anchors // 2), x.shape[1])
        anchors = np.random.default_rng(seed).normal(0.0, math.sqrt(2 * kernel.gamma), shape)
        fit = _random_features(x, FourierBasis(anchors), wanted)
    # An indefinite kernel's negative eigenvalues can take its trace under the sum of the positive ones.
    total = max(mean_own - float(fit.basis_means @ fit.mean_weights), float(fit.variances.sum()))
    return Projection(kernel, method, anchors, *fit, total)


def approximation_error(projection: Projection, x: Floats) -> float:
    """The relative error (Frobenius norm) of the centred kernel matrix that the method works with.

    It is measured on up to 1,000 rows of x, and is 0 for the exact method.
    """
    if projection.method == "exact":
        return 0.0
    rows = sample(x, 1000, seed=1)
    features = projection.basis(rows)
    signs = np.ones(len(projection.basis_means))
    if projection.method == "nystroem":
        root, signs, _ = inverse_root(projection.kernel, projection.anchors, x)
        features = features @ root
    true = projection.kernel.matrix(rows, rows)
    true -= true.mean(axis=0)
    true -= true.mean(axis=1, keepdims=True)
    features -= features.mean(axis=0)
    size = np.linalg.norm(true)
    return float(np.linalg.norm(true - (features * signs) @ features.T) / size) if size else 0.0


def _exact(x: Floats, kernel: Kernel, wanted: Wanted, mean_own: float) -> _Fit:
    n = len(x)
    matrix = _lower_triangle(x, kernel)
    weights = np.full(n, 1 / n)
    means = times(matrix, weights)
    total = n * (mean_own - float(means.mean()))
    values, vectors = leading(matrix, wanted._replace(floor=n * wanted.floor), total, centre=True)
    vectors -= vectors.mean(axis=0)  # 0 already, but for rounding, and Projection relies on it
    return _Fit(_signed(vectors / np.sqrt(values), vectors), means, weights, values / n)


def _lower_triangle(x: Floats, kernel: Kernel) -> Floats:
    """The kernel matrix, with little more than its lower triangle computed."""
    basis = kernel.basis(x)
    lifted = basis.lift(x)
    # NumPy would ask for huge pages, and the system would then supply and clear the unused triangle too.
    matrix = np.frombuffer(mmap.mmap(-1, 8 * len(x) ** 2, access=mmap.ACCESS_COPY)).reshape(len(x), len(x))
    for rows in chunks(len(x), len(x)):
        panel = matrix[rows, : rows.stop]
        basis.bend(np.matmul(lifted[rows], basis.weights[: rows.stop].T, out=panel))
    return matrix


def _nystroem(x: Floats, kernel: Kernel, anchors: Floats, wanted: Wanted, mean_own: float) -> _Fit:
    """PCA of the features k(x, anchors) K^(-1/2) (Williams and Seeger, 2001)."""
    basis = kernel.basis(anchors)
    # Where every row is an anchor, none lies outside their span to be magnified, and less jitter will do.
    root, signs, sound = inverse_root(kernel, anchors, x, wanted.floor if len(anchors) < len(x) else 0.0)
    if sound:  # apply the root once, to the sums: a third of the work, but it squares the condition number
        precision = _enough_precision(x, basis, root, wanted, mean_own)
        means, covariance = _moments(x, basis, precision=precision)
        covariance = root.T @ covariance @ root
    else:
        means, covariance = _moments(x, basis, root)
    centre = means @ root
    total = mean_own - float(centre @ (signs * centre))
    if kernel.definite:
        variances, vectors = leading(covariance, wanted, total)
    else:
        # The kernel matrix is Z S Zᵀ with signs S. For ZᵀZ = F Fᵀ it has the eigenvalues of Fᵀ S F.
        spread, axes = eigh(covariance)
        factor = axes * np.sqrt(np.maximum(spread, 0.0))
        signed = signs[:, None] * factor
        variances, vectors = leading(factor.T @ signed, wanted, total)
        vectors = signed @ vectors / np.sqrt(variances)
    return _Fit(_oriented(root @ vectors, x, basis, means), means, root @ (signs * centre), variances)


def _random_features(x: Floats, basis: FourierBasis, wanted: Wanted) -> _Fit:
    means, covariance = _moments(x, basis)
    variances, vectors = leading(covariance, wanted, float(covariance.trace()))
    return _Fit(_oriented(vectors, x, basis, means), means, means, variances)


def _enough_precision(x: Floats, basis: Basis, root: Floats, wanted: Wanted, mean_own: float) -> DTypeLike:
    """For the covariance of a long table, which is most of the work and twice as fast in single precision.

    The root magnifies rounding, so both precisions are tried on a sample. Over more rows, rounding
    averages out just as the error of sampling does.
    """
    if len(x) < FEWEST_ROWS_IN_SINGLE:
        return np.float64
    rows = sample(x, TRIAL_ROWS, seed=0)
    means, double = _moments(rows, basis)
    _, single = _moments(rows, basis, precision=np.float32)
    rounding = root.T @ (single - double) @ root
    centre = means @ root
    variances, vectors = leading(root.T @ double @ root, wanted, mean_own - float(centre @ centre))
    turned = np.linalg.norm(rounding @ vectors, axis=0) > MOST_ROUNDING * variances / math.sqrt(len(rows))
    overtaken = np.linalg.norm(rounding) > variances  # by a component that rounding made up
    return np.float64 if (turned | overtaken).any() else np.float32


def _moments(
    x: Floats, basis: Basis, root: Floats | None = None, precision: DTypeLike = np.float64
) -> tuple[Floats, Floats]:
    """The mean of the basis values, and their covariance (after `@ root`, if given), a chunk at a time.

    `precision` is that of each chunk's sums. Their total is always in double precision.
    """
    shift = basis(sample(x, 64, seed=0)).mean(axis=0)  # near the mean, so that little cancels at the end
    size = len(shift) if root is None else root.shape[1]
    sums, products = np.zeros(len(shift)), np.zeros((size, size))
    for rows in chunks(len(x), len(shift), cells=2**20):
        chunk = x[rows]
        values = np.empty((len(chunk), len(shift)), precision)
        for few in chunks(len(chunk), len(shift)):  # these stay in the cache, while the product wants many
            np.subtract(basis(chunk[few]), shift, out=values[few])
        sums += np.ones(len(values), precision) @ values
        if root is not None:
            values = values @ root
        products += values.T @ values  # NumPy sees the symmetry and computes one triangle
    offset = sums / len(x) if root is None else sums / len(x) @ root
    return shift + sums / len(x), products / len(x) - np.outer(offset, offset)


def _oriented(coefficients: Floats, x: Floats, basis: Basis, means: Floats) -> Floats:
    """Signs by rows that do not depend on the seed, so that another seed draws the same picture."""
    rows = x[:: math.ceil(len(x) / max(1024, len(means)))]
    return _signed(coefficients, (basis(rows) - means) @ coefficients)


def _signed(coefficients: Floats, scores: Floats) -> Floats:
    """Turn each component so that its largest score is positive, as scikit-learn does."""
    flipped = -scores.min(axis=0) > scores.max(axis=0)
    return np.ascontiguousarray(np.where(flipped, -coefficients, coefficients))
