"""When each sensor's next sample is due, from the times of its latest three."""

import math
from collections.abc import Sequence
from typing import Self

import msgspec

SKIPPED = 1.5  # an interval this many times the usual one has a sample missing
JITTER_MOST = 0.25  # of an interval


class Cadence(msgspec.Struct):
    """`due` is -inf for a column that is yet to be heard, and +inf for one that was waited for in vain."""

    last: list[float]
    due: list[float]
    gap: list[float]
    began: float = math.inf  # the first sample of any column

    @classmethod
    def unheard(cls, width: int, period: float) -> Self:
        return cls([-math.inf] * width, [-math.inf] * width, [period] * width)

    def note(self, column: int, time: float) -> float | None:
        """Take a sample that is later than `last`. If one seems to be missing before it, return its time."""
        last = self.last[column]
        self.last[column] = time
        if last == -math.inf:  # it may well be faster than the period
            self.due[column] = time
            self.began = min(self.began, time)
            return None
        gap = time - last
        usual = self.gap[column]
        self.gap[column] = gap
        # Too early an estimate costs a little delay, and too late a one costs a sample.
        shorter, jitter = (gap, 2 * (usual - gap)) if gap < usual else (usual, 2 * (gap - usual))
        most = JITTER_MOST * shorter
        self.due[column] = time + shorter - (jitter if jitter < most else most)
        return last + usual if gap > SKIPPED * usual else None

    def note_all(self, time: float) -> float | None:
        """`note` for a row of every column, at the cost of one."""
        missing = self.note(0, time)
        width = len(self.last)
        self.last = [time] * width
        self.due = [self.due[0]] * width
        self.gap = [self.gap[0]] * width
        return missing

    def soonest(self) -> float:
        """When the next sample of any column is due."""
        due = self.due
        return due[0] if due.count(due[0]) == len(due) else min(due)  # far quicker after a whole row

    def repeats(self, time: float, columns: Sequence[int] | None) -> bool:
        """Whether these columns' latest samples have this very time, as when a source resends its cache."""
        return all(time == self.last[column] for column in columns or range(len(self.last)))

    def give_up(self, end: float, silent_since: float) -> None:
        """Stop waiting for the columns that were due by `end` and have been silent that long."""
        for column, last in enumerate(self.last):
            if self.due[column] < end and max(last, self.began) < silent_since:
                self.due[column] = math.inf
