"""Choose how the healthy reference is fitted: its shrinkage, and how many operating regions it needs."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from kpcamon.training.folds import FOLDS, time_folds
from kpcamon.training.kpca.regions import Recipe
from kpcamon.training.kpca.width import sample
from kpcamon_agent.core.arrays import Floats

Trials = list[tuple[Floats, Floats]]  # rows to fit, and rows held out

SHRINKAGES = (0.001, 0.01, 0.1, 0.5)
MOST_REGIONS = 32
MOST_NUMBERS = 60_000  # in the covariances of several regions, which keeps the model small
# What regions must gain over one, and over half as many: in nats a row, over the root of the column count.
FIRST_GAIN, CLEAR_GAIN = 0.15, 0.02
_TRIAL_CELLS = 150_000


def choose_recipe(values: Floats, seed: int, regions: int | None) -> Recipe:
    """More regions must earn their place, by making held-out rows clearly likelier.

    The blocks held out are long, or regions would win by using a slow sensor as a clock.
    """
    columns = values.shape[1]
    most = max(min(6000, _TRIAL_CELLS // columns), 10 * columns)
    trials = [
        (sample(values[train], most, seed), sample(values[test], most // 4, seed))
        for train, test in time_folds(len(values), blocks=FOLDS)[::2]
    ]
    telling = _telling(values)
    plain = [Recipe(seed, 1, shrinkage, telling) for shrinkage in SHRINKAGES]
    best, recipe = max(((_likelihood(each, trials), each) for each in plain), key=lambda pair: pair[0])
    if regions:
        return replace(recipe, regions=regions)
    limit = min(MOST_REGIONS, len(trials[0][0]) // max(40, 3 * columns), MOST_NUMBERS // columns**2)
    count = 2
    while count <= min(limit, 4 * recipe.regions):
        likelihood = _likelihood(replace(recipe, regions=count), trials)
        if likelihood > best + CLEAR_GAIN * np.sqrt(columns):
            best, recipe = likelihood, replace(recipe, regions=count)
        count *= 2
    one = replace(recipe, regions=1)
    return recipe if recipe.regions > 1 and _tie_columns(recipe, one, trials) else one


def _tie_columns(several: Recipe, one: Recipe, trials: Trials) -> bool:
    """Whether the regions say how columns go together, rather than fit one column's own lumps.

    Regions on the steps of a coarse reading would call a lasting move to another step healthy. So they
    must estimate a hidden column better or, as on a loop, gain more than they do on columns shuffled apart.
    """
    rng, columns = np.random.default_rng(one.seed), trials[0][0].shape[1]
    errors = np.full((2, columns), 1e-30)
    for train, test in trials:
        rows = np.tile(test, (max(1, min(columns, 4000 // len(test))), 1))
        hidden = np.eye(columns, dtype=bool)[np.arange(len(rows)) * columns // len(rows)]
        for error, recipe in zip(errors, (one, several), strict=True):
            error += np.abs(rows - recipe.fit(train).complete(rows, hidden)).sum(axis=0)
    if np.log(errors[0] / errors[1]).sum() > FIRST_GAIN * np.sqrt(columns) / 2:
        return True
    apart = [(rng.permuted(train, axis=0), rng.permuted(test, axis=0)) for train, test in trials]
    by_lumps = max(0.0, _likelihood(several, apart) - _likelihood(one, apart))
    return bool(
        _likelihood(several, trials) - _likelihood(one, trials) > by_lumps + FIRST_GAIN * np.sqrt(columns)
    )


def _likelihood(recipe: Recipe, trials: Trials) -> float:
    """The mean log density of held-out rows. Each has a floor, so that a few wild ones decide nothing."""
    densities = []
    for train, test in trials:
        reference = recipe.fit(train)
        seen, unseen = (
            logsumexp(reference.regions.measure((rows - reference.mean) / reference.scale)[1], axis=0)
            for rows in (train[:500], test)
        )
        densities.append(np.maximum(unseen, np.median(seen) - 50 - 2 * train.shape[1]))
    return float(np.concatenate(densities).mean())


def _telling(values: Floats) -> Floats:
    """How much each column says of the way the machine runs. Noise neither lasts nor shows in the others."""
    some = values[:: 1 + len(values) // 5000]
    scaled = (some - some.mean(axis=0)) / (some.std(axis=0) + 1e-300)
    related = np.abs(scaled.T @ scaled / len(scaled) - np.eye(values.shape[1])).max(axis=0)
    lasting = 1 - np.diff(values[:20_000], axis=0).var(axis=0) / (2 * some.var(axis=0) + 1e-300)
    telling: Floats = np.maximum(related, lasting).clip(0.2, 1.0)
    return telling
