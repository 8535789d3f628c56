"""Putting columns of any unit, number and quality on one scale."""

from typing import NamedTuple

import numpy as np

from kpcamon.training.diagnosis.folds import thinned
from kpcamon_agent.core.arrays import Floats

SAMPLE = 20_000
# The basis is the one tensor that grows with the columns, so it has a budget of numbers.
BASIS_CELLS = 40_000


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
