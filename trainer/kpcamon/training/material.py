"""From a history to the steps that stand for the healthy machine."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kpcamon.history.reader import History
from kpcamon.training import advice
from kpcamon.training.cleaning import Cleaning, clean
from kpcamon.training.gather import Counts, Steps, gather, off_condition
from kpcamon.training.heads import healthy_steps
from kpcamon.training.regions import Recipe, completed
from kpcamon.training.settings import Settings
from kpcamon.training.survey import Survey, survey
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.holding import OffCondition


@dataclass
class Material:
    survey: Survey
    off: OffCondition | None
    counts: Counts
    column_names: list[str]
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
    usable.values = completed(usable, Recipe(settings.seed))
    names = [column for sensor in found.sensors for column in sensor.columns]
    watched = ~np.isin(names, found.counters)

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
    return Material(found, off, counts, names, watched, usable, unclean, cleaning, abnormal, steps, notes)
