"""From a history to the steps that stand for the healthy machine."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kpcamon.history.events import NORMAL, Event
from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.cleaning import Cleaning, find_excursions, find_spikes
from kpcamon.training.dataset.gather import Counts, Steps, gather, phase_visits
from kpcamon.training.dataset.lives import Lives, trace_lives
from kpcamon.training.dataset.roles import find_roles, unwrapped
from kpcamon.training.dataset.survey import Survey, off_condition, survey
from kpcamon.training.dataset.visits import Visits
from kpcamon.training.diagnosis.heads import healthy_steps
from kpcamon.training.diagnosis.modes import FEWEST_ROWS
from kpcamon.training.settings import Settings
from kpcamon.training.starts import ages_of
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.residuals.behaviour import Role
from kpcamon_agent.core.residuals.stops import Stops
from kpcamon_agent.core.scores import UNKNOWN_MODE
from kpcamon_agent.fitting.behaviour import Columns, fit_behaviour, thinned
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.stops import fit_stops


@dataclass
class TrainingSet:
    survey: Survey
    off: OffCondition | None
    counts: Counts
    roles: tuple[Role, ...]
    angles: tuple[int, ...]
    usable: Steps  # every step that could be scored, with angles unwrapped and lost values estimated
    stopped: Floats  # some of the rows in which the off condition held, NaN where lost
    visits: Visits | None
    lives: Lives
    units: list[Floats]  # some rows of each of `lives.units`, as they were read
    unclean: Steps  # the usable ones that are not faulty, with their offsets taken off
    stops: Stops  # those that no off condition hides. They are still among the steps
    cleaning: Cleaning  # over `unclean`
    abnormal: Bools  # over `usable`: the excursions that cleaning found
    steps: Steps  # what is left
    normal: Bools  # over `steps`: the log says that the machine was healthy, so these must raise no alarm


def prepare(
    history: History,
    events: list[Event],
    settings: Settings,
    constants: Constants,
    name: str,
    progress: Callable[[str], None],
    previous: Model | None = None,
) -> TrainingSet:
    progress("Surveying the history")
    found = survey(history, settings)
    advice.require_sensors(name, found)
    off = off_condition(found, settings)
    visits = phase_visits(found, settings)
    usable, stopped, counts = gather(history, found, off, events, visits, settings)
    advice.require_steps(name, len(usable), counts, found.grid.period)
    healthy = healthy_steps(usable, settings)
    advice.require_steps(name, int(healthy.sum()), counts, found.grid.period)
    roles, angles = find_roles(found, usable.where(healthy), settings)
    advice.require_watched(name, roles)
    for column in angles:
        known = ~usable.lost[:, column]
        usable.values[known, column] = unwrapped(usable.values[known, column])
    usable.values = _completed(usable, roles, constants)

    progress("Setting aside spikes, stops and faults")
    unclean = usable.where(healthy)
    stops = fit_stops(unclean.values, ~unclean.lost, np.array(roles) == "sensor", not (off or visits))
    standing = stops.find(unclean.values, ~unclean.lost)
    idle = standing.machine[:, 0]
    ages = ages_of(unclean, standing)
    advice.require_steps(name, int((~idle).sum()), counts, found.grid.period)
    columns = Columns.of(unclean.values[~idle], roles, angles)
    spikes = find_spikes(unclean.values, columns.watched, idle)
    lives = trace_lives(
        unclean, ~idle & ~spikes, ages, columns, found.column_names, history, events, previous, settings
    )
    raw = unclean.values
    sound = ~lives.faulty
    advice.require_steps(name, int(sound.sum()), counts, found.grid.period)
    running = ~(standing.machine | standing.idle)  # a reading of zero in a stop has no offset to take off
    unclean = replace(unclean, values=raw - lives.offsets * running).where(sound)
    if (lives.offsets[sound] * unclean.lost).any():  # lost values were estimated with the offsets still on
        unclean.values = _completed(unclean, roles, constants)
    idle, ages = idle[sound], ages[sound]
    cleaning = Cleaning(np.zeros(len(unclean), dtype=bool), [])
    normal = _logged(unclean, [event for event in events if event.kind == NORMAL])
    if settings.clean:
        spikes = spikes[sound] & ~normal
        started = ages <= found.grid.period
        cleaning = Cleaning(spikes, find_excursions(unclean.values, roles, idle | spikes, normal | started))
    abnormal = np.zeros(len(usable), dtype=bool)
    abnormal[np.flatnonzero(healthy)[sound]] = cleaning.lasting
    steps = unclean.where(cleaning.kept)
    _label_named_faults(usable, healthy, lives, settings)
    return TrainingSet(
        survey=found,
        off=off,
        counts=counts,
        roles=roles,
        angles=angles,
        usable=usable,
        stopped=stopped,
        visits=visits,
        lives=lives,
        units=[thinned(raw[rows], 1000) for rows in lives.units],
        unclean=unclean,
        stops=stops,
        cleaning=cleaning,
        abnormal=abnormal,
        steps=steps,
        normal=normal[cleaning.kept],
    )


def _label_named_faults(usable: Steps, healthy: Bools, lives: Lives, settings: Settings) -> None:
    """The failures that the log names become fault modes, as if a --label column had named them."""
    named = lives.fault_names != ""
    if max(Counter(lives.fault_names[named]).values(), default=0) < FEWEST_ROWS:
        return
    usable.labels[healthy] = np.where(lives.faulty & ~named, UNKNOWN_MODE, lives.fault_names)
    if not settings.label and not settings.target:  # else some steps have no offsets, or are needed as read
        usable.values[healthy] -= lives.offsets


def _logged(steps: Steps, events: list[Event]) -> Bools:
    """The steps that lie in any of these rows of the log."""
    logged = np.zeros(len(steps), dtype=bool)
    for event in events:
        logged |= (steps.times >= event.time) & (steps.times <= event.end) & np.isin(steps.run, event.runs)
    return logged


def _completed(steps: Steps, roles: tuple[Role, ...], constants: Constants) -> Floats:
    """The values, with each lost one estimated from the rest of its row."""
    whole = ~steps.lost.any(axis=1)
    if whole.all():
        return steps.values
    means = np.where(steps.lost, 0.0, steps.values).sum(axis=0) / np.maximum((~steps.lost).sum(axis=0), 1)
    values = np.where(steps.lost, means, steps.values)
    # With holes in most rows, each round of estimates improves the fit that makes the next.
    enough = whole.sum() >= max(advice.FEWEST_STEPS, len(steps) / 4)
    for _ in range(1 if enough else 3):
        rows = values[whole] if enough else values
        fit = fit_behaviour(rows, Columns.of(rows, roles), constants, cuts=(0.7,))[0].behaviour
        estimates = fit.complete(fit.bounded(values), steps.lost).clip(*fit.range)
        values = np.where(steps.lost, fit.mean + fit.scale * estimates, values)
    return values
