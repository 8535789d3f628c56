"""EWMA charts of the residuals, about a baseline that may follow them only so far."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape, some
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median


class Charted(NamedTuple):
    """The two EWMAs and `tracked` are in deviations. The rest are 1 at their limits."""

    alarm: Floats  # (T, B, 2C), signed: the worst of a residual's charts
    warning: Floats  # (T, B, 2C): the slow EWMA, from the trained baseline
    fast: Floats  # (T, B, 2C), from the trained baseline
    slow: Floats
    tracked: Floats  # (T, B, 2C): how much of them the baseline has taken up
    wear: Floats  # (T, B): the worst slow chart, which is smooth enough to show a trend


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
        least, most, lowest = self._reaches
        baseline = ewma(_within(path, least, most), self.baseline_weight, valid, state["baseline"])
        low, high = _within(baseline, lowest, 0.0), _within(baseline, 0.0, self.allowances, out=baseline)
        cut = np.maximum(path, low - (reach := constants.margin * self.slow_limits))
        slow = ewma(np.minimum(cut, high + reach, out=cut), constants.slow_weight, valid, state["slow"])
        return ewma(path, constants.fast_weight, valid, state["fast"]), slow, low, high

    def advance(
        self, state: dict[str, Floats], residuals: Floats, valid: Bools | None, constants: Constants
    ) -> Charted:
        fast, slow, low, high = self.averages(state, residuals, valid, constants)
        of_slow, of_fast, of_lasting, of_warning = self._gains
        worst, quick = outside(slow, low, high), outside(fast, low, high)
        worst *= of_slow
        tracked = low + high
        size = np.abs(slow)
        # Distance from the trained baseline passes 1 no sooner than the slow chart. It shows wear coming.
        np.maximum(worst, np.multiply(size, of_lasting, out=low), out=worst)
        wear = worst.max(axis=2)
        # The slow EWMA levels off. Once it is over its limit, the fast one says by how much.
        quick *= np.where(worst > 1, np.maximum(of_slow, of_fast), of_fast) if some(wear > 1) else of_fast
        np.maximum(worst, quick, out=worst)
        size *= of_warning
        return Charted(np.copysign(worst, fast, out=worst), size, fast, slow, tracked, wear)

    @cached_property
    def _reaches(self) -> tuple[Floats, ...]:
        reach = self.allowances + self.fast_limits
        return -reach, reach, -self.allowances

    @cached_property
    def _gains(self) -> Floats:
        limits = self.slow_limits, self.fast_limits, self.allowances + self.slow_limits, self.warning_limits
        return 1 / np.array(limits)


def outside(values: Floats, low: Floats, high: Floats) -> Floats:
    """How far each value is outside its span, or negative within it."""
    above = values - high
    return np.maximum(above, low - values, out=above)


def _within(values: Floats, low: Floats | float, high: Floats | float, out: Floats | None = None) -> Floats:
    cut: Floats = np.maximum(values, low, out=out)
    return np.minimum(cut, high, out=cut)
