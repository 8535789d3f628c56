"""The four kernels, and the bases that turn rows into kernel values or random features."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernel import RbfBasis

# A polynomial kernel saturates here, so that T², which squares it, stays finite.
HIGHEST_POWER = 1e100


@dataclass(frozen=True)
class Kernel:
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
