"""The RBF kernel of rows against a fixed set of anchors."""

import math

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part

# exp(-200) adds nothing to any sum, and its square is still a normal number. Denormals would make the
# rows of a large fault many times slower than healthy ones.
LOWEST_EXPONENT = -200.0
LEAST_CHUNK = 128


class RbfKernel(Part, frozen=True, forbid_unknown_fields=False):
    """exp(-γ|x-y|²). Model format 1 also stores the settings of other kernels, which are passed over."""

    gamma: float

    def __post_init__(self) -> None:
        if not 0 < self.gamma < math.inf:
            raise ValueError("a kernel needs a gamma above 0")


class RbfBasis:
    """Rows (n, D) to their kernel values (n, M) against M anchors.

    Lifting appends 1 and |x|² to a row, so that one matrix product gives the whole exponent, and the large
    (n, M) array is passed over as little as can be.
    """

    def __init__(self, gamma: float, anchors: Floats) -> None:
        self.origin = middle(anchors)
        self.weights = np.empty((len(anchors), anchors.shape[1] + 2))
        slopes = np.subtract(anchors, self.origin, out=self.weights[:, :-2])
        self.weights[:, -2] = -gamma * np.vecdot(slopes, slopes)
        self.weights[:, -1] = -gamma
        slopes *= 2 * gamma

    def lift(self, x: Floats) -> Floats:
        lifted = np.empty((len(x), self.weights.shape[1]))
        moved = np.subtract(x, self.origin, out=lifted[:, :-2])
        lifted[:, -2] = 1.0
        np.vecdot(moved, moved, out=lifted[:, -1])
        return lifted

    def bend(self, inner: Floats) -> Floats:
        """Inner products to kernel values, in place."""
        np.exp(inner.clip(LOWEST_EXPONENT, 0.0, out=inner), out=inner)
        return inner

    def __call__(self, x: Floats) -> Floats:
        return self.bend(self.lift(x) @ self.weights.T)


def middle(rows: Floats) -> Floats:
    """A point amid the rows, which a wild one cannot drag away.

    Distances do not depend on the origin, but the rounding of |x|² - 2x·y + |y|² does.
    """
    few = np.sort(rows[:: 1 + len(rows) // 32], axis=0)
    point: Floats = few[len(few) // 2].copy()
    return point


def chunks(rows: int, width: int, cells: int = 2**16) -> list[slice]:
    """Slices of rows whose (rows, width) arrays fit in cache, yet are tall enough for a fast product."""
    height = max(LEAST_CHUNK, cells // width)
    return [slice(start, start + height) for start in range(0, rows, height)]
