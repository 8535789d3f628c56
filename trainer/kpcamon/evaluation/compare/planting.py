"""Shifts that are planted in the latest quiet stretch of a history, to see what a model would find."""

from functools import cache

import numpy as np

from kpcamon.evaluation.compare.sides import Side, Sides
from kpcamon.evaluation.compare.spans import Spans
from kpcamon.evaluation.episodes import ALARM
from kpcamon.history.stepping import stepped
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.monitor import Monitor

# The slow charts fill in about a hundred steps.
FEWEST_STEPS, MOST_STEPS = 100, 300
FOUND = 0.1  # of the steps, in an alarm that the shift caused
_ROWS = 2048


def quiet_stretch(sides: Sides) -> Spans:
    """The machine as it now is: the last steps that either model scored with no alarm for a good while."""
    enough, found = FEWEST_STEPS * sides.axis.step, []
    for side in sides.current, sides.new:
        for start, end in sides.axis.runs - side.spans(ALARM):
            found.append((min(side.scored.within(start, end), enough), end, start, side.scored))
    if not found:
        return Spans([])
    _, end, start, scored = max(found, key=lambda each: each[:2])
    return (scored & Spans([start, end])).last(MOST_STEPS * sides.axis.step)


class Testbed:
    """One model on one stretch, with the baselines that it had followed by then."""

    def __init__(self, side: Side, stretch: Spans) -> None:
        self._model = side.model.core
        self._monitor = Monitor(self._model, {sensor.name: sensor.hold for sensor in side.history.sensors})
        self._slots = np.array([self._monitor.open() for _ in range(3)])
        start = stretch.pairs[0, 0] if stretch.total else np.inf
        times, values = [np.empty(0)], [np.empty((0, len(self._model.columns)))]
        for chunk in stepped(side.history, self._model.grid, _ROWS):
            places = side.place(chunk.run, chunk.times)
            if chunk.run == side.axis.run_of(start):
                if (before := places < start).any():
                    self._monitor.advance(
                        self._slots[:1], chunk.times[before, None], chunk.values[before, None]
                    )
                times.append(chunk.times[stretch.holds(places)])
                values.append(chunk.values[stretch.holds(places)])
        self._times, self._values = np.concatenate(times), np.concatenate(values)
        self._memory = self._monitor.save(self._slots[0])
        self.finds = cache(self._finds)

    def _finds(self, column: str, size: float) -> bool:
        """Whether a lasting shift of that size raises the alarm, both upward and downward."""
        if column not in self._model.column_names or not len(self._times):
            return False
        values: Floats = np.repeat(self._values[:, None], 3, axis=1)
        values[..., self._model.column_names.index(column)] += [0, size, -size]
        for slot in self._slots:
            self._monitor.restore(slot, self._memory)
        alarm = self._monitor.advance(self._slots, np.repeat(self._times[:, None], 3, axis=1), values).alarm
        return bool(((alarm[:, 1:] & ~alarm[:, :1]).mean(axis=0) >= FOUND).all())

    def least_found(self, column: str, guess: float) -> float:
        """To within a fifth, searching down from twice the guess. That is the answer if nothing is found."""
        least = guess
        for size in guess * 1.2 ** np.arange(4, -20, -1):
            if not self.finds(column, size):
                break
            least = size
        return least
