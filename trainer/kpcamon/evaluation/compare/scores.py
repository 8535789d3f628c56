"""Two models on one history.

Their steps may differ, but the history's rows are the same for both, so that is where they are compared.
One model is scored after the other, and of its scores only four bytes a row are kept.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon.history.reader import History
from kpcamon.training.trained import TrainedModel, load
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.scores import SCORING, STATES
from kpcamon_agent.errors import InputError

NOBODY = -1
SAMPLE_ROWS = 1000
_FEWEST_ROWS = 30  # for a median that noise does not move


@dataclass
class Timeline:
    """The rows of all runs, one after another. With no time column, times and spans count rows."""

    timed: bool
    run_names: list[str]
    firsts: Ints  # each run's first row
    times: Floats
    spans: NDArray[np.float32]  # how long each row stands: until the next, but not across a gap
    slack: float  # silence that is no gap; alarms no further apart than this are one episode

    @property
    def total(self) -> float:
        return float(self.spans.sum(dtype=np.float64))

    def run_of(self, rows: Any) -> Any:
        return np.searchsorted(self.firsts, rows, side="right") - 1

    def during(self, chosen: Bools, rows: slice = slice(None)) -> float:
        return float(self.spans[rows].sum(where=chosen[rows], dtype=np.float64))


@dataclass
class Side:
    """What one model made of each row."""

    model: TrainedModel
    absent: tuple[str, ...]
    state: NDArray[np.uint8]  # of the step that the row is in
    alarm: Bools  # as the agent would show it at the row's time
    blamed: NDArray[np.int16]  # the sensor most to blame, or NOBODY
    steps: Counter[str]  # by state
    excess: Floats  # (rows of `_sample`, C): reading less expected reading; NaN where there is none

    def blame(self, timeline: Timeline, rows: slice = slice(None)) -> list[tuple[str, float]]:
        """Sensors with their shares of the time in alarm, largest first."""
        chosen = self.alarm[rows] & (self.blamed[rows] != NOBODY)
        spans = np.bincount(self.blamed[rows][chosen], timeline.spans[rows][chosen])
        order = np.argsort(-spans, kind="stable")[: np.count_nonzero(spans)]
        return [(self.model.core.sensors[i].name, float(spans[i] / spans.sum())) for i in order]


class Episode(NamedTuple):
    """Alarms of either model that overlap or nearly touch."""

    rows: slice
    current: float | None  # when that model first raises it, if it does
    new: float | None


@dataclass
class Comparison:
    timeline: Timeline
    current: Side
    new: Side

    def alarms(self, side: Side) -> Ints:
        """The first and the last row of each alarm, (n, 2). None goes on into another run."""
        joined = side.alarm[1:] & side.alarm[:-1]
        joined[self.timeline.firsts[1:] - 1] = False
        firsts, lasts = side.alarm.copy(), side.alarm.copy()
        firsts[1:] &= ~joined
        lasts[:-1] &= ~joined
        return np.column_stack([np.flatnonzero(firsts), np.flatnonzero(lasts)])

    def moves(self) -> dict[str, float]:
        """By column: how much higher a reading the new model expects than the current one.

        Rows that both take for a fault are left out, since there each is guessing.
        """
        sample = _sample(len(self.timeline.times))
        normal = ~(self.current.alarm[sample] & self.new.alarm[sample])
        before, after = (
            dict(zip(side.model.core.columns, side.excess[normal].T, strict=True))
            for side in (self.current, self.new)
        )
        gaps = {key[1]: before[key] - after[key] for key in before if key in after}
        known = {column: gap[~np.isnan(gap)] for column, gap in gaps.items()}
        return {column: float(np.median(gap)) for column, gap in known.items() if len(gap) >= _FEWEST_ROWS}

    def episodes(self) -> Iterator[Episode]:
        times, run_of = self.timeline.times, self.timeline.run_of
        current, new = self.alarms(self.current), self.alarms(self.new)
        alarms = np.concatenate([current, new])
        if not len(alarms):
            return
        order = np.argsort(alarms[:, 0], kind="stable")
        firsts, reach, is_new = (
            alarms[order, 0],
            np.maximum.accumulate(alarms[order, 1]),
            order >= len(current),
        )
        apart = times[firsts[1:]] - times[reach[:-1]] > self.timeline.slack
        apart |= run_of(firsts[1:]) != run_of(reach[:-1])
        for group in np.split(np.arange(len(alarms)), np.flatnonzero(apart) + 1):
            raised = firsts[group][~is_new[group]], firsts[group][is_new[group]]
            rows = slice(int(firsts[group[0]]), int(reach[group[-1]]) + 1)
            yield Episode(rows, *(float(times[some[0]]) if len(some) else None for some in raised))


def compare(
    current: Path,
    new: Path,
    sources: Sequence[Any],
    layout: Layout,
    progress: Callable[[str], None] = lambda _: None,
) -> Comparison:
    models = load(current), load(new)

    def opened(model: TrainedModel, path: Path) -> History:
        progress(f"Reading the history for {path}")
        try:
            return open_for(model.core, sources, layout)
        except InputError as error:
            raise InputError(f"with {path}: {error}") from None

    before = _score(models[0], opened(models[0], current), progress)
    history = opened(models[1], new)
    after = _score(models[1], history, progress)
    if len(before.state) != len(after.state):
        raise InputError("the history changed while it was being read: compare on a copy of it")
    return Comparison(_timeline(history, *models), before, after)


def _sample(rows: int) -> Ints:
    return np.linspace(0, rows - 1, min(rows, SAMPLE_ROWS)).round().astype(np.int64)


def _firsts(history: History) -> Ints:
    return np.cumsum([0, *(len(run.times) for run in history.runs)])


def _score(model: TrainedModel, history: History, progress: Callable[[str], None]) -> Side:
    core, firsts = model.core, _firsts(history)
    state, blamed = np.empty(firsts[-1], np.uint8), np.empty(firsts[-1], np.int16)
    alarm = np.empty(firsts[-1], bool)
    sensor_of = np.repeat(np.arange(len(core.sensors)), [len(sensor.columns) for sensor in core.sensors])
    steps, sample = np.zeros(len(STATES), np.int64), _sample(len(state))
    excess = np.empty((len(sample), len(sensor_of)))
    done, in_alarm = 0, False
    for chunk, scores in scored(core, history):
        in_alarm = in_alarm and done != firsts[chunk.run]
        # A step's time is that of its newest row.
        ends = firsts[chunk.run] + np.searchsorted(history.runs[chunk.run].times, chunk.times, side="right")
        rows, sizes = slice(done, ends[-1]), np.diff(ends, prepend=done)
        scoring, alarms = scores.state[:, 0] == SCORING, scores.alarm[:, 0]
        state[rows] = np.repeat(scores.state[:, 0], sizes)
        blamed[rows] = np.repeat(
            np.where(scoring, sensor_of[scores.blame[:, 0].argmax(axis=1)], NOBODY), sizes
        )
        # Until a step ends, the alarm is that of the step before: a longer period is later to raise it.
        alarm[rows] = np.repeat(np.append(in_alarm, alarms[:-1]), sizes)
        alarm[ends - 1] = alarms
        sampled = slice(*np.searchsorted(sample, [rows.start, rows.stop]))
        at = np.searchsorted(ends, sample[sampled], side="right")
        measured = scoring[at, None] & ~scores.estimated[at, 0][:, sensor_of]
        excess[sampled] = np.where(measured, scores.value[at, 0], np.nan) - scores.expected[at, 0]
        steps += np.bincount(scores.state[:, 0], minlength=len(STATES))
        done, in_alarm = int(ends[-1]), bool(alarms[-1])
        progress(f"Scored {done:,} of {len(state):,} rows with model {model.id}")
    by_state = Counter(dict(zip(STATES, steps.tolist(), strict=True)))
    return Side(model, history.absent, state, alarm, blamed, by_state, excess)


def _timeline(history: History, current: TrainedModel, new: TrainedModel) -> Timeline:
    """`history` is the one opened for the new model, whose period spaces rows that have no times."""
    cores, firsts = (current.core, new.core), _firsts(history)
    times = np.concatenate([run.times for run in history.runs])
    step, slack = min(core.grid.period for core in cores), max(core.patience for core in cores)
    if not history.timed:
        np.rint(times / new.core.grid.period, out=times)
        step, slack = 1, max(core.patience / core.grid.period for core in cores)
    spans = np.empty(len(times), np.float32)
    np.subtract(times[1:], times[:-1], out=spans[:-1], casting="same_kind")
    spans[firsts[1:] - 1] = step
    spans[spans > slack] = step
    return Timeline(history.timed, [run.name for run in history.runs], firsts[:-1], times, spans, slack)
