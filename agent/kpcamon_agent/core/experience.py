"""Whether the machine runs in conditions that its history showed."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start, State, count, some
from kpcamon_agent.core.scores import NO_NOTICE
from kpcamon_agent.core.smoothing import NEGLIGIBLE, ewma
from kpcamon_agent.core.streaks import carry


class Novelty(NamedTuple):
    """Each is (T, B). A notice holds the column that it is about, or NO_NOTICE."""

    setting_changed: Ints
    outside_experience: Ints
    retrain_due: Ints


class Experience(Part, frozen=True):
    """A notice stands while there are no readings. Sizes are scaled, and arrays are (C,)."""

    sensors: Bools
    inputs: Bools
    settings: Bools
    low: Floats  # the trained range
    high: Floats
    slack: Floats  # by which a reading may pass it unremarked
    weight: float  # of the newest step in each column's share of time outside
    due_share: float = 1 / 3  # of recent time, and of the sensors if no input is outside

    def start(self) -> Start:
        zeros = np.zeros(self.low.size)
        return {"outside": zeros, "share_outside": zeros, "due": 0.0}

    def advance(self, state: State, scaled: Floats, known: Bools) -> Novelty:
        beyond = np.maximum(scaled - self.high, self.low - scaled)
        left = beyond > self.slack
        shares = ewma(np.where(left, 1.0, NEGLIGIBLE), self.weight, known, state["share_outside"])
        return Novelty(*self._outside(state, beyond, left, known), self._due(state, shares))

    def _outside(self, state: State, beyond: Floats, left: Bools, known: Bools) -> tuple[Ints, Ints]:
        """The first setting and the first input that are outside. One counts until it is back inside."""
        left = left & ~self.sensors
        if not (some(left) or some(state["outside"])):
            nothing = np.full(left.shape[:2], NO_NOTICE)
            return nothing, nothing
        decided = known & (left | (beyond <= 0) | self.settings)
        outside = carry(left.astype(np.float64), decided, state["outside"]) > 0
        return _first(outside & self.settings), _first(outside & self.inputs)

    def _due(self, state: State, shares: Floats) -> Ints:
        """Retraining is due from `due_share` on, until the shares have fallen to half of it."""
        often = shares > self.due_share
        if not (some(often) or some(state["due"])):
            return np.full(shares.shape[:2], NO_NOTICE)
        begins = self._is_common(often)
        ends = ~self._is_common(shares > self.due_share / 2)
        # The notice keeps the column that it began with: an input, if one is outside.
        ranks = shares * (self.sensors | self.inputs) + (self.inputs & often)
        was_due = state["due"] > 0
        due = carry(begins.astype(np.float64), begins | ends, was_due.astype(np.float64)) > 0
        changed = due != np.concatenate([was_due[None], due[:-1]])
        number = carry(due * (1.0 + ranks.argmax(axis=-1, keepdims=True)), changed, state["due"])
        return np.where(due, number.astype(np.int64) - 1, NO_NOTICE)[..., 0]

    def _is_common(self, often: Bools) -> Bools:
        """One sensor that stays outside may be wear. An input, or many sensors, is a new way of running."""
        many = np.maximum(2, self.due_share * count(self.sensors))
        common: Bools = (count(often & self.inputs) > 0) | (count(often & self.sensors) >= many)
        return common


def _first(flags: Bools) -> Ints:
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1), NO_NOTICE)
