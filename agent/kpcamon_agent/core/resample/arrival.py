"""Times for the samples that a broker has queued, when their payloads have none.

They come all at once, so by their time of arrival they would be averaged into one step. They are held for a
moment instead, and then spread over the silence at the pace that the stream had before it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kpcamon_agent.core.resample.reorder import Columns

GATHER_SECONDS = 1.0
BACKLOG_BEGINS_WITHIN = 30.0  # seconds after the connection
ROWS_AVERAGED = 64  # for the stream's pace
ROWS_TO_KNOW = 3
OUTAGE_INTERVALS = 16  # a longer silence says nothing of the pace


class Arrival(NamedTuple):
    columns: Columns
    values: Sequence[float]
    wall: float


class _Row:
    """A row is the samples up to the first one that repeats a column."""

    __slots__ = ("columns",)

    def __init__(self) -> None:
        self.columns: set[int] | None = None  # None for all

    def begins_with(self, columns: Columns) -> bool:
        if columns is None or self.columns is None or not self.columns.isdisjoint(columns):
            self.columns = None if columns is None else set(columns)
            return True
        self.columns.update(columns)
        return False


class ArrivalClock:
    def __init__(self, period: float, width: int) -> None:
        self.interval = 0.0  # the mean seconds from one live row to the next, or 0 while that is unknown
        self.held: list[Arrival] = []
        self.wake = math.inf  # when those are to be given their times
        self._period = period
        self._width = width
        self._backlog_until = -math.inf
        self._row = _Row()
        self._row_began = -math.inf
        self._rows = 0

    def restore(self, interval: float) -> None:
        self.interval = interval
        self._rows = ROWS_AVERAGED if interval else 0

    def expect_backlog(self, now: float) -> None:
        self._backlog_until = now + BACKLOG_BEGINS_WITHIN
        self._row_began = -math.inf

    def holds(self, columns: Columns, values: Sequence[float], now: float, wall: float) -> bool:
        """Whether a sample may be from a backlog, and so is kept for `spread`. If not, it shows the pace."""
        if self.held or now <= self._backlog_until:
            self.held.append(Arrival(columns, values, wall))
            self.wake = min(self.wake, now + GATHER_SECONDS)
            return True
        if self._row.begins_with(columns):
            elapsed = now - self._row_began
            self._row_began = now
            if elapsed < OUTAGE_INTERVALS * max(self.interval, self._period):
                self._rows = min(self._rows + 1, ROWS_AVERAGED)
                self.interval += (elapsed - self.interval) / self._rows
        return False

    def spread(self, newest: float, now: float, final: bool) -> list[Arrival]:
        """The held samples, each with the time at which it would have come. The stream stands at `newest`."""
        rows = self._take_rows()
        came_steadily = rows[len(rows) // 2][0].wall - rows[0][0].wall > GATHER_SECONDS / 4
        if came_steadily and not self._knows_pace:  # it is live, and faster than the period
            return [sample for row in rows for sample in row]
        latest = rows[-1][-1].wall
        usual = self._usual_interval()
        interval = self._interval_within(usual, (latest - newest) / len(rows))
        live_rows = GATHER_SECONDS / usual + 1
        is_backlog = len(rows) > 2 * live_rows
        first = latest - (len(rows) - 1) * interval
        # A broker whose queue is full drops the newest messages, so any gap lies after the backlog.
        is_behind = is_backlog and -math.inf < newest < first - 2 * interval
        if is_behind:
            first = newest + interval
        if is_behind and not final:
            self._backlog_until = now + GATHER_SECONDS
            if sum(len(sample.values) for sample in rows[-1]) < self._width:  # the rest of it is on its way
                self.held = rows.pop()
                self.wake = now + GATHER_SECONDS
        return [sample._replace(wall=first + at * interval) for at, row in enumerate(rows) for sample in row]

    def _take_rows(self) -> list[list[Arrival]]:
        rows: list[list[Arrival]] = []
        row = _Row()
        for sample in self.held:
            if row.begins_with(sample.columns):
                rows.append([])
            rows[-1].append(sample)
        self.held = []
        self.wake = math.inf
        self._backlog_until = -math.inf
        return rows

    @property
    def _knows_pace(self) -> bool:
        return self._rows >= ROWS_TO_KNOW and self.interval > 0

    def _usual_interval(self) -> float:
        """A stream that comes about once a period is taken to come exactly so, which fills every step."""
        is_near_period = 0.8 < self.interval / self._period < 1.25
        return self.interval if self._knows_pace and not is_near_period else self._period

    def _interval_within(self, usual: float, room: float) -> float:
        """Rows move closer to fit the silence, unless far too many came for the pace that is known."""
        closest = min(usual, self._period) if self._knows_pace else 0.0
        return min(usual, room) if room > closest / 2 else closest
