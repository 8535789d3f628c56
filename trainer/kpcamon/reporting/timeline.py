"""One axis for all the runs of a history, and its times in words."""

import bisect
import itertools
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from kpcamon.history.reader import Run
from kpcamon.reporting.figure import Json
from kpcamon.text.wording import count, duration
from kpcamon_agent import times
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.resample.steps import Time

DAY = 86400
_EPOCH = datetime.fromtimestamp(0, UTC)


class ChartTimeline:
    """Gives each time of each run a place, in seconds from the left end.

    Runs that follow one another in time stand on the `calendar`. Runs that overlap, lie far apart or have
    no times stand side by side, in the order given. A run ends one period after its last step.
    """

    def __init__(self, runs: Sequence[Run], timed: bool, period: float, zone: str = "UTC") -> None:
        self.names = [run.name for run in runs]
        self.timed = timed
        self.period = period
        self._zone = times.zone(zone)
        self.firsts, lasts = np.array([run.times[[0, -1]] for run in runs]).T
        self.lengths = lasts - self.firsts + period
        order = np.argsort(self.firsts)
        apart = (self.firsts[order][1:] > lasts[order][:-1]).all()
        self.calendar = bool(timed and apart and 2 * self.lengths.sum() > lasts.max() - self.firsts.min())
        room = self.lengths + max(period, 0.02 * self.lengths.mean())
        self.starts = self.firsts - self.firsts.min() if self.calendar else np.cumsum(room) - room
        self.order = np.argsort(self.starts)
        self.span = float((self.starts + self.lengths).max())

    @property
    def side_by_side(self) -> bool:
        return not self.calendar and len(self.names) > 1

    @property
    def zone(self) -> str:
        return str(self._zone)

    def place(self, run: int, time: Time) -> Time:
        return time + float(self.starts[run] - self.firsts[run])

    def reach(self, run: int) -> tuple[float, float]:
        """The places between which a time of this run can stand."""
        start = float(self.starts[run])
        return (0.0, self.span) if self.calendar else (start, start + float(self.lengths[run]))

    def end_of(self, run: int) -> float:
        return float(self.firsts[run] + self.lengths[run])

    def runs_at(self, places: Floats) -> Ints:
        before = np.searchsorted(self.starts[self.order], places + self.period / 1000) - 1
        return self.order[np.maximum(before, 0)]

    def when(self, time: float) -> str:
        """For where the zone is named nearby."""
        return (
            f"{self._local(time):%Y-%m-%d %H:%M:%S}" if self.timed else f"row {time / self.period + 1:,.0f}"
        )

    def at(self, time: float) -> str:
        return f"{self.when(time)} {self._local(time):%Z}" if self.timed else self.when(time)

    def until(self, end: float) -> float:
        """The time by which to name an end: rows are named by the last that belongs."""
        return end if self.timed else end - self.period

    def between(self, start: float, end: float) -> str:
        same = not self.timed or self._local(start).tzname() == self._local(end).tzname()
        return f"from {self.when(start) if same else self.at(start)} to {self.at(self.until(end))}"

    def length(self, seconds: float) -> str:
        return duration(seconds) if self.timed else count(round(seconds / self.period), "row")

    def for_script(self) -> Json:
        """What the page needs to label any place, whatever the reader's own zone."""
        runs = zip(self.names, self.starts.tolist(), self.lengths.tolist(), self.firsts.tolist(), strict=True)
        return {
            "timed": self.timed,
            "calendar": self.calendar,
            "period": self.period,
            "span": self.span,
            "zone": self.zone,
            "offsets": self._offsets(),
            "runs": sorted(runs, key=lambda run: run[1]),
        }

    def _local(self, time: float) -> datetime:
        return (_EPOCH + timedelta(seconds=time)).astimezone(self._zone)

    def _offset(self, time: float) -> float:
        return (self._local(time).utcoffset() or timedelta()).total_seconds()

    def _offsets(self) -> list[tuple[float, float]]:
        """Each time from which the zone's clocks stand so many seconds ahead of UTC."""
        first, last = int(self.firsts.min()), int((self.firsts + self.lengths).max())
        found = [(float(first), self._offset(first))]
        for day, next_day in itertools.pairwise(range(first, last + DAY + 1, DAY) if self.timed else ()):
            if (offset := self._offset(next_day)) != found[-1][1]:
                second = bisect.bisect(range(day, next_day), False, key=lambda t: self._offset(t) == offset)
                found.append((day + second, offset))
        return found
