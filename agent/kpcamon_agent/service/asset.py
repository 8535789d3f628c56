"""One monitored machine: its stream, its latest verdict, and what is logged about it."""

import logging
import math
import zlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.resample.timeline import Timeline
from kpcamon_agent.core.scores import SCORING, STALE, STATES, STATISTICS, WARMING_UP, Scores
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.store import SavedAsset
from kpcamon_agent.throttle import QUIET_SECONDS, Throttle, log

SAVE_SECONDS = 600.0
_WHY_DROPPED = {
    "late": "came after its step was scored",
    "duplicate": "was already counted",
    "future": "is ahead of the stream or the clock",
}


class Entry(NamedTuple):
    """An entry of the config's `assets`, ready to run."""

    model: Model
    monitor: Monitor
    topics: list[str]
    stale_after: float


class Report(NamedTuple):
    """What /metrics shows of an asset. It is replaced whole, so the scraper's thread needs no lock."""

    name: str
    model: Model
    state: int
    alarm: bool
    alarms: int
    windows: int
    over: tuple[int, ...]
    last_window: float | None
    scores: Scores | None  # one step, while scoring
    stream: int


class Asset:
    def __init__(self, name: str, entry: Entry, max_skew: float, drops: Drops, now: float) -> None:
        self.name, self.entry = name, entry
        self.slot = entry.monitor.open()
        self.timeline = Timeline(entry.model.grid, len(entry.model.columns), max_skew, self._drop, now)
        self.state, self.alarm = WARMING_UP, False
        self.alarms = self.windows = 0
        self.over = (0,) * len(STATISTICS)
        self.last_window: float | None = None
        self.scores: Scores | None = None
        self.stream = 0
        self.size = 0  # the timeline's, when the fleet last added it up
        self.save_at = math.inf
        self._drops = drops
        self._throttle = Throttle()
        self._logged: tuple[int, list[str]] = WARMING_UP, []
        self._unsaid: tuple[Hashable, str, int] | None = None  # the present state's line, if it was held back
        self.say_at = math.inf
        self.publish()

    @property
    def stale_at(self) -> float:
        return self.timeline.heard + self.entry.stale_after

    def plan_save(self, now: float) -> None:
        """Each asset has its own moment in the cycle, or a large fleet's writes would stall the loop."""
        if self.save_at == math.inf:
            self.save_at = now + SAVE_SECONDS - (now + zlib.crc32(self.name.encode())) % SAVE_SECONDS

    def move_to(self, entry: Entry, max_skew: float) -> None:
        """Go on under a reloaded config with the same model."""
        if entry.monitor is not self.entry.monitor:
            slot = entry.monitor.open()
            entry.monitor.restore(slot, self.entry.monitor.save(self.slot))
            self.entry.monitor.close(self.slot)
            self.slot = slot
        self.entry, self.timeline.max_skew = entry, max_skew
        self.publish()

    def save(self, now: float, wall: float) -> SavedAsset:
        monitor = self.entry.monitor.save(self.slot).astype("<f8").tobytes()
        model_id, timeline = self.entry.model.id, self.timeline.save(now)
        return SavedAsset(self.name, model_id, self.entry.topics, wall, self.last_window, monitor, timeline)

    def restore(self, saved: SavedAsset, now: float, wall: float) -> None:
        self.entry.monitor.restore(self.slot, np.frombuffer(saved.monitor, "<f8"))
        self.timeline.restore(saved.timeline, max(wall - saved.wall, 0.0), now)
        self.alarm, self.last_window = self.entry.monitor.alarm(self.slot), saved.last_window
        if self.alarm:
            log.warning("%s: still in ALARM from before the restart", self.name)
        self.publish()

    def follow_alarm(self, scores: Scores, stream: int) -> None:
        for step, alarm in enumerate(scores.alarm[:, stream].tolist()):
            if alarm == self.alarm:
                continue
            self.alarm, self.save_at = alarm, -math.inf
            if alarm:
                self.alarms += 1
                log.warning("%s: ALARM: %s", self.name, _blame(scores, step, stream))
            else:
                log.info("%s: alarm cleared", self.name)

    def check_silence(self, now: float) -> None:
        if self.state != STALE and (now >= self.stale_at or self.timeline.dead):
            quiet = (
                f"no usable value for {self.entry.stale_after:g} s; `kpcamon-agent probe` shows what comes"
            )
            self.give_up("its source says that it has no values" if self.timeline.dead else quiet)

    def give_up(self, why: str) -> None:
        self.state, self.scores, self._logged = STALE, None, (STALE, [])
        self._say(STALE, f"{self.name}: stale: {why}", logging.WARNING)

    def note_state(self, state: int, lost: list[str]) -> None:
        self.state = state
        if (state, lost) != self._logged:
            self._logged = state, lost
            line = f"{self.name}: {STATES[state].replace('_', ' ')}"
            if lost:
                line += f"; {'estimating' if state == SCORING else 'lost'} {', '.join(lost)}"
            level = logging.WARNING if state == STALE or (lost and state == SCORING) else logging.INFO
            self._say((state, bool(lost)), line, level)

    def catch_up_log(self, now: float) -> None:
        """The log may skip changes of state, but must not end on one that is over."""
        if self._unsaid and now >= self.say_at:
            self.say_at = math.inf
            self._say(*self._unsaid)
        self.say_at = min(self.say_at, now + QUIET_SECONDS) if self._unsaid else math.inf

    def publish(self) -> None:
        self.report = Report(
            self.name,
            self.entry.model,
            self.state,
            self.alarm,
            self.alarms,
            self.windows,
            self.over,
            self.last_window,
            self.scores,
            self.stream,
        )

    def _say(self, subject: Hashable, line: str, level: int) -> None:
        self._unsaid = None if self._throttle.say(subject, line, level) else (subject, line, level)

    def _drop(self, reason: str, time: float) -> None:
        self._drops.add(reason, f"{self.name}: the sample of Unix time {time:.3f} {_WHY_DROPPED[reason]}")


def _blame(scores: Scores, step: int, stream: int) -> str:
    """Only the first sensor's expected value is given: those of the rest were worked out from its reading."""
    worst, *others = scores.blamed(step, stream)
    reading = f"{worst.column} reads {worst.value:.5g}, expected {worst.expected:.5g} ({worst.ratio:.0%})"
    shares = (f"{blame.column} ({blame.ratio:.0%})" for blame in others)
    return "; ".join([reading, *shares, f"severity {scores.severity[step, stream]:.3g}"])
