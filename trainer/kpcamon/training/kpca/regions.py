"""Fit the healthy reference: a mixture of Gaussians, by expectation-maximisation."""

from dataclasses import dataclass

import numpy as np

from kpcamon.training.kpca.width import sample
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.reference import Reference
from kpcamon_agent.core.kpca.regions import Regions, softmax

# No relation is trusted to less than this share of a column's variance.
LEAST_VARIANCE = 1e-5
# A column that never moved is taken to have this deviation, as a share of its value.
CONSTANT_TOLERANCE = 1e-3
_FIT_CELLS, _ROUNDS = 300_000, 20


@dataclass(frozen=True)
class Recipe:
    """How to fit a reference to whichever rows it is given."""

    seed: int
    regions: int = 1
    shrinkage: float = 0.01
    telling: Floats | float = 1.0  # each column's weight when regions are seeded

    def fit(self, values: Floats) -> Reference:
        mean, scale = values.mean(axis=0), values.std(axis=0)
        constant = is_constant(values)
        scale[constant] = CONSTANT_TOLERANCE * np.where(mean == 0, 1.0, np.abs(mean))[constant]
        most = min(10_000, _FIT_CELLS // len(mean)) if self.regions > 1 else 50_000
        scaled = (sample(values, most, self.seed) - mean) / scale
        floor = np.where(constant, 1.0, LEAST_VARIANCE + _resolution(scaled) ** 2 / 12)
        shares = _seeded_shares(scaled * self.telling, self.regions, np.random.default_rng(self.seed))
        mixture = _maximise(scaled, shares, self.shrinkage, floor)
        for _ in range(_ROUNDS if self.regions > 1 else 0):
            mixture = _maximise(
                scaled, softmax(Regions(*mixture).measure(scaled)[1]).T, self.shrinkage, floor
            )
        return Reference(mean, scale, values.min(axis=0), values.max(axis=0), *mixture)


def is_constant(values: Floats) -> Bools:
    constant: Bools = np.ptp(values, axis=0) <= 1e-12 * np.abs(values[0])
    return constant


def _resolution(values: Floats) -> Floats:
    """The least step between a column's values, which is next to nothing unless its readings are coarse."""
    jumps = np.diff(np.sort(values[:: 1 + len(values) // 2000], axis=0), axis=0)
    return np.where(jumps.any(axis=0), np.where(jumps > 0, jumps, np.inf).min(axis=0, initial=np.inf), 0.0)


def _seeded_shares(scaled: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Rows dealt to the nearest of `count` seeds, drawn further apart than k-means++, for rare modes."""
    distances: list[Floats] = []
    chances = np.ones(len(scaled))
    while len(distances) < count and chances.any():
        seed = scaled[rng.choice(len(scaled), p=chances / chances.sum())]
        distances.append(np.square(scaled - seed).sum(axis=1))
        chances = np.minimum(chances if len(distances) > 1 else np.inf, distances[-1] ** 2)
    shares: Floats = np.eye(len(distances))[np.argmin(distances, axis=0)]
    return shares


def _maximise(
    scaled: Floats, shares: Floats, shrinkage: float, floor: Floats
) -> tuple[Floats, Floats, Floats]:
    """The M step of expectation-maximisation. A region with too few rows to stand on is dropped."""
    columns, sizes = scaled.shape[1], shares.sum(axis=0)
    enough = sizes >= min(max(10, columns / 2), sizes.max())
    shares, sizes = shares[:, enough], sizes[enough]
    centres = shares.T @ scaled / sizes[:, None]
    scatters = np.empty((len(sizes), columns, columns))
    for scatter, share, centre in zip(scatters, shares.T, centres, strict=True):
        near = share > 1e-4
        weighted = (scaled[near] - centre) * np.sqrt(share[near, None])
        np.matmul(weighted.T, weighted, out=scatter)
    # Each region borrows a row's worth of the others' spread, and a small one trusts its relations less.
    covariances = (scatters + scatters.sum(axis=0) / sizes.sum()) / (sizes + 1)[:, None, None]
    doubt = np.maximum(shrinkage, np.minimum(columns / sizes, 1) ** 4)[:, None]
    diagonal = np.einsum("rcc->rc", covariances)
    diagonal += doubt * diagonal + floor
    return sizes / sizes.sum(), centres, covariances
