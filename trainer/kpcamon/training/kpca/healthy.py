"""The healthy reference with its room to wander, and how held-out steps stand against it."""

from typing import NamedTuple

import numpy as np

from kpcamon.training.drift.allowances import Deviations
from kpcamon.training.folds import Fold
from kpcamon.training.kpca.recipes import choose_recipe
from kpcamon.training.kpca.wander import find_room
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.reference import Reference


class Healthy(NamedTuple):
    reference: Reference
    deviations: Deviations
    spread: Floats  # (C,): of each column given the others, before it has room
    offsets: Floats  # (n, C): wanderings, for the kernel to learn from
    slow: Bools


def fit_reference(values: Floats, folds: list[Fold], watched: Bools, settings: Settings) -> Healthy:
    recipe = choose_recipe(values * watched, settings.seed, settings.regions)
    bare = recipe.fit(values)
    room, slow = find_room(bare, values, watched)
    reference, series = room.given_to(bare), np.empty_like(values)
    for train, test in folds:
        series[test] = room.given_to(recipe.fit(values[train])).compare(values[test]).deviations
    offsets = room.wanderings(bare, len(values), np.random.default_rng(settings.seed))
    # Among several regions some deviations count for less, so that a usual one is under 1.
    usual = np.clip(series.std(axis=0) / 0.85, 0.6, 1.0) if recipe.regions > 1 else 1.0
    deviations = Deviations(series, room.own / reference.spread**2, usual, watched)
    return Healthy(reference, deviations, bare.spread, offsets, slow)
