"""Stops that nobody has declared, and the time that a machine takes to settle after one."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start, State, count, some
from kpcamon_agent.core.streaks import after, carry


class Stopped(NamedTuple):
    machine: Bools  # (T, B, 1): the whole machine stands
    unfamiliar: Bools  # (T, B, 1): and in a way that its history never showed
    idle: Bools  # (T, B, C): the sensor's own part of it stands, as a standby pump does


class Stops(Part, frozen=True):
    """A stop takes several sensors to zero together. One alone at zero has failed, and is judged."""

    zero_below: Floats  # (C,): a smaller reading is zero. It is 0 for a sensor that cannot tell
    partners: Ints  # (C,): the column that fell to zero with each in the history, or else -1
    least_zeros: float  # at which the whole machine stands
    most_zeros_seen: float  # in the history's stops

    def find(self, readings: Floats, known: Bools) -> Stopped:
        zero = (np.abs(readings) < self.zero_below) & known
        if not some(zero):
            return Stopped(zero[..., :1], zero[..., :1], zero)
        zeros = count(zero)
        machine = zeros >= self.least_zeros
        partner_too = np.take_along_axis(zero, np.broadcast_to(self.partners, zero.shape), axis=-1)
        idle = zero & partner_too & (self.partners >= 0)
        return Stopped(machine, machine & (zeros > self.most_zeros_seen), idle)


class Starts(Part, frozen=True):
    """While they settle, the columns that starts move explain nothing, and have wider limits themselves.

    All other sensors are watched in full from the first step of every run.
    """

    settle: float  # seconds
    pause: float  # seconds without a running step after which the machine may have stood
    reach: Floats  # (C,): how much a start adds to each column's scaled spread, at first. Most have none

    def start(self) -> Start:
        return {"last_seen": -np.inf, "started": 0.0, "was_off": 0.0, "was_idle": np.zeros(self.reach.size)}

    def ages(self, state: State, times: Floats, live: Bools, off: Bools, idle: Bools) -> Floats:
        """Seconds (T, B, 1) since the machine, or a part of it, last started or stopped."""
        seen = live | off
        switched = _before(off, seen, state["was_off"]) != off
        if some(idle) or some(state["was_idle"]):
            switched |= (_before(idle, seen, state["was_idle"]) != idle).any(axis=-1, keepdims=True)
        switched |= times - _before(times, seen, state["last_seen"]) > self.pause
        return times - carry(times, switched & seen, state["started"])

    def left(self, ages: Floats) -> Floats:
        """(..., C): what is left of the reach, which falls evenly to nothing."""
        return np.maximum(1 - ages / self.settle, 0.0) * self.reach


def _before(values: np.ndarray, seen: Bools, last: Floats) -> Floats:
    """For each step, the value at the latest earlier step that was `seen`."""
    return after(last[:, None], carry(values.astype(np.float64), seen, last.copy()))[:-1]
