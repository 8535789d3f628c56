"""Steps with holes → steps that can be scored: what holds, what is lost, and when the machine is off."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, every, some
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.scores import OFF, SCORING, STALE, WARMING_UP
from kpcamon_agent.core.sensors import BAD, LARGEST, Sensor, first_columns
from kpcamon_agent.core.streaks import carry


class Held(NamedTuple):
    values: Floats  # (T, B, C); void where lost
    fresh: Bools  # (T, B, C): reported in this very step
    lost: Bools  # (T, B, C): has no value now, and is to be estimated
    gone: Bools  # (T, B, C): lost for longer than the patience, or declared bad
    state: Ints  # (T, B): SCORING where the step can be scored
    gap: Bools  # (T, B): the step follows a silence, or is the first


def most_lost(sensors: int) -> int:
    """How many sensors may be estimated from the rest: a fifth of them or one, while two are left."""
    return min(max(1, sensors // 5), max(0, sensors - 2))


def column_holds(sensors: Sequence[Sensor], holds: Mapping[str, float] | None) -> list[float]:
    """Seconds for which each column's value stands: what its source says, or else what training found."""
    return [(holds or {}).get(sensor.name, sensor.hold) for sensor in sensors for _ in sensor.columns]


def standing_values(state: Floats) -> list[float]:
    """Each column's last value in one stream's state, or BAD where it has none."""
    values, times = state[2:].reshape(2, -1)
    return [value if time > -np.inf else BAD for value, time in zip(values.tolist(), times, strict=True)]


class Holding:
    """A value stands for its sensor's hold. After that the sensor is lost, and is estimated from the others.

    Estimating beats holding on: an old value breaks the relations between sensors and looks like a fault.
    Any number may be estimated for `patience` seconds. If too many are gone for longer, it is stale.

    A stream's state is its first and last time, then each column's last value and the time of that,
    which is -inf once its source has said that it has none.
    """

    def __init__(
        self,
        sensors: Sequence[Sensor],
        patience: float,
        off: OffCondition | None,
        holds: Mapping[str, float] | None = None,
    ) -> None:
        self.first_columns = first_columns(sensors)
        self.holds = np.array(column_holds(sensors, holds))
        self.bridges = np.maximum(self.holds, patience)
        self._lows, self._highs = np.array([(sensor.low, sensor.high) for sensor in sensors]).T
        self.patience, self.off, self.most_lost = patience, off, most_lost(len(sensors))

    def start(self) -> Floats:
        return np.concatenate([[np.inf, -np.inf], np.repeat([BAD, 0.0], len(self.holds))])

    def advance(self, state: Floats, times: Floats, values: Floats) -> Held:
        first, last = state[:, 0], state[:, 1]
        last_values, last_times = state[:, 2 : 2 + len(self.holds)], state[:, 2 + len(self.holds) :]
        gap = times - np.concatenate([last[None], times[:-1]]) > self.patience
        np.minimum(first, times[0], out=first)
        last[...] = times[-1]

        fresh = np.isfinite(values)
        status = np.full(times.shape, SCORING)
        if every(fresh):
            lost = gone = ended = ~fresh
            last_values[...], last_times[...] = values[-1], times[-1, :, None]
        else:
            said, now = ~np.isnan(values), np.broadcast_to(times[..., None], values.shape)
            age = now - carry(np.where(fresh, now, -np.inf), said, last_times)
            values = carry(values, fresh, last_values)
            ended = np.isinf(values) | np.isinf(age)
            gone = ended | (age > self.bridges)
            lost = gone | (age > self.holds)
            blind = (gone[..., self.first_columns].sum(axis=2) > self.most_lost) | lost.all(axis=2)
            status[blind] = np.where(times - first < self.patience, WARMING_UP, STALE)[blind]
        if self.off:
            # A stopped machine's last word is that it stopped: do not estimate it back into running.
            scoring = status == SCORING
            if some(ended):
                status[scoring & self._may_be_off(self.off, values, lost, ended)] = STALE
            status[self.off.holds(values, ~gone | (scoring[..., None] & ~ended))] = OFF
        return Held(values, fresh, lost, gone, status, gap)

    def _may_be_off(self, off: OffCondition, values: Floats, lost: Bools, ended: Bools) -> Bools:
        """Where nobody can tell whether it runs, though there is reason to think that it has stopped.

        The condition hangs on a value that has ended, and either that value's last word was "off", or
        half of the other sensors have left the range that they had while running.
        """
        everywhere = np.ones(values.shape, bool)
        low, high = (off.holds(np.where(ended, far, values), everywhere) for far in (-LARGEST, LARGEST))
        readings, known = values[..., self.first_columns], ~lost[..., self.first_columns]
        outside = known & (self._lows < self._highs) & ((readings < self._lows) | (readings > self._highs))
        strange: Bools = outside.sum(axis=2) >= np.maximum(known.sum(axis=2) / 2, 2)
        return off.holds(values, np.isfinite(values)) | ((low | high) & strange)
