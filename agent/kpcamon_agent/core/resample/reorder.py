"""One asset's samples, held until their step is whole and then released in order.

Three times meet here. `time` is a sample's own, `wall` is the gateway's clock, and `now` is monotonic.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from operator import itemgetter

import msgspec

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.resample.cadence import Cadence
from kpcamon_agent.core.resample.holdover import Holdover
from kpcamon_agent.core.resample.open_step import OpenStep, merge
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD

Columns = Sequence[int] | None  # None is every column, in order

GRACE = 0.5  # seconds that a step waits for stragglers, at first
LONGEST_GRACE = 30.0
WARY_STEPS = 500  # after a late or reordered sample, this many steps are not released early
SILENT_STEPS = 5  # a sensor that is overdue and silent for this long is no longer waited for
UNKNOWN_PACE_SECONDS = 2.0
RESTART_SECONDS = 5.0  # for the broker to deliver the rest of a step that was open at a restart
BACKFILL_PAUSE = 5.0  # the longest pause, in seconds, within an upload of buffered data
BACKFILL_SECONDS = 60.0  # the longest wait for all of it
ROWS_TO_FOLD = 256  # a step with this many rows keeps running sums instead
ROWS_KEPT = 32  # and this many of its newest rows
ROW_OVERHEAD = 8  # a row's cost in memory, counted in values


class SavedBuffer(msgspec.Struct):
    released: float
    newest: float
    allowance: float  # the grace period
    cadence: Cadence
    open: dict[float, OpenStep]
    carried: dict[int, tuple[float, float | bool]]


class ReorderBuffer:
    """A step is released as soon as one of these holds, and all steps before it are released:

    - the grid is regular, no sample seems missing, and each live sensor's next one is due after its end;
    - data for a later step came one grace period ago;
    - it is the newest, and no more has come for the rest of its period and two grace periods. Old data
      comes faster than it was made, so there the rest of the period is shortened to match.

    Data that runs ahead of real time is a backfill, which may come one sensor after another. Its steps
    wait for the sensors that they lack for as long as the upload goes on.
    """

    def __init__(self, grid: Grid, holds: Sequence[float], released: float = -math.inf) -> None:
        self.released = released  # index of the latest step released
        self.newest = -math.inf  # the latest sample's time
        self.newest_at = 0.0  # `now` when it came
        self.grace = 0.0  # arrival times are never late; the timeline sets it once payload times come
        self.wake = math.inf  # when `release` has to be called again if nothing comes
        self.cadence = Cadence.unheard(len(holds), grid.period)
        self.holdover = Holdover(grid, holds)
        self._grid = grid
        self._width = len(holds)
        self._index = grid.index
        self._open: dict[float, OpenStep] = {}
        self._front = -math.inf  # index of the newest step
        self._missed = -math.inf  # index of the latest step released with a hole
        self._rows = 0
        self._reordered = False  # a step has been opened behind others
        self._last_row: tuple[float, Sequence[float]] = math.nan, ()  # the newest one released
        self._carried = self.holdover.carried
        self._overdue = self.holdover.overdue
        self._unheard: dict[int, float] = {}  # column → its latest time when the stream broke
        self._backfill = -math.inf  # index of a backfill's newest step
        self._filled_at = -math.inf  # `now` at its latest sample
        self._wary_until = -math.inf  # index up to which no step is released early
        self._learned_at = -math.inf  # `released` when a late sample last lengthened the wait
        self._resumed_at = -math.inf  # `now` at a restart, until the stream moves on
        # (time, now) at the start of the newest two steps
        self._milestones: deque[tuple[float, float]] = deque(maxlen=2)

    @property
    def size(self) -> int:
        return self._rows * (self._width + ROW_OVERHEAD)

    @property
    def dead(self) -> bool:
        """The last word on every column is that it has no value."""
        if len(self._carried) < self._width:
            return False
        times, values = zip(*self._carried.values(), strict=True)
        unheard = any(self.cadence.last[column] == time for column, time in self._unheard.items())
        return min(values) == BAD and max(times) >= self.newest and not unheard

    @property
    def pace(self) -> float | None:
        """Seconds of waiting for a second of data: 1 live, near 0 in a backlog, None if it is too soon."""
        if not self._milestones:
            return None
        time, at = self._milestones[0]
        return (self.newest_at - at) / (self.newest - time) if self.newest > time else None

    def add(self, time: float, columns: Columns, values: Sequence[float], now: float) -> str | None:
        """Take values that are not NaN. Return the reason if they are discarded."""
        index = self._index(time)
        if index < self._front or self._overdue:
            lags = self.holdover.note(columns or range(self._width), time, self.newest)
            if self.released < index < self._front - 1 and not lags:
                self._filled_at = now
        if index <= self.released:
            return self._late(time, columns or range(self._width), values)
        step = self._open.get(index) or self._open_step(index, time, now)
        key = time
        row = step.rows.get(key)
        # Different values with one time are averaged, as in a history file, so each needs a row.
        while row is not None and _differ(row, columns, values):
            key = math.nextafter(key, math.inf)
            row = step.rows.get(key)
        if row is None:
            if step.count and key == time and self.cadence.repeats(time, columns):  # its row has been folded
                return "duplicate"
            if len(step.rows) >= ROWS_TO_FOLD:
                self._fold(step, ROWS_KEPT)
            self._rows += 1
            if time > self.newest:
                self.newest = time
                self.newest_at = now
            if columns is None and time > self.cadence.last[0] and not self._carried:
                step.rows[key] = list(values)
                if missing := self.cadence.note_all(time):
                    self._expect(missing, now)
                return None
            row = step.rows[key] = [math.nan] * self._width
        reason: str | None = "duplicate"
        for column, value in zip(columns or range(self._width), values):  # noqa: B905 (it is slow)
            if row[column] != value:
                row[column] = value
                reason = None
                if time <= self.cadence.last[column]:
                    self._wary_until = self._front + WARY_STEPS
                elif missing := self.cadence.note(column, time):
                    self._expect(missing, now)
                if column in self._carried and self._index(self._carried[column][0]) >= index:
                    del self._carried[column]
        return reason

    def end(self, columns: Columns) -> None:
        """Stop holding these columns. Word of a death has no time that could be trusted to place it."""
        self.holdover.end(columns or range(self._width), self.newest)
        for column in columns or range(self._width):
            self._unheard.pop(column, None)

    def interrupt(self, columns: Sequence[int]) -> None:
        """Messages may have been missed, so these columns are unknown until they are heard again."""
        self.holdover.end(columns, self.newest)
        self._unheard = {column: self.cadence.last[column] for column in columns}

    def restate(self, time: float, columns: Columns, values: Sequence[float], now: float) -> bool:
        """Whether a repeated sample is the first word of its columns since a break, and so still stands."""
        if not self._unheard:
            return False
        pairs = zip(columns or range(self._width), values, strict=True)
        said = [(c, value) for c, value in pairs if self._unheard.get(c) == time == self.cadence.last[c]]
        if not said:
            return False
        index = max(self._front, self.released + 1)
        time = max(self.newest, self._grid.start(index + 0.001))
        step = self._open.get(index) or self._open_step(index, time, now)
        step.holed = True  # so that it waits for its end, and for the other columns
        if time not in step.rows:
            step.rows[time] = [math.nan] * self._width
            self._rows += 1
        for column, value in said:
            step.rows[time][column] = value
            del self._unheard[column]
            self._carried.pop(column, None)
        self._resumed_at = max(self._resumed_at, now + GRACE - RESTART_SECONDS)
        return True

    def last_values(self) -> dict[int, float]:
        """Each column's latest value among those that are not yet released."""
        rows = [row for step in self._open.values() for row in step.rows.items()]
        words = [(time, column, value) for time, row in rows for column, value in enumerate(row)]
        words += [(time, column, value) for column, (time, value) in self._carried.items()]
        return {column: value for _, column, value in sorted(words, key=itemgetter(0)) if value == value}

    def ended_with(self, samples: Iterable[tuple[float, Columns, Sequence[float]]]) -> bool:
        """Whether these repeat the newest row released. Just after a restart, any may."""
        last, row = self._last_row
        differing = [_differ(row, columns, values) for time, columns, values in samples if time == last]
        return not row or (bool(differing) and not any(differing))

    def release(self, now: float, wall: float, keep: int | None = None) -> tuple[Floats, Floats] | None:
        """The steps that are whole. With `keep`, no more than that many stay open, and they are folded."""
        order = sorted(self._open)
        if self._reordered:
            self._date_by_later_steps(order)
        forced = 0 if keep is None else len(order) - keep
        due = self._due() if order else math.inf
        steps = []
        self.wake = math.inf
        for position, index in enumerate(order):
            step = self._open[index]
            end = self._grid.start(index + 1)
            lacks_samples = due < end
            if lacks_samples or step.holed or index <= self._wary_until or not self._grid.regular:
                deadline = self._deadline(step, end, wall)
                if lacks_samples:
                    deadline = max(deadline, self._backfill_deadline(index, step, end))
                if now < deadline and position >= forced:
                    self.wake = deadline
                    break
                if self._grid.regular and lacks_samples:
                    self.cadence.give_up(end, end - SILENT_STEPS * self._grid.period)
                    due = self._due()
            del self._open[index]
            self.released = index
            self._rows -= len(step.rows)
            if step.holed:
                self._missed = index
            if step.rows:
                steps.append(step)
        if keep:
            for step in self._open.values():
                self._fold(step, 1)
        if not steps:
            return None
        self._last_row = max(steps[-1].rows.items())
        times, values = merge(self._grid, steps, self._width)
        if self._carried or self._overdue:
            self.holdover.apply(times, values)
        return times, values

    def _date_by_later_steps(self, order: list[float]) -> None:
        """No step waits longer than those after it, or a trickle of old steps would hold them up for ever."""
        self._reordered = False
        passed_at = math.inf
        for index in reversed(order):
            passed_at = min(passed_at, self._open[index].passed_at)
            self._open[index].passed_at = passed_at

    def save(self) -> SavedBuffer:
        return SavedBuffer(self.released, self.newest, self.grace, self.cadence, self._open, self._carried)

    def restore(self, saved: SavedBuffer, newest_at: float, now: float) -> None:
        self.released = saved.released
        self.newest = saved.newest
        self.newest_at = newest_at
        self._open = saved.open
        self._resumed_at = now
        self._carried.update(saved.carried)
        self.grace = saved.allowance
        self.cadence = saved.cadence
        self._front = max(self._open, default=self.released)
        self._rows = sum(len(step.rows) for step in self._open.values())
        for index, step in self._open.items():
            step.passed_at = math.inf if index == self._front else now + RESTART_SECONDS

    def _open_step(self, index: float, time: float, now: float) -> OpenStep:
        step = self._open[index] = OpenStep()
        if index < self._front:
            step.passed_at = now
            self._reordered = True
            return step
        if previous := self._open.get(self._front):
            previous.passed_at = now
        self._front = index
        self._resumed_at = -math.inf
        self._milestones.append((time, now))
        return step

    def _expect(self, missing: float, now: float) -> None:
        """A sample of this time seems to be missing, so its step waits for it."""
        if (index := self._index(missing)) > self.released:
            (self._open.get(index) or self._open_step(index, missing, now)).holed = True

    def _late(self, time: float, columns: Sequence[int], values: Sequence[float]) -> str:
        """Take what is still of use from a sample whose step is released, and say why it is dropped."""
        last = self.cadence.last
        adds_to_last_row = time == self._last_row[0] and _differ(self._last_row[1], columns, values)
        if not adds_to_last_row and self.cadence.repeats(time, columns):
            return "duplicate"
        # A redelivered sample, or one from another time, is no reason to wait longer.
        worth_waiting = adds_to_last_row or abs(self._index(time) - self._missed) <= 1
        for column, value in zip(columns, values, strict=True):
            if time > last[column]:
                self.cadence.note(column, time)
                self.holdover.carry(column, time, value, self.released + 1 - self._index(time))
                worth_waiting = worth_waiting or self.newest - time <= LONGEST_GRACE + self._grid.period
        if worth_waiting and self.released > self._learned_at:
            if self.released <= self._wary_until or not self._grid.regular:  # so waiting did not suffice
                self.grace = min(2 * self.grace, LONGEST_GRACE)
            self._wary_until = self.released + WARY_STEPS
            self._learned_at = self.released
        return "late"

    def _due(self) -> float:
        """When the next sample of any column is due. A changes-only one may come in any step."""
        due = self.cadence.soonest()
        if endless := self.holdover.endless:
            return min(due, min(map(self.cadence.last.__getitem__, endless)) + self._grid.period)
        return due

    def _deadline(self, step: OpenStep, end: float, wall: float) -> float:
        """When to stop waiting for stragglers."""
        if step.passed_at < math.inf:
            return step.passed_at + self.grace
        left = end - self.newest
        if end < wall and self.grace:  # old data, which may come far faster than it was made
            left = min(left, UNKNOWN_PACE_SECONDS if self.pace is None else 2 * self.pace * left)
        return max(self.newest_at + left + 2 * self.grace, self._resumed_at + RESTART_SECONDS)

    def _backfill_deadline(self, index: float, step: OpenStep, end: float) -> float:
        """When to stop waiting for the other sensors of an upload. Minus infinity if this is none."""
        passed_at = min(step.passed_at, self.newest_at)
        ahead_of_real_time = self.newest - end - (self.newest_at - passed_at)
        if ahead_of_real_time > max(self._grid.period, 2 * GRACE):
            self._backfill = self._front
        if index > self._backfill:
            return -math.inf
        heard = sum(last >= end - self._grid.period for last in self.cadence.last)
        if self._filled_at < passed_at and heard > self._width / 2:  # it comes row by row
            return passed_at + 2 * GRACE
        return min(max(passed_at, self._filled_at) + BACKFILL_PAUSE, passed_at + BACKFILL_SECONDS)

    def _fold(self, step: OpenStep, kept: int) -> None:
        self._rows -= len(step.rows)
        step.fold(kept)
        self._rows += len(step.rows)


def _differ(row: Sequence[float], columns: Columns, values: Sequence[float]) -> bool:
    """Whether the row has another value for any of these columns."""
    for column, value in zip(columns or range(len(row)), values):  # noqa: B905 (it is slow)
        if value != row[column] == row[column]:
            return True
    return False
