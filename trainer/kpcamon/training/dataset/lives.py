"""The machines in a history, and what befell each: wear that is set aside, and overhauls that moved it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kpcamon.history.events import FAILURE, OVERHAUL, Event
from kpcamon.history.reader import History
from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.offsets import FEWEST_STEPS, find_offsets
from kpcamon.training.dataset.ramps import Ramp, Wear
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.fitting.behaviour import Columns

_SLIP = 86_400.0  # seconds by which a time in the log may be out


class Failure(NamedTuple):
    machine: int
    onset: float
    time: float
    end: float  # of what was set aside
    steps: int  # that were set aside
    peak: Ints  # the last running steps of its wear; none if nothing was to be seen beforehand
    logged: bool


class Overhaul(NamedTuple):
    machine: int
    time: float
    moved: Floats | None  # (C,), from the life before it; None if too little has followed to tell


@dataclass
class Lives:
    """Arrays are over the steps that were given."""

    machines: list[list[int]]
    worn: Bools
    offsets: Floats  # (n, C): what to take off each step
    failures: list[Failure] = field(default_factory=list)
    overhauls: list[Overhaul] = field(default_factory=list)
    sisters: Floats = field(default_factory=lambda: np.zeros(0))  # (C,): the spread of the units' offsets
    units: list[Ints] = field(default_factory=list)  # the sound steps of each, if they differ by offsets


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
    idle: Bools,
    ages: Floats,
    columns: Columns,
    history: History,
    events: list[Event],
    settings: Settings,
    outlier: float,
) -> Lives:
    """`idle` and `ages` are over the steps: the machine stood, and the seconds since it started."""
    lives = Lives(
        machines_of(history, settings), np.zeros(len(steps), dtype=bool), np.zeros_like(steps.values)
    )
    edges = np.searchsorted(steps.run, np.arange(len(history.runs) + 1))
    units = []
    for machine, runs in enumerate(lives.machines):
        rows = np.concatenate([np.arange(edges[run], edges[run + 1]) for run in runs])
        rows = rows[np.unique(steps.times[rows], return_index=True)[1]]
        if len(running := rows[~idle[rows]]) < FEWEST_STEPS:
            continue
        own = [event for event in events if not set(runs).isdisjoint(event.runs)]
        own = [event for event in own if steps.times[rows[0]] < event.time]
        times = steps.times[running]
        if (search := settings.clean and not settings.target) or own:
            wear = Wear(times, steps.values[running], times - ages[running], columns, outlier)
            for ramp, time, logged in _failures(wear, own, search, steps.times[rows[-1]]):
                # How it stood after the trip is worth keeping, since the history may have no other stop.
                worn = rows[(steps.times[rows] >= ramp.onset) & (steps.times[rows] <= ramp.end)]
                worn = worn[(~idle[worn] | (steps.times[worn] < time)) & ~lives.worn[worn]]
                lives.worn[worn] = True
                peak = worn[~idle[worn] & (steps.times[worn] <= time) & (ramp.onset < time)]
                lives.failures.append(
                    Failure(
                        machine, ramp.onset, time, ramp.end, len(worn), peak[-1 - len(peak) // 10 :], logged
                    )
                )
        sound = running[~lives.worn[running]]
        _level_overhauls(lives, machine, steps, running, [e.time for e in own if e.kind == OVERHAUL], columns)
        units += [(rows, sound)] * (len(sound) >= FEWEST_STEPS)
    # A remaining life is read from how far a unit is from the fleet, and runs of batches are no units.
    if len(units) > 1 and (history.timed or settings.run) and not (settings.target or settings.phase):
        _level_units(lives, steps, units, columns)
    return lives


def _failures(wear: Wear, events: list[Event], search: bool, last: float) -> list[tuple[Ramp, float, bool]]:
    """Each one's ramp, its time and whether it is in the log."""
    ramps, found = wear.ramps() if search else [], []
    for event in (each for each in events if each.kind == FAILURE):
        since = max((each.end for each in events if each.time < event.time - _SLIP), default=-np.inf)
        later = [each.time for each in events if each.kind == OVERHAUL and each.time >= event.time]
        ramp = wear.around(event.time, since, min(later, default=np.inf))
        for twin in [each for each in ramps if each.onset < event.time < each.end + 7 * _SLIP]:
            ramps.remove(twin)
            ramp = Ramp(min(twin.onset, ramp.onset), max(twin.end, ramp.end))
        if ramp.onset <= last and (event.time <= last + _SLIP or ramp.onset < event.time):
            found.append((ramp._replace(end=max(np.nextafter(ramp.end, 0), event.end)), event.time, True))
    return sorted([*found, *((ramp, ramp.end, False) for ramp in ramps)])


def _level_overhauls(
    lives: Lives, machine: int, steps: Steps, running: Ints, times: list[float], columns: Columns
) -> None:
    """Bring each life between overhauls to the level of the last."""
    eras = np.split(running, np.searchsorted(steps.times[running], times))
    sound = [era[~lives.worn[era]] for era in eras]
    shown = [number for number, era in enumerate(sound) if len(era) >= FEWEST_STEPS]
    levels = np.zeros((len(eras), steps.values.shape[1]))
    if len(shown) > 1:
        found = find_offsets([steps.values[sound[number]] for number in shown], columns)
        levels[shown] = found - found[-1]
    for number, era in enumerate(eras):
        lives.offsets[era] = levels[number]
        if number and (before := [each for each in shown if each < number]):
            moved = levels[number] - levels[before[-1]] if number in shown else None
            lives.overhauls.append(Overhaul(machine, times[number - 1], moved))


def _level_units(lives: Lives, steps: Steps, units: list[tuple[Ints, Ints]], columns: Columns) -> None:
    """A unit's stops are moved too, as a new baseline will move them."""
    found = find_offsets([steps.values[sound] - lives.offsets[sound] for _, sound in units], columns)
    if found.any():
        for (rows, sound), offsets in zip(units, found, strict=True):
            lives.offsets[rows] += offsets
            lives.units.append(sound)
        lives.sisters = found.std(axis=0, ddof=1)
