"""Any number of steps → a fixed number of points, with no peak lost."""

import math

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats


class Peaks:
    """Cuts the steps into at most `most` equal groups, and keeps the row of each whose key is greatest."""

    def __init__(self, steps: int, most: int, width: int) -> None:
        self.stride = -(-steps // most)
        groups = -(-steps // self.stride)
        self._keys, self._rows = np.full(groups, -np.inf), np.empty((groups, width))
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
        at, known = (marked[starts].astype(np.int64), parts[starts]), ~np.isnan(rows)
        np.add.at(self._sums, at, np.add.reduceat(np.where(known, rows, 0.0), starts))
        np.add.at(self._counts, at, np.add.reduceat(known, starts, dtype=np.float64))

    @property
    def marked(self) -> Bools:
        return np.array(self._counts[1].any(axis=1))

    @property
    def rows(self) -> Floats:
        plain, marked = self._sums / np.where(self._counts > 0, self._counts, np.nan)
        return np.array(np.where(self.marked[:, None], marked, plain))
