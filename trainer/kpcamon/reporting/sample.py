"""The scored steps that stand for a history in the scatter plots."""

import math

import numpy as np

from kpcamon.history.reader import Chunk
from kpcamon.reporting.thinning import Peaks
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.scores import SCORING, Scores

POINTS = 2500
MOST_LABELS = 1000


class Sample:
    """Evenly spaced steps. Where there is an alarm between two of them, its worst step is taken instead."""

    def __init__(self, steps: int, columns: int) -> None:
        fields = [(name, ()) for name in ("place", "segment", "alarm", "target", "label")]
        fields += [("components", (3,)), ("prediction", (3,))]  # type: ignore[list-item]
        fields += [(name, (columns,)) for name in ("value", "expected", "residuals")]  # type: ignore[misc]
        self._type = np.dtype([(name, float, shape) for name, shape in fields])
        self._width = sum(math.prod(shape) for _, shape in fields)
        self._peaks = Peaks(steps, POINTS, self._width)
        self._labels: dict[str, int] = {}

    @property
    def thinned(self) -> bool:
        return self._peaks.stride > 1

    @property
    def labels(self) -> list[str]:
        return list(self._labels)

    def table(self) -> np.ndarray:
        """In the order of their places. `label` indexes `labels`; what a step lacks is NaN."""
        table = self._peaks.rows.view(self._type)[:, 0]
        return table[np.argsort(table["place"])]

    def add(self, places: Floats, segments: Floats, chunk: Chunk, scores: Scores) -> None:
        rows = np.full((len(places), self._width), np.nan)
        table = rows.view(self._type)[:, 0]
        table["place"], table["segment"], table["alarm"] = places, segments, scores.alarm[:, 0]
        table["components"][:, : scores.components.shape[2]] = scores.components[:, 0]
        table["value"], table["expected"] = scores.value[:, 0], scores.expected[:, 0]
        table["residuals"] = scores.residuals[:, 0]
        if scores.estimated.any():  # an estimate is no reading
            sensors = [sensor for sensor, _ in scores.columns]
            of_column = np.cumsum([False, *map(str.__ne__, sensors, sensors[1:])])
            table["value"][scores.estimated[:, 0, of_column]] = np.nan
        if scores.prediction is not None:
            table["prediction"] = scores.prediction[:, 0]
        if chunk.target is not None:
            table["target"] = chunk.target
        if chunk.labels is not None:
            table["label"] = [self._number(label) for label in chunk.labels]
        keys = np.where(scores.alarm[:, 0], scores.severity[:, 0], 0.0)
        self._peaks.add(np.where(scores.state[:, 0] == SCORING, keys, -np.inf), rows)

    def _number(self, label: str) -> float:
        if len(self._labels) < MOST_LABELS:
            self._labels.setdefault(label, len(self._labels))
        return self._labels.get(label, math.nan)
