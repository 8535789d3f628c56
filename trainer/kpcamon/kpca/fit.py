"""Fitting a Projection: exactly, through Nyström anchors, or through random Fourier features."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy.linalg import eigh

from kpcamon.kpca.anchors import choose_anchors
from kpcamon.kpca.spectrum import Wanted, leading
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kernel import FourierBasis, Kernel, KernelBasis, chunks
from kpcamon_agent.core.projection import Method, Projection


def fit_projection(
    x: Floats,
    kernel: Kernel,
    *,
    components: int | float,
    max_components: int | None = None,
    method: Method | Literal["auto"] = "auto",
    n_anchors: int = 512,
    seed: int = 0,
    tries: int = 3,
    anchors: Floats | None = None,
    floor: float = 1e-8,
) -> Projection:
    x = np.asarray(x, dtype=np.float64)
    if method == "auto":
        method = "exact" if anchors is None and len(x) <= n_anchors else "nystroem"
    share = components if isinstance(components, float) else None
    count = min(len(x) if share else int(components), max_components or len(x))
    own = kernel.diagonal(x)
    wanted = Wanted(count, share, floor * float(np.abs(own).mean()))
    if method == "exact":
        basis = x.copy()
        k = kernel.matrix(x, x)
        means = k.mean(axis=0)
        weights = np.full(len(x), 1 / len(x))
        total = own.mean() - means.mean()
        variances, vectors = leading((k - means - means[:, None] + means.mean()) / len(x), wanted, total)
        coefficients = (vectors - vectors.mean(axis=0)) / np.sqrt(variances * len(x))
    elif method == "random_features":
        basis = np.random.default_rng(seed).normal(
            0, math.sqrt(2 * kernel.gamma), (n_anchors // 2, x.shape[1])
        )
        means, covariance = _moments(x, FourierBasis(basis), 2 * len(basis))
        weights, total = means, 1 - means @ means
        variances, coefficients = leading(covariance, wanted, total)
    else:
        basis = choose_anchors(x, kernel, n_anchors, seed, tries) if anchors is None else anchors
        values, vectors = eigh(kernel.matrix(basis, basis))
        keep = values > 1e-12 * values[-1]
        root = vectors[:, keep] / np.sqrt(values[keep])
        features = KernelBasis(kernel, basis)
        means = sum(features(x[rows]).sum(axis=0) for rows in chunks(len(x), len(basis))) / len(x)
        centre, covariance = _moments(x, lambda rows: features(rows) @ root, root.shape[1])
        weights, total = root @ centre, own.mean() - centre @ centre
        variances, vectors = leading(covariance, wanted, total)
        coefficients = root @ vectors
    total = max(float(total), float(variances.sum()))
    return Projection(
        kernel, method, basis, np.ascontiguousarray(coefficients), means, weights, variances, total
    )


def _moments(x: Floats, features: Callable[[Floats], Floats], size: int) -> tuple[Floats, Floats]:
    total, products = np.zeros(size), np.zeros((size, size))
    for rows in chunks(len(x), size):
        z = features(x[rows])
        total += z.sum(axis=0)
        products += z.T @ z
    mean = total / len(x)
    return mean, products / len(x) - np.outer(mean, mean)
