"""The RBF kernel's width σ: where to start, and what a bad one looks like."""

import math
from typing import TypeVar

import numpy as np

from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.kpca.kernels import Kernel, middle

SAMPLE_ROWS = 500
Rows = TypeVar("Rows", Floats, Ints)


def sample(x: Rows, rows: int, seed: int) -> Rows:
    """Up to `rows` of the rows, drawn at random."""
    return x if len(x) <= rows else x[np.random.default_rng(seed).choice(len(x), rows, replace=False)]


def median_distance(x: Floats, seed: int = 0) -> float:
    """The median distance between rows that differ, or 1 if none do.

    Equal rows are left out: a machine that idles most of the time would otherwise give σ = 0.
    """
    squares = _squared_distances(sample(x, SAMPLE_ROWS, seed))
    apart = squares[np.tri(len(squares), k=-1, dtype=bool) & (squares > 0)]
    return math.sqrt(np.median(apart)) if apart.size else 1.0


def rbf(sigma: float) -> Kernel:
    """exp(-|x-y|² / 2σ²)."""
    return Kernel("rbf", gamma=0.5 / sigma**2)


def diagnose(kernel: Kernel, x: Floats) -> str | None:
    """A plain sentence if σ makes the kernel nearly constant or nearly the identity on these rows."""
    if kernel.kind != "rbf":
        return None
    rows = sample(x, 2 * SAMPLE_ROWS, 0)
    squares = _squared_distances(rows)
    if not squares.any():
        return None
    nearest = np.where(squares > 0, squares, np.inf).min(axis=1)
    if kernel.gamma * np.median(squares[squares > 0]) < 1e-4:
        verdict = "wide that all rows look alike, and the kernel adds nothing to linear PCA"
    elif kernel.gamma * np.median(nearest) > 7:  # a kernel value under 0.001
        verdict = "narrow that each row resembles only itself, so every new row will look abnormal"
    else:
        return None
    sigma = math.sqrt(0.5 / kernel.gamma)
    return f"σ = {sigma:.3g} is so {verdict}: try a σ near the median distance, {median_distance(x):.3g}."


def _squared_distances(x: Floats) -> Floats:
    """Between all rows, with what is only rounding set to 0."""
    moved = x - middle(x)
    lengths = np.vecdot(moved, moved)
    both = lengths[:, None] + lengths
    squares: Floats = both - 2 * (moved @ moved.T)
    squares[squares <= 1e-13 * both] = 0.0
    return squares
