"""Two models on one history. Their steps may differ, so each is reduced to its episodes on a shared axis."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kpcamon.evaluation.compare.spans import Axis, Spans
from kpcamon.evaluation.episodes import ALARM, GAP, UNSCORED, Episode, find_episodes
from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon.history.reader import Chunk, History
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.scores import SCORING, Scores
from kpcamon_agent.errors import InputError

SAMPLE_ROWS = 1000
_FEWEST_ROWS = 30  # for a median that noise does not move


class Side:
    """What one model made of the history. The times of its `episodes` are places on the axis."""

    def __init__(
        self, model: TrainedModel, history: History, axis: Axis, progress: Callable[[str], None]
    ) -> None:
        self.model, self.history, self.axis = model, history, axis
        self.steps = self.steps_scored = 0
        self._samples: list[Floats] = []  # at SAMPLE_ROWS of the rows: each reading less its expected value
        self._alarmed: list[Floats] = []  # at each step in alarm: its place, the blamed column, and the same
        self._labelled: dict[str, list[Floats]] = {}
        self.episodes = list(map(self._placed, find_episodes(model.core, self._noted(progress))))
        self.alarms = [episode for episode in self.episodes if episode.kind == ALARM]
        self.scored = axis.runs - self.spans(*UNSCORED)
        self.in_alarm = (self.spans(ALARM) & axis.runs) - self.spans(GAP)

    def place(self, run: int, times: Any) -> Any:
        return self.axis.place(run, times, self.model.core.grid.period)

    def spans(self, *kinds: str) -> Spans:
        return Spans([(each.start, each.end) for each in self.episodes if each.kind in kinds])

    def blame(self, alarms: Iterable[Episode]) -> list[tuple[str, float]]:
        """Sensors with their shares of the time that these alarms lasted, largest first."""
        lengths: Any = Counter()
        for turn in (turn for alarm in alarms for turn in alarm.turns):
            lengths[turn.sensor] += turn.end - turn.start
        return [(name, length / lengths.total()) for name, length in lengths.most_common()]

    @property
    def labelled(self) -> dict[str, Spans]:
        """By label, where the history says that there was a fault."""
        return {label: Spans(np.concatenate(spans)) for label, spans in self._labelled.items()}

    def sampled(self) -> dict[str, Floats]:
        """By column: its reading less the expected one, at the same rows for any model. NaN if not known."""
        return dict(zip(self.model.core.column_names, np.concatenate(self._samples).T, strict=True))

    def shift(self, column: int, start: float, end: float) -> float:
        """How far a column typically read from its expected value while an alarm blamed it."""
        _, blamed, excess = self._in_alarm[:, slice(*np.searchsorted(self._in_alarm[0], [start, end]))]
        known = excess[(blamed == column) & np.isfinite(excess)]
        return float(np.median(known)) if len(known) else 0.0

    @cached_property
    def _in_alarm(self) -> Floats:
        return np.concatenate(self._alarmed, axis=1)

    def _placed(self, episode: Episode) -> Episode:
        def moved(span: Any) -> Any:
            start, end = self.place(episode.run, np.array([span.start, span.end])).tolist()
            return span._replace(start=start, end=end)

        placed: Episode = moved(episode)
        return placed._replace(turns=tuple(map(moved, episode.turns)))

    def _noted(self, progress: Callable[[str], None]) -> Iterator[tuple[Chunk, Scores]]:
        core, runs, done = self.model.core, self.history.runs, 0
        firsts = np.cumsum([0, *(len(run.times) for run in runs)])
        sample = _sample(self.axis.rows)
        sensor_of = np.repeat(np.arange(len(core.sensors)), [len(sensor.columns) for sensor in core.sensors])
        for chunk, scores in scored(core, self.history):
            places, scoring = self.place(chunk.run, chunk.times), scores.state[:, 0] == SCORING
            measured = scoring[:, None] & ~scores.estimated[:, 0][:, sensor_of]
            excess = np.where(measured, scores.value[:, 0], np.nan) - scores.expected[:, 0]
            # A step's time is that of its newest row.
            ends = firsts[chunk.run] + np.searchsorted(runs[chunk.run].times, chunk.times, side="right")
            rows = sample[slice(*np.searchsorted(sample, [done, ends[-1]]))]
            self._samples.append(excess[np.searchsorted(ends, rows, side="right")])
            alarmed = np.flatnonzero(scores.alarm[:, 0] & scoring)
            blamed = scores.blame[alarmed, 0].argmax(axis=1)
            self._alarmed.append(np.stack([places[alarmed], blamed, excess[alarmed, blamed]]))
            if chunk.labels is not None:
                self._note_labels(places, chunk.labels)
            self.steps += len(places)
            self.steps_scored += int(scoring.sum())
            done = int(ends[-1])
            progress(f"Scored {done:,} of {self.axis.rows:,} rows with model {self.model.id}")
            yield chunk, scores

    def _note_labels(self, places: Floats, labels: np.ndarray) -> None:
        for label in set(labels):
            if (name := label.strip().lower()) not in ("", "normal"):
                reach = places[labels == label, None] + [0, max(self.axis.slack, self.axis.step)]
                self._labelled.setdefault(name, []).append(Spans(reach).pairs)


def _sample(rows: int) -> Floats:
    return np.linspace(0, rows - 1, min(rows, SAMPLE_ROWS)).round()


class AlarmGroup(NamedTuple):
    """Alarms of either model that overlap or nearly touch."""

    start: float
    end: float
    current: list[Episode]
    new: list[Episode]


class Sides(NamedTuple):
    axis: Axis
    current: Side
    new: Side

    def groups(self) -> list[AlarmGroup]:
        both = [(alarm, False) for alarm in self.current.alarms] + [
            (alarm, True) for alarm in self.new.alarms
        ]
        groups: list[AlarmGroup] = []
        for alarm, is_new in sorted(both, key=lambda each: each[0].start):
            if not groups or alarm.start - groups[-1].end > self.axis.slack:
                groups.append(AlarmGroup(alarm.start, alarm.end, [], []))
            group = groups[-1] = groups[-1]._replace(end=max(groups[-1].end, alarm.end))
            (group.new if is_new else group.current).append(alarm)
        return groups

    def moves(self) -> dict[str, float]:
        """By column: how much higher a reading the new model expects than the current one.

        Rows that both take for a fault are left out, since there each is guessing.
        """
        places = np.concatenate([self.new.place(i, run.times) for i, run in enumerate(self.new.history.runs)])
        normal = ~(self.current.in_alarm & self.new.in_alarm).holds(places[_sample(len(places)).astype(int)])
        before, after = self.current.sampled(), self.new.sampled()
        gaps = {column: (before[column] - after[column])[normal] for column in before if column in after}
        known = {column: gap[~np.isnan(gap)] for column, gap in gaps.items()}
        return {column: float(np.median(gap)) for column, gap in known.items() if len(gap) >= _FEWEST_ROWS}


def score_both(
    current: TrainedModel,
    new: TrainedModel,
    sources: Sequence[Any],
    layout: Layout,
    progress: Callable[[str], None] = lambda _: None,
) -> Sides:
    def opened(model: TrainedModel, role: str) -> History:
        progress(f"Reading the history for the {role} model")
        try:
            return open_for(model.core, sources, layout)
        except InputError as error:
            raise InputError(f"with the {role} model: {error}") from None

    cores, history = (current.core, new.core), opened(current, "current")
    periods, longest_gaps = [core.grid.period for core in cores], [core.patience for core in cores]
    axis = Axis(history, periods, longest_gaps)
    before, history = Side(current, history, axis, progress), opened(new, "new")
    if [len(run.times) for run in history.runs] != [len(run.times) for run in before.history.runs]:
        raise InputError("the history changed while it was being read: compare on a copy of it")
    return Sides(axis, before, Side(new, history, axis, progress))
