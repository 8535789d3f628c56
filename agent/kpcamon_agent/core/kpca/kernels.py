"""The four kernels, and the bases that turn rows into kernel values or random features."""

import math
from typing import Literal

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part

# A polynomial kernel saturates here, so that T², which squares it, stays finite.
HIGHEST_POWER = 1e100
# exp(-200) adds nothing to any sum, and its square is still a normal number. Denormals would make the
# rows of a large fault many times slower than healthy ones.
LOWEST_EXPONENT = -200.0
LEAST_CHUNK = 128
_FEW_VALUES = 1000


class Kernel(Part, frozen=True, eq=True):
    """exp(-γ|x-y|²), x·y, (γ x·y + coef0)^degree or tanh(γ x·y + coef0), as in scikit-learn."""

    kind: Literal["rbf", "linear", "polynomial", "sigmoid"] = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    @property
    def definite(self) -> bool:
        """Whether the kernel is an inner product, so that its matrices have no negative eigenvalue."""
        return self.kind != "sigmoid" and (self.kind != "polynomial" or self.coef0 >= 0)

    def basis(self, anchors: Floats) -> "KernelBasis":
        return RbfBasis(self.gamma, anchors) if self.kind == "rbf" else DotBasis(self, anchors)

    def matrix(self, x: Floats, y: Floats) -> Floats:
        """k(x_i, y_j), of shape (len(x), len(y))."""
        return self.basis(y)(x)

    def diagonal(self, x: Floats) -> Floats:
        """The self-kernel k(x_i, x_i)."""
        if self.kind == "rbf":
            return np.ones(len(x))
        squares: Floats = np.vecdot(x, x)
        return squares if self.kind == "linear" else _bend(self, self.gamma * squares + self.coef0)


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
        if inner.size > _FEW_VALUES:
            inner.clip(LOWEST_EXPONENT, 0.0, out=inner)
        else:  # two passes cost less than the call of `clip` does
            np.minimum(np.maximum(inner, LOWEST_EXPONENT, out=inner), 0.0, out=inner)
        np.exp(inner, out=inner)
        return inner

    def __call__(self, x: Floats) -> Floats:
        return self.bend(self.lift(x).dot(self.weights.T))


class DotBasis:
    """As RbfBasis, for the kernels that are a function of x·y."""

    def __init__(self, kernel: Kernel, anchors: Floats) -> None:
        gamma, coef0 = (1.0, 0.0) if kernel.kind == "linear" else (kernel.gamma, kernel.coef0)
        self._kernel, self.weights = kernel, np.column_stack([gamma * anchors, np.full(len(anchors), coef0)])

    def lift(self, x: Floats) -> Floats:
        return np.column_stack([x, np.ones(len(x))])

    def bend(self, inner: Floats) -> Floats:
        return _bend(self._kernel, inner)

    def __call__(self, x: Floats) -> Floats:
        return self.bend(self.lift(x) @ self.weights.T)


def _bend(kernel: Kernel, inner: Floats) -> Floats:
    """Apply the power or tanh in place."""
    if kernel.kind == "sigmoid":
        np.tanh(inner, out=inner)
    elif kernel.kind == "polynomial":
        highest = math.pow(HIGHEST_POWER, 1 / kernel.degree)
        base = inner.clip(-highest, highest)
        inner[...] = base
        for bit in f"{kernel.degree:b}"[1:]:  # by squaring: np.power is slow on negative numbers
            inner *= inner
            if bit == "1":
                inner *= base
    return inner


class FourierBasis:
    """Rows (n, D) to random Fourier features (n, 2F), whose inner products approach the RBF kernel.

    Rahimi and Recht, "Random features for large-scale kernel machines", 2007. With a sine and a cosine for
    each of the F frequencies, a row's features have length 1 exactly, which is the true self-kernel.
    """

    def __init__(self, frequencies: Floats) -> None:
        self.frequencies = frequencies
        self.scale = len(frequencies) ** -0.5

    def __call__(self, x: Floats) -> Floats:
        angles = x @ self.frequencies.T
        features: Floats = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
        features *= self.scale
        return features


KernelBasis = RbfBasis | DotBasis
Basis = KernelBasis | FourierBasis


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
