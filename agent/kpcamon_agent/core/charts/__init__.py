"""Control charts. Each judges every column by itself, so the columns of many models can share a call."""

from typing import NamedTuple, Protocol

from kpcamon_agent.core.arrays import Bools, Floats, Start, State


class Averages(NamedTuple):
    """What a chart of a residual has averaged, in deviations. Each is (T, B, C)."""

    fast: Floats
    slow: Floats
    baseline: Floats
    excess: Floats  # the fast average alone over its limit, and 0 within the baseline's span
    wear: Floats  # the slow average alone over its limit, which is smooth enough to show a trend


class Charted(NamedTuple):
    ratios: Floats  # (T, B, C): 1 at the limit, and negative where the reading is too low
    averages: Averages | None = None


class Chart(Protocol):
    def start(self) -> Start:
        """The state of a new stream."""

    def advance(self, state: State, series: Floats, judged: Bools) -> Charted:
        """Follow a series (T, B, C). A step that is not `judged` leaves the state as it was."""
