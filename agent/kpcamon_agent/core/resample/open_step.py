"""The samples of a step that is not yet released, in bounded space."""

import math
import struct

import msgspec
import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.resample.steps import Grid


class OpenStep(msgspec.Struct):
    rows: dict[float, list[float | bool]] = {}  # by time; NaN where a column has no sample
    total: list[float] = []  # sum and number of the values that `fold` took out of `rows`
    count: list[float] = []
    passed_at: float = math.inf  # monotonic time at which data for a later step came
    holed: bool = False  # a sample of this step seems to be missing, and may yet come

    def fold(self, kept: int) -> None:
        """Replace all but the newest `kept` rows by running sums and one row with each column's last word."""
        times = sorted(self.rows)[:-kept]
        if len(times) < 2:
            return
        values = np.array([self.rows.pop(time) for time in times], float)
        last_cells = len(times) - 1 - np.argmin(np.isnan(values[::-1]), axis=0), np.arange(values.shape[1])
        self.rows[times[-1]] = values[last_cells].tolist()
        values[last_cells] = math.nan
        self.total, self.count = (sums.tolist() for sums in self.sums(values))

    def sums(self, values: Floats) -> tuple[Floats, Floats]:
        """The running sums, with the finite ones among `values` added."""
        good = np.isfinite(values)
        total, count = values.sum(axis=0, where=good), good.sum(axis=0, dtype=np.float64)
        return (total + self.total, count + self.count) if self.count else (total, count)


def merge(grid: Grid, steps: list[OpenStep], width: int) -> tuple[Floats, Floats]:
    """One time and one row for each step, as `Grid.steps` would give had nothing been folded."""
    stamps = []
    packed = bytearray()
    layout = f"{width}d"  # `struct` reads a list three times as fast as NumPy does
    for step in steps:
        for time in sorted(step.rows):
            stamps.append(time)
            packed += struct.pack(layout, *step.rows[time])
    times = np.array(stamps)
    values: Floats = np.ndarray((len(stamps), width), np.float64, packed)
    if len(stamps) > len(steps):
        times, values = grid.steps(times, values)
    for at, step in enumerate(steps):
        if step.count:
            total, count = step.sums(np.array(list(step.rows.values()), float))
            np.divide(total, count, out=values[at], where=np.isfinite(values[at]))
    return times, values
