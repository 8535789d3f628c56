"""An asset's alarms as events: when each was raised and by which sensor, and what is news while one stands.

They belong to the asset, so they outlive a restart and a new model.
"""

import math

import numpy as np

from kpcamon_agent.core.scores import Scores
from kpcamon_agent.formats.state import News, SavedAsset
from kpcamon_agent.throttle import log

SHOWN_SECONDS = 86_400.0  # the alert rules look back further than this, or an old alarm would seem new
SETTLING_WINDOWS = 20  # after an alarm or news, in which the smoothed statistics catch up with the fault
LASTING_WINDOWS = 10
GROWTH = 3.0
# A faulty sensor drags the residuals of sound ones along, but seldom this far or with this much of the blame.
LEAST_RESIDUAL, LEAST_BLAME = 1.5, 0.15
NEWS_SHOWN = 8
ANOTHER_SENSOR, SEVERITY = "another_sensor", "severity"

Step = tuple[bool, bool, float, frozenset[str]]  # alarm, window, severity, and the sensors that are wrong


def steps_by_stream(scores: Scores) -> list[list[Step]]:
    """What `Alarms.follow` needs, for all streams at once, since NumPy is slow on one number at a time."""
    wrong: list[list[frozenset[str]]] = [[frozenset()] * len(scores.time) for _ in scores.time[0]]
    telling = (
        scores.alarm[..., None] & (scores.blame >= LEAST_BLAME) & (np.abs(scores.residuals) > LEAST_RESIDUAL)
    )
    for step, stream, column in np.argwhere(telling).tolist():
        wrong[stream][step] |= {scores.columns[column][0]}
    numbers = (each.T.tolist() for each in (scores.alarm, scores.window, scores.severity))
    return [list(zip(*stream, strict=True)) for stream in zip(*numbers, wrong, strict=True)]


class Alarms:
    """`raised` and `news` are replaced and never changed, since reports share them with the scraper."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.standing, self.count, self.sensor = False, 0, ""
        self.raised: dict[str, float] = {}  # by sensor, on the wall clock
        self.news: list[News] = []
        self.known: set[str] = set()
        self.severity = 0.0  # the most that it reached while settling
        self.wake = math.inf  # when to forget them
        self._shown_until = -math.inf
        self._settling = self._grown = 0
        self._suspects: dict[str, int] = {}  # windows in a row for which each has been wrong

    def forget(self) -> None:
        self.raised, self.wake = {}, math.inf

    def end(self) -> None:
        self.standing, self.news, self.wake = False, [], self._shown_until

    def restore(self, saved: SavedAsset, same_model: bool, now: float, wall: float) -> None:
        self.standing, self.sensor, self.raised = saved.alarm, saved.sensor, saved.raised
        self.known, self.news = set(saved.known), saved.news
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
        for step, (alarm, window, severity, wrong) in enumerate(steps):
            if alarm and not self.standing:
                self._raise(scores, step, stream, now, wall)
            elif self.standing and not alarm:
                self.end()
                log.info("%s: alarm cleared", self.name)
            if alarm and window:
                if not self.sensor:  # state format 1 did not keep it
                    self._name(_worst(scores, step, stream), now, wall)
                if found := self._judge(severity, wrong):
                    self._tell(*found, scores, step, stream)
        return before != (self.standing, self.count, self.news, self.sensor)

    def _raise(self, scores: Scores, step: int, stream: int, now: float, wall: float) -> None:
        self.standing, self.count, self.known, self.severity = True, self.count + 1, set(), 0.0
        self._settling, self._grown, self._suspects = SETTLING_WINDOWS, 0, {}
        self._name(_worst(scores, step, stream), now, wall)
        log.warning("%s: ALARM: %s", self.name, describe(scores, step, stream))

    def _name(self, sensor: str, now: float, wall: float) -> None:
        self.sensor, self.raised = sensor, self.raised | {sensor: wall}
        self.known.add(sensor)
        self._shown_until, self.wake = now + SHOWN_SECONDS, math.inf

    def _judge(self, severity: float, wrong: frozenset[str]) -> tuple[str, str] | None:
        """The reason and the sensor, if this window makes news."""
        if self._settling:
            self._settling -= 1
            self.severity = max(self.severity, severity, 1.0)
            if not self.news:  # part of the fault that has just been told
                self.known |= wrong
        self._grown = self._grown + 1 if severity >= GROWTH * self.severity else 0
        if self._suspects or not wrong <= self.known:
            self._suspects = {sensor: self._suspects.get(sensor, 0) + 1 for sensor in wrong - self.known}
            if lasting := [sensor for sensor, run in self._suspects.items() if run >= LASTING_WINDOWS]:
                return ANOTHER_SENSOR, min(lasting)
        return (SEVERITY, "") if self._grown >= LASTING_WINDOWS else None

    def _tell(self, reason: str, sensor: str, scores: Scores, step: int, stream: int) -> None:
        what = f"{sensor} has gone wrong too" if sensor else f"severity has grown from {self.severity:.3g}"
        log.warning("%s: ALARM worsens: %s: %s", self.name, what, describe(scores, step, stream))
        sensor = sensor or _worst(scores, step, stream)
        number = self.news[-1].number + 1 if self.news else 1
        self.news = [*self.news, News(number, sensor, reason)][-NEWS_SHOWN:]
        self.known.add(sensor)
        self._settling, self._grown = SETTLING_WINDOWS, 0


def _worst(scores: Scores, step: int, stream: int) -> str:
    return scores.columns[int(scores.blame[step, stream].argmax())][0]


def describe(scores: Scores, step: int, stream: int) -> str:
    """Only the first sensor's expected value is given: those of the rest were worked out from its reading."""
    parts = [
        f"{blame.column} ({blame.ratio:.0%})"
        if place
        else f"{blame.column} reads {blame.value:.5g}, expected {blame.expected:.5g} ({blame.ratio:.0%})"
        for place, blame in enumerate(scores.blamed(step, stream))
    ]
    return "; ".join([*parts, f"severity {scores.severity[step, stream]:.3g}"])
