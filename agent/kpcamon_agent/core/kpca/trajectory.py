"""Kernel components, T² and SPE. None has a memory, so the ONNX graph gives them too."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part, require_shape


class Trajectory(Part, frozen=True):
    """With u the 2C standardised residuals, each over the distance at which it alone would be an alarm:

        scores = [the C levels of u, the kernel vector] @ components - centre
        T²     = Σ scores² / variances
        SPE    = Σ u² over the C residuals given the other columns

    Levels and residuals are unbounded, so both statistics keep growing with a fault.
    """

    gains: Floats  # (2C,)
    components: Floats  # (C + M, K)
    centre: Floats  # (K,)
    variances: Floats  # (K,): of the scores, inflated by the largest, so that no faint component rules T²
    explained: Floats  # (K,): each component's share of the healthy variance

    def __post_init__(self) -> None:
        for name in "centre", "variances", "explained":
            require_shape(name, getattr(self, name), *self.components.shape[1:])
        if not (self.variances > 0).all():
            raise ValueError("variances must be positive")

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats, Floats]:
        count = self.gains.size // 2
        linear = self.components[:count] * self.gains[count:, None]
        return linear, self.components[count:], 1 / self.variances, np.square(self.gains[:count])

    def project(self, residuals: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores (n, K), T² (n,) and SPE (n,) of residuals (n, 2C) and kernel vectors (n, M)."""
        linear, bent, precisions, shares = self._terms
        scores = residuals[:, len(linear) :] @ linear + weights @ bent - self.centre
        return scores, np.square(scores) @ precisions, np.square(residuals[:, : len(linear)]) @ shares
