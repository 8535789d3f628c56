"""The four kernels, and rows measured against a fixed set of anchors."""

import math
from typing import Literal

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part

Kind = Literal["rbf", "linear", "polynomial", "sigmoid"]

# exp(-200) adds nothing to any sum, and its square is still a normal number. Denormals would make the
# rows of a large fault many times slower than healthy ones.
LOWEST_EXPONENT = -200.0
# A polynomial kernel saturates here, so that T², which squares it, stays finite.
HIGHEST_POWER = 1e100
LEAST_CHUNK = 128


class Kernel(Part, frozen=True):
    """exp(-γ|x-y|²), x·y, (γ x·y + coef0)^degree or tanh(γ x·y + coef0), as in scikit-learn."""

    kind: Kind = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if self.kind not in ("rbf", "linear", "polynomial", "sigmoid"):
            raise ValueError(f"the kernel is {self.kind!r}, not rbf, linear, polynomial or sigmoid")
        if not (0 < self.gamma < math.inf and self.degree >= 1 and math.isfinite(self.coef0)):
            raise ValueError("a kernel needs a gamma above 0, a degree of 1 or more and a finite coef0")

    @property
    def definite(self) -> bool:
        """Whether the kernel is an inner product, so that its matrices have no negative eigenvalue."""
        return self.kind != "sigmoid" and (self.kind != "polynomial" or self.coef0 >= 0)

    @property
    def highest_base(self) -> float:
        return math.pow(HIGHEST_POWER, 1 / self.degree)

    def matrix(self, x: Floats, y: Floats) -> Floats:
        """k(x_i, y_j), of shape (len(x), len(y))."""
        return KernelBasis(self, y)(x)

    def diagonal(self, x: Floats) -> Floats:
        """The self-kernel k(x_i, x_i)."""
        if self.kind == "rbf":
            return np.ones(len(x))
        squares: Floats = np.vecdot(x, x)
        return squares if self.kind == "linear" else self.bend(self.gamma * squares + self.coef0)

    def bend(self, inner: Floats) -> Floats:
        """Apply the kernel's outer function (exp, a power or tanh) in place."""
        if self.kind == "rbf":
            inner.clip(LOWEST_EXPONENT, 0.0, out=inner)
            np.exp(inner, out=inner)
        elif self.kind == "sigmoid":
            np.tanh(inner, out=inner)
        elif self.kind == "polynomial":
            base = inner.clip(-self.highest_base, self.highest_base)
            inner[...] = base
            for bit in f"{self.degree:b}"[1:]:  # by squaring: np.power is slow on negative numbers
                inner *= inner
                if bit == "1":
                    inner *= base
        return inner


class KernelBasis:
    """Rows (n, D) to their kernel values (n, M) against M anchors.

    Each kernel is `bend(lift(x) @ weights.T)`. Lifting appends 1 and |x|² to a row, so that the one matrix
    product adds every constant, and the large (n, M) array is passed over as little as can be.
    """

    def __init__(self, kernel: Kernel, anchors: Floats) -> None:
        self.kernel = kernel
        self.size, width = anchors.shape
        self.weights = np.zeros((self.size, width + 2))
        slopes = self.weights[:, :width]
        if kernel.kind == "rbf":
            self.origin = middle(anchors)
            np.subtract(anchors, self.origin, out=slopes)
            self.weights[:, -2] = -kernel.gamma * np.vecdot(slopes, slopes)
            self.weights[:, -1] = -kernel.gamma
            slopes *= 2 * kernel.gamma
        else:
            self.origin = np.zeros(width)
            gamma, coef0 = (1.0, 0.0) if kernel.kind == "linear" else (kernel.gamma, kernel.coef0)
            np.multiply(anchors, gamma, out=slopes)
            self.weights[:, -2] = coef0

    def lift(self, x: Floats) -> Floats:
        lifted = np.empty((len(x), self.weights.shape[1]))
        moved = np.subtract(x, self.origin, out=lifted[:, :-2])
        lifted[:, -2] = 1.0
        np.vecdot(moved, moved, out=lifted[:, -1])
        return lifted

    def __call__(self, x: Floats) -> Floats:
        return self.kernel.bend(self.lift(x) @ self.weights.T)


class FourierBasis:
    """Rows (n, D) to random Fourier features (n, 2F), whose inner products approach the RBF kernel.

    Rahimi and Recht, "Random features for large-scale kernel machines", 2007. With a sine and a cosine for
    each of the F frequencies, a row's features have length 1 exactly, which is the true self-kernel.
    """

    def __init__(self, frequencies: Floats) -> None:
        self.frequencies = frequencies
        self.size = 2 * len(frequencies)
        self.scale = math.sqrt(2 / self.size)

    def __call__(self, x: Floats) -> Floats:
        angles = x @ self.frequencies.T
        features: Floats = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
        features *= self.scale
        return features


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
