"""Samples → steps: everything that falls in one period becomes one row."""

from typing import TypeVar

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part
from kpcamon_agent.core.sensors import BAD

Time = TypeVar("Time", float, Floats)


class Grid(Part, frozen=True):
    """Step k covers [phase + k·period, phase + (k+1)·period), in seconds since 1970 UTC.

    The trainer puts the edges where the history has the fewest samples, so that jitter moves none across.
    `regular` says that the history came at a steady rate: a live step may then be closed as soon as
    every sensor's next sample is due after its end.
    """

    period: float
    phase: float = 0.0
    regular: bool = True
    angles: tuple[int, ...] = ()  # columns that are averaged round the circle

    def __post_init__(self) -> None:
        if not self.period > 0:
            raise ValueError("the period must be above zero")

    def index(self, times: Time) -> Time:
        """The step of each time."""
        return (times - self.phase) // self.period

    def start(self, index: float) -> float:
        return self.phase + index * self.period

    def steps(self, times: Floats, values: Floats) -> tuple[Floats, Floats]:
        """Merge rows (n,), (n, C), in time order, into one row for each step that has any.

        A step's time is that of its newest row. A column is the mean of its samples, NaN if it has none,
        and BAD if the last one is. The caller passes whole steps only.
        """
        index = self.index(times)
        starts = np.flatnonzero(np.diff(index, prepend=-np.inf))
        if len(starts) == len(times):
            return times, values
        ends = np.append(starts[1:], len(times)) - 1
        good = np.isfinite(values)
        with np.errstate(invalid="ignore"):
            means = np.add.reduceat(np.where(good, values, 0.0), starts) / np.add.reduceat(good, starts)
        for column in self.angles:
            turns = (
                np.exp(1j * np.radians(np.where(good[:, column], values[:, column], 0.0))) * good[:, column]
            )
            circular = np.angle(np.add.reduceat(turns, starts), deg=True) % 360
            means[:, column] = np.where(np.isnan(means[:, column]), np.nan, circular)
        bad = np.isinf(values)
        if bad.any():
            row = np.arange(1, len(times) + 1)[:, None]
            means[np.maximum.reduceat(row * bad, starts) > np.maximum.reduceat(row * good, starts)] = BAD
        return times[ends], means
