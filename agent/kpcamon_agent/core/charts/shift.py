"""EWMA charts of a residual, about a baseline that may follow it only so far."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State, every, some, within
from kpcamon_agent.core.charts import Averages, Charted
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median, smooth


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
        # The slow EWMA levels off. Once it is over its limit, the fast one says how many limits out it is.
        if some(over := wear > 1):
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
            limits = np.broadcast_to(self.baseline_limits, again.shape)[again]
            jump_limits = np.broadcast_to(self.jump_limits, again.shape)[again]
            weights = np.where(judged, self.baseline_weight, 0.0)[:, again]
            following = _Following(
                before[again], targets[:, again], weights, fast[:, again], limits, jump_limits
            )
            weights[following.jumps(levels[:, again])] = 0.0
            level[again] = (levels := smooth(following.targets, weights, following.first.copy()))[-1]
            baseline[:, again] = within(levels, -limits, limits)
            excess[:, again] = outside(fast[:, again], baseline[:, again])
        return baseline, excess


class _Following(NamedTuple):
    """The baselines of N columns over T steps. Arrays are (N,) or (T, N)."""

    first: Floats  # the level before the first step
    targets: Floats
    weights: Floats
    fast: Floats
    limits: Floats
    jump_limits: Floats

    def jumps(self, free_levels: Floats) -> Bools:
        """The steps at which the baseline stands still: had it moved, `fast` would still be a jump away.

        `free_levels` are those of a baseline that never does.
        """
        # A fault lasts, so most such baselines stand still throughout.
        moved = self.first + self.weights * (self.targets - self.first)
        jumps = outside(self.fast, within(moved, -self.limits, self.limits)) > self.jump_limits
        for column in np.flatnonzero(~jumps.all(axis=0)).tolist():
            jumps[:, column] = False
            jumps[self._one_by_one(column, free_levels[:, column]), column] = True
        return jumps

    def _one_by_one(self, column: int, free_levels: Floats) -> list[int]:
        """Only a step that is a jump away from zero needs a look. Between them, what was skipped fades."""
        limit, jump_limit = float(self.limits[column]), float(self.jump_limits[column])
        fast, weights = self.fast[:, column], self.weights[:, column]
        steps = np.flatnonzero(np.abs(fast) > jump_limit)
        fades = np.exp(np.diff(np.log1p(-weights).cumsum()[steps], prepend=0.0))
        rows = np.column_stack([fast, free_levels, weights, self.targets[:, column]])[steps].tolist()
        behind, jumps = 0.0, []  # how far the baseline is behind the free one
        for step, fade, (average, free, weight, target) in zip(
            steps.tolist(), fades.tolist(), rows, strict=True
        ):
            behind *= fade
            moved = free - behind
            baseline = min(max(moved, -limit), limit)
            if abs(average - baseline / 2) - abs(baseline / 2) > jump_limit:
                behind += weight * (target - moved) / (1 - weight)
                jumps.append(step)
        return jumps


def outside(values: Floats, baseline: Floats) -> Floats:
    """How far each value is outside the span from zero to its baseline, or negative within it."""
    half = 0.5 * baseline
    distance: Floats = np.abs(values - half)
    distance -= np.abs(half, out=half)
    return distance
