"""Fit the healthy reference, and choose how many operating regions it needs."""

from dataclasses import dataclass, replace

import numpy as np

from kpcamon.kpca.width import sample
from kpcamon.training.folds import FOLDS, time_folds
from kpcamon.training.gather import Steps
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.reference import Reference, Regions, softmax

SHRINKAGES = (0.001, 0.01, 0.1, 0.5)
MOST_REGIONS = 32
MOST_NUMBERS = 60_000  # in the covariances of several regions, which keeps the model small
# No relation is trusted to less than this share of a column's variance.
LEAST_VARIANCE = 1e-5
# A column that never moved is taken to have this deviation, as a share of its value.
CONSTANT_TOLERANCE = 1e-3
_FIT_CELLS, _ROUNDS = 150_000, 20


@dataclass(frozen=True)
class Recipe:
    """How to fit a reference to whichever rows it is given."""

    seed: int
    regions: int = 1
    shrinkage: float = 0.01

    def fit(self, values: Floats) -> Reference:
        mean, scale = values.mean(axis=0), values.std(axis=0)
        constant = is_constant(values)
        scale[constant] = CONSTANT_TOLERANCE * np.where(mean == 0, 1.0, np.abs(mean))[constant]
        most = min(10_000, 2 * _FIT_CELLS // len(mean)) if self.regions > 1 else 50_000
        scaled = (sample(values, most, self.seed) - mean) / scale
        floor = np.where(constant, 1.0, LEAST_VARIANCE + _resolution(scaled) ** 2 / 12)
        shares = _seeded_shares(scaled, self.regions, np.random.default_rng(self.seed))
        mixture = _maximise(scaled, shares, self.shrinkage, floor)
        for _ in range(_ROUNDS if self.regions > 1 else 0):
            mixture = _maximise(scaled, softmax(Regions(*mixture).measure(scaled)[2]), self.shrinkage, floor)
        return Reference(mean, scale, *mixture)


def with_room(reference: Reference, room: Floats) -> Reference:
    """The reference with further variance for each column, given in the column's own unit."""
    covariances = reference.covariances + np.diag(room / reference.scale**2)
    return Reference(reference.mean, reference.scale, reference.weights, reference.centres, covariances)


def is_constant(values: Floats) -> Bools:
    constant: Bools = np.ptp(values, axis=0) <= 1e-12 * np.abs(values[0])
    return constant


def completed(steps: Steps, recipe: Recipe) -> Floats:
    """The values, with each lost one estimated from the rest of its row."""
    if not steps.lost.any():
        return steps.values
    seen = np.maximum((~steps.lost).sum(axis=0), 1)
    values = np.where(steps.lost, np.where(steps.lost, 0.0, steps.values).sum(axis=0) / seen, steps.values)
    whole = ~steps.lost.any(axis=1)
    learn_from = whole if whole.mean() > 0.25 else slice(None)
    for _ in range(1 if whole.mean() > 0.25 else 3):
        values = recipe.fit(values[learn_from]).complete(values, steps.lost)
    return values


def choose_recipe(values: Floats, seed: int, regions: int | None) -> Recipe:
    """More regions must earn their place, by predicting held-out columns clearly better.

    The blocks held out are long, or regions would win by using a slow sensor as a clock.
    """
    folds = time_folds(len(values), blocks=FOLDS)
    most = max(min(6000, _FIT_CELLS // values.shape[1]), 10 * values.shape[1])
    trials = [
        (sample(values[train], most, seed), sample(values[test], most // 4, seed))
        for train, test in folds[::2]
    ]
    recipe = max(
        (Recipe(seed, 1, shrinkage) for shrinkage in SHRINKAGES), key=lambda r: _likelihood(r, trials)
    )
    if regions:
        return replace(recipe, regions=regions)
    columns = values.shape[1]
    limit = min(MOST_REGIONS, len(trials[0][0]) // max(40, 3 * columns), MOST_NUMBERS // columns**2)
    best, count = _error(recipe, trials), 2
    while count <= min(limit, 4 * recipe.regions):
        error = _error(replace(recipe, regions=count), trials)
        if error < best - (0.03 if recipe.regions == 1 else 0.005) * np.sqrt(columns):
            best, recipe = error, replace(recipe, regions=count)
        count *= 2
    return recipe


def _likelihood(recipe: Recipe, trials: list[tuple[Floats, Floats]]) -> float:
    total = 0.0
    for train, test in trials:
        reference = recipe.fit(train)
        total += float(np.median(reference.regions.measure((test - reference.mean) / reference.scale)[2]))
    return total


def _error(recipe: Recipe, trials: list[tuple[Floats, Floats]]) -> float:
    """Over the columns, the sum of the logarithms of their held-out errors."""
    errors = np.concatenate(
        [np.abs(test - recipe.fit(train).compare(test).expected) for train, test in trials]
    )
    errors = np.minimum(errors, np.quantile(errors, 0.98, axis=0)).mean(axis=0)
    return float(
        np.log(errors + 0.003 * trials[0][0].std(axis=0) + 1e-9 * np.abs(trials[0][0][0]) + 1e-30).sum()
    )


def _resolution(scaled: Floats) -> Floats:
    """The step between a column's values, where it has many repeats. Regions must not form on those steps."""
    jumps = np.diff(np.sort(scaled[:: 1 + len(scaled) // 2000], axis=0), axis=0)
    smallest = np.where(jumps > 0, jumps, np.inf).min(axis=0, initial=np.inf)
    several = (jumps > 0).sum(axis=0) > 1  # two values are two states, not a coarse reading
    return np.where(several, smallest, 0.0)


def _seeded_shares(scaled: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Rows dealt to the nearest of `count` seeds, drawn far apart as in k-means++ so that rare modes get one."""
    distances = [np.square(scaled - scaled[rng.integers(len(scaled))]).sum(axis=1)]
    nearest = distances[0]
    while len(distances) < count and nearest.sum() > 0:
        distances.append(
            np.square(scaled - scaled[rng.choice(len(scaled), p=nearest / nearest.sum())]).sum(axis=1)
        )
        nearest = np.minimum(nearest, distances[-1])
    return np.eye(len(distances))[np.argmin(distances, axis=0)]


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
