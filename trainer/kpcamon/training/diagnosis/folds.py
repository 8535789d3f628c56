"""Cross-validation folds for rows that come in runs and resemble their neighbours.

Each fold learns from both sides of what it holds out, which suits choosing a regressor or a signature. The
detector's limits must allow for what comes later, so `kpcamon_agent.fitting` tests forward in time instead.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kpcamon.training.kpca.width import sample
from kpcamon_agent.core.arrays import Bools, Ints

FOLDS = 5
GAP = 0.1  # of a block, on each side of it


class CrossFold(NamedTuple):
    train: Bools
    test: Bools


def whole_runs(run: Ints) -> list[CrossFold]:
    """Folds of neighbouring runs, so that the pieces of one machine's history mostly stay together."""
    index = np.unique(run, return_inverse=True)[1]
    count = min(FOLDS, int(index.max()) + 1)
    fold = index * count // (index.max() + 1)
    return [CrossFold(fold != number, fold == number) for number in range(count)]


def time_blocks(size: int, count: int = FOLDS) -> list[CrossFold]:
    """Blocks of consecutive rows. Training keeps clear of the rows beside the held-out block."""
    row = np.arange(size)
    gap = int(GAP * size / count)
    return [
        CrossFold((row < start - gap) | (row >= end + gap), (row >= start) & (row < end))
        for start, end in pairwise(size * np.arange(count + 1) // count)
    ]


def thinned(rows: Ints, most: int) -> Ints:
    """At most `most` of the rows, in order. They are drawn at random, since a stride could meet a cycle."""
    return rows[np.sort(sample(np.arange(len(rows)), most, seed=len(rows)))]


def split_like(flat: np.ndarray, runs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Undo `np.concatenate(runs)`."""
    return np.split(flat, np.cumsum([len(run) for run in runs])[:-1])
