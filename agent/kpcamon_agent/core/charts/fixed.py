"""Limits that a person has set on a reading, such as a maker's or a standard's. No training moves them."""

from collections.abc import Sequence

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start, State
from kpcamon_agent.core.charts import Charted
from kpcamon_agent.core.scores import NO_LIMIT


class FixedLimit(Part, frozen=True):
    """The running machine must keep this column below the value, or else above it."""

    column: int
    value: float
    below: bool

    def written(self, names: list[str]) -> str:
        """As `--limit` takes it."""
        return f"{names[self.column]} {'<' if self.below else '>'} {self.value:g}"


class FixedLimitChart(Part, frozen=True):
    """Its ratio is 0 within the limits. Beyond one it starts at 1, and grows by 1 for each `scale`."""

    lowest: Floats  # (C,), infinite where there is no limit
    highest: Floats
    lower_numbers: Ints  # of each limit among the model's, or NO_LIMIT
    upper_numbers: Ints
    scale: Floats

    @classmethod
    def of(cls, limits: Sequence[FixedLimit], scale: Floats) -> "FixedLimitChart":
        values = np.outer([-np.inf, np.inf], np.ones(scale.size))
        numbers = np.full(values.shape, NO_LIMIT)
        for number, limit in enumerate(limits):
            values[int(limit.below), limit.column] = limit.value
            numbers[int(limit.below), limit.column] = number
        return cls(values[0], values[1], numbers[0], numbers[1], scale)

    def start(self) -> Start:
        return {}

    def advance(self, state: State, series: Floats, judged: Bools) -> Charted:
        """The series is the readings."""
        over = series - self.highest
        past = np.maximum(over, self.lowest - series)
        return Charted(np.where(judged & (past > 0), np.copysign(1 + past / self.scale, over), 0.0))

    def worst_broken(self, ratios: Floats) -> Ints:
        """(T, B): the number of the limit that is broken furthest, or NO_LIMIT."""
        numbers = np.select([ratios > 0, ratios < 0], [self.upper_numbers, self.lower_numbers], NO_LIMIT)
        worst = np.abs(ratios).argmax(axis=-1, keepdims=True)
        return np.take_along_axis(numbers, worst, axis=-1)[..., 0]
