"""A second pass: the steps to learn from, held and switched off just as the agent will do it."""

from dataclasses import dataclass, fields
from datetime import datetime, timedelta

import numpy as np
from msgspec import structs

from kpcamon.history.events import IGNORE, NORMAL, OVERHAUL, Event
from kpcamon.history.reader import History
from kpcamon.history.stepping import stepped
from kpcamon.training.dataset.sampling import Sampler
from kpcamon.training.dataset.survey import Survey, find_sensor
from kpcamon.training.dataset.visits import Visits
from kpcamon.training.settings import Settings, condition
from kpcamon_agent.core.arrays import Bools, Floats, Ints, one_stream
from kpcamon_agent.core.drift.starts import Starts
from kpcamon_agent.core.phases import PhaseClock
from kpcamon_agent.core.resample.holding import Holding
from kpcamon_agent.core.resample.off import OffCondition, Threshold
from kpcamon_agent.core.scores import OFF, SCORING
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.errors import InputError
from kpcamon_agent.times import zone

_MOST_JUDGED = 500  # steps of a logged stretch that are all kept; the rest of it is sampled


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


def off_condition(found: Survey, settings: Settings) -> OffCondition | None:
    if not settings.off_when:
        return None
    groups = condition(settings.off_when)
    return OffCondition(tuple(tuple(_threshold(found, *each) for each in group) for group in groups))


def phase_visits(found: Survey, settings: Settings) -> Visits | None:
    if not settings.phase:
        return None
    sensor = find_sensor(settings.phase, found.sensors, "phase")
    return Visits(PhaseClock(found.column_names.index(sensor.columns[0]), len(sensor.states), found.patience))


def _threshold(found: Survey, name: str, below: bool, value: float) -> Threshold:
    columns = found.column_names
    if name not in columns:  # which also takes "state is stopped"
        sensor = find_sensor(name, found.sensors, "off_when")
        if sensor.states:
            raise InputError(f"off_when: {name!r} holds text; write it like '{sensor.columns[0]} > 0.5'")
        name = sensor.columns[0]
    return Threshold(columns.index(name), value, below)


def gather(
    history: History,
    found: Survey,
    off: OffCondition | None,
    events: list[Event],
    visits: Visits | None,
    settings: Settings,
) -> tuple[Steps, Floats, Counts]:
    """The usable steps, some of the rows in which the machine was off, and what was left out."""
    starts, stops = Starts(1.0, found.pause, None, np.zeros(0)), [np.empty((0, len(found.columns)))]
    holding = Holding(found.sensors, found.patience, off)
    excluded = [time_range(text, settings.timezone) for text in settings.exclude]
    sampler = Sampler(found.steps, len(found.columns), len(history.runs), bool(settings.target))
    parts, counts, faulty, run, was_kept = [], Counts(), 0, -1, False
    firsts = first_columns(history.sensors).tolist()
    angles = [
        history.sensors.index(find_sensor(name, history.sensors, "angles")) for name in settings.angles or ()
    ]
    grid = structs.replace(found.grid, angles=tuple(firsts[each] for each in angles))
    for chunk in stepped(history, grid, 16384):
        if chunk.run != run:
            run, state = chunk.run, holding.start()[None]
            if visits:
                visits.start_run()
            own = [each for each in events if run in each.runs]
            logged = [(each.time, each.end) for each in own if each.kind in (IGNORE, OVERHAUL)]
            vouched = [(each.time, each.end) for each in own if each.kind == NORMAL or each.name]
            since = one_stream(starts.start())
        count = len(chunk.times)
        every_column = len(found.columns) == chunk.values.shape[1]
        values = chunk.values if every_column else chunk.values[:, found.columns]
        held = holding.advance(state, chunk.times[:, None], values[:, None])
        wanted = np.ones(count, dtype=bool)
        for start, end in (*excluded, *logged):
            wanted &= (chunk.times < start) | (chunk.times >= end)
        usable, stopped = wanted & (held.state[:, 0] == SCORING), wanted & (held.state[:, 0] == OFF)
        if counts.off < sampler.most // 4:
            stops.append(np.where(held.lost[:, 0], np.nan, held.values[:, 0])[stopped])
        age = starts.ages(since, chunk.times[:, None], held.values, held.state == SCORING, held.state == OFF)
        counts.off += int(stopped.sum())
        counts.excluded += int((~wanted).sum())
        counts.stale += int((wanted & ~usable & ~stopped).sum())

        labels = np.full(count, "", dtype=object) if chunk.labels is None else _faults(chunk.labels)
        if visits:
            visits.add(chunk.times, held, wanted & (labels == ""))
        sampled = sampler.keep(run, held.values[:, 0], ~held.lost[:, 0] & usable[:, None])
        for start, end in vouched:  # the sampling must not lose what a person has judged
            until = min(end, start + _MOST_JUDGED * found.grid.period)
            sampled |= (chunk.times >= start) & (chunk.times <= until)
        kept = usable & (sampled | ((labels != "") & (faulty < sampler.most)))
        target = np.full(count, np.nan) if chunk.target is None else chunk.target
        first = held.gap[:, 0]
        first[0] |= not was_kept
        arrays = held.values[:, 0], held.lost[:, 0], held.fresh[:, 0], first, np.full(count, run), age[:, 0]
        parts.append(Steps(chunk.times, *arrays, target, labels).where(kept))
        faulty, was_kept = faulty + int((parts[-1].labels != "").sum()), bool(kept[-1])
    steps = Steps(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Steps)))
    return steps, np.concatenate(stops), counts


def _faults(labels: np.ndarray) -> np.ndarray:
    labels = np.strings.strip(labels.astype(str))
    return np.where(np.strings.lower(labels) == "normal", "", labels).astype(object)


def time_range(text: str, timezone: str) -> tuple[float, float]:
    """`2026-03-01..2026-03-04 12:00` as seconds. An end that is a date takes in that whole day."""
    start, dots, end = (part.strip() for part in text.partition(".."))
    end = end if dots else start

    def moment(written: str, days: int = 0) -> float:
        parsed = datetime.fromisoformat(written) + timedelta(days=days)
        return parsed.replace(tzinfo=parsed.tzinfo or zone(timezone)).timestamp()

    try:
        span = moment(start) if start else -np.inf, moment(end, int(len(end) <= 10)) if end else np.inf
    except ValueError:
        span = 0, 0
    if span[0] >= span[1]:
        raise InputError(f"exclude {text!r} is not a range of time: write it like 2026-03-01..2026-03-04")
    return span
