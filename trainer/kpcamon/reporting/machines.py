"""How each machine of a history stands at its end. Nothing reads as healthy unless it was watched."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, UNSCORED, WARNING, Episode
from kpcamon.reporting.narrator import BLIND_NOTICES, Narrator
from kpcamon.reporting.page import Level
from kpcamon.reporting.timeline import DAY, ChartTimeline
from kpcamon.text.wording import count, listed, percent
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, Scores

# The present state is judged by the last week, or by this many steps where those take longer.
RECENT_SECONDS = 7 * DAY
RECENT_STEPS = 200
# A healthy verdict needs this many scored steps, and allows this share of blind time or of estimated steps.
LEAST_STEPS = 30
MOST_BLIND = 0.05
_BLIND = (GAP, "stale", "warming_up", "running_while_off")

LEVELS: dict[str, Level] = {  # of each state, most urgent first
    "In alarm": "alarm",
    "Warning": "caution",
    "Condition unknown": "blind",
    "Condition uncertain": "blind",
    "No alarm now": "caution",
    "Drifting": "caution",
    "Healthy": "healthy",
}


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
        times = scores.time[:, 0]
        scoring = scores.state[:, 0] == SCORING
        recent = scoring & (times >= self.recent)
        self.recent_steps += int(recent.sum())
        self.recent_estimates += scores.estimated[recent, 0].sum(axis=0)
        if scoring.any() and times[last := np.flatnonzero(scoring)[-1]] > self.last_scored:
            self.last_scored = float(times[last])
            self.time_to_limit = float(scores.time_to_limit[last, 0])
            self.prediction = None if scores.prediction is None else scores.prediction[last, 0].copy()

    def take(self, by_run: list[list[Episode]], timeline: ChartTimeline, model: Model) -> None:
        """Its episodes. The time between its files is a gap, and a sensor stays dead from one to the next."""
        episodes = [episode for run in self.runs for episode in by_run[run]]
        for earlier, later in itertools.pairwise(self.runs):
            end, start = timeline.end_of(earlier), float(timeline.firsts[later])
            if start - end + timeline.period > model.longest_gap:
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


class Standing(NamedTuple):
    machine: MachineHistory
    state: str  # one of LEVELS
    reason: str
    episode: Episode | None = None  # the alarm or warning that is on

    @property
    def urgency(self) -> tuple[int, float]:
        return [*LEVELS].index(self.state), -self.episode.severity if self.episode else 0.0


def standing_of(machine: MachineHistory, model: Model, narrator: Narrator) -> Standing:
    timeline = narrator.timeline
    where = narrator.where(machine.runs[-1])
    steps = machine.recent_steps
    if on := machine.standing(ALARM):
        return Standing(machine, "In alarm", f"check {narrator.sensor(on[-1])}{where}", on[-1])
    doubt = _doubt(machine, model, narrator)
    if on := machine.standing(WARNING):
        reason = f"plan a look at {narrator.sensor(on[-1])}{where}"
        return Standing(machine, "Warning", f"{reason}; but {doubt}" if doubt else reason, on[-1])
    if blind := machine.standing(*BLIND_NOTICES):
        return Standing(machine, "Condition unknown", narrator.state(blind[0]))
    if steps < LEAST_STEPS:
        some = f"only {count(steps, 'step')}" if steps else "none"
        reason = f"{some} of {_lately(machine, narrator)} could be scored"
        return Standing(machine, "Condition unknown", reason)
    if doubt:
        return Standing(machine, "Condition uncertain", f"no alarm now, but {doubt}")
    alarms = machine.of_kind(ALARM)
    quiet = timeline.length(machine.end - alarms[-1].end) if alarms else ""
    if alarms and not _mended(machine, alarms, timeline.period):
        return Standing(machine, "No alarm now", f"the last one{where} ended only {quiet} before the end")
    if machine.time_to_limit >= 0:
        return Standing(machine, "Drifting", f"no alarm now{where}, but heading for one")
    reason = f"no alarm in the last {quiet}" if alarms else "no alarm was raised"
    if machine.standing("off"):
        reason += ", and now switched off"
    return Standing(machine, "Healthy", reason)


def often_lost(machine: MachineHistory, model: Model) -> list[str]:
    often = np.flatnonzero(machine.recent_estimates > MOST_BLIND * machine.recent_steps)
    return [model.sensors[each].name for each in often]


def _mended(machine: MachineHistory, alarms: list[Episode], period: float) -> bool:
    """It has been watched since the last alarm for longer than that lasted, and than they usually rest."""
    rests = [later.start - earlier.end for earlier, later in itertools.pairwise(alarms)]
    enough = max(alarms[-1].seconds, 2 * median(rests or [0]), LEAST_STEPS * period)
    return alarms[-1].end <= machine.recent or machine.watched(alarms[-1].end) >= enough


def _lately(machine: MachineHistory, narrator: Narrator) -> str:
    recent = f"the last {narrator.timeline.length(machine.end - machine.recent)}"
    return (recent if machine.recent > machine.start else "this history") + narrator.where(machine.runs[-1])


def _doubt(machine: MachineHistory, model: Model, narrator: Narrator) -> str:
    """The first reason, if there is one, why the absence of an alarm proves little."""
    whole = machine.end - machine.recent
    lately = _lately(machine, narrator)
    off, blind = (machine.seconds(kinds, machine.recent) for kinds in (["off"], _BLIND))
    if on := machine.standing(*BLIND_NOTICES) or machine.standing(*_BLIND):
        return f"at the end {narrator.state(on[0])}"
    if dead := machine.standing(DEAD):
        others = f", and {count(len(dead) - 1, 'more sensor')} too" if len(dead) > 1 else ""
        return narrator.state(dead[0]) + others
    if blind > MOST_BLIND * (whole - off):
        return f"{percent(1 - machine.watched(machine.recent) / whole)} of {lately} was not watched"
    if off > whole / 2:
        return f"the machine was off for {percent(off / whole)} of {lately}"
    if (frozen := machine.seconds(["frozen"], machine.recent)) > MOST_BLIND * (whole - off):
        return f"a sensor was frozen for {percent(frozen / whole)} of {lately}"
    lost = often_lost(machine, model)
    return f"{listed(lost, 2)} went unwatched for part of {lately}" if lost else ""
