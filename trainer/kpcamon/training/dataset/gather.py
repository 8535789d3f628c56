"""A second pass: the steps to learn from, held and switched off just as the agent will do it."""

import itertools
from dataclasses import dataclass, fields
from datetime import datetime, timedelta

import numpy as np
from msgspec import structs

from kpcamon.history import names
from kpcamon.history.arrays import Chunk, History
from kpcamon.history.events import IGNORE, NORMAL, OVERHAUL, Event
from kpcamon.training.dataset.sampling import Sampler
from kpcamon.training.dataset.survey import CHUNK_ROWS, Survey, find_sensor
from kpcamon.training.dataset.visits import Visits
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools, Floats, Ints, one_stream
from kpcamon_agent.core.phases import PhaseClock
from kpcamon_agent.core.resample.holding import Holding, with_off
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.residuals.stops import Starts
from kpcamon_agent.core.scores import OFF, SCORING
from kpcamon_agent.core.sensors import BAD, first_columns
from kpcamon_agent.errors import InputError
from kpcamon_agent.times import zone

_MOST_JUDGED = 500  # steps of a logged stretch that are all kept; the rest of it is sampled

Span = tuple[float, float]  # from a time until just before another


@dataclass
class Steps:
    """Usable steps, one run after another."""

    times: Floats
    values: Floats  # (n, C); void where lost
    lost: Bools  # (n, C)
    fresh: Bools  # (n, C)
    first: Bools  # the step does not follow on from the one before
    run: Ints
    age: Floats  # seconds since the off condition last held, or since a pause in the history
    target: Floats
    labels: np.ndarray  # "" where healthy

    def __len__(self) -> int:
        return len(self.times)

    def where(self, kept: Bools) -> "Steps":
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays["first"] = self.first | ~np.roll(kept, 1)
        return Steps(**{name: array[kept] for name, array in arrays.items()})

    def by_run(self, array: np.ndarray) -> list[np.ndarray]:
        return np.split(array, np.flatnonzero(np.diff(self.run)) + 1)


@dataclass
class Counts:
    off: int = 0
    excluded: int = 0
    stale: int = 0


def phase_visits(found: Survey, settings: Settings) -> Visits | None:
    if not settings.phase:
        return None
    sensor = find_sensor(settings.phase, found.sensors, "phase")
    return Visits(
        PhaseClock(found.column_names.index(sensor.columns[0]), len(sensor.states), found.longest_gap)
    )


def gather(
    history: History,
    found: Survey,
    off: OffCondition | None,
    events: list[Event],
    visits: Visits | None,
    settings: Settings,
) -> tuple[Steps, Floats, Counts]:
    """The usable steps, some of the rows in which the machine was off, and what was left out."""
    starts = Starts(1.0, found.pause, np.zeros(0))
    holding = Holding.of(found.sensors, found.longest_gap)
    sampler = Sampler(found.steps, len(found.columns), len(history.runs), bool(settings.target))
    parts: list[Steps] = []
    stops = [np.empty((0, len(found.columns)))]
    counts = Counts()
    faulty = 0
    chunks = history.steps(_with_angles(history, found, settings), CHUNK_ROWS)
    for run, of_run in itertools.groupby(chunks, lambda chunk: chunk.run):
        log = _RunLog([event for event in events if run in event.runs], history, found, settings)
        state = one_stream(holding.start())
        since = one_stream(starts.start())
        was_kept = False
        if visits:
            visits.start_run()
        for chunk in of_run:
            times = chunk.times
            held = holding.advance(state, times[:, None], log.readings(chunk)[:, None])
            if off:
                held = held._replace(state=with_off(held, off, found.sensors))
            status = held.state[..., None]
            idle = held.lost[..., :0]  # no columns, since the parts that can idle are not known yet
            ages = starts.ages(since, times[:, None, None], status == SCORING, status == OFF, idle)
            values = held.values[:, 0]
            lost = held.lost[:, 0]
            wanted = ~_within(times, log.excluded)
            usable = wanted & (held.state[:, 0] == SCORING)
            stopped = wanted & (held.state[:, 0] == OFF)
            if counts.off < sampler.most // 4:
                stops.append(np.where(lost[stopped], np.nan, values[stopped]))
            counts.off += int(stopped.sum())
            counts.excluded += int((~wanted).sum())
            counts.stale += int((wanted & ~usable & ~stopped).sum())

            labels = np.full(len(times), "", dtype=object) if chunk.labels is None else _faults(chunk.labels)
            if visits:
                visits.add(times, held, wanted & (labels == ""))
            sampled = sampler.keep(run, values, ~lost & usable[:, None]) | _within(times, log.judged)
            kept = usable & (sampled | ((labels != "") & (faulty < sampler.most)))
            first = held.gap[:, 0]
            first[0] |= not was_kept
            target = np.full(len(times), np.nan) if chunk.target is None else chunk.target
            runs = np.full(len(times), run)
            steps = Steps(times, values, lost, held.fresh[:, 0], first, runs, ages[:, 0, 0], target, labels)
            parts.append(steps.where(kept))
            faulty += int((parts[-1].labels != "").sum())
            was_kept = bool(kept[-1])
    steps = Steps(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Steps)))
    return steps, np.concatenate(stops), counts


class _RunLog:
    """What the log and --exclude say of one run's steps."""

    def __init__(self, events: list[Event], history: History, found: Survey, settings: Settings) -> None:
        self.excluded = [time_range(text, settings.timezone) for text in settings.exclude]
        self.judged: list[Span] = []  # which the sampling must not lose
        self._muted: dict[str, list[Span]] = {names.key(sensor.name): [] for sensor in history.sensors}
        self._found = found
        for event in events:
            if event.kind == IGNORE and names.key(event.sensor) in self._muted:
                self._muted[names.key(event.sensor)].append((event.time, event.end))
            elif event.kind in (IGNORE, OVERHAUL):
                self.excluded.append((event.time, event.end))
            elif event.kind == NORMAL or event.name:
                end = min(event.end, event.time + _MOST_JUDGED * found.grid.period)
                self.judged.append((event.time, np.nextafter(end, np.inf)))

    def readings(self, chunk: Chunk) -> Floats:
        """Of the sensors in use, without those that are to be ignored for a time."""
        found = self._found
        values = (
            chunk.values if len(found.columns) == chunk.values.shape[1] else chunk.values[:, found.columns]
        )
        for sensor, first in zip(found.sensors, first_columns(found.sensors), strict=True):
            if spans := self._muted[names.key(sensor.name)]:
                values[_within(chunk.times, spans), first : first + len(sensor.columns)] = BAD
        return values


def _within(times: Floats, spans: list[Span]) -> Bools:
    inside = np.zeros(len(times), dtype=bool)
    for start, stop in np.searchsorted(times, spans):
        inside[start:stop] = True
    return inside


def _with_angles(history: History, found: Survey, settings: Settings) -> Grid:
    """A grid for all the history's columns."""
    places = [
        history.sensors.index(find_sensor(name, history.sensors, "angles")) for name in settings.angles or ()
    ]
    return structs.replace(found.grid, angles=tuple(first_columns(history.sensors)[places].tolist()))


def _faults(labels: np.ndarray) -> np.ndarray:
    labels = np.strings.strip(labels.astype(str))
    return np.where(np.strings.lower(labels) == "normal", "", labels).astype(object)


def time_range(text: str, timezone: str) -> Span:
    """`2026-03-01..2026-03-04 12:00` as seconds. An end that is a date takes in that whole day."""
    start, dots, end = (part.strip() for part in text.partition(".."))
    end = end if dots else start

    def moment(written: str, days: int = 0) -> float:
        parsed = datetime.fromisoformat(written) + timedelta(days=days)
        return parsed.replace(tzinfo=parsed.tzinfo or zone(timezone)).timestamp()

    ends_with_date = len(end) <= len("2026-03-04")
    try:
        since = moment(start) if start else -np.inf
        until = moment(end, days=1 if ends_with_date else 0) if end else np.inf
    except ValueError:
        since = until = 0.0
    if since >= until:
        raise InputError(f"exclude {text!r} is not a range of time: write it like 2026-03-01..2026-03-04")
    return since, until
