"""The scored steps that stand for a history in the charts of readings and the scatter plots."""

import math

import numpy as np

from kpcamon.history.reader import Chunk
from kpcamon.reporting.thinning import Peaks
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.scores import SCORING, Scores

POINTS, FEWEST_POINTS, CELLS = 2500, 250, 300_000  # a wide model gets fewer points
NEAR = 40  # steps
MOST_LABELS = 1000


class Sample:
    """Evenly spaced steps. Where there is an alarm between two of them, its worst step is taken instead.

    As many again are close-ups: every step near the latest starts and ends of alarms and warnings.
    """

    def __init__(self, steps: int, columns: int) -> None:
        fields = [(name, ()) for name in ("place", "segment", "alarm", "target", "label")]
        fields += [("components", (3,)), ("prediction", (3,))]  # type: ignore[list-item]
        fields += [(name, (columns,)) for name in ("value", "expected")]  # type: ignore[misc]
        self._type = np.dtype([(name, float, shape) for name, shape in fields])
        self._width = sum(math.prod(shape) for _, shape in fields)
        self._points = min(POINTS, max(FEWEST_POINTS, CELLS // columns))
        self._peaks = Peaks(steps, self._points, self._width)
        self._close_ups = self._waiting = np.empty((0, self._width))  # the latter may prove to be near
        self._level, self._edge = 0, -NEAR - 1  # the latest change of level, counted from `_waiting`
        self._labels: dict[str, int] = {}

    @property
    def thinned(self) -> bool:
        return self._peaks.stride > 1

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def table(self, close_ups: bool = False) -> np.ndarray:
        """In the order of their places. `label` indexes `labels`; what a step lacks is NaN."""
        table = np.concatenate([self._peaks.rows, *[self._close_ups] * close_ups]).view(self._type)[:, 0]
        return table[np.unique(table["place"], return_index=True)[1]]

    def add(self, places: Floats, segments: Floats, chunk: Chunk, scores: Scores, estimated: Bools) -> None:
        rows = np.full((len(places), self._width), np.nan)
        table = rows.view(self._type)[:, 0]
        table["place"], table["segment"], table["alarm"] = places, segments, scores.alarm[:, 0]
        table["components"][:, : scores.components.shape[2]] = scores.components[:, 0]
        table["value"] = np.where(estimated, np.nan, scores.value[:, 0])  # an estimate is no reading
        table["expected"] = scores.expected[:, 0]
        if scores.prediction is not None:
            table["prediction"] = scores.prediction[:, 0]
        if chunk.target is not None:
            table["target"] = chunk.target
        if chunk.labels is not None:
            table["label"] = [self._number(label) for label in chunk.labels]
        keys = np.where(scores.alarm[:, 0], scores.severity[:, 0], 0.0)
        scoring = scores.state[:, 0] == SCORING
        self._peaks.add(np.where(scoring, keys, -np.inf), rows)
        if self.thinned and scoring.any():
            self._add_close_ups(rows[scoring], np.where(scores.alarm, 2, scores.warning)[scoring, 0])

    def _add_close_ups(self, rows: Floats, levels: Ints) -> None:
        edges = len(self._waiting) + np.flatnonzero(np.diff(levels, prepend=self._level))
        edges, rows = np.append(self._edge, edges), np.concatenate([self._waiting, rows])
        steps = np.arange(len(rows))
        near = np.searchsorted(edges, steps - NEAR) < np.searchsorted(edges, steps + NEAR, side="right")
        if near.any():
            self._close_ups = np.concatenate([self._close_ups, rows[near]])[-self._points :]
        done = max(len(rows) - NEAR, steps[near].max(initial=-1) + 1)
        self._waiting, self._level, self._edge = rows[done:], levels[-1], edges[-1] - done

    def _number(self, label: str) -> float:
        if len(self._labels) < MOST_LABELS:
            self._labels.setdefault(label, len(self._labels))
        return self._labels.get(label, math.nan)
