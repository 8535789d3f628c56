"""What is known of one machine apart from its readings: its log, and the model that came before."""

import numpy as np
from msgspec.structs import replace

from kpcamon.history.events import CHANGE, NORMAL, OVERHAUL, Event
from kpcamon.history.names import key
from kpcamon.training.dataset.baselines import EXPECTED
from kpcamon.training.dataset.cleaning import FEW_SENSORS
from kpcamon.training.dataset.offsets import FEWEST_STEPS
from kpcamon.training.dataset.shapes import scatter, wander
from kpcamon.training.summary import accepted_changes, first_baseline
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.fitting.behaviour import thinned

_MOST_ROWS = 1500
_MOST_ROUNDS = 8


class Known:
    """`names` are those of the history's columns. What was accepted for `previous` joins the log."""

    def __init__(self, events: list[Event], previous: Model | None, names: list[str]) -> None:
        self.names = names
        self.previous = previous
        self._columns = {key(name): column for column, name in enumerate(names)}
        self._accepted = accepted_changes(previous) if previous else []
        self.events = list(events)
        for change in self._accepted:
            if change.kind != "offset":
                self.events.append(Event(change.start, NORMAL, change.end, ()))
                continue
            for sensor in filter(lambda name: key(name) in self._columns, change.moved):
                self.events.append(Event(change.start, CHANGE, change.start, (), sensor=sensor))
                self.events.append(Event(change.start, NORMAL, change.end, (), sensor=sensor))
        self._named = [self._columns.get(key(event.sensor)) for event in self.events]
        self.until = np.inf  # the previous model stands at the level of this time
        self.alarming = np.full(len(names), np.inf)  # (C,): the least shift at which it raises the alarm
        self.wearing: set[str] = set()  # the sensors that it found to drift
        if previous:
            self.until = max([previous.summary.get("end", 0.0), *(each.end for each in self._accepted)])
            self.alarming = self._in_our_order(previous.detector.smallest_shifts, np.inf)
            self.wearing = {drift["sensor"] for drift in previous.summary.get("drifts", [])}

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def about(self, column: int, *kinds: str) -> list[Event]:
        """The rows of these kinds that name this column, or name none."""
        rows = zip(self.events, self._named, strict=True)
        return [event for event, named in rows if event.kind in kinds and named in (column, None)]

    def cause(self, column: int, time: float) -> Event:
        """Of a step that the log has."""
        return min(self.about(column, CHANGE, OVERHAUL), key=lambda event: abs(event.time - time))

    def normal(self, times: Floats) -> Bools:
        """Which of these times, in order, a person has called healthy."""
        normal = np.zeros(len(times), dtype=bool)
        for event in self.of_kind(NORMAL):
            normal[np.searchsorted(times, event.time) : np.searchsorted(times, event.end, "right")] = True
        return normal

    def accepted_offsets(self, after: float) -> list[tuple[int, float, float]]:
        """The column, time and size of each."""
        return [
            (self._columns[key(name)], change.start, size)
            for change in self._accepted
            if change.kind == "offset" and change.start > after
            for name, size in change.moved.items()
            if key(name) in self._columns
        ]

    def began_before(self, time: float) -> bool:
        """Whether the previous model holds a healthy baseline of this very machine from before that time."""
        if not self.previous or (self.previous.summary.get("machines", 1) > 1 and not self.previous.changes):
            return False
        return first_baseline(self.previous) < time

    def distances(self, values: Floats) -> Floats:
        """(C,): the steady offsets of running steps (n, C) from the previous model. Most columns have none.

        A history that begins after the wear did cannot show that wear. The previous model can, because it
        stands at the first healthy level itself.
        """
        assert self.previous
        behaviour = self.previous.detector.behaviour
        some = thinned(values, _MOST_ROWS)
        ours = [self._columns.get(key(name)) for name in self.previous.column_names]
        missing = np.full(len(some), np.nan)
        rows = np.column_stack([missing if column is None else some[:, column] for column in ours])
        # In loads and seasons that the previous model never saw, its errors say nothing of wear.
        outside = (rows < behaviour.low) | (rows > behaviour.high)
        new_inputs = outside[:, np.isin(behaviour.roles, ("input", "setting"))].any(axis=1)
        familiar = rows[~new_inputs & (outside[:, behaviour.watched].sum(axis=1) <= FEW_SENSORS)]
        watched = np.flatnonzero(behaviour.watched & np.isfinite(rows[0]))
        return self._in_our_order(_offsets(self.previous, familiar, watched), 0.0)

    def _in_our_order(self, amounts: Floats, otherwise: float) -> Floats:
        """From the previous model's columns to the history's."""
        assert self.previous
        by_name = dict(zip(self.previous.column_names, amounts.tolist(), strict=True))
        return np.array([by_name.get(name, otherwise) for name in self.names])


def _offsets(model: Model, rows: Floats, watched: Ints) -> Floats:
    """One offset upsets what is expected of the other sensors, so the largest is taken off first."""
    offsets = np.zeros(rows.shape[1])
    for _ in range(_MOST_ROUNDS):
        errors = _errors(model, rows - offsets)[:, watched]
        if len(errors) < 3 * FEWEST_STEPS:
            break
        middles = np.median(errors, axis=0)
        wandering = np.array([wander(each) for each in errors.T])
        noise = np.array([scatter(each) for each in errors.T]) + 1e-30
        # An offset that is missed would add up over many retrainings, so a steady sensor has a lower bar.
        clear = np.abs(middles) > wandering * np.where(wandering < noise / 2, EXPECTED / 2, EXPECTED)
        if not clear.any():
            break
        largest = (np.abs(middles) / noise * clear).argmax()
        offsets[watched[largest]] += middles[largest]
    return offsets


def _errors(model: Model, rows: Floats) -> Floats:
    """Each reading less its expected value, in the rows that the model scores."""
    if not len(rows):
        return rows
    monitor = Monitor(replace(model, predictor=None, modes=None))
    times = model.grid.period * np.arange(len(rows), dtype=float)
    scores = monitor.advance(np.array([monitor.open()]), times[:, None], rows[:, None])
    errors: Floats = (scores.value - scores.expected)[scores.state == SCORING]
    return errors
