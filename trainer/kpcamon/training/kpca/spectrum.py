"""The leading eigenpairs of a symmetric matrix, and how many of them to keep.

Matrices here are C-ordered, and only their lower triangle is ever read.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, eigh_tridiagonal

from kpcamon_agent.core.arrays import Floats

# An eigenpair is found once |A v - λ v| is under this share of λ, or is lost in rounding.
TOLERANCE = 1e-9
ROUNDING = 1e-15
PROBE_STEPS = 12

Tridiagonal = tuple[list[float], list[float]]


class Wanted(NamedTuple):
    """Which components to keep: up to `most`, until they hold `share` of the total, none under `floor`."""

    most: int
    share: float | None
    floor: float

    def among(self, values: Floats, total: float) -> int:
        """How many of these falling eigenvalues are wanted."""
        keep = min(self.most, int((values > self.floor).sum()))
        if self.share is None:
            return keep
        return min(keep, int(np.searchsorted(np.cumsum(values[:keep]), self.share * total)) + 1)


def times(matrix: Floats, vector: Floats) -> Floats:
    """matrix @ vector. It is bound by memory, so reading one triangle makes it twice as fast."""
    product: Floats = blas.dsymv(1.0, matrix.T, vector)
    return product


def leading(matrix: Floats, wanted: Wanted, total: float, centre: bool = False) -> tuple[Floats, Floats]:
    """Falling eigenvalues (K,) and their vectors (n, K), of the doubly centred matrix if `centre`.

    The matrix may be overwritten.
    """
    n = len(matrix)
    few = wanted.most <= n // 5 or (wanted.share is not None and n > 1000)
    if n > 200 and few and (found := _partial(matrix, wanted, total, centre)):
        return found
    if centre:
        means = times(matrix, np.full(n, 1 / n))
        matrix -= means
        matrix -= (means - means.mean())[:, None]
    values, vectors = eigh(matrix.T, lower=False, driver="evd", overwrite_a=True, check_finite=False)
    keep = wanted.among(values[::-1], total)
    return values[::-1][:keep].copy(), vectors[:, ::-1][:, :keep].copy()


def _partial(matrix: Floats, wanted: Wanted, total: float, centre: bool) -> tuple[Floats, Floats] | None:
    """Lanczos without restarts, which needs the fewest products. None where the dense solver must do."""
    n = len(matrix)
    rng = np.random.default_rng(0)
    limit = 2 * n // 3  # by then the dense solver would have been faster
    basis = np.empty((limit + PROBE_STEPS + 2, n))  # only the rows that get used take memory
    first = int(centre)
    basis[:first] = n**-0.5  # to stay orthogonal to the constant vector is to centre the matrix
    check = 8 if wanted.share else wanted.most + 1
    for diagonal, beside in islice(_lanczos(matrix, basis, first, rng), limit):
        steps = len(diagonal)
        if steps < check:
            continue
        check = steps + 1 + min(2 + steps // 12, 1500 * steps**2 // n**2)  # as often as is cheap
        values, small = eigh_tridiagonal(diagonal, beside[:-1], check_finite=False)
        values, small = values[::-1], small[:, ::-1]
        keep = wanted.among(values, total)
        noise = max(ROUNDING * np.abs(values).max(), 1e-3 * TOLERANCE * wanted.floor)
        if keep == steps or (beside[-1] * np.abs(small[-1, :keep]) > TOLERANCE * values[:keep] + noise).any():
            continue
        complete = keep == wanted.most or values[keep] > wanted.floor
        least = values[keep - 1] * (1 + TOLERANCE) if complete else wanted.floor
        if _any_above(least, _lanczos(matrix, basis, first + steps, rng), n):
            return None
        return values[:keep].copy(), blas.dgemm(1.0, basis[first : first + steps].T, small[:, :keep])
    return None


def _any_above(least: float, probe: Iterator[Tridiagonal], n: int) -> bool:
    """Whether a second Lanczos run, outside the space of the first, meets an eigenvalue above `least`.

    One run finds a repeated eigenvalue only once, and symmetric data has those. The run's polynomial at
    `least` changes sign if there is one (Sturm). While it does not, its growth bounds the part that such an
    eigenvector can have in the random start, which would be about 1/√n.
    """
    before, now = 0.0, 1.0
    for diagonal, beside in islice(probe, PROBE_STEPS):
        grown = (least - diagonal[-1]) * now - before
        if grown < 0 or grown >= 1000 * n**0.5 * beside[-1]:
            return grown < 0
        before, now = beside[-1] * now, grown / beside[-1]
    return False


def _lanczos(matrix: Floats, basis: Floats, first: int, rng: np.random.Generator) -> Iterator[Tridiagonal]:
    """Extend the orthonormal rows basis[:first], yielding the tridiagonal matrix after each new row."""
    diagonal: list[float] = []
    beside: list[float] = []
    length = 0.0
    for row in range(first, len(basis)):
        if not length:  # at the start, or when the space reached so far is closed under the matrix
            vector, length = _orthogonal(rng.standard_normal(len(matrix)), basis[:row])
        latest = np.divide(vector, length, out=basis[row])
        vector = times(matrix, latest)
        diagonal.append(blas.ddot(vector, latest))
        vector -= diagonal[-1] * latest
        if beside:
            vector -= beside[-1] * basis[row - 1]
        vector, length = _orthogonal(vector, basis[: row + 1])
        beside.append(length)
        yield diagonal, beside


def _orthogonal(vector: Floats, rows: Floats) -> tuple[Floats, float]:
    """What is left of a vector outside the span of orthonormal rows, and its length (0 if only rounding).

    SciPy's BLAS throughout: NumPy has its own, and two thread pools that take turns stall each other.
    """
    length = blas.dnrm2(vector)
    if not len(rows):
        return vector, length
    for _ in range(3):
        along = blas.dgemv(1.0, rows.T, vector, trans=True)
        vector = blas.dgemv(-1.0, rows.T, along, 1.0, vector, overwrite_y=True)
        before, length = length, blas.dnrm2(vector)
        if length > 0.5 * before:  # little cancelled, so the result is orthogonal to working precision
            return vector, length
    return vector, 0.0
