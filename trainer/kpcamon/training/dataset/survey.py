"""A first pass over the history: its period, and which sensors can be watched and how long each holds."""

import re
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kpcamon.history.quality import Dropped
from kpcamon.history.reader import History
from kpcamon.training.settings import Settings
from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.errors import InputError

BRIDGED_PERIODS = 5
_COUNTER = re.compile(
    r"\b(count\w*|total\w*|hours|hrs|runtime|cycles?|starts|energy|[km]?wh|odometer|index|seq\w*)\b"
)
_INTERVALS_PER_CHUNK = 512
_LONGEST_PHASE = 4


@dataclass
class Survey:
    grid: Grid
    patience: float
    steps: int
    sensors: tuple[Sensor, ...]
    columns: Ints  # of the history, for these sensors
    counters: list[str]
    dropped: list[Dropped]

    @property
    def pause(self) -> float:
        """A gap of this many seconds may have been a stop."""
        return 10 * self.patience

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
        if self._only_rises and len(self.increments) < 3:
            self.increments |= (
                {float(f"{each:.3g}") for each in np.unique(change[change > 0])[[0, -1]]}
                if change.max(initial=0) > 0
                else set()
            )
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
        plain = self.whole or len(self.increments) == 1 or bool(_COUNTER.search(words_of(name)))
        return self.rises >= 20 and self._only_rises and plain


def words_of(name: str) -> str:
    """`OutdoorAir_Temp1` as `outdoor air temp 1`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name.replace("kWh", "kwh"))).lower()


def survey(history: History, settings: Settings) -> Survey:
    starts = first_columns(history.sensors)
    tallies = [_Tally() for _ in history.sensors]
    for chunk in history.chunks():
        for tally, values in zip(tallies, np.ascontiguousarray(chunk.values.T[starts]), strict=True):
            tally.add(chunk.times, values)

    grid = _grid(history, tallies, settings.period)
    gaps = np.concatenate([np.diff(grid.index(run.times)) for run in history.runs])
    gaps = gaps[gaps > 0]
    steps = len(gaps) + len(history.runs)
    usual_gap = float(np.quantile(gaps, 0.95, method="lower")) if len(gaps) else 1.0
    patience = grid.period * max(BRIDGED_PERIODS, 2.5 * usual_gap)

    holds = {find_sensor(name, history.sensors, "hold").name: hold for name, hold in settings.hold.items()}
    # A recording says how long its source's values stand.
    holds = {each.name: min(each.hold, steps * grid.period) for each in history.sensors if each.hold} | holds
    angles = {find_sensor(name, history.sensors, "angles").name for name in settings.angles or ()}
    result = Survey(grid, patience, steps, (), np.empty(0, dtype=np.int64), [], [])
    for sensor, tally, start in zip(history.sensors, tallies, starts, strict=True):
        pace = tally.interval(0.5) / grid.period
        # A sensor that is due in every step is better estimated than held when it misses one. One that
        # reports slowly, or at times of its own, as on a change, means its value to stand.
        own_times = pace > 1.5 * usual_gap or (not tally.steady and tally.samples < 0.9 * history.rows)
        hold = min(2.5 * tally.interval(0.99), steps * grid.period) if own_times else 0.0
        if sensor.name.casefold() == (settings.phase or "").strip().casefold():
            hold *= _LONGEST_PHASE  # it may be sent on a change alone, and must outlast a phase that is stuck
        covered = tally.samples * (1.5 * pace if own_times else min(pace, 1))
        if sensor.name not in holds and (tally.samples < 2 or covered < steps / 2):
            share = min(1.0, tally.samples / history.rows)
            result.dropped.append(
                Dropped(sensor.name, f"mostly empty: it has a value in {share:.0%} of the rows")
            )
            continue
        if tally.counts(sensor.name) and len(sensor.columns) == 1 and sensor.name not in angles:
            result.counters.append(sensor.name)
            if not settings.target:
                result.dropped.append(Dropped(sensor.name, "a counter: it only rises"))
                continue
        result.sensors += (replace(sensor, hold=holds.get(sensor.name, hold)),)
        result.columns = np.append(result.columns, start + np.arange(len(sensor.columns)))
    return result


def find_sensor(name: str, sensors: tuple[Sensor, ...], setting: str) -> Sensor:
    for sensor in sensors:
        if sensor.name.strip().casefold() == name.strip().casefold():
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
