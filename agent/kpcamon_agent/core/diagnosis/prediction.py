"""Remaining life or a soft sensor: a regression on kernel components, with its interval."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.kpca.kernels import Kernel, KernelBasis, chunks
from kpcamon_agent.core.smoothing import running_weights, smooth


class Averages(Part, frozen=True):
    """Columns to features: moving averages of R scaled directions over H spans, and how full they are.

    Differences between spans carry trends and delays. A stream's state is its count of steps, then its
    H·R averages.
    """

    bounds: Floats  # (2, C): a wild reading is cut back to these, or it would stay in an average for long
    centre: Floats  # (C,)
    basis: Floats  # (C, R)
    spans: tuple[int, ...]  # in steps; 1 is the reading itself

    def __post_init__(self) -> None:
        require_shape("bounds", self.bounds, 2, self.centre.size)
        require_shape("basis", self.basis, self.centre.size, self.basis.shape[-1])
        if min(self.spans, default=0) < 1:
            raise ValueError("spans must be 1 or more")

    @property
    def size(self) -> int:
        """The length of the state, and of the features."""
        return 1 + len(self.spans) * int(self.basis.shape[1])

    @cached_property
    def _spans(self) -> Floats:
        return np.repeat(np.array(self.spans, dtype=np.float64), self.basis.shape[1])

    def advance(self, state: Floats, values: Floats, live: Bools) -> Floats:
        """Features (T, B, size) of values (T, B, C)."""
        scaled = (values.clip(*self.bounds) - self.centre) @ self.basis
        count, weight = running_weights(live, state[:, 0], self._spans)
        levels = smooth(np.tile(scaled, len(self.spans)), weight, state[:, 1:])
        return np.concatenate([np.log(count.clip(1, max(self.spans))), levels], axis=-1)


class Interval(Part, frozen=True):
    """How far the 90% interval reaches, by the estimate and by how few steps the averages have seen."""

    floor: float | None  # what the target cannot pass, such as no life left
    ceiling: float | None
    knots: Floats  # (J,) estimates, rising
    margins: Floats  # (2, J) below and above the estimate at each knot
    ages: Floats  # (A,) steps seen, rising
    doubts: Floats  # (A,) the further margin at each age, added in quadrature

    def __post_init__(self) -> None:
        require_shape("margins", self.margins, 2, self.knots.size)
        require_shape("doubts", self.doubts, self.ages.size)
        if not self.knots.size or not self.ages.size:
            raise ValueError("an interval needs a knot and an age")

    def around(self, estimate: Floats, age: Floats) -> Floats:
        """Estimate, low and high along a new last axis."""
        limits = (
            -np.inf if self.floor is None else self.floor,
            np.inf if self.ceiling is None else self.ceiling,
        )
        doubt = np.interp(age, self.ages, self.doubts)
        result = np.repeat(estimate.clip(*limits)[..., None], 3, axis=-1)
        result[..., 1] -= np.hypot(np.interp(estimate, self.knots, self.margins[0]), doubt)
        result[..., 2] += np.hypot(np.interp(estimate, self.knots, self.margins[1]), doubt)
        return result.clip(*limits)


class Predictor(Part, frozen=True):
    """With z = features @ directions, the estimate is k(z, anchors) @ weights + z @ slopes + intercept.

    A linear regression on kernel components is linear in the kernel values, so `weights` holds the
    components and their coefficients as one vector. The slopes carry a trend beyond the anchors.
    """

    target: str
    averages: Averages
    directions: Floats  # (averages.size, D): those along which the target changes
    kernel: Kernel
    anchors: Floats  # (M, D)
    weights: Floats  # (M,)
    slopes: Floats  # (D,)
    intercept: float
    interval: Interval

    def __post_init__(self) -> None:
        require_shape("directions", self.directions, self.averages.size, self.slopes.size)
        require_shape("anchors", self.anchors, self.weights.size, self.slopes.size)

    @cached_property
    def _basis(self) -> KernelBasis:
        return self.kernel.basis(self.anchors)

    def start(self) -> Floats:
        return np.zeros(self.averages.size)

    def advance(self, state: Floats, values: Floats, live: Bools) -> Floats:
        """Estimate, low and high (T, B, 3) for values (T, B, C). `state` (B, N) is updated in place."""
        estimate, age = np.empty(live.shape), state[:, 0] + live.cumsum(axis=0)
        for steps in chunks(len(live), live.shape[1] * len(self.anchors)):
            features = self.averages.advance(state, values[steps], live[steps])
            z = features.reshape(-1, self.averages.size) @ self.directions
            fitted = self._basis(z) @ self.weights + z @ self.slopes + self.intercept
            estimate[steps] = fitted.reshape(features.shape[:2])
        return self.interval.around(estimate, age)
