"""Any number of steps → a fixed number of points and stretches, with no peak and no stretch lost."""

import numpy as np

from kpcamon_agent.core.arrays import Floats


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


class Stretches:
    """Intervals on an axis. Those within `resolution` of each other are joined, which bounds their number."""

    def __init__(self, resolution: float) -> None:
        self.resolution = resolution
        self.starts, self.ends = np.empty(0), np.empty(0)

    def add(self, starts: Floats, ends: Floats) -> None:
        if not len(starts):
            return
        starts, ends = np.concatenate([self.starts, starts]), np.concatenate([self.ends, ends])
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        apart = starts[1:] - ends[:-1] > self.resolution
        self.starts, self.ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
