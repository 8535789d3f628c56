"""Keeps a fixed number of points of any number of scored steps, with no peak lost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kpcamon.history.reader import Chunk, History
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, Scores

GROUPS = 4000  # the most across a control chart
POINTS, FEWEST_POINTS, MOST_CELLS = 2500, 250, 300_000  # of a sample; a wide model gets fewer points
NEAR = 40  # steps
MOST_LABELS = 1000


class Part(NamedTuple):
    """Some scored steps of one run, placed on the timeline."""

    chunk: Chunk
    scores: Scores
    places: Floats
    segments: Floats  # a number that rises at each hole, across which no line is drawn
    scoring: Bools
    estimated: Bools  # (T, C)


def count_steps(history: History, model: Model) -> int:
    return sum(1 + int(np.count_nonzero(np.diff(model.grid.index(run.times)))) for run in history.runs)


class Placer:
    """Turns the scores of one model into parts, in their order."""

    def __init__(self, model: Model, timeline: ChartTimeline) -> None:
        self._timeline = timeline
        self._longest_gap = model.longest_gap
        self._widths = [len(sensor.columns) for sensor in model.sensors]
        self._place = self._segment = 0.0

    def place(self, chunk: Chunk, scores: Scores) -> Part:
        places = self._timeline.place(chunk.run, chunk.times)
        scoring = scores.state[:, 0] == SCORING
        gap = np.diff(places, prepend=self._place) > self._longest_gap
        segments = self._segment + np.cumsum(gap | ~scoring)
        self._place, self._segment = places[-1], segments[-1]
        estimated = scores.estimated[:, 0].repeat(self._widths, axis=1)
        return Part(chunk, scores, places, segments, scoring, estimated)


class Peaks:
    """Cuts the steps into at most `most` equal groups, and keeps the row of each whose key is greatest."""

    def __init__(self, steps: int, most: int, width: int) -> None:
        self.stride = -(-steps // most)
        groups = -(-steps // self.stride)
        self._keys = np.full(groups, -np.inf)
        self._rows = np.empty((groups, width))
        self._seen = 0

    def add(self, keys: Floats, rows: Floats) -> None:
        """The next steps. One whose key is -inf is never kept, and of equal keys the first is."""
        groups = (self._seen + np.arange(len(keys))) // self.stride
        self._seen += len(keys)
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        greatest = np.maximum.reduceat(keys, starts)
        hits = np.flatnonzero(keys == greatest[groups - groups[0]])
        best = hits[np.searchsorted(hits, starts)]
        best = best[greatest > self._keys[groups[best]]]
        self._keys[groups[best]], self._rows[groups[best]] = keys[best], rows[best]

    @property
    def rows(self) -> Floats:
        return self._rows[self._keys > -np.inf]


class Means:
    """Each column's mean in equal parts of an axis. Where a part has marked steps, only those count."""

    def __init__(self, span: float, period: float, most: int, width: int) -> None:
        self.size = period * math.ceil(span / period / most)
        parts = math.ceil(span / self.size)
        self._sums, self._counts = np.zeros((2, 2, parts, width))  # of plain steps, and of marked ones

    def add(self, places: Floats, rows: Floats, marked: Bools) -> None:
        """What is NaN is left out."""
        parts = np.minimum((places / self.size + 1e-6).astype(np.int64), self._sums.shape[1] - 1)
        starts = np.flatnonzero(np.diff(2 * parts + marked, prepend=-1))
        at = (marked[starts].astype(np.int64), parts[starts])
        known = ~np.isnan(rows)
        np.add.at(self._sums, at, np.add.reduceat(np.where(known, rows, 0.0), starts))
        np.add.at(self._counts, at, np.add.reduceat(known, starts, dtype=np.float64))

    @property
    def marked(self) -> Bools:
        return np.array(self._counts[1].any(axis=1))

    @property
    def rows(self) -> Floats:
        plain, marked = self._sums / np.where(self._counts > 0, self._counts, np.nan)
        return np.array(np.where(self.marked[:, None], marked, plain))


class Sample:
    """Evenly spaced steps. Where there is an alarm between two of them, its worst step is taken instead.

    As many again are close-ups: every step near the latest starts and ends of alarms and warnings.
    """

    def __init__(self, steps: int, columns: Sequence[str]) -> None:
        """`columns` has the name of every column in the scores that will be added."""
        shapes = {name: list[int]() for name in ("place", "segment", "alarm", "target", "label")}
        shapes |= {"components": [3], "prediction": [3], "value": [len(columns)], "expected": [len(columns)]}
        self._type = np.dtype([(name, float, tuple(shape)) for name, shape in shapes.items()])
        self._width = sum(map(math.prod, shapes.values()))
        self._index = {name: index for index, name in enumerate(columns)}
        self._points = min(POINTS, max(FEWEST_POINTS, MOST_CELLS // len(columns)))
        self._peaks = Peaks(steps, self._points, self._width)
        self._close_ups = self._waiting = np.empty((0, self._width))  # the latter may prove to be near
        self._level = 0
        self._edge = -NEAR - 1  # the latest change of level, counted from `_waiting`
        self._labels: dict[str, int] = {}

    @property
    def thinned(self) -> bool:
        return self._peaks.stride > 1

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def table(self, close_ups: bool = False) -> np.ndarray:
        """In the order of their places. `label` indexes `labels`; what a step lacks is NaN."""
        rows = np.concatenate([self._peaks.rows, self._close_ups]) if close_ups else self._peaks.rows
        table = rows.view(self._type)[:, 0]
        return table[np.unique(table["place"], return_index=True)[1]]

    def add(self, part: Part) -> None:
        chunk, scores, scoring = part.chunk, part.scores, part.scoring
        columns = [self._index[name] for _, name in scores.columns[0]]
        rows = np.full((len(scoring), self._width), np.nan)
        table = rows.view(self._type)[:, 0]
        table["place"], table["segment"], table["alarm"] = part.places, part.segments, scores.alarm[:, 0]
        table["components"][:, : scores.components.shape[2]] = scores.components[:, 0]
        table["value"][:, columns] = np.where(part.estimated, np.nan, scores.value[:, 0])
        table["expected"][:, columns] = scores.expected[:, 0]
        if scores.prediction is not None:
            table["prediction"] = scores.prediction[:, 0]
        if chunk.target is not None:
            table["target"] = chunk.target
        if chunk.labels is not None:
            table["label"] = [self._number(label) for label in chunk.labels]
        keys = np.where(scores.alarm[:, 0], scores.severity[:, 0], 0.0)
        self._peaks.add(np.where(scoring, keys, -np.inf), rows)
        if self.thinned and scoring.any():
            self._add_close_ups(rows[scoring], np.where(scores.alarm, 2, scores.warning)[scoring, 0])

    def _add_close_ups(self, rows: Floats, levels: Ints) -> None:
        edges = len(self._waiting) + np.flatnonzero(np.diff(levels, prepend=self._level))
        edges = np.append(self._edge, edges)
        rows = np.concatenate([self._waiting, rows])
        steps = np.arange(len(rows))
        near = np.searchsorted(edges, steps - NEAR) < np.searchsorted(edges, steps + NEAR, side="right")
        if near.any():
            self._close_ups = np.concatenate([self._close_ups, rows[near]])[-self._points :]
        done = max(len(rows) - NEAR, steps[near].max(initial=-1) + 1)
        self._waiting = rows[done:]
        self._level = levels[-1]
        self._edge = edges[-1] - done

    def _number(self, label: str) -> float:
        if len(self._labels) < MOST_LABELS:
            self._labels.setdefault(label, len(self._labels))
        return self._labels.get(label, math.nan)
