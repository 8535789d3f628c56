"""Choosing Nyström anchors that cover the rare operating modes as well as the common ones.

Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber, 2022): each round draws rows in proportion to
how much of them the anchors so far leave unexplained.
"""

import numpy as np
from scipy.linalg import lapack

from kpcamon.training.kpca.width import median_distance, rbf
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.kpca.kernels import Kernel, RbfBasis, chunks

POOL_PER_ANCHOR = 4
ROUND = 32
DRAWS = 3
# A row explained to this share of the kernel's size would add nothing but ill conditioning.
EXPLAINED = 1e-11


def choose_anchors(x: Floats, kernel: Kernel, count: int, seed: int = 0) -> Floats:
    """Up to `count` rows of x, fewer if fewer span them all. Of several draws, the best is kept."""
    if len(x) <= count:
        return x
    if not kernel.definite:  # such a kernel has no notion of what is left unexplained
        kernel = rbf(median_distance(x, seed))
    rng = np.random.default_rng(seed)
    pool = x[_pool(x, POOL_PER_ANCHOR * count, rng)]
    draws = [_draw(pool, kernel, count, rng) for _ in range(DRAWS)]
    chosen, _ = min(draws, key=lambda draw: draw[1])
    return pool[np.sort(chosen)]


def _pool(x: Floats, size: int, rng: np.random.Generator) -> Ints:
    """Candidates: a plain sample, and rows from the whole history that lie far from that sample."""
    if len(x) <= size:
        return np.arange(len(x))
    pool = rng.choice(len(x), size - size // 4, replace=False)
    scouts = RbfBasis(1.0, x[pool[:ROUND]])  # with γ = 1 the inner product is -|x-y|²
    nearest = [(scouts.weights @ scouts.lift(x[rows]).T).max(axis=0) for rows in chunks(len(x), x.shape[1])]
    return np.union1d(pool, _weighted(np.concatenate(nearest) ** 4, size // 4, rng))


def _weighted(weights: Floats, count: int, rng: np.random.Generator) -> Ints:
    """`count` distinct indices drawn by weight: the first of exponential clocks with those rates to ring."""
    count = min(count, len(weights))
    return np.argpartition(-weights / rng.exponential(size=len(weights)), count - 1)[:count]


def _draw(pool: Floats, kernel: Kernel, count: int, rng: np.random.Generator) -> tuple[Ints, float]:
    """Indices of anchors, and how much of the pool they leave unexplained."""
    basis = kernel.basis(pool)
    left = kernel.diagonal(pool)
    negligible = EXPLAINED * left.mean()
    factor = np.empty((count, len(pool)))
    chosen = np.empty(0, dtype=np.int64)
    while (done := len(chosen)) < count and left.max() > negligible:
        # The first half is a plain sample, so that spikes, which nothing explains, cannot take every place.
        weights = left if done >= count // 2 else np.minimum(left, max(np.median(left), negligible))
        drawn = _weighted(weights, min(ROUND, count - done), rng)
        unexplained = basis(pool[drawn]) - factor[:done, drawn].T @ factor[:done]
        block = unexplained[:, drawn]
        left[drawn] = 0.0
        if block.diagonal().max() <= negligible:
            continue
        # Rows drawn together may explain each other: pivoting drops those that add little.
        tolerance = max(negligible, 0.01 * np.median(block.diagonal()))
        root, order, rank, _ = lapack.dpstrf(block, tol=tolerance, lower=True)
        useful = order[:rank] - 1
        # Not SciPy's triangular solver: its BLAS threads and NumPy's stall each other when they take turns.
        new = np.linalg.inv(np.tril(root[:rank, :rank])) @ unexplained[useful]
        factor[done : done + rank] = new
        left[drawn] = block.diagonal()
        left = np.maximum(left - np.einsum("ij,ij->j", new, new), 0.0)
        chosen = np.append(chosen, drawn[useful])
    return (chosen if len(chosen) else np.zeros(1, dtype=np.int64)), float(left.sum())
