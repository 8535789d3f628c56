"""What is known of a column from outside the open steps: a value that came late, or that it has none."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD

# A sample that is behind its stream by more than both of these is overdue.
FAR_SECONDS = 30.0
FAR_STEPS = 5


class Overdue(NamedTuple):
    time: float
    newest: float  # where the stream stood when it came
    value: float  # to stand from FAR_STEPS later; NaN for none, and BAD while the column lags


class Holdover:
    """A late value stands into the next step only while its hold lasts.

    A changes-only value has no end to its hold, and an old time on it is usual: that is when it last
    changed. But if the next one is just as old, the column is fed from the past, and it counts as lost
    until it catches up. So an overdue value is used only after a few steps in which no other has come.
    """

    def __init__(self, grid: Grid, holds: Sequence[float]) -> None:
        self.set_holds(holds)
        self.carried: dict[int, tuple[float, float]] = {}  # column → (time, value) for the next step
        self.overdue: dict[int, Overdue] = {}
        self._grid = grid
        self._far = max(FAR_SECONDS, FAR_STEPS * grid.period)

    def set_holds(self, holds: Sequence[float]) -> None:
        self.holds = holds
        self.endless = [column for column, hold in enumerate(holds) if hold == math.inf]

    def end(self, columns: Iterable[int], time: float) -> None:
        for column in columns:
            self.carried[column] = time, BAD
            self.overdue.pop(column, None)

    def note(self, columns: Sequence[int], time: float, newest: float) -> bool:
        """Whether its source lags. Call for each sample behind the newest step, or while any is overdue."""
        lags = False
        for column in columns:
            before = self.overdue.get(column)
            if newest - time <= self._far:
                if before and self.overdue.pop(column).value == BAD:
                    self.carried[column] = before.time, BAD  # for the steps that are still open
            elif self.holds[column] == math.inf and (before is None or time > before.time):
                # An upload of buffered data gains on the stream, and a lagging source does not.
                lags = before is not None and newest - before.newest >= (time - before.time) / 2
                self.overdue[column] = Overdue(time, newest, BAD if lags else math.nan)
        return lags

    def carry(self, column: int, time: float, value: float, steps_late: float) -> None:
        """Take a column's newest value, whose step has been released."""
        overdue = self.overdue.get(column)
        if overdue and overdue.value != BAD:
            self.overdue[column] = overdue._replace(value=value)
        expired = steps_late > 1 and steps_late * self._grid.period > self.holds[column]
        if overdue or not expired or value == BAD:
            self.carried[column] = time, BAD if overdue else value

    def apply(self, times: Floats, values: Floats) -> None:
        """Fill in the steps (n,), (n, C) that are being released, where they have no word of their own."""
        index = self._grid.index
        for column, (time, value) in list(self.carried.items()):
            # A value from earlier in the same step must not hold on, so the next step is told too.
            for at in range(np.searchsorted(times, time, side="right"), len(times)):
                if math.isnan(values[at, column]):
                    values[at, column] = value
                if index(float(times[at])) != index(time):
                    del self.carried[column]
                    break
        for column, overdue in self.overdue.items():
            silent = np.isnan(values[:, column])
            if overdue.value == BAD:
                values[silent & (times > overdue.time + self._far), column] = BAD
            elif (trusted := times > overdue.newest + FAR_STEPS * self._grid.period).any():
                if silent[at := int(trusted.argmax())]:
                    values[at, column] = overdue.value
                self.overdue[column] = overdue._replace(value=math.nan)
