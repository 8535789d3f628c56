"""Would it have warned me? Go forward in time: train, watch, take a new baseline after each overhaul, go on.

No model sees a step or a row of the log from after its time. Hindsight serves only to mark the results.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np

from kpcamon.evaluation.episodes import ALARM, UNSCORED, WARNING, Episode, find_episodes
from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.events import IGNORE, OVERHAUL, Event, read_events
from kpcamon.history.reader import History, open_history
from kpcamon.history.times.dates import DAY
from kpcamon.text.wording import moment, name_of
from kpcamon.training.dataset.faults import Fault
from kpcamon.training.dataset.training_set import TrainingSet, prepare
from kpcamon.training.settings import Settings
from kpcamon.training.trainer import fit_model
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.rebaseline import rebaseline

MONTH = 365.25 / 12 * DAY
FIRST_TRAINING, FIRST_SHARE = 90 * DAY, 0.25  # the shorter counts
# Of the first training's length, so two days of ninety: the running that shows a machine to be sound.
_BASELINE_SHARE, _FEWEST_STEPS = 1 / 45, 20
_GROWTH = 1.4  # by which the history must have grown before there is another training
_HORIZON = 1 / 3  # of the first training's length: how early an alarm may begin and still be a failure's


class Outcome(NamedTuple):
    """Of one failure. A lead is None if nothing was said in time."""

    machine: int
    time: float
    logged: bool
    watched: bool  # else it came before there was a model
    lead: float | None
    warning_lead: float | None  # of a warning or an alarm
    sensor: str | None


class Pause(NamedTuple):
    """A stretch that served for training or for a new baseline, and so was not watched."""

    machine: int
    start: float
    end: float
    trained: bool
    moved: dict[str, float]


class Watch(NamedTuple):
    """A stretch that one model watched."""

    machine: int
    model: Model
    readings: History  # of that stretch, as one run with the model's sensors
    episodes: list[Episode]


@dataclass
class Backtest:
    machines: list[History]  # each has one run, and an episode's run is its machine's number
    period: float
    outcomes: list[Outcome] = field(default_factory=list)
    pauses: list[Pause] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    log: list[Event] = field(default_factory=list)  # each row's only run is its machine's number
    nuisances: list[Episode] = field(default_factory=list)
    due: float = 0.0  # seconds after the first training in which a machine was not known to be off
    watched: float = 0.0

    @property
    def episodes(self) -> list[Episode]:
        return [episode for watch in self.watches for episode in watch.episodes]

    @property
    def nuisances_per_month(self) -> float:
        return len(self.nuisances) * MONTH / self.watched

    @property
    def nuisance_share(self) -> float:
        return min(1.0, sum(each.seconds for each in self.nuisances) / self.due)


def backtest(
    sources: Sequence[Any],
    settings: Settings,
    events: Any,
    first: float | None,
    progress: Callable[[str], None],
) -> Backtest:
    """`events` is the log, as a path or a frame, and `first` the length of the first training in seconds."""
    progress("Reading the history")
    history, name = open_history(sources, settings), name_of(sources)
    if not history.timed:
        raise InputError(f"{name}: a back-test needs times; export the history with its time column")
    log = read_events(events, history, settings, settings.asset)
    hindsight = prepare(history, log, settings, Constants(), name, progress)
    result = Backtest(
        [history.joined(runs) for runs in hindsight.lives.machines], hindsight.survey.grid.period
    )
    for number, runs in enumerate(hindsight.lives.machines):
        own = [each._replace(runs=(0,)) for each in log if not set(runs).isdisjoint(each.runs)]
        failures = [each for each in hindsight.lives.faults.get(number, []) if each.why != "abnormal"]
        if events is None:  # whoever mended the machine knew of it
            own = [Event(each.time, OVERHAUL, each.time, (0,)) for each in failures]
        result.log += [each._replace(runs=(number,)) for each in own]
        walk = _Walk(result, number, runs, sources, settings, hindsight, own, first, progress)
        walk.go()
        _mark(
            result,
            number,
            [each for each in failures if each.why == "failure" or events is None],
            own,
            walk.first,
        )
    if not result.watched:
        raise InputError(
            f"{name}: nothing could be watched after the first training; export a longer stretch"
        )
    return result


class _Walk:
    """One machine's way through its history."""

    _model: Model
    _readings: History  # the machine's history, with that model's sensors
    _trained: float

    def __init__(
        self,
        result: Backtest,
        number: int,
        runs: list[int],
        sources: Sequence[Any],
        settings: Settings,
        hindsight: TrainingSet,
        events: list[Event],
        first: float | None,
        progress: Callable[[str], None],
    ) -> None:
        self._result, self._number, self._runs, self._sources = result, number, runs, sources
        self._settings, self._events, self._progress = settings, events, progress
        self._history = result.machines[number]
        times = self._history.runs[0].times
        self._start, self._end = float(times[0]), float(times[-1]) + result.period
        self.first = first or min(FIRST_TRAINING, FIRST_SHARE * (self._end - self._start))
        self._renewed = self._start  # when an overhaul last brought a new model
        self._steps = max(_FEWEST_STEPS, round(_BASELINE_SHARE * self.first / result.period))
        steps = hindsight.usable
        idle = hindsight.stops.find(steps.values, ~steps.lost).machine[:, 0]
        self._running = np.sort(steps.times[np.isin(steps.run, runs) & ~idle])
        self._idle = steps.times[np.isin(steps.run, runs) & idle]

    def go(self) -> None:
        now = self._start + self.first
        self._train(now)
        self._pause(self._start, now, {})
        self._result.due += max(0.0, self._end - now)
        for overhaul in (each for each in self._events if each.kind == OVERHAUL):
            if overhaul.end < now or overhaul.time >= self._end:
                continue
            self._watch(now, overhaul.time)
            start, running = (
                max(now, overhaul.time),
                self._running[self._running > overhaul.end][: self._steps],
            )
            if len(running) < self._steps:
                return
            now = float(running[-1]) + self._result.period
            self._pause(start, now, self._new_baseline(running[0], now))
        self._watch(now, self._end)

    def _pause(self, start: float, end: float, moved: dict[str, float]) -> None:
        self._result.pauses.append(Pause(self._number, start, end, self._trained == end, moved))

    def _train(self, now: float) -> None:
        self._say(f"Training on all before {moment(now)}")
        past = self._history.joined([0], end=now)
        name = f"{past.runs[0].name}, before {moment(now)} (see --train-on),"
        known = [each for each in self._events if each.time < now]
        self._model, self._trained = fit_model(past, self._settings, name, lambda _: None, events=known), now
        self._readings = open_for(self._model, self._sources, self._settings).joined(self._runs)

    def _grown(self, since: float) -> float:
        """When there will be history enough for another model. This bounds the work, however long the log."""
        return self._start + _GROWTH * (since - self._start)

    def _new_baseline(self, start: float, now: float) -> dict[str, float]:
        """Gives what the overhaul moved."""
        moved: dict[str, float] = {}
        if now >= self._grown(self._renewed):
            self._train(now)
            self._renewed = now
            moved = next((each["moved"] or {} for each in self._model.summary["overhauls"][::-1]), {})
        chunks = list(self._readings.joined([0], start, now).steps(self._model.grid, 65_536))
        times, values = (
            np.concatenate([getattr(each, name) for each in chunks]) for name in ("times", "values")
        )
        running = ~np.isin(times, self._idle)
        self._model = rebaseline(self._model, times[running], values[running], offset=True)
        return moved | {
            name: moved.get(name, 0) + more for name, more in self._model.changes[-1].moved.items()
        }

    def _watch(self, start: float, end: float) -> None:
        """Once alarms have come and gone by themselves, an engineer would train again on what raised them."""
        while len(times := self._readings.joined([0], start, end).runs[0].times):
            self._say(f"Watching from {moment(start)}")
            episodes = self._episodes(start, end)
            start = min(end, self._calm_again(episodes, times[-1]))
            if start < end:
                episodes, times = self._episodes(times[0], start), times[times < start]
            result = self._result
            readings = self._readings.joined([0], times[0], start)
            result.watches.append(Watch(self._number, self._model, readings, episodes))
            result.due -= sum(each.seconds for each in episodes if each.kind == "off")
            unscored = sum(each.seconds for each in episodes if each.kind in UNSCORED)
            result.watched += float(times[-1] + result.period - times[0]) - unscored
            if start < end:
                self._train(start)
                self._pause(start, start, {})

    def _calm_again(self, episodes: list[Episode], last: float) -> float:
        """When an alarm has first proved to be nothing. Wear flickers too, but its warning stands."""
        raised = [each for each in episodes if each.kind in (ALARM, WARNING)]
        raised = list(dropwhile(lambda each: each.kind != ALARM, raised))
        later = np.searchsorted(self._running, [each.end for each in raised]) + self._steps
        calm = np.append(self._running, np.inf).take(later, mode="clip").clip(self._grown(self._trained))
        following = [*(each.start for each in raised[1:]), last]
        return next(
            (time for time, then in zip(calm.tolist(), following, strict=False) if time < then), np.inf
        )

    def _episodes(self, start: float, end: float) -> list[Episode]:
        stream = scored(self._model, self._readings.joined([0], start, end))
        return [each._replace(run=self._number) for each in find_episodes(self._model, stream)]

    def _say(self, doing: str) -> None:
        machines = self._result.machines
        if len(machines) > 1:
            doing += f" (machine {self._number + 1} of {len(machines)})"
        self._progress(doing)


def _mark(result: Backtest, number: int, failures: list[Fault], events: list[Event], first: float) -> None:
    """An alarm is a nuisance unless it led up to a failure, or began in its wear or in a time to ignore."""
    raised = [each for each in result.episodes if each.run == number and each.kind in (ALARM, WARNING)]
    alarms = [each for each in raised if each.kind == ALARM]
    excused = [(each.time, each.end) for each in events if each.kind == IGNORE]
    watched_from = next(pause.end for pause in result.pauses if pause.machine == number)
    for failure in failures:
        earliest = min(failure.onset, failure.time - _HORIZON * first)
        leading, warned = (_leading_up(some, earliest, failure.time) for some in (alarms, raised))
        lead, warning_lead = (failure.time - some[0].start if some else None for some in (leading, warned))
        longest = max(leading, key=lambda each: each.seconds, default=None)
        sensor = longest.shares[0][0] if longest and longest.shares else None
        watched = failure.time > watched_from
        result.outcomes.append(
            Outcome(
                number, failure.time, failure.why == "failure", watched, lead, warning_lead or lead, sensor
            )
        )
        excused.append(
            (min([failure.onset, *(each.start for each in leading)]), max(failure.end, failure.time))
        )
    result.nuisances += [each for each in alarms if not any(a <= each.start <= b for a, b in excused)]


def _leading_up(episodes: list[Episode], earliest: float, failure: float) -> list[Episode]:
    """From the first one after which the machine was in them for a third of its remaining time, or more.

    So neither a blip long before counts, nor an alarm that had been standing since before the wear.
    """
    some = [each for each in episodes if earliest <= each.start < failure]
    for first, episode in enumerate(some):
        if 3 * sum(min(each.end, failure) - each.start for each in some[first:]) >= failure - episode.start:
            return some[first:]
    return []
