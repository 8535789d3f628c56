"""Steps with holes → steps that can be scored: what holds, what is lost, and when the machine is off."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.scores import OFF, SCORING, STALE, WARMING_UP
from kpcamon_agent.core.sensors import BAD, Sensor, first_columns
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


class Holding:
    """A value stands for its sensor's hold. After that the sensor is lost, and is estimated from the others.

    Estimating beats holding on: an old value breaks the relations between sensors and looks like a fault.
    Any number may be estimated for `patience` seconds. If too many are gone for longer, it is stale.

    A stream's state is its first and last time, then each column's last value and the time of that.
    """

    def __init__(
        self,
        sensors: Sequence[Sensor],
        patience: float,
        off: OffCondition | None,
        holds: Mapping[str, float] | None = None,
    ) -> None:
        widths = [len(sensor.columns) for sensor in sensors]
        self.first_columns = first_columns(sensors)
        self.holds = np.repeat([(holds or {}).get(sensor.name, sensor.hold) for sensor in sensors], widths)
        self.bridges = np.maximum(self.holds, patience)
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
        if fresh.all():
            lost = gone = ~fresh
            last_values[...], last_times[...] = values[-1], times[-1, :, None]
        else:
            said, now = ~np.isnan(values), np.broadcast_to(times[..., None], values.shape)
            values, age = carry(values, said, last_values), now - carry(now, said, last_times)
            gone = np.isinf(values) | (age > self.bridges)
            lost = gone | (age > self.holds)
            blind = (gone[..., self.first_columns].sum(axis=2) > self.most_lost) | lost.all(axis=2)
            status[blind] = np.where(times - first < self.patience, WARMING_UP, STALE)[blind]
        if self.off:
            # A stopped machine's last word is that it stopped: do not estimate it back into running.
            status[self.off.holds(values, ~gone | (status == SCORING)[..., None])] = OFF
        return Held(values, fresh, lost, gone, status, gap)
