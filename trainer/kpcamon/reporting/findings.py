"""One pass over a history's scores, which keeps all that the report shows of them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.episodes import Episode, find_episodes
from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon.history.names import NoSuchColumn, key
from kpcamon.history.reader import Chunk, History
from kpcamon.reporting.entries import entries_of
from kpcamon.reporting.machines import machines_of
from kpcamon.reporting.narrator import Narrator
from kpcamon.reporting.sample import Sample
from kpcamon.reporting.thinning import Means, Peaks
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, STATISTICS, Scores

GROUPS, CELLS = 4000, 600  # the most across a control chart, and across the heat map

Stream = Iterable[tuple[Chunk, Scores]]


class Findings:
    """Its size grows with the runs and the episodes, and not with the steps."""

    def __init__(
        self,
        model: Model,
        history: History,
        layout: Layout,
        stream: Stream,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.model, self.quality, self.absent = model, history.quality, history.absent
        self.target, self.label = layout.target, layout.label
        self.timeline = timeline = ChartTimeline(history.runs, history.timed, model.grid.period, history.zone)
        self.units = [history.units.get(sensor, "") for sensor, _ in model.columns]
        self.steps = sum(
            1 + int(np.count_nonzero(np.diff(model.grid.index(run.times)))) for run in history.runs
        )
        self.machines = machines_of(timeline, len(model.sensors), timeline.calendar and not layout.run)
        self.narrator = Narrator(model, timeline, self.units, len(self.machines) > 1)
        self.sample = Sample(self.steps, len(model.columns))
        self.residuals = Means(timeline.span, timeline.period, CELLS, len(model.columns))
        # For each statistic, the lowest and the highest steps: their place, segment, and ratio to the limit.
        self.extremes = [(Peaks(self.steps, GROUPS, 3), Peaks(self.steps, GROUPS, 3)) for _ in STATISTICS]
        self.scored_steps = self.alarm_steps = 0  # both of those that were scored
        self.errors = np.zeros(3)  # of the prediction: steps, their squared error, and those in the interval
        self._sensor_of = np.repeat(range(len(model.sensors)), [len(each.columns) for each in model.sensors])
        self._place = self._segment = 0.0

        by_run: list[list[Episode]] = [[] for _ in history.runs]
        for episode in find_episodes(model, self._noting(stream, progress)):
            by_run[episode.run].append(episode)
        for machine in self.machines:
            machine.take(by_run, timeline, model)
        self.episodes = [episode for machine in self.machines for episode in machine.episodes]
        self.entries = entries_of(self.episodes, self.narrator)

    @property
    def predicts_target(self) -> bool:
        return bool(self.target and key(self.target) == key(self.model.target or ""))

    def _noting(self, stream: Stream, progress: Callable[[str], None]) -> Iterator[tuple[Chunk, Scores]]:
        machines, done = {run: machine for machine in self.machines for run in machine.runs}, 0
        for chunk, scores in stream:
            machines[chunk.run].add(scores)
            self._add(chunk, scores)
            done += len(chunk.times)
            progress(f"Scored {done:,} of {self.steps:,} steps")
            yield chunk, scores

    def _add(self, chunk: Chunk, scores: Scores) -> None:
        places, alarm = self.timeline.place(chunk.run, chunk.times), scores.alarm[:, 0]
        scoring, estimated = scores.state[:, 0] == SCORING, scores.estimated[:, 0, self._sensor_of]
        gap = np.diff(places, prepend=self._place) > self.model.patience
        segments = self._segment + np.cumsum(gap | ~scoring)  # lines are not drawn from one to another
        self._place, self._segment = places[-1], segments[-1]

        ratios = scores.statistics[:, 0] / self.model.limits
        for (lows, highs), ratio in zip(self.extremes, ratios.T, strict=True):
            rows = np.column_stack([places, segments, ratio])
            lows.add(np.where(scoring, -ratio, -np.inf), rows)
            highs.add(np.where(scoring, ratio, -np.inf), rows)
        self.sample.add(places, segments, chunk, scores, estimated)
        residuals = np.where(scoring[:, None] & ~estimated, scores.residuals[:, 0], np.nan)
        self.residuals.add(places, residuals, alarm | scores.warning[:, 0])
        self.scored_steps += int(scoring.sum())
        self.alarm_steps += int((scoring & alarm).sum())
        if scores.prediction is not None and chunk.target is not None:
            known = scoring & np.isfinite(chunk.target)
            true, (estimate, low, high) = chunk.target[known], scores.prediction[known, 0].T
            self.errors += len(true), np.square(estimate - true).sum(), ((low <= true) & (true <= high)).sum()


def examine(model: Model, files: Sequence[Path], layout: Layout, progress: Callable[[str], None]) -> Findings:
    progress("Reading the history")
    history, layout = _open(model, files, layout)
    # A folder that all the files share tells no run from another.
    folders = {f"{file.parent}{os.sep}" for file in files}
    folder = folders.pop() if len(folders) == 1 else ""
    history.runs = [run._replace(name=run.name.removeprefix(folder)) for run in history.runs]
    return Findings(model, history, layout, scored(model, history), progress)


def _open(model: Model, files: Sequence[Path], layout: Layout) -> tuple[History, Layout]:
    """The history, with the model's own target and label where none is given and the files have them."""
    own = {"target": model.target, "label": model.summary.get("label")}
    guesses = {role: name for role, name in own.items() if name and not getattr(layout, role)}
    while True:
        try:
            return open_for(model, files, tried := replace(layout, **guesses)), tried
        except NoSuchColumn as error:
            if not guesses.pop(error.option.removeprefix("--"), None):
                raise
