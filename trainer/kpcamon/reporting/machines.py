"""How each machine of a history stands at its end."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, UNSCORED, Episode
from kpcamon.reporting.timeline import DAY, ChartTimeline
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, Scores

# The present state is judged by the last week, or by this many steps where those take longer.
RECENT_SECONDS, RECENT_STEPS = 7 * DAY, 200


@dataclass
class MachineHistory:
    """One run, or files that follow one another. Times are the history's own."""

    runs: list[int]  # in time order
    name: str
    start: float
    end: float
    recent: float  # from when its present state is judged
    recent_estimates: Floats  # by sensor, the scored steps since then in which it was estimated
    recent_steps: int = 0
    last_scored: float = -math.inf
    time_to_limit: float = math.nan
    prediction: Floats | None = None  # at the last step that was scored
    episodes: list[Episode] = field(default_factory=list)

    def add(self, scores: Scores) -> None:
        times, scoring = scores.time[:, 0], scores.state[:, 0] == SCORING
        recent = scoring & (times >= self.recent)
        self.recent_steps += int(recent.sum())
        self.recent_estimates += scores.estimated[recent, 0].sum(axis=0)
        if scoring.any() and times[last := np.flatnonzero(scoring)[-1]] > self.last_scored:
            self.last_scored, self.time_to_limit = float(times[last]), float(scores.time_to_limit[last, 0])
            self.prediction = None if scores.prediction is None else scores.prediction[last, 0].copy()

    def take(self, by_run: list[list[Episode]], timeline: ChartTimeline, model: Model) -> None:
        """Its episodes. The time between its files is a gap, and a sensor stays dead from one to the next."""
        episodes = [episode for run in self.runs for episode in by_run[run]]
        for earlier, later in itertools.pairwise(self.runs):
            end, start = timeline.end_of(earlier), float(timeline.firsts[later])
            if start - end + timeline.period > model.patience:
                episodes.append(Episode(GAP, later, end, start, False))
        dead: dict[int, int] = {}  # by column, the latest such episode
        for episode in sorted(episodes, key=lambda each: each.start):
            if episode.kind == DEAD:
                column = episode.turns[0].column
                before = self.episodes[dead[column]] if column in dead else None
                from_the_start = episode.start <= timeline.firsts[episode.run]
                if before and before.standing and from_the_start:
                    self.episodes[dead[column]] = before._replace(end=episode.end, standing=episode.standing)
                    continue
                dead[column] = len(self.episodes)
            self.episodes.append(episode)
        self.episodes = [
            each._replace(standing=self._stands(each, timeline.period)) for each in self.episodes
        ]

    def _stands(self, episode: Episode, period: float) -> bool:
        """An alarm is over only once the machine has been seen without it."""
        if episode.kind == ALARM:
            return episode.end > self.last_scored
        return episode.standing and episode.end > self.end - period

    def of_kind(self, *kinds: str) -> list[Episode]:
        return [episode for episode in self.episodes if episode.kind in kinds]

    def standing(self, *kinds: str) -> list[Episode]:
        return [episode for episode in self.of_kind(*kinds) if episode.standing]

    def seconds(self, kinds: Collection[str], since: float = -math.inf) -> float:
        """Spent in episodes of these kinds, with overlaps counted once."""
        total = 0.0
        for episode in self.of_kind(*kinds):
            total += max(0.0, episode.end - max(episode.start, since))
            since = max(since, episode.end)
        return total

    def watched(self, since: float = -math.inf) -> float:
        return max(0.0, self.end - max(since, self.start) - self.seconds(UNSCORED, since))


def machines_of(timeline: ChartTimeline, sensors: int, joined: bool) -> list[MachineHistory]:
    """`joined` says that the runs are one machine's files."""
    found = []
    for runs in [timeline.order.tolist()] if joined else [[run] for run in range(len(timeline.names))]:
        start, end = float(timeline.firsts[runs[0]]), timeline.end_of(runs[-1])
        recent = max(start, end - max(RECENT_SECONDS, RECENT_STEPS * timeline.period))
        found.append(MachineHistory(runs, timeline.names[runs[-1]], start, end, recent, np.zeros(sensors)))
    return found
