"""Kernel regression of each column on the others, for the curves that straight lines leave over."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Floats, Ints, Part
from kpcamon_agent.core.kpca.kernels import LEAST_CHUNK, LOWEST_EXPONENT, chunks


class KernelRegression(Part, frozen=True):
    """A weighted mean over M operating points, by an RBF kernel whose values are scaled to sum to 1.

    For each of the J `curved` columns the kernel is taken with that column left out. A reading therefore
    has no say in its own expected value, and its residual grows with the fault without bound.
    """

    metric: Floats  # (C,): each scaled column's factor in the distance, with the kernel's width in it
    points: Floats  # (M, C), after the metric
    curved: tuple[int, ...]
    corrections: Floats  # (J, M): what each point adds to the straight-line estimate
    local_spread: Floats  # (J, M): the residual's spread near each point, over its usual spread

    @cached_property
    def columns(self) -> Ints:
        return np.array(self.curved, dtype=np.int64)

    @cached_property
    def _doubled_metric(self) -> Floats:
        return 2 * self.metric

    @cached_property
    def _lengths(self) -> Floats:
        lengths: Floats = np.vecdot(self.points, self.points)[:, None]
        return lengths

    @cached_property
    def _own(self) -> Floats:
        """(J, M, 1): the points in each curved column alone."""
        return self.points.T[self.columns, :, None]

    @cached_property
    def _targets(self) -> Floats:
        return np.stack([self.corrections, self.local_spread, np.ones_like(self.corrections)], axis=1)

    def kernel_values(self, scaled: Floats) -> Floats:
        """(J, M, n), each without its curved column. The largest of M is 1.

        -|x - a|² is 2x·a - |a|² but for a term that all points share, and which the scaling removes.
        """
        doubled = (scaled * self._doubled_metric).T
        logs: Floats = self._own - doubled.take(self.columns, axis=0)[:, None]
        logs *= self._own
        logs += self.points.dot(doubled) - self._lengths
        logs -= logs.max(axis=1, keepdims=True)
        return np.exp(np.maximum(logs, LOWEST_EXPONENT, out=logs), out=logs)

    def predict(self, scaled: Floats) -> tuple[Floats, Floats]:
        """The curved columns' corrections and local spreads, each (n, J)."""
        if len(scaled) > LEAST_CHUNK and len(parts := chunks(len(scaled), self.corrections.size + 1)) > 1:
            corrections, spreads = map(
                np.concatenate, zip(*(self.predict(scaled[rows]) for rows in parts), strict=True)
            )
            return corrections, spreads
        sums = self._targets @ self.kernel_values(scaled)
        means = (sums[:, :2] / sums[:, 2:]).T
        return means[:, 0], means[:, 1]
