"""Two models on one history. Their steps may differ, so what each says is spread over the history's rows."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon.history.reader import Chunk, History
from kpcamon.text.wording import count, duration, moment
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.errors import InputError

LATEST_ROWS = 1000  # that stand for the machine as it now is
_FEWEST_ROWS = 30  # for a median that noise does not move


class Rows:
    """The rows of all runs, one run after another. Without times, lengths are counted in rows."""

    def __init__(self, history: History, longest_gap: float) -> None:
        self.timed = history.timed
        self.run_names = [run.name for run in history.runs]
        sizes = [len(run.times) for run in history.runs]
        self.firsts = np.cumsum([0, *sizes])
        self.run = np.repeat(np.arange(len(sizes)), sizes)
        self.times = np.concatenate(
            [run.times if self.timed else np.arange(len(run.times)) for run in history.runs]
        )
        self.longest_gap = longest_gap if self.timed else 5
        gaps = np.append(np.diff(self.times), np.inf)
        follows = (gaps > 0) & (gaps <= self.longest_gap)
        usual = np.median(gaps[follows]) if follows.any() else 1.0
        self.lengths: Floats = np.where(follows, gaps, usual)

    def __len__(self) -> int:
        return len(self.times)

    def between(self, run: int, start: float, end: float) -> slice:
        """A run's rows from one time to another, both included."""
        first, last = self.firsts[run : run + 2]
        times = self.times[first:last]
        return slice(first + np.searchsorted(times, start), first + np.searchsorted(times, end, side="right"))

    def stretches(self, holds: Bools) -> list[slice]:
        """Where something holds. Stretches that are no further apart than the longest gap are one."""
        rows = np.flatnonzero(holds)
        if not len(rows):
            return []
        far = (np.diff(rows) > 1) & (np.diff(self.times[rows]) > self.longest_gap)
        breaks = np.flatnonzero(far | (np.diff(self.run[rows]) != 0))
        starts, lasts = rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)]
        return [slice(start, last + 1) for start, last in zip(starts.tolist(), lasts.tolist(), strict=True)]

    def length(self, holds: Bools, within: slice = slice(None)) -> float:
        return float(self.lengths[within][holds[within]].sum())

    def length_words(self, length: float) -> str:
        return duration(length) if self.timed else count(length, "row")

    def row_words(self, row: int) -> str:
        words = moment(self.times[row]) if self.timed else f"row {self.times[row] + 1}"
        return f"{words} in {self.run_names[self.run[row]]}" if len(set(self.run_names)) > 1 else words


class Side:
    """What one model made of each row."""

    def __init__(
        self, model: TrainedModel, history: History, rows: Rows, progress: Callable[[str], None]
    ) -> None:
        self.model = model
        self.history = _levelled(history, model)
        self.state = np.empty(len(rows), dtype=np.int8)
        self.alarm = np.empty(len(rows), dtype=bool)
        self.blamed: Ints = np.empty(len(rows), dtype=np.int64)  # the column
        self.shift = np.empty(len(rows))  # that column's reading less its expected value
        self.labels = np.full(len(rows), "", dtype=object)
        latest = min(len(rows), LATEST_ROWS)
        self.latest_residuals = np.empty((latest, len(model.core.columns)))  # NaN where not measured
        self._score(rows, progress)
        self.scored: Bools = self.state == SCORING

    def _score(self, rows: Rows, progress: Callable[[str], None]) -> None:
        core = self.model.core
        widths = [len(sensor.columns) for sensor in core.sensors]
        latest_from = len(rows) - len(self.latest_residuals)
        done = 0
        for chunk, scores in scored(core, self.history):
            # A step's time is that of its newest row.
            run_times = self.history.runs[chunk.run].times
            ends = rows.firsts[chunk.run] + np.searchsorted(run_times, chunk.times, side="right")
            own = np.arange(done, ends[-1])
            step = np.searchsorted(ends, own, side="right")
            measured = scores.window[:, 0, None] & ~scores.estimated[:, 0].repeat(widths, axis=1)
            residuals = np.where(measured, scores.value[:, 0], np.nan) - scores.expected[:, 0]
            self.state[own] = scores.state[step, 0]
            self.alarm[own] = scores.alarm[step, 0]
            self.blamed[own] = scores.blame[:, 0].argmax(axis=1)[step]
            self.shift[own] = residuals[step, self.blamed[own]]
            latest = own >= latest_from
            self.latest_residuals[own[latest] - latest_from] = residuals[step[latest]]
            if chunk.labels is not None:
                self.labels[own] = chunk.labels[step]
            done = int(ends[-1])
            progress(f"Scored {done:,} of {len(rows):,} rows with model {self.model.id}")

    def blame(self, within: slice = slice(None)) -> list[tuple[int, float]]:
        """Columns with their shares of the rows in alarm, largest first."""
        blamed = self.blamed[within][self.alarm[within] & self.scored[within]]
        columns, counts = np.unique(blamed, return_counts=True)
        return [(int(columns[each]), counts[each] / len(blamed)) for each in np.argsort(-counts)]


class KnownStep(NamedTuple):
    time: float
    moved: dict[str, float]  # by column: the level after less the level before
    machine: str = ""


def known_steps(model: TrainedModel) -> list[KnownStep]:
    """The harmless steps that a model has taken in. It describes the machine as it was after all of them."""
    summary = model.summary
    steps = [KnownStep(each.time, each.moved, each.machine) for each in summary.overhauls if each.moved]
    steps += [KnownStep(each.time, {each.sensor: each.size}, each.machine) for each in summary.lasting_steps]
    steps += [KnownStep(each.start, each.moved) for each in model.core.changes if each.kind == "offset"]
    return steps


def _levelled(history: History, model: TrainedModel) -> History:
    """The history with the rows from before each known step moved to today's level."""
    steps, names = known_steps(model), model.core.column_names
    if not (steps and history.timed):
        return history

    def chunks(*args: Any, **keywords: Any) -> Iterator[Chunk]:
        for chunk in history.chunks(*args, **keywords):
            for step in steps:
                if step.machine in ("", history.runs[chunk.run].name):
                    chunk.values[chunk.times < step.time] += [step.moved.get(name, 0.0) for name in names]
            yield chunk

    levelled = copy.copy(history)
    levelled.chunks = chunks  # type: ignore[method-assign]
    return levelled


class Sides(NamedTuple):
    rows: Rows
    current: Side
    new: Side

    def moves(self) -> dict[str, float]:
        """By column: how much higher a reading the new model expects than the current one, of late.

        Rows that both take for a fault are left out, since there each is guessing.
        """
        before, after = (
            dict(zip(side.model.core.column_names, side.latest_residuals.T, strict=True))
            for side in (self.current, self.new)
        )
        sound = ~(self.current.alarm & self.new.alarm)[-LATEST_ROWS:]
        moves = {}
        for column in before.keys() & after.keys():
            gaps = (before[column] - after[column])[sound]
            if np.isfinite(gaps).sum() >= _FEWEST_ROWS:
                moves[column] = float(np.nanmedian(gaps))
        return moves


def score_both(
    current: TrainedModel,
    new: TrainedModel,
    sources: Sequence[Any],
    layout: Layout,
    progress: Callable[[str], None] = lambda _: None,
    excerpt: Callable[[History], History] = lambda history: history,
) -> Sides:
    def opened(model: TrainedModel, role: str) -> History:
        progress(f"Reading the history for the {role} model")
        try:
            return excerpt(open_for(model.core, sources, layout))
        except InputError as error:
            raise InputError(f"with the {role} model: {error}") from None

    history = opened(current, "current")
    rows = Rows(history, max(current.core.longest_gap, new.core.longest_gap))
    before = Side(current, history, rows, progress)
    history = opened(new, "new")
    if [len(run.times) for run in history.runs] != np.diff(rows.firsts).tolist():
        raise InputError("the history changed while it was being read: compare on a copy of it")
    return Sides(rows, before, Side(new, history, rows, progress))
