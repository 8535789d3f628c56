"""How the live readings differ from the history's: rounded, noisier, held by a deadband, or frozen.

None of that is a fault of the machine. It shows in the digits, or in many sensors at once.
"""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State, count, every, some, within
from kpcamon_agent.core.sensors import LARGEST
from kpcamon_agent.core.smoothing import NEGLIGIBLE, ewma
from kpcamon_agent.core.streaks import after, carry, streak

MEAN_RANGE = 1.128  # of two normal values, in deviations
_FLOAT32_ERROR = 1.2e-7  # relative: a rounded reading is still round after a trip through a float32


class Readings(NamedTuple):
    """What the readings show by themselves. Each is (T, B, C)."""

    still: Floats  # fresh steps since the last change
    frozen: Bools  # the columns that a frozen feed has stopped
    rounded_to: Floats | None  # the quantisation step where it is coarser than the history's, else 0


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
    noisy_move: float = 2.0  # in deviations, and as a multiple of the usual move
    echo: float = 0.4  # of one sensor's noise, which may show in the residuals of those that it explains
    odd_share: float = 1 / 3  # of the sensors, from which it is the feed that differs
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
        rounded_to: Floats = rounded * step
        while some(rounded):
            step = step * 10
            rounded &= (step <= self.most_rounding) & _is_multiple(readings, step)
            rounded_to = np.where(rounded, step, rounded_to)
        return rounded_to

    def noise(self, state: State, residuals: Floats, still: Floats, judged: Bools, live: Bools) -> Noise:
        """From the residuals given the others, in deviations."""
        last = state["last_residual"]
        moves = np.abs(residuals - after(last[:, None], carry(residuals, judged, last.copy()))[:-1])
        steps = state["steps"] + live.cumsum(axis=0)
        state["steps"][...] = steps[-1]
        if some(steps[0] <= 1):
            moves *= steps > 1
        move = ewma(moves, self.weight, judged, state["move"])
        unchanged = ewma(within(still, NEGLIGIBLE, 1.0), self.weight, judged, state["unchanged"])
        if some(steps * self.weight < 40):
            # The averages start at 0, and a noisy feed must be known before it can raise an alarm.
            filled = 1 - (1 - self.weight) ** np.maximum(steps, 1)
            move /= filled
            unchanged /= filled

        noisy = move > self.noisy_move * np.maximum(self.usual_move, 1.0)
        if some(noisy):
            noisy &= move > self.echo * move.max(axis=-1, keepdims=True)
        odd = np.maximum(count(noisy & judged), count((unchanged > self.most_unchanged) & judged))
        many = odd >= np.maximum(2, self.odd_share * count(self.watched))
        calm = streak(live & ~many, many, state["calm_steps"]) >= self.lasting_after
        differs = carry(many.astype(np.float64), many | calm, state["differs"]) > 0
        lasting = streak(many, ~differs, state["differing_steps"]) >= self.lasting_after
        if not some(differs):
            return Noise(differs, lasting, None)
        # A held value's error lasts, and so shows less in the moves than it is.
        move /= np.maximum(1 - unchanged, 1 / 3)
        added = np.maximum(np.square(move) - np.square(self.usual_move), 0.0) / MEAN_RANGE**2
        return Noise(differs, lasting, added * differs)


def _is_multiple(readings: Floats, step: Floats) -> Bools:
    steps = np.abs(readings / step)
    multiple: Bools = np.abs(steps - np.rint(steps)) <= _FLOAT32_ERROR * steps
    return multiple
