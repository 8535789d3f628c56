"""Sets of time, on one axis for all the runs of a history."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kpcamon.history.reader import History
from kpcamon.text.wording import count, duration, moment
from kpcamon_agent.core.arrays import Bools, Floats


class Spans:
    """The union of spans, each from its start until just before its end."""

    def __init__(self, spans: Any) -> None:
        starts, ends = np.sort(np.reshape(spans, (-1, 2)).astype(float), axis=0).T
        apart = np.flatnonzero(starts[1:] > ends[:-1])
        joined = np.column_stack(
            [np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:])]
        )
        self.pairs: Floats = joined[joined[:, 1] > joined[:, 0]]
        self._before = np.append(0.0, np.diff(self.pairs).cumsum()).repeat(2)[1:-1]

    def __iter__(self) -> Iterator[tuple[float, float]]:
        return map(tuple, self.pairs.tolist())

    def __and__(self, other: "Spans") -> "Spans":
        return self._combined(other, np.logical_and)

    def __sub__(self, other: "Spans") -> "Spans":
        return self._combined(other, np.greater)

    def _combined(self, other: "Spans", rule: Callable[[Bools, Bools], Bools]) -> "Spans":
        edges = np.union1d(self.pairs, other.pairs)
        pieces = np.column_stack([edges[:-1], edges[1:]])
        return Spans(pieces[rule(self.holds(edges[:-1]), other.holds(edges[:-1]))])

    def holds(self, places: Floats) -> Bools:
        inside: Bools = np.searchsorted(self.pairs.ravel(), places, side="right") % 2 == 1
        return inside

    @property
    def total(self) -> float:
        return float(self._before[-1]) if len(self.pairs) else 0.0

    def within(self, start: float, end: float) -> float:
        """How much of it lies between two places."""
        if not len(self.pairs):
            return 0.0
        return float(np.diff(np.interp([start, end], self.pairs.ravel(), self._before))[0])

    def last(self, length: float) -> "Spans":
        if length >= self.total:
            return self
        return self - Spans(
            [self.pairs[0, 0], np.interp(self.total - length, self._before, self.pairs.ravel())]
        )


class Axis:
    """Places for the times of all runs, one run after another: in seconds, or in rows if there are no times.

    A history with no times has one row for each step of whichever model opened it. Here that is the first.
    """

    def __init__(self, history: History, periods: list[float], longest_gaps: list[float]) -> None:
        self.timed, self.run_names = history.timed, [run.name for run in history.runs]
        self.rows = sum(len(run.times) for run in history.runs)
        steps = [self.length(each, each) for each in periods]
        self.step = max(steps)
        # Alarms that are no further apart than this belong together.
        self.slack = max(map(self.length, longest_gaps, periods))
        edges = self.length(np.array([run.times[[0, -1]] for run in history.runs]), periods[0])
        self._origins, lengths = edges[:, 0], edges[:, 1] - edges[:, 0] + min(steps)
        self._firsts = np.append(0.0, np.cumsum(lengths + 2 * (self.slack + self.step))[:-1])
        self.runs = Spans(np.column_stack([self._firsts, self._firsts + lengths]))

    def length(self, seconds: Any, period: float) -> Any:
        return seconds if self.timed else np.rint(seconds / period)

    def place(self, run: int, times: Any, period: float) -> Any:
        return self.length(times, period) - self._origins[run] + self._firsts[run]

    def run_of(self, place: float) -> int:
        return int(np.searchsorted(self._firsts, place, side="right")) - 1

    def span_words(self, length: float) -> str:
        return duration(length) if self.timed else count(length, "row")

    def place_words(self, place: float) -> str:
        run = self.run_of(place)
        time = float(place - self._firsts[run] + self._origins[run])
        name = f" in {self.run_names[run]}" * (len(self.run_names) > 1)
        return (moment(time) if self.timed else f"row {time + 1:.0f}") + name
