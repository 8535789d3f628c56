"""The machines in a history: each one's life, and the offsets by which sister machines differ."""

from dataclasses import dataclass, field, fields

import numpy as np
from msgspec.structs import replace

from kpcamon.history.events import Event
from kpcamon.history.reader import History
from kpcamon.training.dataset.faults import Fault
from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.known import Known
from kpcamon.training.dataset.life import Life
from kpcamon.training.dataset.offsets import FEWEST_STEPS, find_offsets
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Drift, LastingStep, Overhauled, SetAside
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model
from kpcamon_agent.fitting.behaviour import Columns


@dataclass
class Lives:
    """Arrays are over the steps that were given."""

    machines: list[list[int]]  # each one's runs
    faulty: Bools
    fault_names: np.ndarray  # "" where the log names none
    offsets: Floats  # (n, C): what to take off each step
    faults: dict[int, list[Fault]] = field(default_factory=dict)  # by machine
    set_aside: list[SetAside] = field(default_factory=list)
    lasting_steps: list[LastingStep] = field(default_factory=list)
    possible_steps: list[LastingStep] = field(default_factory=list)
    drifts: list[Drift] = field(default_factory=list)
    overhauls: list[Overhauled] = field(default_factory=list)
    sisters: Floats = field(default_factory=lambda: np.zeros(0))  # (C,): the spread of the units' offsets
    units: list[Ints] = field(default_factory=list)  # the sound steps of each, if they differ by offsets

    def add(self, life: Life, machine: int, name: str, rows: Ints) -> None:
        self.faulty[rows] = life.faulty
        self.fault_names[rows] = life.fault_names
        self.offsets[rows] = life.offsets
        self.faults[machine] = life.faults
        self.set_aside += [replace(each, machine=name) for each in life.set_aside]
        self.lasting_steps += [replace(each, machine=name) for each in life.lasting_steps]
        self.possible_steps += [replace(each, machine=name) for each in life.possible_steps]
        self.drifts += [replace(each, machine=name) for each in life.drifts]
        self.overhauls += [replace(each, machine=name) for each in life.overhauls]


def machines_of(history: History, settings: Settings) -> list[list[int]]:
    """Each machine's runs, in time order. Files that follow one another are of one machine."""
    order = sorted(range(len(history.runs)), key=lambda run: history.runs[run].times[0])
    firsts, lasts = np.array([history.runs[run].times[[0, -1]] for run in order]).T
    if settings.run:
        by_value: dict[str, list[int]] = {}
        for run in order:
            by_value.setdefault(history.runs[run].name.rpartition(": ")[2], []).append(run)
        return list(by_value.values())
    # Exports are often cut with a little overlap.
    following = (firsts[1:] > lasts[:-1] - 0.1 * (lasts - firsts)[:-1]).all()
    return [order] if following else [[run] for run in order]


def trace_lives(
    steps: Steps,
    running: Bools,
    ages: Floats,
    columns: Columns,
    names: list[str],
    history: History,
    events: list[Event],
    previous: Model | None,
    settings: Settings,
) -> Lives:
    """`running` and `ages`, the seconds since a start, are over the steps."""
    machines = machines_of(history, settings)
    lives = Lives(
        machines,
        np.zeros(len(steps), dtype=bool),
        np.full(len(steps), "", dtype=object),
        np.zeros_like(steps.values),
    )
    edges = np.searchsorted(steps.run, np.arange(len(history.runs) + 1))
    unlogged = settings.clean and not settings.target  # a history with a target is meant to hold wear
    units = []
    for machine, runs in enumerate(machines):
        rows = np.concatenate([np.arange(edges[run], edges[run + 1]) for run in runs])
        rows = rows[np.unique(steps.times[rows], return_index=True)[1]]
        if running[rows].sum() < FEWEST_STEPS:
            continue
        own_steps = Steps(*(getattr(steps, each.name)[rows] for each in fields(Steps)))
        own_events = [event for event in events if not set(runs).isdisjoint(event.runs)]
        restarts = np.unique((own_steps.times - ages[rows])[running[rows]])
        known = Known(own_events, previous if len(machines) == 1 else None, names)
        life = Life(own_steps, running[rows], restarts, columns, known, unlogged)
        lives.add(life, machine, history.runs[runs[0]].name if len(machines) > 1 else "", rows)
        if life.sound.sum() >= FEWEST_STEPS:
            units.append((rows, rows[life.sound]))
    # A remaining life is read from how far a unit is from the fleet, and runs of batches are no units.
    if len(units) > 1 and (history.timed or settings.run) and not (settings.target or settings.phase):
        _level_units(lives, steps, units, columns)
    return lives


def _level_units(lives: Lives, steps: Steps, units: list[tuple[Ints, Ints]], columns: Columns) -> None:
    """A unit's stops are moved too, as a new baseline will move them."""
    found = find_offsets([steps.values[sound] - lives.offsets[sound] for _, sound in units], columns)
    if found.any():
        for (rows, sound), offsets in zip(units, found, strict=True):
            lives.offsets[rows] += offsets
            lives.units.append(sound)
        lives.sisters = found.std(axis=0, ddof=1)
