"""Drift: how far the smoothed path has moved from the healthy reference."""

from functools import cached_property

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.smoothing import smooth
from kpcamon_agent.core.streaks import after, carry, streak

# The ways in which a column's deviation can leave its healthy path. All but the last are averages.
SIGNS = ("level", "creep", "change", "jump", "unrest", "frozen")
LEVEL, CREEP, CHANGE, JUMP, UNREST, FROZEN = range(6)
LEVEL_WEIGHT, CHANGE_WEIGHT, JUMP_WEIGHT, UNREST_WEIGHT = 0.3, 0.03, 0.001, 0.15
# A step may stand this many times its noise from the median of the last five; the rest is a spike.
# A step this far out, after one that was not, is left out whole.
SPIKE, LONE = 4.0, 6.0
# Creep takes in deviations up to this size. Level stands at most _LEAD times the noise above that median,
# and creep at most _LEAD of level's allowances above level. So both fall soon after a fault is mended.
_CREEP_CAP, _LEAD = 3.0, 1.5
# A stream's state has these rows, each with an entry for every column.
_AVERAGES, _SETTLED, _STILL, _DEVIATION = slice(0, 5), 5, 6, 7
_VALUE, _PATH, _RECENT = slice(8, 9), slice(9, 10), slice(10, 14)


class Drift(Part, frozen=True):
    """Six signs for each column, each over its own allowance. Drift is the greatest of them all.

    level   the deviation, lightly smoothed. Its zero is fixed in training, so wear never becomes normal
    creep   the same over a longer time, which shows a smaller shift
    change  how far it has moved away of late. This watches a slow sensor, whose level has much room
    jump    the same for sudden leaps alone, which are remembered for far longer
    unrest  how much more it jumps from step to step than it did when healthy
    frozen  for how many steps a reading that used to move has not
    """

    weight: float  # of the newest step in `creep`
    noise: Floats  # (C,): the deviation's usual step
    allowances: Floats  # (6, C)

    def __post_init__(self) -> None:
        require_shape("noise", self.noise, self.noise.size)
        require_shape("allowances", self.allowances, len(SIGNS), self.noise.size)
        if not (0 < self.weight <= 1 and (self.allowances > 0).all()):
            raise ValueError("drift needs a weight above 0 and up to 1, and positive allowances")

    @cached_property
    def _weights(self) -> Floats:
        weights = max(LEVEL_WEIGHT, self.weight), self.weight, CHANGE_WEIGHT, JUMP_WEIGHT, UNREST_WEIGHT
        return np.repeat(weights, self.noise.size).reshape(1, 1, FROZEN, -1)

    @cached_property
    def _gains(self) -> Floats:
        return 1 / self.allowances

    @cached_property
    def _blame_weights(self) -> Floats:
        """Between two sensors that explain each other, the larger deviation is the guilty one.

        So level and creep are compared as they are, not over allowances that differ from column to column.
        """
        weights = np.ones_like(self.allowances)
        shifts = self.allowances[:CHANGE]
        weights[:CHANGE] = np.minimum(shifts / np.sort(shifts)[:, [self.noise.size // 2]], 3.0)
        return weights

    def start(self) -> Floats:
        return np.zeros(_RECENT.stop * self.noise.size)

    def advance(
        self, state: Floats, deviations: Floats, values: Floats, valid: Bools, fresh: Bools, gap: Bools
    ) -> Floats:
        """Signs (T, B, 6, C) over their allowances. All inputs are (T, B, C), or broadcast to it.

        A column that is not `valid` keeps its averages. After a `gap` they carry on, but
        the jump across it is no change and no unrest.
        """
        memory = state.reshape(len(state), -1, self.noise.size)
        path, median = self._despiked(memory[:, _RECENT], carry(deviations, valid, memory[:, _DEVIATION]))
        # The filter passes a jump on its third step.
        settled = streak(valid, gap | ~valid, memory[:, _SETTLED]) > 3
        step = (path - after(memory[:, _PATH], path)[:-1]) * settled

        signs = np.empty((*path.shape[:2], len(SIGNS), self.noise.size))
        level, creep, change, jump, unrest, frozen = signs.transpose(2, 0, 1, 3)
        level[...] = path
        np.minimum(np.maximum(path, -_CREEP_CAP), _CREEP_CAP, out=creep)
        np.multiply(step, 1 / CHANGE_WEIGHT, out=change)
        size, leap = np.abs(step), 4 * SPIKE * self.noise
        np.multiply(change, (size > leap) * (CHANGE_WEIGHT / JUMP_WEIGHT), out=jump)
        np.subtract(np.minimum(size, leap), self.noise * settled, out=unrest)
        weights = self._weights
        if not settled.all():
            weights = weights * valid[:, :, None]
            np.maximum(weights[:, :, JUMP], ~settled, out=weights[:, :, JUMP])  # it may be undone unseen
        averages = smooth(signs[:, :, :FROZEN], weights, memory[:, _AVERAGES])
        np.abs(averages[:, :, :UNREST], out=signs[:, :, :UNREST])
        np.minimum(level, np.abs(median) + _LEAD * self.noise, out=level)
        np.minimum(creep, level + _LEAD * self.allowances[LEVEL], out=creep)
        moves = signs[:, :, CHANGE:UNREST]
        np.minimum(moves, np.abs(path)[:, :, None], out=moves)  # the way back to the reference is no concern
        np.maximum(averages[:, :, UNREST], 0.0, out=unrest)

        same = valid & (values == after(memory[:, _VALUE], values)[:-1])
        frozen[...] = streak(same & fresh, ~same, memory[:, _STILL])
        signs *= self._gains
        return signs

    def blame(self, signs: Floats, emphasis: Floats) -> Floats:
        """Each column's share (T, B, C) of the deviation."""
        evidence = np.square((signs * self._blame_weights).max(axis=-2) * emphasis) + 1e-300
        shares: Floats = evidence / evidence.sum(axis=-1, keepdims=True)
        return shares

    def _despiked(self, recent: Floats, deviations: Floats) -> tuple[Floats, Floats]:
        """A Hampel filter, so that a spike counts for little whatever its size, and its running median."""
        joined = after(recent, deviations)
        low, high = np.minimum(joined[:-2], joined[1:-1]), np.maximum(joined[:-2], joined[1:-1])
        # Of the four earlier steps, these are the middle two; the newest, cut to them, is the median.
        one, other = np.maximum(low[:-2], low[2:]), np.minimum(high[:-2], high[2:])
        median = np.minimum(np.maximum(deviations, np.minimum(one, other)), np.maximum(one, other))
        reach, excess = SPIKE * self.noise, deviations - median
        lone = (np.abs(excess) > LONE * self.noise) & (np.abs(joined[3:-1] - median) < reach)
        return median + np.minimum(np.maximum(excess, -reach), reach) * ~lone, median
