"""One monitored machine: its stream, its latest verdict, and what is logged about it."""

import logging
import math
import zlib
from typing import NamedTuple

import msgspec

from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.resample.holding import standing_values
from kpcamon_agent.core.resample.timeline import SavedTimeline, Timeline
from kpcamon_agent.core.scores import OFF, SCORING, STALE, STATES, STATISTICS, WARMING_UP, Scores
from kpcamon_agent.core.sensors import BAD, first_columns
from kpcamon_agent.formats.logbook import Logbook
from kpcamon_agent.formats.state import News, SavedAsset, SavedSister, Stream, memory_of
from kpcamon_agent.service.advisories import Advisories
from kpcamon_agent.service.alarms import Alarms
from kpcamon_agent.service.cases.recorder import Recorder
from kpcamon_agent.service.drops import Drops
from kpcamon_agent.service.journal import Journal
from kpcamon_agent.service.pace import ScoringPace
from kpcamon_agent.service.sisters import NEEDS_BASELINE, Sister
from kpcamon_agent.throttle import log

SAVE_SECONDS = 600.0
ASK_SECONDS = 1.0  # between looks at a source that has gone quiet while its machine is off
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
    holds: list[float]  # for each column
    changes_only: list[int]  # columns
    shared: bool  # by the assets that traffic names

    def with_model(self, model: Model) -> "Entry":
        """For an asset's own model, which has the same sensors."""
        if model is self.model:
            return self
        holds = {
            each.name: self.holds[at]
            for each, at in zip(model.sensors, first_columns(model.sensors), strict=True)
        }
        return self._replace(model=model, monitor=Monitor(model, holds))


class Report(NamedTuple):
    """What /metrics shows of an asset. It is replaced whole, so the scraper's thread needs no lock."""

    name: str
    model: Model
    state: int
    alarm: bool
    alarms: int
    raised: dict[str, float]
    news: list[News]
    warning: bool
    notices: dict[str, str]
    windows: int
    over: tuple[int, ...]  # windows over the limit, for each of STATISTICS
    last_window: float | None
    scores: Scores | None  # one step, while scoring
    stream: int  # this asset's place in `scores`, which it shares with those that were scored beside it
    case: tuple[int, float] | None  # the open one's number and start
    cases_waiting: int = 0  # for a verdict
    mutes: dict[str, float] = {}  # noqa: RUF012 (when each sensor's ends)
    broken_limits: dict[str, str] = {}  # noqa: RUF012 (in the standing alarm: each fixed limit, and its sensor)
    gaps: int = 0


class Asset:
    def __init__(self, recorder: Recorder, entry: Entry, max_skew: float, drops: Drops, now: float) -> None:
        self.name = name = recorder.name
        self.recorder = recorder
        self.configured = self.entry = entry  # they differ once it has a model of its own
        self.logbook = Logbook(asset=name)
        self.mutes: dict[str, float] = {}  # when each sensor's ends; replaced whole, as the scraper reads it
        self._unmute_at = math.inf
        self.slot = entry.monitor.open()
        self.timeline = Timeline(entry.model.grid, entry.holds, max_skew, self._drop, now, self._note_gap)
        self.journal = Journal(name)
        self.alarms = Alarms(name, entry.model)
        self.advisories = Advisories(self.journal)
        self.pace = ScoringPace(entry.model, self.journal)
        self.state = WARMING_UP
        self.running = False  # its latest step was scored, and it has not gone stale since
        self.resting = False  # it was last scored as off, by values that stand until they change
        self._alive_at = self._ask_at = -math.inf
        self.windows = 0
        self.gaps = 0
        self.over = (0,) * len(STATISTICS)
        self.last_window: float | None = None
        self.scores: Scores | None = None
        self.stream = 0
        self.size = 0  # the timeline's, when the fleet last added it up
        self.save_at = math.inf
        self._drops = drops
        self._logged: tuple[int, list[str]] = WARMING_UP, []
        self._logged_needs_baseline = False
        recorder.sister = None
        self.publish()

    @property
    def stale_at(self) -> float:
        return max(self.timeline.heard, self._alive_at) + self.entry.stale_after

    @property
    def wake(self) -> float:
        """When its next timer is due."""
        if self.state != STALE:
            check_at = self.stale_at
        elif self.resting:
            check_at = self._ask_at
        else:
            check_at = math.inf
        timers = self.timeline.wake, self.save_at, self.journal.wake, self.alarms.wake, self._unmute_at
        return min(*timers, check_at)

    @property
    def sister(self) -> Sister | None:
        """Its offsets from a model that it shares, for as long as it is new to that model."""
        return self.recorder.sister

    @property
    def needs_baseline(self) -> bool:
        return self.entry.model.detector.pooled or (self.sister is not None and self.sister.differs)

    def count_as_new(self) -> None:
        """It has not been scored by this model before."""
        model = self.entry.model
        if model is self.configured.model and (self.entry.shared or model.detector.pooled):
            self.recorder.sister = Sister(model, SavedSister())

    def data_time(self, wall: float) -> float:
        """The time of its latest window, or the gateway's if it has had none."""
        return wall if self.last_window is None else self.last_window

    def use_logbook(self, logbook: Logbook, wall: float) -> None:
        self.logbook = logbook
        self.recorder.note_verdicts(logbook)
        self.mutes = {mute.sensor: mute.until for mute in logbook.standing_mutes() if mute.until > wall}
        if self.mutes:
            self._unmute_at = -math.inf  # `run_timers` has both clocks, and sets it
        self._mute()

    def _mute(self) -> None:
        """A monitor forgets its mutes with the slot, and does not save them."""
        if self.logbook.mutes:
            self.entry.monitor.mute(self.slot, self.mutes.keys())

    def save_soon(self) -> None:
        self.save_at = -math.inf

    def plan_save(self, now: float) -> None:
        """Each asset has its own moment in the cycle, or a large fleet's writes would stall the loop."""
        if self.save_at == math.inf:
            self.save_at = now + SAVE_SECONDS - (now + zlib.crc32(self.name.encode())) % SAVE_SECONDS

    def start_afresh(self, model: Model) -> None:
        """Go on with another baseline. Only held values carry over, so a replay from here gives the same."""
        entry = self.configured.with_model(model)
        holding = self.entry.monitor.save(self.slot)["holding"]
        self.entry.monitor.close(self.slot)
        self.entry = entry
        self.slot = entry.monitor.open()
        entry.monitor.restore(self.slot, entry.monitor.save(self.slot) | {"holding": holding})
        self._mute()
        if self.alarms.standing:
            entry.monitor.raise_alarm(self.slot)
        self.recorder.sister = None
        self.advisories = Advisories(self.journal)
        self.scores = None
        self.state = WARMING_UP if self.state == SCORING else self.state
        self.recorder.use(model)

    def move_to(self, configured: Entry, max_skew: float) -> None:
        """Go on under a reloaded config with the same model."""
        has_its_own = self.entry.model.id != configured.model.id
        self.configured = entry = configured
        if has_its_own and configured.holds == self.entry.holds:
            entry = configured._replace(model=self.entry.model, monitor=self.entry.monitor)
        elif has_its_own:
            entry = configured.with_model(self.entry.model)
        if entry.monitor is not self.entry.monitor:
            slot = entry.monitor.open()
            entry.monitor.restore(slot, self.entry.monitor.save(self.slot))
            self.entry.monitor.close(self.slot)
            self.slot = slot
        moved = entry.topics != self.entry.topics
        self.entry = entry
        self._mute()
        self.timeline.configure(entry.holds, max_skew)
        if moved:
            self.interrupt()
        self.publish()

    def close(self) -> None:
        """It has been removed or replaced, and its monitor may run on."""
        self.entry.monitor.close(self.slot)

    def inherit_values(self, old: "Asset", now: float, wall: float) -> None:
        """Changes-only values stand through a change of model, since they will not be sent again."""
        values = dict(enumerate(standing_values(old.entry.monitor.save(old.slot)["holding"])))
        values |= old.timeline.last_values()
        standing = {old.entry.model.columns[column]: values[column] for column in old.entry.changes_only}
        names = self.entry.model.columns
        columns = [column for column in self.entry.changes_only if standing.get(names[column], BAD) != BAD]
        if columns and old.state != STALE and old.entry.topics == self.entry.topics:
            self.timeline.take(
                old.timeline.newest[0], columns, [standing[names[c]] for c in columns], now, wall
            )

    def interrupt(self) -> None:
        """Messages may have been missed, and with them a change that will not be sent again."""
        self.timeline.interrupt(self.entry.changes_only)
        self.resting = False

    def save(self, now: float, wall: float) -> SavedAsset:
        memory = self.entry.monitor.save(self.slot)
        return SavedAsset(
            name=self.name,
            model_id=self.entry.model.id,
            topics=self.entry.topics,
            wall=wall,
            last_window=self.last_window,
            alarm=self.alarms.standing,
            sensor=self.alarms.sensor,
            raised=self.alarms.raised,
            known=sorted(self.alarms.known),
            news=self.alarms.news,
            broken_limits=self.alarms.broken_limits,
            running=self.running,
            sister=self.sister.save() if self.sister else None,
            severity=self.alarms.severity,
            warning=self.advisories.warning,
            notices=self.advisories.notices,
            monitor={part: numbers.astype("<f8").tobytes() for part, numbers in memory.items()},
            stream=msgspec.convert(self.timeline.save(now), Stream, from_attributes=True),
        )

    def restore(self, saved: SavedAsset, now: float, wall: float) -> None:
        """Take the alarm, and under the same model all the rest. ValueError if that rest does not fit."""
        same_model = saved.model_id == self.entry.model.id
        monitor = self.entry.monitor
        self.alarms.restore(saved, same_model, now, wall)
        try:
            if same_model:
                self._resume(saved, now, wall)
            else:
                log.info("%s: the model has changed, so drift starts afresh", self.name)
                explained = saved.sister is not None and saved.sister.flagged and saved.sister.steady
                if explained or not (saved.alarm or saved.warning):
                    self.count_as_new()
                self.save_soon()  # or going back to the old model would bring back its old state
        finally:
            if self.alarms.standing:
                monitor.raise_alarm(self.slot)
                cause = f", raised by {saved.sensor}" if saved.sensor else ""
                log.warning("%s: still in ALARM%s", self.name, cause)
            self.publish()

    def _resume(self, saved: SavedAsset, now: float, wall: float) -> None:
        self.entry.monitor.restore(self.slot, memory_of(saved, self.entry.monitor.save(self.slot)))
        timeline = msgspec.convert(saved.stream, SavedTimeline, from_attributes=True)
        self.timeline.restore(timeline, max(wall - saved.wall, 0.0), now)
        self.interrupt()
        self.last_window = saved.last_window
        self.advisories.warning = saved.warning
        self.advisories.notices = saved.notices
        self.running = saved.running
        if saved.sister:
            self.recorder.sister = Sister(self.entry.model, saved.sister)
        self._mute()

    def note_source(self, quiet_for: float, now: float) -> None:
        """A resting machine has nothing to report, so it stays off for as long as its source is alive."""
        self._alive_at = max(self._alive_at, now - quiet_for)
        self._ask_at = now + ASK_SECONDS
        if self.state == STALE and now < self.stale_at and not self.timeline.dead:
            self.note_state(OFF, [])

    def run_timers(self, now: float, wall: float) -> None:
        if now >= self.pace.look_at:
            self.pace.note_lag(*self.timeline.newest, now, wall)
        if self.state != STALE and (now >= self.stale_at or self.timeline.dead):
            quiet = (
                f"no usable value for {self.entry.stale_after:g} s; `kpcamon-agent probe` shows what comes"
            )
            if self.running:  # an accept after the next start must know that it had stopped
                self.plan_save(now)
            self.give_up("its source says that it has no values" if self.timeline.dead else quiet)
        if now >= self.alarms.wake:
            self.alarms.forget()
        self._unmute_at = now + min(self.mutes.values()) - wall if self.mutes else math.inf
        self._look_at_sister()
        self.journal.catch_up(now)

    def _look_at_sister(self) -> None:
        if sister := self.sister:
            if self.alarms.standing or self.advisories.warning:
                sister.note_trouble()
            if sister.fits_its_model:
                self.recorder.sister = None
        if self.needs_baseline == self._logged_needs_baseline:
            return
        self._logged_needs_baseline = self.needs_baseline
        if not self.needs_baseline:
            self.journal.say(NEEDS_BASELINE, False, f"notice {NEEDS_BASELINE} cleared", logging.INFO)
            return
        if self.entry.model.detector.pooled:
            why = "its model was trained on several machines, and has wide limits until then"
        else:
            why = "it has had the same offsets since its first steps, as a sister machine would"
        remedy = "if it is sound, give it a baseline with `kpcamon-agent accept`"
        self.journal.say(NEEDS_BASELINE, True, f"notice {NEEDS_BASELINE}: {remedy}; {why}")

    def give_up(self, why: str) -> None:
        self.state = STALE
        self.scores = None
        self._logged = (STALE, [])
        self.running = False
        self.journal.say("state", STALE, f"stale: {why}")

    def note_state(self, state: int, lost: list[str]) -> None:
        self.state = state
        self.resting = state == OFF and bool(self.entry.changes_only)
        self.running = state == SCORING
        if (state, lost) != self._logged:
            self._logged = state, lost
            line = STATES[state].replace("_", " ")
            if lost:
                line += f"; {'estimating' if state == SCORING else 'lost'} {', '.join(lost)}"
            level = logging.WARNING if state == STALE or (lost and state == SCORING) else logging.INFO
            self.journal.say("state", (state, bool(lost)), line, level)

    def publish(self) -> None:
        alarms = self.alarms
        notices = self.advisories.notices
        if self.pace.sparse:
            notices = {"feed_differs": ""} | notices
        if self.needs_baseline:
            notices = notices | {NEEDS_BASELINE: ""}
        self.report = Report(
            self.name,
            self.entry.model,
            self.state,
            alarms.standing,
            alarms.count,
            alarms.raised,
            alarms.news,
            self.advisories.warning,
            notices,
            self.windows,
            self.over,
            self.last_window,
            self.scores,
            self.stream,
            self.recorder.open_case,
            self.recorder.cases_waiting,
            self.mutes,
            alarms.broken_limits,
            self.gaps,
        )

    def _note_gap(self, start: float, end: float) -> None:
        self.gaps += 1
        line = f"gap in the data: nothing to score for {end - start:,.0f} s after Unix time {start:.0f}"
        self.journal.say("gap", True, f"{line} (gaps so far: {self.gaps:,})")

    def _drop(self, reason: str, time: float) -> None:
        self._drops.add(reason, f"{self.name}: the sample of Unix time {time:.3f} {_WHY_DROPPED[reason]}")
