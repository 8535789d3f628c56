"""EWMA charts of a residual, about a baseline that may follow it only so far."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State, every, some, within
from kpcamon_agent.core.charts import Averages, Charted
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median


class ShiftChart(Part, frozen=True):
    """A fast and a slow EWMA (Roberts, 1959) of the residual's running median. Sizes are in deviations.

    Both are judged by how far they stand outside the span from zero to the baseline. The baseline follows
    the residual slowly, so that a sensor which wanders is judged from where it has got to. It never passes
    its limit, so wear is an alarm in the end. And it does not follow a large jump, which stays an alarm.
    """

    fast_weight: float  # of the newest step
    slow_weight: float
    baseline_weight: float
    fast_limits: Floats  # (C,), like the rest
    slow_limits: Floats
    baseline_limits: Floats
    jump_limits: Floats  # the baseline stands still while the fast EWMA is this far out
    slow_cuts: Floats  # the slow EWMA's input is cut off this far out, so that it is soon back after a fault
    warning_limits: Floats  # of the slow EWMA, from zero
    joint_limit: float  # of all columns together, in units of their fast limits

    @cached_property
    def tighter_limits(self) -> Floats:
        return np.minimum(self.slow_limits, self.fast_limits)

    @cached_property
    def drift_limits(self) -> Floats:
        """The least shift that is an alarm for good, however slowly it came."""
        return self.baseline_limits + self.tighter_limits

    @cached_property
    def step_limits(self) -> Floats:
        """The least shift that is an alarm for good, if it came at once."""
        return np.minimum(self.drift_limits, self.jump_limits)

    def start(self) -> Start:
        zeros = np.zeros(self.fast_limits.size)
        return {
            "recent": np.zeros((MEDIAN_OF - 1, zeros.size)),
            "fast": zeros,
            "slow": zeros,
            "baseline": zeros,
        }

    def advance(self, state: State, series: Floats, judged: Bools) -> Charted:
        path = running_median(series, judged, state["recent"])
        fast = ewma(path, self.fast_weight, judged, state["fast"])
        baseline, fast_excess = self._follow(state["baseline"], path, fast, judged)
        low, high = np.minimum(baseline, 0.0), np.maximum(baseline, 0.0)
        slow = ewma(
            within(path, low - self.slow_cuts, high + self.slow_cuts), self.slow_weight, judged, state["slow"]
        )

        # The distance from zero passes 1 no sooner than the slow chart does. It shows wear coming.
        wear = np.maximum(slow - high, low - slow) / self.slow_limits
        np.maximum(wear, np.abs(slow) / (self.baseline_limits + self.slow_limits), out=wear)
        excess = np.maximum(fast_excess, 0.0, out=fast_excess)
        excess /= self.fast_limits
        ratios = np.maximum(wear, excess)
        if some(over := wear > 1):  # the slow EWMA levels off, so the fast one says how far out it is
            np.maximum(ratios, excess * over * (self.fast_limits / self.tighter_limits), out=ratios)
        return Charted(np.copysign(ratios, fast, out=ratios), Averages(fast, slow, baseline, excess, wear))

    def together(self, averages: Averages, judged: Bools) -> Floats:
        """(T, B, 1): the length of all columns' excesses, 1 at its limit. It finds a thinly spread fault."""
        excess = averages.excess if every(judged) else averages.excess * judged
        lengths: Floats = np.sqrt(np.vecdot(excess, excess))[..., None]
        return lengths / self.joint_limit

    def _follow(self, level: Floats, path: Floats, fast: Floats, judged: Bools) -> tuple[Floats, Floats]:
        """The baseline, and how far the fast EWMA is outside its span. `level` is updated in place."""
        reach = self.baseline_limits + self.fast_limits
        targets = within(path, -reach, reach)
        before = level.copy()
        levels = ewma(targets, self.baseline_weight, judged, level)
        baseline = within(levels, -self.baseline_limits, self.baseline_limits)
        excess = outside(fast, baseline)
        if some(jumps := excess > self.jump_limits):
            # Where the baseline should have stood still, all that came after is wrong.
            again = jumps.any(axis=0)
            limits, jump_limits = (
                np.broadcast_to(each, again.shape)[again] for each in (self.baseline_limits, self.jump_limits)
            )
            weights = np.where(judged, self.baseline_weight, 0.0)[:, again]
            levels = _follow_between_jumps(
                before[again], targets[:, again], weights, fast[:, again], limits, jump_limits
            )
            level[again] = levels[-1]
            baseline[:, again] = within(levels, -limits, limits)
            excess[:, again] = outside(fast[:, again], baseline[:, again])
        return baseline, excess


def _follow_between_jumps(
    level: Floats, targets: Floats, weights: Floats, fast: Floats, limits: Floats, jump_limits: Floats
) -> Floats:
    """An EWMA (T, N) that passes over each step at which, had it moved, `fast` would still be a jump away."""
    levels = np.empty(targets.shape)
    step = 0
    while step < len(targets):
        # A fault lasts, so the steps for which nothing moves are found all at once.
        ahead = slice(step, step + 64 if step % 64 == 0 else step + 1)
        moved = level + weights[ahead] * (targets[ahead] - level)
        jumps = outside(fast[ahead], within(moved, -limits, limits)) > jump_limits
        if not jumps.all():
            ahead = slice(step, step + 1)
            level = np.where(jumps[0], level, moved[0])
        levels[ahead] = level
        step = ahead.stop
    return levels


def outside(values: Floats, baseline: Floats) -> Floats:
    """How far each value is outside the span from zero to its baseline, or negative within it."""
    half = 0.5 * baseline
    distance: Floats = np.abs(values - half)
    distance -= np.abs(half, out=half)
    return distance
