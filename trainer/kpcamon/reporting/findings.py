"""One pass over a history's scores, which keeps all that the report shows of them."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon.history.names import NoSuchColumn, key
from kpcamon.history.reader import Chunk, History
from kpcamon.reporting.episodes import STILL_ON, Episodes
from kpcamon.reporting.sample import Sample
from kpcamon.reporting.thinning import Peaks, Stretches
from kpcamon.reporting.timeline import Timeline
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, STATES, STATISTICS, Scores

GROUPS, STRETCHES = 4000, 2000  # the most in a chart: groups of steps, and stretches of each kind
# A gap in the history has no steps, and so no state. The agent would have been stale through it.
SILENT = len(STATES)


@dataclass
class Outcome:
    """How one run went, and how it stood at its last step."""

    name: str
    seconds: Floats = field(default_factory=lambda: np.zeros(SILENT + 1))  # in each state, and SILENT
    alarms: int = 0
    alarm: bool = False
    state: int = SCORING
    lost: tuple[str, ...] = ()
    time_to_limit: float = np.nan
    prediction: Floats | None = None  # at the last step that was scored


class Findings:
    """Its size grows with the runs and the episodes, and not with the steps."""

    def __init__(self, model: Model, history: History, layout: Layout) -> None:
        self.model, self.quality, self.absent = model, history.quality, history.absent
        self.target, self.label = layout.target, layout.label
        self.timeline = Timeline(history.runs, history.timed, model.grid.period)
        self.steps = sum(
            1 + int(np.count_nonzero(np.diff(model.grid.index(run.times)))) for run in history.runs
        )
        self.outcomes = [Outcome(run.name) for run in history.runs]
        self.episodes, self.sample = Episodes(model), Sample(self.steps, len(model.columns))
        # For each statistic, the lowest and the highest steps: their place, segment, and ratio to the limit.
        self.extremes = [(Peaks(self.steps, GROUPS, 3), Peaks(self.steps, GROUPS, 3)) for _ in STATISTICS]
        resolution = self.timeline.span / STRETCHES
        self.states = [Stretches(resolution) for _ in range(SILENT + 1)]
        self.alarms, self.estimates = Stretches(resolution), Stretches(resolution)
        self.scored_steps = self.alarm_steps = 0  # both of those that were scored
        self.estimated_steps = np.zeros(len(model.sensors))
        self.errors = np.zeros(3)  # of the prediction: steps, their squared error, and those in the interval
        self._run, self._place, self._segment = -1, 0.0, 0.0
        # The runs whose ends say how things stand. Files that follow one another are one machine's life.
        self.current = [*range(len(self.outcomes))]
        if self.timeline.calendar and not layout.run:
            self._join_files()

    def _join_files(self) -> None:
        timeline, order = self.timeline, np.argsort(self.timeline.starts).tolist()
        self.current = order[-1:]
        for earlier, later in itertools.pairwise(order):
            if timeline.starts[later] - timeline.ends[earlier] > self.model.patience:
                start, end = timeline.ends[[earlier]], timeline.starts[[later]] - timeline.period
                self.states[SILENT].add(start, end)
                self.outcomes[later].seconds[SILENT] += (end - start).item()

    @property
    def seconds(self) -> Floats:
        return np.array(np.sum([outcome.seconds for outcome in self.outcomes], axis=0))

    @property
    def predicts_target(self) -> bool:
        return bool(self.target and key(self.target) == key(self.model.target or ""))

    def add(self, chunk: Chunk, scores: Scores) -> None:
        places, period = self.timeline.place(chunk.run, chunk.times), self.model.grid.period
        if chunk.run != self._run:
            self.end_run()
            self._run, self._place, self._segment = chunk.run, places[0] - period, self._segment + 1
        state, alarm = scores.state[:, 0], scores.alarm[:, 0]
        scoring, estimated = state == SCORING, scores.estimated[:, 0]
        previous = np.append(self._place, places[:-1])
        gap = places - previous > self.model.patience
        # A step stands for the time since the one before it. Lines are not drawn across segments.
        since = np.where(gap, places - period, previous)
        segments = self._segment + np.cumsum(gap | ~scoring)
        self._place, self._segment = places[-1], segments[-1]

        outcome = self.outcomes[chunk.run]
        outcome.seconds += np.append(np.bincount(state, places - since, SILENT), (since - previous).sum())
        self.states[SILENT].add(previous[gap], since[gap])
        masks = [*(state == each for each in range(SILENT)), alarm, scoring & estimated.any(axis=1)]
        for stretches, mask in zip([*self.states[:SILENT], self.alarms, self.estimates], masks, strict=True):
            stretches.add(since[mask], places[mask])
        for (lows, highs), ratio in zip(
            self.extremes, (scores.statistics[:, 0] / self.model.limits).T, strict=True
        ):
            rows = np.column_stack([places, segments, ratio])
            lows.add(np.where(scoring, -ratio, -np.inf), rows)
            highs.add(np.where(scoring, ratio, -np.inf), rows)
        self.episodes.add(places, scores)
        self.sample.add(places, segments, chunk, scores)
        self.scored_steps += int(scoring.sum())
        self.alarm_steps += int((scoring & alarm).sum())
        self.estimated_steps += estimated[scoring].sum(axis=0)

        outcome.alarms += int((alarm & ~np.append(outcome.alarm, alarm[:-1])).sum())
        outcome.alarm, outcome.state = bool(alarm[-1]), int(state[-1])
        outcome.lost = tuple(self.model.sensors[each].name for each in np.flatnonzero(estimated[-1]))
        outcome.time_to_limit = float(scores.time_to_limit[-1, 0]) if scoring[-1] else np.nan
        if scores.prediction is not None and scoring.any():
            outcome.prediction = scores.prediction[scoring, 0][-1].copy()
            if chunk.target is not None:
                known = scoring & np.isfinite(chunk.target)
                true, (estimate, low, high) = chunk.target[known], scores.prediction[known, 0].T
                self.errors += (
                    len(true),
                    np.square(estimate - true).sum(),
                    ((low <= true) & (true <= high)).sum(),
                )

    def end_run(self) -> None:
        self.episodes.close(STILL_ON)


def examine(model: Model, files: Sequence[Path], layout: Layout, progress: Callable[[str], None]) -> Findings:
    progress("Reading the history")
    history, layout = _open(model, files, layout)
    # A folder that all the files share tells no run from another.
    folders = {f"{file.parent}{os.sep}" for file in files}
    folder = folders.pop() if len(folders) == 1 else ""
    history.runs = [run._replace(name=run.name.removeprefix(folder)) for run in history.runs]
    findings, done = Findings(model, history, layout), 0
    for chunk, scores in scored(model, history):
        findings.add(chunk, scores)
        done += len(chunk.times)
        progress(f"Scored {done:,} of {findings.steps:,} steps")
    findings.end_run()
    return findings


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
