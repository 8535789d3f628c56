"""EWMA charts of the residuals, about a baseline that may follow them only so far."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median


class Charted(NamedTuple):
    """Each is (T, B, 2C), and 1 at its limit."""

    alarm: Floats  # signed: the worst of a residual's charts
    warning: Floats  # the slow EWMA, from the trained baseline


class Charts(Part, frozen=True):
    """For each of the 2C residuals, a fast and a slow EWMA (Roberts, 1959) of its running median.

    Both are judged by how far they stand outside the span from zero to the baseline. The baseline follows
    the residual slowly, and never further than its allowance. So wandering within the allowance is at most
    a warning, and wear, however slow, is an alarm once it is past it.
    """

    baseline_weight: float
    allowances: Floats  # (2C,), like the rest
    fast_limits: Floats
    slow_limits: Floats
    warning_limits: Floats

    def __post_init__(self) -> None:
        for name in "fast_limits", "slow_limits", "warning_limits":
            require_shape(name, getattr(self, name), self.allowances.size)
            if not (getattr(self, name) > 0).all():
                raise ValueError(f"{name} must be positive")

    @cached_property
    def lasting_limits(self) -> Floats:
        """The least lasting shift of each residual that is an alarm for good."""
        return self.allowances + self.tighter_limits

    @cached_property
    def tighter_limits(self) -> Floats:
        return np.minimum(self.slow_limits, self.fast_limits)

    def start(self) -> dict[str, Floats]:
        size = self.allowances.size
        return {name: np.zeros(size) for name in ("fast", "slow", "baseline")} | {
            "recent": np.zeros((MEDIAN_OF - 1) * size)
        }

    def averages(
        self, state: dict[str, Floats], residuals: Floats, valid: Bools | None, constants: Constants
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The fast and the slow EWMA, and the two ends of the baseline's span. All are (T, B, 2C).

        A step that is not `valid` is passed over. None says that all are.
        """
        path = running_median(
            residuals, valid, state["recent"].reshape(len(state["fast"]), MEDIAN_OF - 1, -1)
        )
        # The inputs are cut off, so that the slow averages are soon back after a gross fault is mended.
        reach = self.allowances + self.fast_limits
        baseline = ewma(_within(path, -reach, reach), self.baseline_weight, valid, state["baseline"])
        low, high = _within(baseline, -self.allowances, 0.0), _within(baseline, 0.0, self.allowances)
        reach = constants.margin * self.slow_limits
        slow = ewma(_within(path, low - reach, high + reach), constants.slow_weight, valid, state["slow"])
        return ewma(path, constants.fast_weight, valid, state["fast"]), slow, low, high

    def advance(
        self, state: dict[str, Floats], residuals: Floats, valid: Bools | None, constants: Constants
    ) -> Charted:
        fast, slow, low, high = self.averages(state, residuals, valid, constants)
        size = np.abs(slow)
        # Distance from the trained baseline passes 1 no sooner than the slow chart. It shows wear coming.
        worst = size / (self.allowances + self.slow_limits)
        np.maximum(worst, outside(slow, low, high) / self.slow_limits, out=worst)
        # The slow EWMA levels off. Once it is over its limit, the fast one says by how much.
        limits = np.where(worst > 1, self.tighter_limits, self.fast_limits)
        np.maximum(worst, outside(fast, low, high) / limits, out=worst)
        size /= self.warning_limits
        return Charted(np.copysign(worst, fast, out=worst), size)


def outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """How far each value is outside its span, or negative within it."""
    distance: Floats = np.maximum(values - high, low - values)
    return distance


def _within(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    cut: Floats = np.maximum(values, low)
    return np.minimum(cut, high, out=cut)
