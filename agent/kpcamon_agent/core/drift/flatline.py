"""Readings that have stopped changing: one sensor that is stuck, or a whole feed that is frozen."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.smoothing import ewma
from kpcamon_agent.core.streaks import after, streak

NEVER = 1e30
# A feed is frozen after this many steps at the latest, whatever the history held.
LONGEST_FREEZE = 90
_SPAN = 30  # changes over which their size is averaged
_STEPS_PER_LEVEL = 5  # that a reading may rest on a level which is as wide as its usual move


class Stillness(NamedTuple):
    """Steps without a change, as (T, B, C)."""

    alone: Floats  # while others moved, and at no end of its range
    at_all: Floats
    excused: Floats  # what the live readings' coarseness accounts for


class Still(NamedTuple):
    """Each is (T, B, C)."""

    ratios: Floats  # a column's stillness over its limit
    frozen: Bools  # the columns that a frozen feed has stopped
    unchanged: Bools  # away from the ends of its range


class Flatline(Part, frozen=True):
    """A reading at an end of its range is resting, like a shut valve, and is not stuck.

    A feed that is rounded more coarsely than the history changes less often and in larger moves. The time
    that a random walk needs for a move grows as its square, and so does the time that is excused.
    """

    low: Floats  # (C,): the range within which a reading does not rest
    high: Floats
    usual_move: Floats  # the mean logarithm of a change's size
    first_excuse: Floats  # the logarithm of the move that is assumed until one is seen, over the usual
    limits: Floats  # steps; NEVER for a column that is not watched
    frozen_after: float

    def __post_init__(self) -> None:
        for name in "low", "high", "usual_move", "first_excuse":
            require_shape(name, getattr(self, name), self.limits.size)
        if not (self.limits > 0).all():
            raise ValueError("flatline limits must be positive")

    @cached_property
    def watched(self) -> Bools:
        return self.limits < NEVER

    @cached_property
    def _count(self) -> int:
        return int(self.watched.sum())

    def start(self) -> dict[str, Floats]:
        zeros = {
            name: np.zeros(self.limits.size) for name in ("still_alone", "still", "changes", "coarseness")
        }
        return zeros | {"last_values": np.full(self.limits.size, NEVER)}

    def stillness(self, state: dict[str, Floats], values: Floats, fresh: Bools) -> Stillness | None:
        """None if every column has just changed. A value that is only being held is not `fresh`."""
        values = np.minimum(values, NEVER)
        before = after(state["last_values"][:, None], values)[:-1]
        moves = np.abs(values - before)
        changed = (moves > 0) | ~self.watched
        every = bool(changed.all() and fresh.all() and before[0, :, 0].max() < NEVER)
        counted = None if every else changed & fresh & (before < NEVER)
        sizes = np.log(np.maximum(moves, 1e-300, out=moves), out=moves) - self.usual_move
        coarseness = ewma(sizes, 1 / _SPAN, counted, state["coarseness"])
        if counted is None:
            state["changes"] += len(values)
            state["still_alone"][...] = state["still"][...] = 0.0
            return None
        changes = streak(counted, np.zeros_like(counted), state["changes"])
        filled = 1 - (1 - 1 / _SPAN) ** np.maximum(changes, 1)
        coarseness = np.where(changes > 0, coarseness / filled, self.first_excuse)
        excused = _STEPS_PER_LEVEL * np.expm1(2 * coarseness.clip(0, 20))

        still = ~changed & fresh
        others = (changed & self.watched).sum(axis=2, keepdims=True) >= min(2, self._count - 1)
        alone = streak(still & others & self.free(values), changed, state["still_alone"])
        return Stillness(alone, streak(still, changed, state["still"]), excused)

    def free(self, values: Floats) -> Bools:
        return (values > self.low) & (values < self.high)

    def advance(self, state: dict[str, Floats], values: Floats, fresh: Bools, lost: Bools) -> Still | None:
        found = self.stillness(state, values, fresh)
        if found is None:
            return None
        stopped = found.at_all >= np.minimum(self.frozen_after + found.excused, LONGEST_FREEZE)
        # One tag may go on, as a heartbeat does, if at least two have stopped.
        frozen = ((stopped | lost) & self.watched).sum(axis=2) >= self._count - (self._count > 2)
        frozen &= (stopped & self.free(values)).any(axis=2)
        ratios = found.alone / (self.limits + found.excused)
        return Still(ratios, stopped & frozen[..., None], (found.at_all > 0) & self.free(values))
