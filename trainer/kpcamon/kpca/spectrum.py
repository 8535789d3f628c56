"""The leading eigenpairs of a symmetric matrix, and how many of them to keep."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from kpcamon_agent.core.arrays import Floats


class Wanted(NamedTuple):
    """Which components to keep: up to `count`, until they hold `share` of the total, none under `floor`."""

    count: int
    share: float | None
    floor: float


def leading(matrix: Floats, wanted: Wanted, total: float) -> tuple[Floats, Floats]:
    """Falling eigenvalues (K,) and their vectors (n, K). Only the lower triangle is read."""
    values, vectors = eigh(matrix, driver="evd", check_finite=False)
    values, vectors = values[::-1], vectors[:, ::-1]
    keep = min(wanted.count, int((values > wanted.floor).sum()))
    if wanted.share is not None:
        keep = min(keep, int(np.searchsorted(np.cumsum(values[:keep]), wanted.share * total)) + 1)
    return values[:keep].copy(), vectors[:, :keep]
