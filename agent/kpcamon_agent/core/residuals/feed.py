"""How the live readings differ from the history's: rounded, noisier, held by a deadband, or frozen.

None of that is a fault of the machine. It shows in the digits, or in many sensors at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State, count, every, some, within
from kpcamon_agent.core.sensors import LARGEST
from kpcamon_agent.core.smoothing import NEGLIGIBLE, ewma
from kpcamon_agent.core.streaks import after, carry, streak

MEAN_RANGE = 1.128  # of two normal values, in deviations
_FEWEST_MOVES = 3  # for which an average stands. The first move is from zero, and may be an offset
_LEAST_CHANGING = 0.3  # share of steps
_FLOAT32_ERROR = 1.2e-7  # relative: a rounded reading is still round after a trip through a float32


class Readings(NamedTuple):
    """What the readings show by themselves. Each is (T, B, C)."""

    still: Floats  # fresh steps since the last change
    frozen: Bools  # the columns that a frozen feed has stopped
    rounded_to: Floats | None  # the quantisation step where it is coarser than the history's, else 0


class Movement(NamedTuple):
    """Each is (T, B, C), but for `live`."""

    moves: Floats  # of the residual given the others, in deviations
    charted: Floats  # the noise chart of those, 1 at its limit
    still: Floats
    judged: Bools
    live: Bools


class Noise(NamedTuple):
    differs: Bools  # (T, B, 1)
    lasting: Bools  # (T, B, 1): it has differed for long enough to tell the user
    added: Floats | None  # (T, B, C): the variance that it adds to a residual, in deviations squared


class Feed(Part, frozen=True):
    watched: Bools  # (C,)
    least_rounding: Floats  # the finest power of ten that would matter, or 0 where none could
    most_rounding: Floats  # a coarser one would leave the reading under two digits
    usual_move: Floats  # the mean change of the residual given the others, in deviations
    most_unchanged: Floats  # the share of steps without a change that is odd. Over 1 if none is
    frozen_after: float  # steps
    rounded_after: float = 6.0  # changes in a row that all end in zeros
    weight: float = 0.1  # of the newest step in the averages of moves and of stillness
    noisy_from: float = 0.6  # of the noise chart's limit
    least_echo: float = 0.3  # of one sensor's noise, which a curve may pass on where a slope does not
    noisy_share: float = 1 / 2  # of the sensors, from which it is the feed that differs
    noisy_time: float = 0.7  # the share of recent steps in which that many must be noisy
    held_share: float = 1 / 3  # the same for a deadband, which holds only those that move little
    lasting_after: float = 40.0  # steps for which it must differ to be told, and agree again to be over

    def start(self) -> Start:
        zeros = np.zeros(self.watched.size)
        return {
            "last_reading": zeros + LARGEST,
            "still": zeros,
            "round_changes": zeros + self.rounded_after,  # until a reading shows otherwise
            "last_residual": zeros,
            "move": zeros,
            "unchanged": zeros,
            "steps": 0.0,
            "often_noisy": 0.0,
            "differs": 0.0,
            "differing_steps": 0.0,
            "calm_steps": 0.0,
        }

    def read(self, state: State, readings: Floats, fresh: Bools, lost: Bools) -> Readings:
        """`readings` are finite. A value that is only being held is not `fresh`."""
        changed = readings != after(state["last_reading"][:, None], readings)[:-1]
        rounded_to = self._rounding(state, readings, changed & fresh)
        if every(changed):
            state["still"][...] = 0.0
            return Readings(np.zeros(readings.shape), ~changed, rounded_to)
        still = streak(fresh & ~changed, changed, state["still"])
        stopped = (still >= self.frozen_after) & self.watched
        if some(stopped):
            # One tag may go on, as a heartbeat does, if at least two have stopped.
            going = count(self.watched & ~stopped & ~lost)
            stopped &= going <= (count(self.watched) > 2)
        return Readings(still, stopped, rounded_to)

    def _rounding(self, state: State, readings: Floats, changed: Bools) -> Floats | None:
        step = np.where(self.least_rounding > 0, self.least_rounding, 1.0)
        is_round = _is_multiple(readings, step) & (self.least_rounding > 0)
        if not some(is_round):
            state["round_changes"][changed.any(axis=0)] = 0.0
            return None
        in_a_row = streak(changed & is_round, changed & ~is_round, state["round_changes"])
        rounded = is_round & (in_a_row >= self.rounded_after)
        if not some(rounded):
            return None
        rounded_to: Floats = np.where(rounded, step, 0.0)
        while some(rounded):
            step = step * 10
            rounded &= (step <= self.most_rounding) & _is_multiple(readings, step)
            rounded_to = np.where(rounded, step, rounded_to)
        return rounded_to

    def moves(self, state: State, residuals: Floats, judged: Bools) -> Floats:
        """The size of each residual's change since it was last judged."""
        last = state["last_residual"]
        moves: Floats = np.abs(residuals - after(last[:, None], carry(residuals, judged, last.copy()))[:-1])
        return moves

    def noise(self, state: State, seen: Movement, echoes: Callable[[Floats], Floats]) -> Noise:
        """`echoes` gives what noise of some variance in each column adds to the other columns' residuals."""
        steps = state["steps"] + seen.live.cumsum(axis=0)
        state["steps"][...] = steps[-1]
        move = ewma(seen.moves, self.weight, seen.judged, state["move"])
        unchanged = ewma(within(seen.still, NEGLIGIBLE, 1.0), self.weight, seen.judged, state["unchanged"])
        charted = seen.charted
        if some(steps * self.weight < 40):
            # The averages start at 0, and a noisy feed must be known before it can raise an alarm.
            filled = 1 - (1 - self.weight) ** np.maximum(steps, _FEWEST_MOVES)
            move, unchanged, charted = move / filled, unchanged / filled, charted / filled

        sensors = count(self.watched)
        enough = np.maximum(2, self.noisy_share * sensors)
        noisy = (charted > self.noisy_from) & seen.judged
        if some(count(noisy) >= enough):  # one noisy sensor shakes the residuals of all that it explains
            squares = np.square(move)
            worst = squares.max(axis=-1, keepdims=True)
            echo = np.maximum(echoes(squares * (squares == worst)), self.least_echo**2 * worst)
            noisy &= squares > 2 * echo
        # Where the echo is misjudged for a few steps, one noisy sensor must not pass for a noisy feed.
        often = ewma(
            (count(noisy) >= enough).astype(np.float64), self.weight / 2, seen.live, state["often_noisy"]
        )
        often /= 1 - (1 - self.weight / 2) ** np.maximum(steps, 1)
        held = (unchanged > self.most_unchanged) & seen.judged
        many = (often > self.noisy_time) | (count(held) >= np.maximum(2, self.held_share * sensors))
        calm = streak(seen.live & ~many, many, state["calm_steps"]) >= self.lasting_after
        differs = carry(many.astype(np.float64), many | calm, state["differs"]) > 0
        lasting = streak(many, ~differs, state["differing_steps"]) >= self.lasting_after
        if not some(differs):
            return Noise(differs, lasting, None)
        # A held value's error lasts, and so shows less in the moves than it is.
        move /= np.square(np.maximum(1 - unchanged, _LEAST_CHANGING))
        added = np.maximum(np.square(move) - np.square(self.usual_move), 0.0) / MEAN_RANGE**2
        return Noise(differs, lasting, added * differs)


def _is_multiple(readings: Floats, step: Floats) -> Bools:
    steps = np.abs(readings / step)
    multiple: Bools = np.abs(steps - np.rint(steps)) <= _FLOAT32_ERROR * steps
    return multiple
