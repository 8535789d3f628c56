"""Find the spikes, stops and unlabelled faults in a history that is meant to be healthy."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, label, uniform_filter1d

from kpcamon.training.folds import time_folds
from kpcamon.training.kpca.recipes import choose_recipe
from kpcamon.training.kpca.regions import Recipe
from kpcamon_agent.core.arrays import Bools, Floats

# In units of the 90th percentile of a deviation's size. For normal noise these are 5.8 and 2.5 sigma.
FAR, STILL_ODD = 3.5, 1.5
LONGEST_SPIKE = 3
# What lasts for this share of the history is a way of running, not an accident.
MODE_SHARE = 0.06
# So is what comes back this often, or twice if it moves most sensors, as a change of load does.
# And so are the milder episodes of a history that has twice as many of any kind.
HABIT = 5
MOST_SET_ASIDE = 0.15


class Episode(NamedTuple):
    steps: slice
    column: int  # the one most to blame
    broad: bool


class Cleaning(NamedTuple):
    spikes: Bools
    episodes: list[Episode]

    @property
    def lasting(self) -> Bools:
        lasting = np.zeros_like(self.spikes)
        for episode in self.episodes:
            lasting[episode.steps] = True
        return lasting

    @property
    def kept(self) -> Bools:
        return ~(self.spikes | self.lasting)


def clean(values: Floats, seed: int) -> Cleaning:
    """Each round judges every step against a reference fitted to what the round before kept.

    A fault hides by pulling the reference to itself, so steps are judged by fits that never saw their
    part of the history too, and first of all by each column alone.
    """
    few_values = np.array([len(np.unique(column)) <= 3 for column in values[:: 1 + len(values) // 20000].T])
    alone = _oddness(values) * ~few_values
    found = _sorted_out(alone, alone, alone)
    recipe = Recipe(seed)
    for last in False, True:
        kept = found.kept
        if last:
            recipe = choose_recipe(values[kept], seed, None)
        held_out = np.empty_like(values)
        for train, test in time_folds(len(values), blocks=5, gap=MODE_SHARE / 2):
            held_out[test] = recipe.fit(values[train & kept]).compare(values[test]).deviations
        _, deviations, emphasis = recipe.fit(values[kept]).compare(values)
        odd = np.maximum(_oddness(deviations), _oddness(held_out))
        found = _sorted_out(np.maximum(odd * ~few_values, alone), alone, np.abs(deviations) * emphasis)
    return found


def _oddness(series: Floats) -> Floats:
    """How far each entry is from its column's median, over the 90th percentile of that distance."""
    some = slice(None, None, 1 + len(series) // 10000)
    distance = np.abs(series - np.median(series[some], axis=0))
    distance /= np.maximum(np.quantile(distance[some], 0.9, axis=0), 1e-3 * distance.mean(axis=0) + 1e-300)
    # Accidents stand apart from the rest. A column that often comes close to them, all through the history,
    # has a long tail by nature. The limits must know of that, so up to twice as much counts as usual for it.
    close = (distance > 2 / 3 * FAR) & (distance < FAR)
    throughout = np.mean([part.any(axis=0) for part in np.array_split(close, 40)], axis=0)
    distance /= 1 + np.minimum(close.mean(axis=0) / 0.005, 5 * throughout - 1).clip(0, 1)
    return distance


def _sorted_out(odd: Floats, alone: Floats, guilt: Floats) -> Cleaning:
    worst = odd.max(axis=1)
    clearly = FAR * (1 + 300 / len(odd))  # a short history says little about its own usual excursions
    spikes, episodes = np.zeros(len(odd), dtype=bool), []
    for column in np.unique(odd[worst > FAR].argmax(axis=1)).tolist():
        far = (odd[:, column] > FAR) & (odd[:, column] >= worst)
        stretches = label(uniform_filter1d((odd[:, column] > STILL_ODD) * 1.0, 3) > 0.1)[0]
        spans = find_objects(stretches)
        for number in np.unique(stretches[far]).tolist():
            (steps,) = spans[number - 1]
            if (odd[steps, column] > FAR).sum() <= LONGEST_SPIKE:
                spikes[steps] |= far[steps]
            elif (odd[steps, column] > clearly).sum() > LONGEST_SPIKE:
                broad = (np.median(alone[steps], axis=0) > STILL_ODD).mean() >= 0.5
                episodes.append(Episode(steps, column, bool(broad)))
    episodes = [
        each._replace(column=int(guilt[each.steps].sum(axis=0).argmax())) for each in _distinct(episodes)
    ]

    times = np.bincount([episode.column for episode in episodes], minlength=odd.shape[1])
    broad_times = sum(episode.broad for episode in episodes)
    accidents, ways = [], np.zeros_like(spikes)
    for episode in episodes:
        lasting = episode.steps.stop - episode.steps.start > MODE_SHARE * len(odd)
        recurs = times[episode.column] >= HABIT or (episode.broad and broad_times >= 2)
        if lasting or recurs or (len(episodes) >= 2 * HABIT and odd[episode.steps].max() < 3 * FAR):
            ways[episode.steps] = True
        else:
            accidents.append(episode)
    found = Cleaning(spikes & ~ways, accidents)
    if found.kept.mean() < 1 - MOST_SET_ASIDE:  # then this is how the machine runs
        return Cleaning(np.zeros_like(spikes), [])
    return Cleaning(found.spikes & ~found.lasting, accidents)


def _distinct(episodes: list[Episode]) -> list[Episode]:
    """Episodes that overlap are one."""
    merged: list[Episode] = []
    for episode in sorted(episodes, key=lambda each: each.steps.start):
        if merged and episode.steps.start <= merged[-1].steps.stop:
            before = merged.pop()
            steps = slice(before.steps.start, max(before.steps.stop, episode.steps.stop))
            episode = Episode(steps, before.column, before.broad or episode.broad)
        merged.append(episode)
    return merged
