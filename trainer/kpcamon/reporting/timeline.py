"""One axis for all the runs of a history."""

from collections.abc import Sequence

import numpy as np

from kpcamon.history.reader import Run
from kpcamon.text.wording import count, duration, moment
from kpcamon_agent.core.arrays import Floats, Ints


class Timeline:
    """Gives each step a place, in seconds.

    Runs that follow one another in time stand on the `calendar`, where a place is the time itself. Runs
    that overlap, lie far apart or have no times stand side by side, in the order given.
    """

    def __init__(self, runs: Sequence[Run], timed: bool, period: float) -> None:
        self.names, self.timed, self.period = [run.name for run in runs], timed, period
        self.firsts, lasts = np.array([run.times[[0, -1]] for run in runs]).T
        lengths, order = lasts - self.firsts + period, np.argsort(self.firsts)
        apart = (self.firsts[order][1:] > lasts[order][:-1]).all()
        self.calendar = bool(timed and apart and 2 * lengths.sum() > lasts.max() - self.firsts.min())
        room = lengths + max(period, 0.02 * lengths.mean())
        self.starts = self.firsts if self.calendar else np.cumsum(room) - room
        self.ends = self.starts + lengths - period
        self._order = np.argsort(self.starts)
        self.span = float(self.ends.max() - self.starts.min()) + period

    @property
    def side_by_side(self) -> bool:
        return not self.calendar and len(self.names) > 1

    def place(self, run: int, times: Floats) -> Floats:
        places: Floats = times - self.firsts[run] + self.starts[run]
        return places

    def locate(self, places: Floats) -> tuple[Ints, Floats]:
        """The run and the time of each place."""
        before = np.searchsorted(self.starts[self._order], places, side="right") - 1
        runs = self._order[np.maximum(before, 0)]
        return runs, places - self.starts[runs] + self.firsts[runs]

    def when(self, time: float) -> str:
        return moment(time) if self.timed else f"row {time / self.period + 1:,.0f}"

    def at(self, place: float) -> str:
        """A place in words, with its run where the time alone does not tell."""
        runs, times = self.locate(np.array([place]))
        return self.when(times[0]) + (f" in run {self.names[runs[0]]}" if self.side_by_side else "")

    def length(self, seconds: float) -> str:
        return duration(seconds) if self.timed else count(round(seconds / self.period), "row")
