"""Batches and cycles: how long the present phase has lasted, against how long healthy ones take."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start, State, require_shape
from kpcamon_agent.core.resample.holding import Held
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.core.streaks import after, carry

NO_PHASE = -1


class Timed(NamedTuple):
    """Each is (T, B)."""

    phase: Ints  # NO_PHASE where it is not known, or the step is not scored
    age: Floats  # seconds since the phase was first seen


class PhaseClock(Part, frozen=True):
    """The phase is a state, with one column for each of `count` from `first`, and then one for any other.

    A whole cycle may hide in a gap or a stop, so after one the clock starts again. It never runs ahead.
    """

    first: int
    count: int
    longest_gap: float

    def start(self) -> Start:
        return {"phase": float(NO_PHASE), "phase_seen": -np.inf, "phase_began": 0.0}

    def advance(self, state: State, times: Floats, held: Held) -> Timed:
        known = ((held.state == SCORING) & ~held.gone[..., self.first])[..., None]
        phase = held.values[..., self.first : self.first + self.count + 1].argmax(axis=2, keepdims=True)

        def before(values: Floats, last: Floats) -> Floats:
            return after(last[:, None], carry(values, known, last.copy()))[:-1]

        now = times[..., None]
        changed = before(phase.astype(float), state["phase"]) != phase
        changed |= now - before(now, state["phase_seen"]) > self.longest_gap
        age = now - carry(now, changed & known, state["phase_began"])
        return Timed(np.where(known & (phase < self.count), phase, NO_PHASE)[..., 0], age[..., 0])


class Pace(Part, frozen=True):
    """How soon one phase gets past each of K marks, and then how soon it ends."""

    phase: int
    column: int  # the reading that shows its progress, if it has marks
    rising: bool
    marks: tuple[float, ...]  # in the order in which they are passed
    usual: tuple[float, ...]  # (K + 1,), in seconds
    longest: tuple[float, ...]

    def __post_init__(self) -> None:
        require_shape("a phase's times", np.array([self.usual, self.longest]), 2, len(self.marks) + 1)
        if not np.greater(self.longest, self.usual).all():
            raise ValueError("a phase's longest times must be over its usual ones")

    def lateness(self, age: Floats, reading: Floats, known: Bools) -> Floats:
        """0 at the usual time for this much progress, and 1 at the limit."""
        sign = 1 if self.rising else -1
        ahead = np.where(known, np.searchsorted(sign * np.array(self.marks), sign * reading), len(self.marks))
        usual, longest = np.take([self.usual, self.longest], ahead, axis=1)
        late: Floats = np.maximum((age - usual) / (longest - usual), 0.0)
        return late


class Phases(Part, frozen=True):
    """A late phase is one more chart, and its column takes the blame."""

    clock: PhaseClock
    paces: tuple[Pace, ...]  # a phase with none is a wait, which may last as long as it likes

    @property
    def timed(self) -> set[int]:
        """The columns of the phases that can be late."""
        return {self.clock.first + pace.phase for pace in self.paces}

    @property
    def columns(self) -> set[int]:
        """All that it reads or blames."""
        first = self.clock.first
        return {first, first + self.clock.count, *self.timed, *(pace.column for pace in self.paces)}

    def advance(self, state: State, times: Floats, held: Held) -> Floats:
        """(T, B, C): how late the present phase is, in its own column, with 1 at the limit."""
        phase, age = self.clock.advance(state, times, held)
        late = np.zeros(held.values.shape)
        for pace in self.paces:
            if (now := phase == pace.phase).any():
                reading, known = held.values[now, pace.column], ~held.lost[now, pace.column]
                late[now, self.clock.first + pace.phase] = pace.lateness(age[now], reading, known)
        return late
