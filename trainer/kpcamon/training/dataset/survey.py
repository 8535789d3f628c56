"""A first pass over the history: its period, and which sensors can be watched and how long each holds."""

import re
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from kpcamon.history import names
from kpcamon.history.arrays import History
from kpcamon.history.quality import Dropped
from kpcamon.training.settings import Settings, condition
from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.resample.off import OffCondition, Threshold
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.errors import InputError

BRIDGED_PERIODS = 5
CHUNK_ROWS = 16384
_COUNTER = re.compile(
    r"\b(count\w*|total\w*|hours|hrs|runtime|cycles?|starts|energy|[km]?wh|odometer|index|seq\w*)\b"
)
_INTERVALS_PER_CHUNK = 512
_HELD_INTERVALS = 2.5  # for which a slow sensor's value stands, so that it may miss a report
_LONGEST_PHASE = 4  # the factor on the hold of the sensor that names the phase
# Sensors report together if each is in this share of all steps, and in this share of the other's steps.
_LEAST_SHARE = 0.1
_SAME_STEPS = 0.8
# A sensor is held between its bursts of readings if they are this short and this many.
_LONGEST_BURST = 12  # steps
_FEWEST_BURSTS = 10


@dataclass
class Survey:
    grid: Grid
    longest_gap: float
    steps: int
    sensors: tuple[Sensor, ...]
    columns: Ints  # of the history, for these sensors
    counters: list[str] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    part_time: list[str] = field(default_factory=list)  # sensors that fall silent together, as in a stop

    @property
    def pause(self) -> float:
        """A gap of this many seconds may have been a stop."""
        return 10 * self.longest_gap

    @property
    def column_names(self) -> list[str]:
        return [column for sensor in self.sensors for column in sensor.columns]


class _Tally:
    """One sensor's samples: how many, how far apart, and whether they ever fall."""

    def __init__(self) -> None:
        self.samples = self.rises = self.falls = 0
        self.whole = True
        self.increments: set[float] = set()
        self.intervals: list[Floats] = []

    def add(self, times: Floats, values: Floats) -> None:
        good = np.isfinite(values)
        if not good.all():
            times, values = times[good], values[good]
        change = np.diff(values)
        self.samples += len(times)
        self.rises += int(np.count_nonzero(change > 0))
        self.falls += int(np.count_nonzero(change < 0))
        if self._only_rises and len(self.increments) < 3 and len(rises := change[change > 0]):
            self.increments |= {float(f"{each:.3g}") for each in (rises.min(), rises.max())}
        self.whole = self.whole and self._only_rises and bool((values == np.rint(values)).all())
        self.intervals.append(np.diff(times)[:: 1 + len(times) // _INTERVALS_PER_CHUNK].copy())

    def interval(self, quantile: float) -> float:
        intervals = np.concatenate([np.empty(0), *self.intervals])
        return float(np.quantile(intervals, quantile, method="lower")) if len(intervals) else np.inf

    @property
    def steady(self) -> bool:
        return self.interval(0.1) > 0.8 * self.interval(0.5)

    @property
    def _only_rises(self) -> bool:
        """But for the odd reset."""
        return self.falls <= self.rises / 50

    def counts(self, name: str) -> bool:
        """A temperature may only rise too. A counter is whole, or rises like a clock, or is named as one."""
        plain = self.whole or len(self.increments) == 1 or bool(_COUNTER.search(names.words_of(name)))
        return self.rises >= 20 and self._only_rises and plain


def survey(history: History, settings: Settings) -> Survey:
    tallies = _tallies(history)
    grid = _grid(history, list(tallies.values()), settings.period)
    angles = [find_sensor(name, history.sensors, "angles") for name in settings.angles or ()]
    places = zip(history.sensors, first_columns(history.sensors).tolist(), strict=True)
    firsts = {sensor.name: first for sensor, first in places}
    gaps = np.concatenate([np.diff(grid.index(run.times)) for run in history.runs])
    gaps = gaps[gaps > 0]
    steps = len(gaps) + len(history.runs)
    usual_gap = float(np.quantile(gaps, 0.95, method="lower")) if len(gaps) else 1.0
    longest_gap = grid.period * max(BRIDGED_PERIODS, 2.5 * usual_gap)

    # Holds that a recording's source states, or that the user gives.
    stated = {each.name: min(each.hold, steps * grid.period) for each in history.sensors if each.hold}
    stated |= {find_sensor(name, history.sensors, "hold").name: hold for name, hold in settings.hold.items()}
    holds = {}
    sparse = []
    for name, tally in tallies.items():
        pace = tally.interval(0.5) / grid.period
        # A sensor that is due in every step is better estimated than held when it misses one. One that
        # reports slowly, or at times of its own, as on a change, means its value to stand.
        own_times = pace > 1.5 * usual_gap or (not tally.steady and tally.samples < 0.9 * history.rows)
        holds[name] = min(_HELD_INTERVALS * tally.interval(0.99), steps * grid.period) if own_times else 0.0
        if names.key(name) == names.key(settings.phase or ""):
            holds[name] *= _LONGEST_PHASE  # it may be sent on a change alone, and must outlast a stuck phase
        covered = tally.samples * (1.5 * pace if own_times else min(pace, 1))
        if name not in stated and (tally.samples < 2 or covered < steps / 2):
            sparse.append(name)
    found = Survey(grid, longest_gap, steps, history.sensors, np.empty(0, dtype=np.int64))
    rescued = _sparse_but_usable(history, found, sparse, settings) if sparse else {}
    holds |= rescued | stated

    kept = []
    for sensor in history.sensors:
        name = sensor.name
        tally = tallies[sensor.name]
        is_counter = tally.counts(name) and len(sensor.columns) == 1 and sensor not in angles
        if name in sparse and name not in rescued:
            share = min(1.0, tally.samples / history.rows)
            found.dropped.append(Dropped(name, f"mostly empty: it has a value in {share:.0%} of the rows"))
            continue
        if is_counter:
            found.counters.append(name)
        if is_counter and not settings.target:
            found.dropped.append(Dropped(name, "a counter: it only rises"))
        else:
            kept.append(replace(sensor, hold=holds[name]))
    found.sensors = tuple(kept)
    found.columns = np.array([firsts[each.name] + i for each in kept for i in range(len(each.columns))], int)
    return found


def _tallies(history: History) -> dict[str, _Tally]:
    tallies = {sensor.name: _Tally() for sensor in history.sensors}
    firsts = first_columns(history.sensors)
    for chunk in history.chunks():
        for tally, values in zip(tallies.values(), chunk.values.T[firsts], strict=True):
            tally.add(chunk.times, values)
    return tallies


def _sparse_but_usable(
    history: History, found: Survey, sparse: list[str], settings: Settings
) -> dict[str, float]:
    """Of the sensors that are empty in most steps, those that can be learned, each with its hold.

    They report whenever the machine runs, as an inverter does by day, or else in short bursts.
    """
    is_sparse = np.isin([sensor.name for sensor in history.sensors], sparse)
    off = off_condition(found, settings)
    running, shared, beginnings = _presence(history, found.grid, is_sparse, off)
    present = shared[:, is_sparse].diagonal()
    span = max(run.times[-1] for run in history.runs) - min(run.times[0] for run in history.runs)
    recurs = np.array([len(times) >= 3 and np.ptp(times) >= span / 2 for times in beginnings])
    lengths = present / np.maximum([len(times) for times in beginnings], 1)
    takes_turns = (shared[:, ~is_sparse] == 0).sum(axis=1) >= 2  # as a standby pump does with the duty pump
    part_time = recurs & ~takes_turns & (lengths > BRIDGED_PERIODS) & (present >= _LEAST_SHARE * running)
    partners = shared[:, is_sparse] >= _SAME_STEPS * np.maximum(present, present[:, None])
    partners &= part_time & part_time[:, None]
    largest_group = partners[partners.sum(axis=1).argmax()]
    holds = {}
    for i, name in enumerate(sparse):
        if off and present[i] >= max(running / 2, 2):
            holds[name] = 0.0
        elif largest_group[i] and largest_group.sum() > 1:
            holds[name] = 0.0
            found.part_time.append(name)
        elif recurs[i] and lengths[i] <= _LONGEST_BURST and len(beginnings[i]) >= _FEWEST_BURSTS:
            holds[name] = _HELD_INTERVALS * float(np.quantile(np.abs(np.diff(beginnings[i])), 0.9))
    return holds


def _presence(
    history: History, grid: Grid, chosen: Bools, off: OffCondition | None
) -> tuple[int, Floats, list[Floats]]:
    """The number of steps that are not off, and how many of them each chosen sensor shares with each sensor.

    Also, for each chosen sensor, the times at which it begins to report after a silence.
    """
    running = 0
    shared = np.zeros((chosen.sum(), len(chosen)))
    beginnings: list[list[Floats]] = [[] for _ in shared]
    before = np.zeros((1, len(shared)), bool)
    for chunk in history.steps(grid, CHUNK_ROWS):
        known = np.isfinite(chunk.values)
        present = known[:, first_columns(history.sensors)]
        while_running = present[~off.holds(chunk.values, known)] if off else present
        running += len(while_running)
        shared += while_running[:, chosen].T.astype(np.float32) @ while_running
        begins = present[:, chosen] & ~np.concatenate([before, present[:-1, chosen]])
        for times, rows in zip(beginnings, begins.T, strict=True):
            times.append(chunk.times[rows])
        before = present[-1:, chosen]
    return running, shared, [np.concatenate(times) for times in beginnings]


def off_condition(found: Survey, settings: Settings) -> OffCondition | None:
    if not settings.off_when:
        return None
    groups = condition(settings.off_when)
    return OffCondition(tuple(tuple(_threshold(found, *each) for each in group) for group in groups))


def _threshold(found: Survey, name: str, below: bool, value: float) -> Threshold:
    columns = found.column_names
    if name not in columns:  # which also takes "state is stopped"
        sensor = find_sensor(name, found.sensors, "off_when")
        if sensor.states:
            raise InputError(f"off_when: {name!r} holds text; write it like '{sensor.columns[0]} > 0.5'")
        name = sensor.columns[0]
    return Threshold(columns.index(name), value, below)


def find_sensor(name: str, sensors: tuple[Sensor, ...], setting: str) -> Sensor:
    for sensor in sensors:
        if names.key(sensor.name) == names.key(name):
            return sensor
    guess = near_miss(name, (sensor.name for sensor in sensors))
    hint = f"did you mean {guess!r}?" if guess else f"they are {', '.join(s.name for s in sensors[:12])}"
    raise InputError(f"{setting} names {name!r}, which is not among the sensors in use: {hint}")


def _grid(history: History, tallies: list[_Tally], period: float | None) -> Grid:
    """Regular rows give a step each. Otherwise the period is that of the middling sensor."""
    paces = np.array([tally.interval(0.5) for tally in tallies])
    paces = np.sort(paces[np.isfinite(paces)])
    if not len(paces):
        return Grid(period or 1.0)
    times = max((run.times for run in history.runs), key=len)[:200_000]
    between = np.diff(times)
    usual = float(np.median(between))
    even = between[np.abs(between - usual) < 0.45 * usual]
    if period is None and len(even) > 0.7 * len(between) and paces[0] < 1.25 * usual:
        # Over the whole run, the steps may slip against the rows by half a period at most.
        period = _tidy(float(even.mean()), 0.5 / len(between))
    elif period is None:
        period = _tidy(float(paces[(len(paces) - 1) // 2]), 0.03)

    # The edges go in the middle of the longest stretch of the period that has no samples, and among
    # equals in the last, so that 1 s rows make 10 s steps of :00 to :09.
    phases = np.unique(np.round(times % period / period, 3) % 1)
    room = np.diff(phases, append=phases[0] + 1)
    widest = np.flatnonzero(room >= room.max() - 0.002)[-1]
    phase = float(phases[widest] + room[widest] / 2) * period
    return Grid(
        period,
        phase if room.max() > 0.0035 else -min(usual, period) / 2,
        all(tally.steady for tally in tallies),
    )


def _tidy(period: float, tolerance: float) -> float:
    """The round number that a jittered clock was aiming at, if one is within that share of the period."""
    unit = next((unit for unit in (3600, 60) if period >= 0.97 * unit), 1)
    rounded = (float(f"{period / unit:.{digits}g}") * unit for digits in range(1, 10))
    return next((each for each in rounded if abs(each - period) <= min(tolerance, 0.03) * period), period)
