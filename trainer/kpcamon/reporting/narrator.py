"""Episodes in words, alike in the verdict and in the list."""

import math

from kpcamon.evaluation.culprits import Turn
from kpcamon.evaluation.episodes import ALARM, DEAD, UNSCORED, WARNING, Episode
from kpcamon.reporting.kinds import KINDS
from kpcamon.reporting.phrases import readings
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.text.wording import listed
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import UNKNOWN_MODE

_NOTABLE = 0.05  # of the blame


class Narrator:
    """`units` has one for each column, and `several` says that a time alone does not tell the machine."""

    def __init__(self, model: Model, timeline: ChartTimeline, units: list[str], several: bool) -> None:
        self.timeline, self._units, self._several = timeline, units, several
        self._columns = [column for _, column in model.columns]
        self._phases = model.phases.timed if model.phases else set()

    def where(self, run: int) -> str:
        return f" in run {self.timeline.names[run]}" * self._several

    def sensor(self, episode: Episode) -> str:
        if not (turn := episode.culprit):
            return KINDS[episode.kind].whole
        return turn.sensor if episode.kind == DEAD else self._columns[turn.column]

    def state(self, episode: Episode, be: str = "is") -> str:
        return KINDS[episode.kind].state.format(self.sensor(episode), be=be) + self.where(episode.run)

    def details(self, episode: Episode) -> str:
        """For the list, whose other cells say when and which sensor."""
        if episode.kind not in (ALARM, WARNING) or not (culprit := episode.culprit):
            return KINDS[episode.kind].meaning
        sentences = [f"It {worst}."] if (worst := self._worst(culprit)) else []
        if len(episode.turns) > 1:
            earlier = len(episode.turns) > 4
            turns = ", then ".join(self._columns[turn.column] for turn in episode.turns[-4:])
            sentences.append(f"At fault in turn: {'others, then ' * earlier}{turns}.")
        named = {turn.sensor for turn in episode.turns}
        if also := [f"{name} ({s:.0%})" for name, s in episode.shares if s >= _NOTABLE and name not in named]:
            sentences.append(f"Also blamed: {listed(also)}.")
        return " ".join([*sentences, *self._mode(episode), f"Severity {episode.severity:,.1f}."])

    def story(self, episode: Episode) -> str:
        """An episode in whole sentences."""
        timeline, kind, where = self.timeline, episode.kind, self.where(episode.run)
        since, lasted = timeline.at(episode.start), timeline.length(episode.seconds)
        span = f"{timeline.between(episode.start, episode.end)} ({lasted})"
        if kind in (ALARM, WARNING):
            ending = f"was still on at the end, {lasted} later" if episode.standing else f"lasted {lasted}"
            return " ".join([f"The {kind}{where} began at {since} and {ending}.", *self._blame(episode)])
        if kind == DEAD:
            when = f"has been dead since {since}" if episode.standing else f"was dead {span}"
            return f"{self.sensor(episode)}{where} {when}."
        if kind in UNSCORED:
            return f"{KINDS[kind].title}{where} {f'since {since} ({lasted})' if episode.standing else span}."
        if episode.standing:
            return f"Since {since}, {self.state(episode, 'has been')}. {KINDS[kind].meaning}"
        return f"F{span[1:]}, {self.state(episode, 'was')}."

    def _blame(self, episode: Episode) -> list[str]:
        if not (culprit := episode.culprit):
            return []
        # Each other sensor once, by its latest turn, and the latest first.
        others = {turn.sensor: turn for turn in episode.turns if turn.sensor != culprit.sensor}
        latest = sorted(others.values(), key=lambda turn: -turn.start)
        now = f" now, since {self.timeline.at(culprit.start)}," if others and episode.standing else ""
        sentences = [f"Most to blame{now} is {self._accused(culprit)}.", *self._mode(episode)]
        for turn in latest[:2]:
            order = "Earlier" if turn.start < culprit.start else "Later"
            sentences.append(
                f"{order}, {self.timeline.between(turn.start, turn.end)}, it was {self._accused(turn)}."
            )
        return sentences

    def _accused(self, turn: Turn) -> str:
        return ": it ".join(filter(None, [self._columns[turn.column], self._worst(turn)]))

    def _worst(self, turn: Turn) -> str:
        if turn.column in self._phases:
            return "ran late"
        if math.isnan(turn.value):
            return ""
        unit = self._units[turn.column]
        value, expected = (f"{number} {unit}".strip() for number in readings(turn.value, turn.expected))
        side = "high" if turn.value >= turn.expected else "low"
        return f"read as {side} as {value}, where a healthy machine would read {expected}"

    def _mode(self, episode: Episode) -> list[str]:
        if episode.kind != ALARM or not episode.mode:
            return []
        known = episode.mode != UNKNOWN_MODE
        return [f"It looks like “{episode.mode}”." if known else "It is like no fault that the model knows."]
