"""The kinds of episode, most urgent first, and each episode in words for the verdict and the list."""

import math
from typing import NamedTuple

from kpcamon.evaluation.culprits import NOTABLE, Turn
from kpcamon.evaluation.episodes import ALARM, DEAD, GAP, LIMIT, UNSCORED, WARNING, Episode
from kpcamon.reporting.figure import BLUE, GREY, ORANGE, PURPLE, RED, SLATE
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.text.wording import listed
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import NO_LIMIT, UNKNOWN_MODE

WATCHED, NOTICE, NUISANCE = "Watched", "Notice", "Nuisance alarm"  # lanes
BLIND_NOTICES = ("running_while_off", "frozen", "appears_off")
OTHER_NOTICES = ("retrain_due", "feed_differs", "outside_experience", "setting_changed")


class Kind(NamedTuple):
    title: str
    lane: str
    colour: str
    state: str = ""  # a clause, with {} for the sensor and {be} for its verb
    meaning: str = ""
    whole: str = "the machine"  # stands for the sensor where none is named
    listed: bool = True  # else it is routine, and is on the timeline alone


KINDS = {
    ALARM: Kind("Alarm", "Alarm", RED),
    WARNING: Kind("Warning", "Warning", ORANGE),
    LIMIT: Kind("Past a fixed limit", "Fixed limit", RED, listed=False),
    "running_while_off": Kind(
        "Running while off",
        NOTICE,
        PURPLE,
        "the machine {be} running while counted as off",
        "Nothing is watched meanwhile. Check the off condition and its sensor.",
    ),
    "frozen": Kind(
        "Frozen",
        NOTICE,
        PURPLE,
        "{} {be} frozen",
        "A reading that does not move can hide a fault.",
        "the data",
    ),
    DEAD: Kind("Dead sensor", "Dead sensor", PURPLE, "{} {be} dead", "A fault there goes unseen."),
    GAP: Kind("No data", WATCHED, SLATE, "there is no data"),
    "stale": Kind("Too few sensors", WATCHED, PURPLE, "too few sensors are reporting"),
    "appears_off": Kind(
        "Appears off",
        NOTICE,
        PURPLE,
        "the machine {be} at what looks like a stop",
        "Training saw no such stop. Check that it is one, and not a failure of its sensors.",
    ),
    "retrain_due": Kind(
        "Retrain due",
        NOTICE,
        BLUE,
        "{} {be} beyond what the model knows",
        "Retrain on a history that includes this time.",
    ),
    "feed_differs": Kind(
        "Feed differs",
        NOTICE,
        BLUE,
        "the feed of {} {be} unlike that of training",
        "Check its unit, its scale and its rate.",
    ),
    "outside_experience": Kind(
        "Outside experience",
        NOTICE,
        BLUE,
        "{} {be} outside what the model has seen",
        "Small faults are harder to see there.",
    ),
    "setting_changed": Kind(
        "Setting changed",
        NOTICE,
        BLUE,
        "{} {be} set differently than in training",
        "That is no fault in itself.",
    ),
    "off": Kind("Switched off", WATCHED, GREY, "the machine is switched off", listed=False),
    "warming_up": Kind("Warming up", WATCHED, "#7fb6e6", "the monitor is warming up", listed=False),
}
URGENCY = {kind: rank for rank, kind in enumerate(KINDS)}


def readings(*values: float) -> list[str]:
    """To three digits, or as many as it takes to show how far apart they are."""
    size = max(map(abs, values))
    apart = max(values) - min(values)
    digits = min(max(3, math.ceil(math.log10(size / apart)) + 2), 9) if apart else 9
    rounded = [float(f"{value:.{digits}g}") for value in values]
    return [f"{value:,.12g}" for value in rounded]


class Narrator:
    """`units` are by sensor, and `several` says that a time alone does not tell the machine."""

    def __init__(self, model: Model, timeline: ChartTimeline, units: dict[str, str], several: bool) -> None:
        self.timeline = timeline
        self.columns = model.column_names
        self._model = model
        self._units = units
        self._several = several

    def where(self, run: int) -> str:
        return f" in run {self.timeline.names[run]}" if self._several else ""

    def sensor(self, episode: Episode) -> str:
        if not (turn := episode.culprit):
            return KINDS[episode.kind].whole
        return turn.sensor if episode.kind == DEAD else self.columns[turn.column]

    def state(self, episode: Episode, be: str = "is") -> str:
        return KINDS[episode.kind].state.format(self.sensor(episode), be=be) + self.where(episode.run)

    def details(self, episode: Episode) -> str:
        """For the list, whose other cells say when and which sensor."""
        if episode.kind not in (ALARM, WARNING) or not (culprit := episode.culprit):
            return KINDS[episode.kind].meaning
        sentences = []
        if episode.kind == WARNING and episode.after_alarm:
            sentences.append("The alarm before it eased to this warning.")
        if worst := self._worst(culprit):
            sentences.append(f"It {worst}.")
        first, *later = dict.fromkeys(self.columns[turn.column] for turn in episode.turns)
        if later:
            sentences.append(f"It began with {first}, and went on to {listed(later, 4)}.")
        named = {turn.sensor for turn in episode.turns}
        others = [(name, share) for name, share in episode.shares if share >= NOTABLE and name not in named]
        # A warning's last steps may be the first of an alarm, whose blame would outweigh its own.
        if others and episode.kind == ALARM:
            sentences.append(f"Also blamed: {listed([f'{name} ({share:.0%})' for name, share in others])}.")
        return " ".join([*sentences, *self._mode(episode)])

    def story(self, episode: Episode) -> str:
        """An episode in whole sentences."""
        timeline = self.timeline
        kind = episode.kind
        where = self.where(episode.run)
        since = timeline.at(episode.start)
        lasted = timeline.length(episode.seconds)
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
        """The sensor to look at, the first that was at fault, and the latest of the others."""
        if not (culprit := episode.culprit):
            return []
        others = [turn for turn in episode.turns if turn.sensor != culprit.sensor]
        now = f" now, since {self.timeline.at(culprit.start)}," if others and episode.standing else ""
        sentences = [f"Most to blame{now} is {self._accused(culprit)}.", *self._mode(episode)]
        told = others[:1] + [turn for turn in others if turn.sensor != others[0].sensor][-1:]
        for turn in told:
            order = "Earlier" if turn.start < culprit.start else "Later"
            span = self.timeline.between(turn.start, turn.end)
            sentences.append(f"{order}, {span}, it was {self._accused(turn)}.")
        return sentences

    def _accused(self, turn: Turn) -> str:
        worst = self._worst(turn)
        return f"{self.columns[turn.column]}: it {worst}" if worst else self.columns[turn.column]

    def _worst(self, turn: Turn) -> str:
        """The reading, the expected value and the severity, all of one step."""
        if self._model.phases and turn.column in self._model.phases.timed:
            return "ran late"
        if not (worst := turn.worst):
            return ""
        unit = self._units.get(turn.sensor, "")
        value, expected = (f"{number} {unit}".strip() for number in readings(worst.value, worst.expected))
        against = f"where a healthy machine would read {expected}"
        if worst.broken_limit != NO_LIMIT:
            limit = self._model.fixed_limits[worst.broken_limit]
            against = f"which breaks the fixed limit {limit.written(self.columns)}"
        return f"read {value} at {self.timeline.when(worst.time)}, {against} (severity {worst.severity:,.1f})"

    def _mode(self, episode: Episode) -> list[str]:
        if episode.kind != ALARM or not episode.mode:
            return []
        known = episode.mode != UNKNOWN_MODE
        return [f"It looks like “{episode.mode}”." if known else "It is like no fault that the model knows."]
