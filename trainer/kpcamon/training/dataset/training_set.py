"""From a history to the steps that stand for the healthy machine."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.cleaning import Cleaning, clean
from kpcamon.training.dataset.gather import Counts, Steps, gather, off_condition
from kpcamon.training.dataset.survey import Survey, survey
from kpcamon.training.diagnosis.heads import healthy_steps
from kpcamon.training.kpca.recipes import choose_recipe
from kpcamon.training.kpca.regions import Recipe
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.resample.off import OffCondition


@dataclass
class Material:
    survey: Survey
    off: OffCondition | None
    counts: Counts
    watched: Bools  # (C,): all but the counters that a predictor may use
    usable: Steps  # every step that could be scored, with lost values estimated
    unclean: Steps  # those of them that no label or target calls faulty
    cleaning: Cleaning  # over `unclean`
    abnormal: Bools  # over `usable`: the lasting episodes that cleaning found
    steps: Steps  # what is left
    notes: list[str]


def prepare(history: History, settings: Settings, name: str, progress: Callable[[str], None]) -> Material:
    progress("Surveying the history")
    found = survey(history, settings)
    advice.require_sensors(name, found)
    off = off_condition(found, settings)
    usable, counts = gather(history, found, off, settings)
    advice.require_steps(name, len(usable), counts, found.grid.period)
    usable.values = _completed(usable, settings.seed)
    watched = ~np.isin(found.column_names, found.counters)

    progress("Setting aside spikes, stops and faults")
    healthy, notes = healthy_steps(usable, settings)
    unclean = usable.where(healthy)
    advice.require_steps(name, len(unclean), counts, found.grid.period)
    cleaning = Cleaning(np.zeros(len(unclean), dtype=bool), [])
    if settings.clean:
        cleaning = clean(unclean.values * watched, settings.seed)
    abnormal = np.zeros(len(usable), dtype=bool)
    abnormal[healthy] = cleaning.lasting
    steps = unclean.where(cleaning.kept)
    advice.require_movement(name, steps, watched)
    advice.require_windows(name, steps, settings.least_window)
    return Material(found, off, counts, watched, usable, unclean, cleaning, abnormal, steps, notes)


def _completed(steps: Steps, seed: int) -> Floats:
    """The values, with each lost one estimated from the rest of its row."""
    whole = ~steps.lost.any(axis=1)
    if whole.all():
        return steps.values
    if whole.sum() >= max(advice.FEWEST_STEPS, len(steps) / 4):
        rows = steps.values[whole]
        return choose_recipe(rows, seed, None).fit(rows).complete(steps.values, steps.lost)
    # With holes in most rows, each round of estimates improves the fit that makes the next.
    means = np.where(steps.lost, 0.0, steps.values).sum(axis=0) / np.maximum((~steps.lost).sum(axis=0), 1)
    values = np.where(steps.lost, means, steps.values)
    for _ in range(3):
        values = Recipe(seed).fit(values).complete(values, steps.lost)
    return values
