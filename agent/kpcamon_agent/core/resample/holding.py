"""Steps with holes → steps that can be scored: what holds, what is lost, and when the machine is off."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start, State, count, every, some
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.scores import OFF, SCORING, STALE, WARMING_UP
from kpcamon_agent.core.sensors import BAD, LARGEST, Sensor, first_columns
from kpcamon_agent.core.streaks import carry


class Held(NamedTuple):
    values: Floats  # (T, B, C); void where lost
    fresh: Bools  # (T, B, C): reported in this very step
    lost: Bools  # (T, B, C): has no value now, and is to be estimated
    gone: Bools  # (T, B, C): lost for longer than the longest gap, or ended
    ended: Bools  # (T, B, C): its source has said that it has no value, or has never given one
    state: Ints  # (T, B): SCORING where the step can be scored
    gap: Bools  # (T, B): the step follows a silence, or is the first


def most_lost(sensors: int) -> int:
    """How many sensors may be estimated from the rest: a fifth of them or one, while two are left."""
    return min(max(1, sensors // 5), max(0, sensors - 2))


def column_holds(sensors: Sequence[Sensor], holds: Mapping[str, float] | None) -> list[float]:
    """Seconds for which each column's value stands: what its source says, or else what training found."""
    return [(holds or {}).get(sensor.name, sensor.hold) for sensor in sensors for _ in sensor.columns]


def standing_values(state: Floats) -> list[float]:
    """Each column's last value in one stream's saved holding, or BAD where it has none."""
    values, times = state[2:].reshape(2, -1)
    return [value if time > -np.inf else BAD for value, time in zip(values.tolist(), times, strict=True)]


class Holding(Part, frozen=True):
    """A value stands for its sensor's hold. After that the sensor is lost, and is estimated from the others.

    Estimating beats holding on: an old value breaks the relations between sensors and looks like a fault.
    Any number may be estimated for the longest gap. If too many are gone for longer, the stream is stale.
    """

    holds: Floats  # (C,), in seconds
    firsts: Bools  # (C,): the first column of each sensor
    longest_gap: float
    most_lost: float

    @classmethod
    def of(
        cls, sensors: Sequence[Sensor], longest_gap: float, holds: Mapping[str, float] | None = None
    ) -> "Holding":
        by_column = np.array(column_holds(sensors, holds), dtype=np.float64)
        firsts = np.isin(np.arange(len(by_column)), first_columns(sensors))
        return cls(by_column, firsts, longest_gap, most_lost(len(sensors)))

    def start(self) -> Start:
        """A value's time is -inf once its source has said that it has none."""
        none = np.full(self.holds.size, BAD)
        return {"first": np.inf, "last": -np.inf, "values": none, "times": np.zeros(self.holds.size)}

    def advance(self, state: State, times: Floats, values: Floats) -> Held:
        """For times (T, B) and values (T, B, C). `with_off` then says where the machine is off."""
        now = times[..., None]
        gap = now - np.concatenate([state["last"][None], now[:-1]]) > self.longest_gap
        np.minimum(state["first"], now[0], out=state["first"])
        state["last"][...] = now[-1]

        fresh = np.isfinite(values)
        if every(fresh):
            state["values"][...] = values[-1]
            state["times"][...] = now[-1]
            none = ~fresh
            return Held(values, fresh, none, none, none, np.full(times.shape, SCORING), gap[..., 0])
        age = now - carry(np.where(fresh, now, -np.inf), ~np.isnan(values), state["times"])
        values = carry(values, fresh, state["values"])
        ended = np.isinf(values) | np.isinf(age)
        gone = ended | (age > np.maximum(self.holds, self.longest_gap))
        lost = gone | (age > self.holds)
        blind = (count(gone & self.firsts) > self.most_lost) | (count(~lost & self.firsts) == 0)
        unscored = np.where(now - state["first"] < self.longest_gap, WARMING_UP, STALE)
        return Held(values, fresh, lost, gone, ended, np.where(blind, unscored, SCORING)[..., 0], gap[..., 0])


def with_off(held: Held, off: OffCondition, sensors: Sequence[Sensor]) -> Ints:
    """`held.state`, with the steps in which the machine is off, or may be."""
    state = held.state.copy()
    scoring = held.state == SCORING
    if some(held.ended):
        state[scoring & _may_be_off(held, off, sensors)] = STALE
    # A stopped machine's last word is that it stopped: do not estimate it back into running.
    known = ~held.gone | (scoring[..., None] & ~held.ended)
    state[off.holds(held.values, known)] = OFF
    return state


def _may_be_off(held: Held, off: OffCondition, sensors: Sequence[Sensor]) -> Bools:
    """Where nobody can tell whether it runs, though there is reason to think that it has stopped.

    The condition hangs on a value that has ended, and either that value's last word was "off", or
    half of the other sensors have left the range that they had while running.
    """
    values = held.values
    firsts = first_columns(sensors)
    everywhere = np.ones(values.shape, bool)
    if_low, if_high = (
        off.holds(np.where(held.ended, far, values), everywhere) for far in (-LARGEST, LARGEST)
    )
    lows, highs = np.array([(sensor.low, sensor.high) for sensor in sensors]).T
    readings = values[..., firsts]
    known = ~held.lost[..., firsts]
    outside = known & (lows < highs) & ((readings < lows) | (readings > highs))
    strange: Bools = outside.sum(axis=2) >= np.maximum(known.sum(axis=2) / 2, 2)
    return off.holds(values, np.isfinite(values)) | ((if_low | if_high) & strange)
