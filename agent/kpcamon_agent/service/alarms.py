"""An asset's alarms as events: when each was raised and by which sensor, and what is news while one stands.

They belong to the asset, so they outlive a restart and a new model.
"""

import math
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import NO_LIMIT, Scores
from kpcamon_agent.formats.state import News, SavedAsset
from kpcamon_agent.throttle import log

SHOWN_SECONDS = 86_400.0  # the alert rules look back further than this, or an old alarm would seem new
SETTLING_WINDOWS = 20  # after an alarm or news, in which the smoothed statistics catch up with the fault
LASTING_WINDOWS = 10
GROWTH = 3.0
# A faulty sensor drags the residuals of sound ones along, but seldom this far or with this much of the blame.
LEAST_RESIDUAL = 1.5
LEAST_BLAME = 0.15
NEWS_SHOWN = 8
ANOTHER_SENSOR = "another_sensor"
SEVERITY = "severity"
FIXED_LIMIT = "fixed_limit"

# Alarm, window, severity, the fixed limit that is broken, and the sensors that are wrong.
Step = tuple[bool, bool, float, int, frozenset[str]]


class Causes(NamedTuple):
    """What is known to be wrong in one alarm."""

    sensors: set[str]
    broken_limits: dict[str, str]


def steps_by_stream(scores: Scores) -> list[list[Step]]:
    """What `Alarms.follow` needs, for all streams at once, since NumPy is slow on one number at a time."""
    wrong: list[list[frozenset[str]]] = [[frozenset()] * len(scores.time) for _ in scores.time[0]]
    telling = (
        scores.alarm[..., None] & (scores.blame >= LEAST_BLAME) & (np.abs(scores.residuals) > LEAST_RESIDUAL)
    )
    for step, stream, column in np.argwhere(telling).tolist():
        wrong[stream][step] |= {scores.columns[stream][column][0]}
    numbers = (
        each.T.tolist() for each in (scores.alarm, scores.window, scores.severity, scores.broken_limit)
    )
    return [list(zip(*stream, strict=True)) for stream in zip(*numbers, wrong, strict=True)]


class Alarms:
    """`raised`, `news` and `broken_limits` are replaced and never changed, since the scraper reads them."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.standing = False
        self.count = 0
        self.sensor = ""  # that raised the latest alarm, if that is known
        self.broken_limits: dict[str, str] = {}  # in the standing alarm: each fixed limit, and its sensor
        self.causes: list[Causes] = []  # of each alarm among the steps that were followed last
        self._model = model  # for its fixed limits, which no accept changes
        self._past_limit = 0  # windows in a row
        self.raised: dict[str, float] = {}  # by sensor, on the wall clock
        self.news: list[News] = []
        self.known: set[str] = set()
        self.severity = 0.0  # the most that it reached while settling
        self.wake = math.inf  # when to forget them
        self._shown_until = -math.inf
        self._settling = self._grown = 0
        self._suspects: dict[str, int] = {}  # windows in a row for which each has been wrong

    def forget(self) -> None:
        self.raised = {}
        self.wake = math.inf

    def end(self) -> None:
        self.standing = False
        self.news = []
        self.broken_limits = {}
        self.wake = self._shown_until

    def raise_again(self, sensor: str, now: float, wall: float) -> None:
        """An alarm stands that no step has raised. The sensor is empty if it is not known."""
        self._begin()
        self.sensor = ""
        if sensor:
            self._name(sensor, now, wall)
        log.warning("%s: ALARM stands again%s", self.name, sensor and f", raised by {sensor}")

    def restore(self, saved: SavedAsset, same_model: bool, now: float, wall: float) -> None:
        self.standing = saved.alarm
        self.sensor = saved.sensor
        self.raised = saved.raised
        self.known = set(saved.known)
        self.news = saved.news
        fixed = {limit.written(self._model.column_names) for limit in self._model.fixed_limits}
        self.broken_limits = {limit: name for limit, name in saved.broken_limits.items() if limit in fixed}
        self.severity = saved.severity if same_model else 0.0  # another model has another scale
        self._settling = 0 if self.severity else SETTLING_WINDOWS
        if self.raised:
            self._shown_until = now + SHOWN_SECONDS - max(wall - max(self.raised.values()), 0.0)
            self.wake = math.inf if self.standing else self._shown_until
            if now >= self.wake:
                self.forget()

    def follow(self, steps: list[Step], scores: Scores, stream: int, now: float, wall: float) -> bool:
        """Whether anything changed that a restart must not lose."""
        before = self.standing, self.count, self.news, self.sensor
        self.causes = []
        for step, (alarm, window, severity, broken, wrong) in enumerate(steps):
            if window:
                self._past_limit = 0 if broken == NO_LIMIT else self._past_limit + 1
            if alarm and not self.standing:
                self._raise(scores, step, stream, now, wall)
            elif self.standing and not alarm:
                if step:
                    self.causes.append(Causes(self.known, self.broken_limits))
                self.end()
                log.info("%s: alarm cleared", self.name)
            if alarm and window:
                # An alarm that was taken over may have no sensor, and fresh charts blame any.
                if not self.sensor and _worst(scores, step, stream) in wrong:
                    self._name(_worst(scores, step, stream), now, wall)
                if self._past_limit >= self._model.alarm.raise_after and (found := self._break(broken)):
                    self._tell(FIXED_LIMIT, *found, scores, step, stream)
                elif news := self._judge(severity, wrong):
                    self._tell(*news, scores, step, stream)
        if self.standing:
            self.causes.append(Causes(self.known, self.broken_limits))
        return before != (self.standing, self.count, self.news, self.sensor)

    def _raise(self, scores: Scores, step: int, stream: int, now: float, wall: float) -> None:
        self._begin()
        line = describe(scores, step, stream)
        sensor = _worst(scores, step, stream)
        if found := self._break(int(scores.broken_limit[step, stream])):
            sensor, words = found
            line = f"{words}: {line}"
        self._name(sensor, now, wall)
        log.warning("%s: ALARM: %s", self.name, line)

    def _begin(self) -> None:
        self.standing = True
        self.count += 1
        self.known = set()
        self.severity = 0.0
        self._settling = SETTLING_WINDOWS
        self._grown = 0
        self._suspects = {}

    def _break(self, number: int) -> tuple[str, str] | None:
        """Note that this fixed limit is broken. If that is new, gives its sensor and the words for it."""
        if number == NO_LIMIT:
            return None
        limit = self._model.fixed_limits[number]
        written = limit.written(self._model.column_names)
        if written in self.broken_limits:
            return None
        sensor = self._model.columns[limit.column][0]
        self.broken_limits = self.broken_limits | {written: sensor}
        return sensor, f"the fixed limit {written} is broken"

    def _name(self, sensor: str, now: float, wall: float) -> None:
        self.sensor = sensor
        self.raised = self.raised | {sensor: wall}
        self.known.add(sensor)
        self._shown_until = now + SHOWN_SECONDS
        self.wake = math.inf

    def _judge(self, severity: float, wrong: frozenset[str]) -> tuple[str, str, str] | None:
        """The reason, the sensor and the words, if this window makes news."""
        if self._settling:
            self._settling -= 1
            self.severity = max(self.severity, severity, 1.0)
            if not self.news:  # part of the fault that has just been told
                self.known |= wrong
        self._grown = self._grown + 1 if severity >= GROWTH * self.severity else 0
        if self._suspects or not wrong <= self.known:
            self._suspects = {sensor: self._suspects.get(sensor, 0) + 1 for sensor in wrong - self.known}
            if lasting := [sensor for sensor, run in self._suspects.items() if run >= LASTING_WINDOWS]:
                return ANOTHER_SENSOR, min(lasting), f"{min(lasting)} has gone wrong too"
        if self._grown >= LASTING_WINDOWS:
            return SEVERITY, "", f"severity has grown from {self.severity:.3g}"
        return None

    def _tell(self, reason: str, sensor: str, what: str, scores: Scores, step: int, stream: int) -> None:
        log.warning("%s: ALARM worsens: %s: %s", self.name, what, describe(scores, step, stream))
        sensor = sensor or _worst(scores, step, stream)
        number = self.news[-1].number + 1 if self.news else 1
        self.news = [*self.news, News(number, sensor, reason)][-NEWS_SHOWN:]
        self.known.add(sensor)
        self._settling = SETTLING_WINDOWS
        self._grown = 0


def _worst(scores: Scores, step: int, stream: int) -> str:
    return scores.columns[stream][int(scores.blame[step, stream].argmax())][0]


def describe(scores: Scores, step: int, stream: int) -> str:
    """Only the first sensor's expected value is given: those of the rest were worked out from its reading."""
    parts = [
        f"{blame.column} ({blame.ratio:.0%})"
        if place
        else f"{blame.column} reads {blame.value:.5g}, expected {blame.expected:.5g} ({blame.ratio:.0%})"
        for place, blame in enumerate(scores.blamed(step, stream))
    ]
    return "; ".join([*parts, f"severity {scores.severity[step, stream]:.3g}"])
