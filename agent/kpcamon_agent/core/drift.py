"""Drift: how far the smoothed path has moved from the healthy reference."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.smoothing import smooth
from kpcamon_agent.core.streaks import after, carry, streak

# The ways in which a column's deviation can leave its healthy path.
SIGNS = ("level", "change", "unrest", "frozen")
LEVEL, CHANGE, UNREST, FROZEN = range(4)
CHANGE_WEIGHT = 0.03
# A step may stand this many times its noise from the median of the last five; the rest is a spike.
SPIKE = 4.0
_RECENT = 4


class Drift(Part, frozen=True):
    """Four signs for each column, each over its own allowance. Drift is the greatest of them all.

    level   the smoothed deviation. Its zero is fixed in training, so wear is never learned as normal
    change  how far the deviation has moved of late: it watches a slow sensor, whose level has much room
    unrest  how much more the deviation jumps from step to step than it did when healthy
    frozen  for how many steps a reading that used to move has not
    """

    weight: float  # of the newest step in `level`
    noise: Floats  # (C,): the deviation's usual step
    allowances: Floats  # (4, C)

    def __post_init__(self) -> None:
        require_shape("noise", self.noise, self.noise.size)
        require_shape("allowances", self.allowances, len(SIGNS), self.noise.size)
        if not (0 < self.weight <= 1 and (self.allowances > 0).all()):
            raise ValueError("drift needs a weight above 0 and up to 1, and positive allowances")

    @cached_property
    def _weights(self) -> Floats:
        return np.array([self.weight, CHANGE_WEIGHT, self.weight / 2])[:, None]

    @cached_property
    def _blame_weights(self) -> Floats:
        """Between two sensors that explain each other, the larger deviation is the guilty one.

        So levels are compared as they are, not over allowances that differ from column to column.
        """
        weights = np.ones_like(self.allowances)
        weights[LEVEL] = self.allowances[LEVEL] / np.median(self.allowances[LEVEL])
        return np.minimum(weights, 3.0)

    def start(self) -> Floats:
        """Per column: 3 averages, 2 streaks, the last reading, path and deviation, and _RECENT deviations."""
        return np.zeros((8 + _RECENT) * self.noise.size)

    def advance(
        self, state: Floats, deviations: Floats, values: Floats, valid: Bools, fresh: Bools, gap: Bools
    ) -> Floats:
        """Signs (T, B, 4, C) over their allowances. All inputs are (T, B, C), or broadcast to it.

        A column that is not `valid` keeps its averages and shows no sign. After a `gap` they carry on,
        but the jump across it is no change and no unrest.
        """
        memory = state.reshape(len(state), -1, self.noise.size)
        path = self._despiked(memory[:, 8:], carry(deviations, valid, memory[:, 7]))
        settled = streak(valid, gap | ~valid, memory[:, 3]) > _RECENT - 1
        step = (path - after(memory[:, 6:7], path)[:-1]) * settled

        signs = np.empty((*path.shape[:2], len(SIGNS), self.noise.size))
        signs[:, :, LEVEL], signs[:, :, CHANGE] = path, step / CHANGE_WEIGHT
        # The cap lets unrest die down soon after a large fault; level is what keeps rising with one.
        signs[:, :, UNREST] = np.minimum(np.abs(step), 4 * SPIKE * self.noise) - self.noise * settled
        averages = smooth(signs[:, :, :FROZEN], self._weights * valid[:, :, None], memory[:, :3])
        np.abs(averages[:, :, :UNREST], out=signs[:, :, :UNREST])
        np.maximum(averages[:, :, UNREST], 0.0, out=signs[:, :, UNREST])

        same = values == after(memory[:, 5:6], values)[:-1]
        signs[:, :, FROZEN] = streak(same & fresh & valid, ~(same & valid), memory[:, 4])
        signs *= valid[:, :, None] / self.allowances
        return signs

    def blame(self, signs: Floats) -> Floats:
        """Each column's share (T, B, C) of the deviation."""
        evidence = np.square((signs * self._blame_weights).max(axis=-2)) + 1e-300
        shares: Floats = evidence / evidence.sum(axis=-1, keepdims=True)
        return shares

    def _despiked(self, recent: Floats, deviations: Floats) -> Floats:
        """A Hampel filter, under which a spike of one or two steps counts for little whatever its size."""
        joined = after(recent, deviations)
        low, high = np.minimum(joined[:-2], joined[1:-1]), np.maximum(joined[:-2], joined[1:-1])
        # Of the four earlier steps, these are the middle two; the newest, cut to them, is the median.
        one, other = np.maximum(low[:-2], low[2:]), np.minimum(high[:-2], high[2:])
        median = np.minimum(np.maximum(deviations, np.minimum(one, other)), np.maximum(one, other))
        reach = SPIKE * self.noise
        return np.minimum(np.maximum(deviations, median - reach), median + reach)
