"""Readings that have stopped changing: one sensor that is stuck, or a whole feed that is frozen."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, one_stream, require_shape, some
from kpcamon_agent.core.smoothing import ewma
from kpcamon_agent.core.streaks import after, streak

NEVER = 1e30
# A feed is frozen after this many steps at the latest, whatever the history held.
LONGEST_FREEZE = 90
_SPAN = 30  # changes over which their size is averaged
_GUESS, _NO_CHANGE = 1e-3, 1e-200  # weights in that average: of the first guess, and of a step with no change
_STEPS_PER_LEVEL = 5  # that a reading may rest on a level which is as wide as its usual move


class Stillness(NamedTuple):
    """Steps without a change, as (T, B, J), of the J columns that have any."""

    columns: Ints
    alone: Floats  # while others moved, and at no end of its range
    at_all: Floats
    excused: Floats  # what the live readings' coarseness accounts for
    free: Bools  # at no end of its range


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
        zeros = {name: np.zeros(self.limits.size) for name in ("still_alone", "still")}
        guess = _GUESS * np.append(self.first_excuse, np.ones(self.limits.size))
        return zeros | {"last_values": np.full(self.limits.size, NEVER), "coarseness": guess}

    def stillness(self, state: dict[str, Floats], values: Floats, fresh: Bools) -> Stillness | None:
        """None if every column has just changed. A value that is only being held is not `fresh`."""
        count, values = self.limits.size, np.minimum(values, NEVER)
        moves = np.abs(values - after(state["last_values"][:, None], values)[:-1])
        changed = (moves > 0) | ~self.watched
        # The mean logarithm of a change is one average over another, so both may fade while none comes.
        terms = np.empty((*values.shape[:2], 2 * count))
        sizes, counted = terms[..., :count], terms[..., count:]
        np.maximum(changed & fresh & (moves < NEVER / 2), _NO_CHANGE, out=counted)
        np.log(np.maximum(moves, 1e-30, out=moves), out=moves)
        np.multiply(np.subtract(moves, self.usual_move, out=moves), counted, out=sizes)
        terms = ewma(terms, 1 / _SPAN, None, state["coarseness"])

        columns = np.flatnonzero(~changed.all(axis=(0, 1)))
        alone, at_all = state["still_alone"][:, columns], state["still"][:, columns]
        state["still_alone"][...] = state["still"][...] = 0.0
        if not len(columns):
            return None
        others = (changed & self.watched).sum(axis=2, keepdims=True) >= min(2, self._count - 1)
        values, changed = values[..., columns], changed[..., columns]
        still, free = (
            ~changed & fresh[..., columns],
            (values > self.low[columns]) & (values < self.high[columns]),
        )
        excused = _STEPS_PER_LEVEL * np.expm1(
            2 * np.maximum(terms[..., columns] / terms[..., count + columns], 0.0)
        )
        found = streak(still & others & free, changed, alone), streak(still, changed, at_all)
        state["still_alone"][:, columns], state["still"][:, columns] = alone, at_all
        return Stillness(columns, *found, excused, free)

    def advance(self, state: dict[str, Floats], values: Floats, fresh: Bools, lost: Bools) -> Still | None:
        found = self.stillness(state, values, fresh)
        if found is None:
            return None
        still = Still(np.zeros(values.shape), np.zeros(values.shape, bool), np.zeros(values.shape, bool))
        still.ratios[..., found.columns] = found.alone / (self.limits[found.columns] + found.excused)
        still.unchanged[..., found.columns] = (found.at_all > 0) & found.free
        stopped = found.at_all >= np.minimum(self.frozen_after + found.excused, LONGEST_FREEZE)
        if some(stopped):
            still.frozen[..., found.columns] = stopped
            # One tag may go on, as a heartbeat does, if at least two have stopped.
            nearly_all = ((still.frozen | lost) & self.watched).sum(axis=2) >= self._count - (self._count > 2)
            still.frozen[~(nearly_all & (stopped & found.free).any(axis=2))] = False
        return still

    def rests(self, values: Floats, fresh: Bools) -> tuple[Floats, Floats]:
        """`Stillness.alone` and `at_all` of one series (n, C), for all columns."""
        state = one_stream(self.start())
        alone, at_all = np.zeros((2, *values.shape))
        if found := self.stillness(state, values[:, None], fresh[:, None]):
            alone[:, found.columns], at_all[:, found.columns] = found.alone[:, 0], found.at_all[:, 0]
        return alone, at_all
