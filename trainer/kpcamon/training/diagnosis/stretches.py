"""Labelled steps, cut into stretches that each have one run and one label."""

from dataclasses import dataclass

import numpy as np

from kpcamon.training.diagnosis.folds import thinned
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.smoothing import smooth

MOST_ROWS = 24_000
PIECE = 512
MOST_COLUMNS = 64
# Each mode keeps a square matrix of the columns, so many modes get fewer columns.
MATRIX_CELLS = 80_000


@dataclass(frozen=True)
class LabelledStretches:
    """Rows in time order. Each stretch starts afresh: what came before it may be another file's fault."""

    columns: Ints  # (R,) of the history
    readings: Floats  # (n, R)
    mode: Ints  # (n,); 0 is healthy
    count: Floats  # (n,) steps into the stretch, from 1
    length: float  # of the typical fault's stretch

    @property
    def modes(self) -> int:
        return int(self.mode.max()) + 1

    @property
    def previous(self) -> Floats:
        return np.roll(self.readings, 1, axis=0)

    @property
    def first(self) -> Bools:
        return self.count == 1  # type: ignore[no-any-return]

    def averaged(self, values: Floats, span: int) -> Floats:
        return smooth(values, 1 / np.minimum(self.count, span)[:, None], np.zeros(values.shape[1]))


def cut_stretches(runs: list[Floats], mode: Ints) -> LabelledStretches:
    """`mode` numbers the steps of all the runs, with -1 for those to leave out."""
    values = np.concatenate(runs)
    starts = np.diff(mode, prepend=-2) != 0
    starts[np.cumsum([0, *map(len, runs[:-1])]) % len(mode)] = True
    stretch = np.cumsum(starts) - 1
    length = float(np.median(np.bincount(stretch)[stretch[mode > 0]]))
    count = np.arange(len(mode)) - np.flatnonzero(starts)[stretch]
    piece = np.cumsum(count % PIECE == 0)

    share = max(PIECE, MOST_ROWS // (mode.max() + 2))
    kept = np.zeros(len(mode), dtype=bool)
    for number in range(mode.max() + 1):
        own = mode == number
        pieces = np.unique(piece[own])
        wanted = share * (1 if number else 2) / own.sum()
        kept |= np.isin(piece, thinned(pieces, int(np.ceil(wanted * len(pieces)))))
    rows = np.flatnonzero(kept)
    starts = starts[rows] | (np.diff(rows, prepend=-2) > 1)
    count = np.arange(len(rows)) - np.flatnonzero(starts)[np.cumsum(starts) - 1] + 1.0
    columns = _telling_columns(values[rows], mode[rows], starts)
    return LabelledStretches(columns, values[rows][:, columns], mode[rows], count, length)


def departures(readings: Floats, mode: Ints, first: Bools) -> tuple[Floats, Floats]:
    """How far each fault (K - 1, C) moves each column: in healthy deviations, and in the log of its steps."""
    floor = 1e-3 * readings.std(axis=0) + 1e-100
    steps = np.abs(np.diff(readings, axis=0, prepend=readings[:1]))
    means, sizes = np.zeros((2, mode.max() + 1, readings.shape[1]))
    for number in range(len(means)):
        own = mode == number
        means[number] = readings[own].mean(axis=0)
        sizes[number] = steps[own & ~first].mean(axis=0) if (own & ~first).sum() >= 10 else np.nan
    spread = np.maximum(readings[mode == 0].std(axis=0), floor)
    return (means[1:] - means[0]) / spread, np.nan_to_num(np.log((sizes[1:] + floor) / (sizes[0] + floor)))


def _telling_columns(values: Floats, mode: Ints, first: Bools) -> Ints:
    """The columns that each fault moves most. A counter would only tell when a fault was recorded."""
    steps = np.diff(values, axis=0)[~first[1:]]
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    counter = (rises > max(20, len(steps) / 2)) & (falls < 0.01 * rises)
    usable = np.flatnonzero((np.ptp(values, axis=0) > 0) & ~counter)
    if not len(usable):
        return np.zeros(1, dtype=np.int64)
    shift, liveliness = departures(values[:, usable], mode, first)
    rank = np.argsort(np.argsort(-np.maximum(np.abs(shift), 2 * np.abs(liveliness)), axis=1), axis=1)
    most = min(MOST_COLUMNS, int(np.sqrt(MATRIX_CELLS / (mode.max() + 1))))
    return np.sort(usable[np.argsort(rank.min(axis=0), kind="stable")[:most]])
