"""Which blocks of a long history to keep, so that training's time and memory stop growing with it."""

import numpy as np
from scipy.spatial.distance import cdist

from kpcamon_agent.core.arrays import Bools, Floats, Ints

MOST_STEPS = 150_000
MOST_CELLS = 2_400_000
BLOCKS = 400
TARGET_BLOCKS = 20  # a predictor averages over hundreds of steps, and needs longer blocks
# An operating mode is covered once this many blocks show it. With fewer, cleaning would set it aside.
VISITS = 3


class Sampler:
    """Blocks spread evenly over the history, and up to half as many again that are unlike any of those.

    An even sample alone would miss the rare operating modes, and each would later raise a false alarm.
    """

    def __init__(self, steps: int, columns: int, runs: int, target: bool) -> None:
        self.most = min(MOST_STEPS, max(MOST_CELLS // columns, 5000))
        self._stride = max(1.0, steps / self.most)
        self._whole_runs = target and runs >= 5 * self._stride
        self._block_steps = self.most // (TARGET_BLOCKS if target else BLOCKS)
        self._wants_rare = self._stride > 1 and not target
        self._kept = np.empty((0, columns))  # each kept block's mean
        self._seen = self._rare = 0

    def keep(self, run: int, values: Floats, known: Bools) -> Bools:
        """For the history's next steps (n, C), of which `known` marks the cells that have a value."""
        step = self._seen + np.arange(len(values))
        block = np.full(len(values), run) if self._whole_runs else step // self._block_steps
        self._seen += len(values)
        kept: Bools = block % self._stride < 1
        if self._wants_rare:
            starts = np.flatnonzero(np.diff(block, prepend=-1))
            counts = np.add.reduceat(known, starts)
            means = np.add.reduceat(np.where(known, values, 0.0), starts) / np.maximum(counts, 1)
            whole = counts.all(axis=1)
            self._kept = np.concatenate([self._kept, means[whole & kept[starts]]])
            passed_over = whole & ~kept[starts]
            rare_starts = starts[passed_over][self._unlike(means[passed_over])]
            kept |= np.isin(block, block[rare_starts])
        return kept

    def _unlike(self, means: Floats) -> Ints:
        """The few blocks that lie further from the kept ones than nearly all of those do from each other."""
        allowed = min(VISITS, (len(self._kept) - self._rare) // 2 - self._rare)
        if len(self._kept) < 20 or allowed <= 0 or not len(means):
            return np.empty(0, dtype=np.int64)
        scale = self._kept.std(axis=0) + 1e-9 * np.abs(self._kept[0]) + 1e-100
        kept = self._kept / scale
        usual = np.sort(cdist(kept[:: 1 + len(kept) // 50], kept))[:, VISITS]
        distances = np.sort(cdist(means / scale, kept))[:, VISITS - 1]
        furthest = np.argsort(-distances)[:allowed]
        chosen: Ints = furthest[distances[furthest] > np.quantile(usual, 0.9)]
        self._kept = np.concatenate([self._kept, means[chosen]])
        self._rare = self._rare + len(chosen)
        return chosen
