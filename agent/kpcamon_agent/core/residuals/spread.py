"""How far each residual may stray at this step, and why. No other stage rescales a residual."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, some
from kpcamon_agent.core.residuals.behaviour import Comparison, Residuals

# As `NormalBehaviour.passed_on`, for arrays of the shape that is being scored.
PassedOn = Callable[[Floats], Residuals]


class Spread(Part, frozen=True):
    """A residual's variance is the sum of these, in scaled units:

    usual           what the history showed at this operating point
    extrapolation   the columns that explain it are beyond their trained range, where a slope may be wrong
    new conditions  an input or a setting is beyond its usual range, and so are the sensors with it. The
                    history says little then, so only a sensor that is off by much of its reading is at fault
    quantisation    it, or a column that explains it, comes with fewer decimals than in the history
    settling        the machine has just started, and this column is slow to follow
    noise           the whole feed is noisier than the history
    """

    given_others: Floats  # (C,): the usual standard deviations
    given_inputs: Floats
    varies: Bools  # the spread given the others depends on the operating point
    resolution: Floats  # the variance that the history's own quantisation adds
    slope_errors: Floats  # how wrong the slopes on each column may be beyond its range, as a share of them
    sensors: Bools
    conditions: Bools  # the inputs and the settings
    usual_low: Floats  # the range that the history covered well
    usual_high: Floats
    most_extrapolation: float  # the largest factor by that, so that a huge fault goes on looking huge
    zero: Floats  # where each reading is zero
    excess_gain: float  # in new conditions a spread is this many times the sensors' excess,
    gross_share: float  # but no more than this share of the reading, or of its expected value
    # The factors on the two spreads of a unit that shares a pooled model, until it has its own baseline.
    sister_others: Floats
    sister_inputs: Floats

    @cached_property
    def usual(self) -> Residuals:
        """One standard deviation of each residual at a usual load."""
        return Residuals(
            np.sqrt(np.square(self.given_others) + self.resolution) * self.sister_others,
            np.sqrt(np.square(self.given_inputs) + self.resolution) * self.sister_inputs,
        )

    @cached_property
    def _per_range(self) -> Floats:
        """Turns a condition's excess into quarters of its usual range. A set point has next to no range."""
        return 4 * self.conditions / (self.usual_high - self.usual_low + 1e-9)

    def variances(
        self,
        compared: Comparison,
        passed_on: PassedOn,
        rounded_to: Floats | None = None,
        settling: Floats | None = None,
    ) -> Residuals:
        """All but the feed's noise, which is measured on what these leave. `rounded_to` is scaled."""
        others = np.square(np.where(self.varies, compared.local_spread, 1.0) * self.given_others)
        others += self.resolution
        others *= np.square(self.sister_others)
        inputs = np.square(self.usual.given_inputs)
        if some(compared.excess):
            added = passed_on(np.square(compared.excess * self.slope_errors))
            most = self.most_extrapolation**2
            others = np.minimum(others + added.given_others, others * most)
            inputs = np.minimum(inputs + added.given_inputs, inputs * most)
        if some(self.conditions) and (unknown := self._new_conditions(compared)) is not None:
            reading = compared.inside + compared.excess - self.zero
            gross = self.gross_share * np.minimum(np.abs(reading), np.abs(reading - compared.given_others))
            others += np.minimum(unknown, np.square(gross))
            inputs = inputs + unknown
        if rounded_to is not None:
            own = np.square(rounded_to) / 12  # the variance of an even spread over one step
            added = passed_on(own)
            others += own + added.given_others
            inputs = inputs + own + added.given_inputs
        if settling is not None:
            others += np.square(settling)
            inputs = inputs + np.square(settling)
        return Residuals(others, inputs)

    def _new_conditions(self, compared: Comparison) -> Floats | None:
        """(..., 1): the variance, by the sensor that is second furthest out. One alone may be a fault."""
        rows = compared.inside + compared.excess
        beyond = np.maximum(np.maximum(rows - self.usual_high, self.usual_low - rows), 0.0)
        novelty = (beyond * self._per_range).max(axis=-1, keepdims=True)
        if not some(novelty):
            return None
        unexplained = np.minimum(beyond, np.abs(compared.given_inputs))
        unexplained = np.maximum(unexplained - self.excess_gain * self.given_others, 0.0) * self.sensors
        second = np.sort(unexplained, axis=-1)[..., -2:-1]  # there is a sensor and a condition at least
        # Conditions that are barely new cannot excuse sensors that are far out.
        excused = np.minimum(second, self.excess_gain * novelty)
        variance: Floats = np.square(self.excess_gain * excused)
        return variance

    @staticmethod
    def with_noise(variances: Residuals, added: Floats) -> Residuals:
        """`added` is in squared deviations of the residual given the others."""
        noise = added * variances.given_others
        return Residuals(variances.given_others + noise, variances.given_inputs + noise)


def standardised(compared: Comparison, variances: Residuals) -> Residuals:
    """In deviations."""
    return Residuals(
        compared.given_others / np.sqrt(variances.given_others),
        compared.given_inputs / np.sqrt(variances.given_inputs),
    )
