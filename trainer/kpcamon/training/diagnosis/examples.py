"""The rows that a predictor learns from, on one scale, and their features under each way of reading them."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kpcamon.training.diagnosis.countdown import lives
from kpcamon.training.diagnosis.folds import FOLDS, CrossFold, thinned, time_blocks, whole_runs
from kpcamon.training.diagnosis.intervals import Limits
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.prediction import Averages

SAMPLE = 20_000
# The basis is the one tensor that grows with the columns, so it has a budget of numbers.
BASIS_CELLS = 40_000
MOST_ROWS = 10_000
MOST_DIRECTIONS = 96
LATE_SHARE = 0.2
LATE_STEPS = 256
LATE_BATCH = 32
PIECE = 4096


class Scaling(NamedTuple):
    bounds: Floats  # (2, C)
    centre: Floats  # (C,)
    basis: Floats  # (C, R): to the standardised columns, or their leading components if they are too many
    whitened: Floats  # (C, R'): to components of unit variance

    def apply(self, values: Floats) -> Floats:
        return (values.clip(*self.bounds) - self.centre) @ self.basis  # type: ignore[no-any-return]


def fit_scaling(values: Floats, most: int) -> Scaling:
    """At most `most` directions. Constant columns get no weight, and spikes are cut back first."""
    sample = values[thinned(np.arange(len(values)), SAMPLE)]
    low, high = np.quantile(sample, [0.002, 0.998], axis=0)
    bounds = np.stack([low - (high - low), high + (high - low)])
    sample = sample.clip(*bounds)
    centre = sample.mean(axis=0)
    moving = high - low > 1e-12 * np.abs(centre)
    gain = moving / np.where(moving, sample.std(axis=0), 1.0)
    scaled = (sample - centre) * gain
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    most = min(most, max(16, BASIS_CELLS // len(centre)))
    leading = slice(-1, -max(1, min(most, int((variances > 1e-10).sum()))) - 1, -1)
    components = gain[:, None] * axes[:, leading]
    basis = np.diag(gain)[:, moving] if 0 < moving.sum() <= most else components
    return Scaling(bounds, centre, basis, components / np.sqrt(variances[leading].clip(1e-10)))


class FeatureSettings(NamedTuple):
    """Whitening brings out wear that a varying load dwarfs; without it, what many sensors share leads."""

    spans: tuple[int, ...]
    whitened: bool


class Examples:
    """A sample of the steps whose target is known, followed by some of them again, as seen late.

    The agent is often started on a machine that is already worn. A model that had only seen runs from
    their first step would take empty averages for a new machine, and promise it a long life.
    """

    def __init__(self, runs: list[Floats], targets: list[Floats], seed: int) -> None:
        self.values = np.concatenate(runs)
        target = np.concatenate(targets)
        self.scaling = fit_scaling(self.values, MOST_DIRECTIONS)
        self.starts = np.cumsum([0, *map(len, runs[:-1])])
        known = np.flatnonzero(np.isfinite(target))
        life = lives(target[known])
        self.countdown = life is not None
        self.limits = _limits(target[known], self.countdown)

        picked = thinned(np.arange(len(known)), MOST_ROWS)
        self.rows = known[picked]
        run = np.searchsorted(self.starts, self.rows, side="right")
        unit = run if life is None else life[picked]
        # Blocks of one life say nothing about the next machine, so even two lives are kept whole.
        sizes = np.unique(unit, return_counts=True)[1]
        self.whole = sizes.max() <= len(unit) * (1 - 1 / FOLDS if self.countdown else 2 / FOLDS)
        folds = whole_runs(unit) if self.whole else time_blocks(len(unit))

        rng = np.random.default_rng(seed)
        age = self.rows - self.starts[run - 1] + 1
        late = rng.choice(len(age), int(LATE_SHARE * len(age)), replace=False)
        late_age = np.minimum(np.sort(LATE_STEPS ** rng.random(len(late))).round(), age[late])
        self.source = np.append(np.arange(len(age)), late)  # each example's place in `rows`
        self.age = np.append(age, late_age)
        self.late = np.arange(len(self.source)) >= len(age)
        self.target = target[self.rows[self.source]]
        self.folds = [CrossFold(train[self.source], test[self.source]) for train, test in folds]

    def raw(self) -> Floats:
        """The standardised sensors of each example, with no memory."""
        raw = self.scaling.apply(self.values[self.rows[self.source]])
        return raw / (float(np.sqrt(raw.var(axis=0).sum())) or 1.0)

    def averages(self, settings: FeatureSettings) -> Averages:
        bounds, centre, basis, whitened = self.scaling
        return Averages(bounds, centre, whitened if settings.whitened else basis, settings.spans)

    def features(self, settings: FeatureSettings) -> Floats:
        """The gateway's own code is run over the history, so training sees what the agent will."""
        averages = self.averages(settings)
        return np.concatenate([*self._seen_whole(averages), *self._seen_late(averages)])

    def _seen_whole(self, averages: Averages) -> Iterator[Floats]:
        for start, end in pairwise([*self.starts, len(self.values)]):
            state = np.zeros((1, averages.size))
            for first in range(start, end, PIECE):
                piece = self.values[first : min(first + PIECE, end), None]
                wanted = self.rows[slice(*np.searchsorted(self.rows, [first, first + len(piece)]))]
                yield averages.advance(state, piece, np.ones(piece.shape[:2], dtype=bool))[wanted - first, 0]

    def _seen_late(self, averages: Averages) -> Iterator[Floats]:
        ends, ages = self.rows[self.source[self.late]], self.age[self.late]
        for first in range(0, len(ends), LATE_BATCH):
            end, age = ends[first : first + LATE_BATCH], ages[first : first + LATE_BATCH]
            back = np.arange(int(age.max()))[::-1, None]
            state = np.zeros((len(end), averages.size))
            yield averages.advance(state, self.values[(end - back).clip(0)], back < age)[-1].copy()


def _limits(target: Floats, countdown: bool) -> Limits:
    """An end of the target's range is a limit when many values rest on it, as they do on a cap."""
    low, high = float(target.min()), float(target.max())
    many = max(2, 0.05 * len(target))
    floor = low if (target == low).sum() > many else -np.inf
    return min(low, 0.0) if countdown else floor, high if (target == high).sum() > many else np.inf
