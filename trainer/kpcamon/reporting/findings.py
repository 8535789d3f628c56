"""One pass over a history's scores, which keeps all that the report shows of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.episodes import ALARM, Episode, find_episodes
from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.events import Event, read_events
from kpcamon.history.layout import Layout
from kpcamon.history.names import NoSuchColumn, key
from kpcamon.history.reader import Chunk, History
from kpcamon.reporting.entries import arranged, episode_entry, log_entries
from kpcamon.reporting.machines import machines_of, standing_of
from kpcamon.reporting.narrator import Narrator
from kpcamon.reporting.thinning import GROUPS, Means, Part, Peaks, Placer, Sample, count_steps
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.training.settings import Settings
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import STATISTICS, Scores

CELLS = 600  # the most across the heat map

Stream = Iterable[tuple[Chunk, Scores]]


class Findings:
    """Its size grows with the runs and the episodes, and not with the steps."""

    def __init__(
        self,
        model: Model,
        history: History,
        layout: Layout,
        stream: Stream,
        log: Sequence[Event] = (),
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.model = model
        self.history = history
        self.target, self.label = layout.target, layout.label
        self.timeline = timeline = ChartTimeline(history.runs, history.timed, model.grid.period, history.zone)
        self.steps = count_steps(history, model)
        self.machines = machines_of(timeline, len(model.sensors), timeline.calendar and not layout.run)
        self.narrator = Narrator(model, timeline, history.units, len(self.machines) > 1)
        self.sample = Sample(self.steps, model.column_names)
        self.residuals = Means(timeline.span, timeline.period, CELLS, len(model.columns))
        # For each statistic, the lowest and the highest steps: their place, segment, and ratio to the limit.
        self.extremes = [(Peaks(self.steps, GROUPS, 3), Peaks(self.steps, GROUPS, 3)) for _ in STATISTICS]
        self.scored_steps = self.alarm_steps = 0  # both of those that were scored
        self.errors = np.zeros(3)  # of the prediction: steps, their squared error, and those in the interval

        by_run: list[list[Episode]] = [[] for _ in history.runs]
        for episode in find_episodes(model, self._noting(stream, progress)):
            by_run[episode.run].append(episode)
        for machine in self.machines:
            machine.take(by_run, timeline, model)
        self.episodes = [episode for machine in self.machines for episode in machine.episodes]
        self.alarms = [episode for episode in self.episodes if episode.kind == ALARM]
        entries = [episode_entry(episode, self.narrator) for episode in self.episodes]
        entries += log_entries(log, timeline)
        self.entries = arranged(sorted(entries, key=lambda each: -each.start), ["Alarm", "Warning"])
        standings = [standing_of(machine, model, self.narrator) for machine in self.machines]
        self.standings = sorted(standings, key=lambda standing: standing.urgency)

    @property
    def predicts_target(self) -> bool:
        return bool(self.target and key(self.target) == key(self.model.target or ""))

    @property
    def watched_share(self) -> float:
        whole = sum(machine.end - machine.start for machine in self.machines)
        return sum(machine.watched() for machine in self.machines) / whole

    def _noting(self, stream: Stream, progress: Callable[[str], None]) -> Iterator[tuple[Chunk, Scores]]:
        machines = {run: machine for machine in self.machines for run in machine.runs}
        placer = Placer(self.model, self.timeline)
        done = 0
        for chunk, scores in stream:
            machines[chunk.run].add(scores)
            self._add(placer.place(chunk, scores))
            done += len(chunk.times)
            progress(f"Scored {done:,} of {self.steps:,} steps")
            yield chunk, scores

    def _add(self, part: Part) -> None:
        chunk, scores, scoring = part.chunk, part.scores, part.scoring
        ratios = scores.statistics[:, 0] / self.model.limits
        for (lows, highs), ratio in zip(self.extremes, ratios.T, strict=True):
            rows = np.column_stack([part.places, part.segments, ratio])
            lows.add(np.where(scoring, -ratio, -np.inf), rows)
            highs.add(np.where(scoring, ratio, -np.inf), rows)
        self.sample.add(part)
        residuals = np.where(scoring[:, None] & ~part.estimated, scores.residuals[:, 0], np.nan)
        self.residuals.add(part.places, residuals, scores.alarm[:, 0] | scores.warning[:, 0])
        self.scored_steps += int(scoring.sum())
        self.alarm_steps += int((scoring & scores.alarm[:, 0]).sum())
        if scores.prediction is not None and chunk.target is not None:
            known = scoring & np.isfinite(chunk.target)
            true = chunk.target[known]
            estimate, low, high = scores.prediction[known, 0].T
            self.errors += len(true), np.square(estimate - true).sum(), ((low <= true) & (true <= high)).sum()


def examine(
    model: Model, sources: Sequence[Any], settings: Settings, progress: Callable[[str], None]
) -> Findings:
    progress("Reading the history")
    history, layout = _open(model, sources, settings)
    log = read_events(settings.events, history, replace(settings, events_optional=True), settings.asset)
    # A folder that all the files share tells no run from another.
    folders = {f"{source.parent}{os.sep}" for source in sources if isinstance(source, Path)}
    folder = folders.pop() if len(folders) == 1 else ""
    history.runs = [run._replace(name=run.name.removeprefix(folder)) for run in history.runs]
    return Findings(model, history, layout, scored(model, history), log, progress)


def _open(model: Model, sources: Sequence[Any], layout: Layout) -> tuple[History, Layout]:
    """The history, with the model's own target and label where none is given and the files have them."""
    own = {"target": model.target, "label": model.summary.get("label")}
    guesses = {role: name for role, name in own.items() if name and not getattr(layout, role)}
    while True:
        tried = replace(layout, **guesses)
        try:
            return open_for(model, sources, tried), tried
        except NoSuchColumn as error:
            if not guesses.pop(error.option.removeprefix("--"), None):
                raise
