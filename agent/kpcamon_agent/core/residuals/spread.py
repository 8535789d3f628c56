"""How far each residual may stray at this step, and why. No other stage rescales a residual."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, count, some
from kpcamon_agent.core.residuals.behaviour import Comparison, Residuals

# As `NormalBehaviour.passed_on`, for arrays of the shape that is being scored.
PassedOn = Callable[[Floats], Residuals]


class Spread(Part, frozen=True):
    """A residual's variance is the sum of these, in scaled units:

    usual           what the history showed at this operating point
    extrapolation   the columns that explain it are beyond their trained range, where a slope may be wrong
    new conditions  an input is beyond its range, and the sensors have gone beyond theirs with it: any of
                    them may be as far from its expected value as the typical one is from its range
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
    inputs: Bools
    most_extrapolation: float  # the largest factor by that, so that a huge fault goes on looking huge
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
            unknown = self._new_conditions(np.abs(compared.excess))
            others = np.minimum(others + added.given_others, others * most) + unknown
            inputs = np.minimum(inputs + added.given_inputs, inputs * most) + unknown
        if rounded_to is not None:
            own = np.square(rounded_to) / 12
            added = passed_on(own)
            others += own + added.given_others
            inputs = inputs + own + added.given_inputs
        if settling is not None:
            others += np.square(settling)
            inputs = inputs + np.square(settling)
        return Residuals(others, inputs)

    def _new_conditions(self, excess: Floats) -> Floats:
        """(..., 1). The sensor that is furthest out is left aside, so that one gross fault still shows."""
        of_sensors = excess * self.sensors
        but_one = of_sensors.sum(axis=-1, keepdims=True) - of_sensors.max(axis=-1, keepdims=True)
        typical = but_one / np.maximum(count(self.sensors) - 1, 1)
        variance: Floats = np.square(typical) * (count((excess > 0) & self.inputs) > 0)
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
