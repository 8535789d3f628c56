"""An MQTT message → samples for the assets that it is about."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from kpcamon_agent.config.schema import Config
from kpcamon_agent.config.topics import MAX_TOPIC, SPARKPLUG
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.payloads.directory import Directory, Match
from kpcamon_agent.payloads.feed import Feed, says_something
from kpcamon_agent.payloads.frames import REASONS, Frame, Loss, Sample, Unusable, excerpt
from kpcamon_agent.payloads.roster import Machine, Roster, Sender
from kpcamon_agent.payloads.shortcuts import Shortcut, shortcut_for
from kpcamon_agent.payloads.subscription import Tap

if TYPE_CHECKING:
    from kpcamon_agent.payloads.sparkplug.host import Delivery, Host

__all__ = ["REASONS", "Reading", "Router", "Sample"]

_NO_VALUE = "no value for any of the model's sensors; `kpcamon-agent probe` shows what it holds"
_SIGN_OF_LIFE = Unusable("protocol", "a keep-alive, metadata, or a change to none of the model's sensors")
# These say least about what is wrong, so any other reason is given before them.
_VAGUE = {"protocol": 1, "no_value": 2}

Found = tuple[Match, str, Frame]  # with the topic on which its sender's data comes


class Reading(NamedTuple):
    machine: Machine
    time: float | None
    values: dict[str, Any]  # by sensor, after map, scale and offset


class Router:
    """`sensors[i]` are the model's sensors for `config.assets[i]`; with None, `read` takes every name.

    A message that gives nothing calls `drop(reason, detail)` exactly once, unless it is a Sparkplug message
    that waits for its turn. `now` is the wall clock.
    """

    def __init__(
        self, config: Config, sensors: Sequence[Sequence[Sensor] | None], drop: Callable[[str, str], None]
    ) -> None:
        self._drop = drop
        self._limits = config.limits
        self._max_bytes = config.limits.max_payload_bytes
        self.feeds = [Feed(i, *pair) for i, pair in enumerate(zip(config.assets, sensors, strict=True))]
        self._directory = Directory(self.feeds)
        self._roster = Roster(config)
        # By topic: a quick decoder for messages that are shaped like an earlier one, or None if none fits.
        self._shortcuts: dict[str, Shortcut | None] = {}
        self._topics_per_machine = 2 * max(len(feed.sensors or ()) for feed in self.feeds) + 8
        self.filters = self._directory.filters()
        self.outgoing: list[tuple[str, bytes]] = []
        self._sparkplug: Host | None = None
        if any(asset.format == "sparkplug" for asset in config.assets):
            from kpcamon_agent.payloads.sparkplug import host  # protobuf costs memory, so only if needed

            self._sparkplug = host.Host(self._directory, self._max_bytes, self.outgoing)

    def holds(self, entry: int) -> dict[str, float]:
        """Seconds for which each sensor's value stands, where the config or the format says."""
        return self.feeds[entry].holds()

    def quiet_for(self, name: str, now: float) -> float:
        """Seconds since the source of an asset's latest value last showed itself alive, with a value or not.

        This tells a changes-only machine that has nothing to report from one that is cut off. The broker
        announces a Sparkplug node's death, so such a source is alive until then, however long it is silent.
        """
        machine = self._roster.machines.get(name)
        if machine is None or machine.sender is None:
            return math.inf
        if self._sparkplug and self.feeds[machine.entry].asset.format == "sparkplug":
            return 0.0 if self._sparkplug.is_alive(machine.sender.topic) else math.inf
        return abs(now - machine.sender.heard)

    def inherit(self, old: "Router") -> None:
        """Take over Sparkplug births and the names that traffic gave, from the router before a reload."""
        if self._sparkplug and old._sparkplug:
            self._sparkplug.inherit(old._sparkplug)
        moved = {
            was.entry: feed.entry
            for was in old.feeds
            if not was.asset.name
            for feed in self.feeds
            if feed.asset == was.asset
        }
        for name, machine in old._roster.machines.items():
            if machine.entry in moved and name not in self._roster.machines:
                with suppress(Unusable):
                    self._roster.admit(moved[machine.entry], name)
            heir = self._roster.machines.get(name)
            if heir and self.feeds[heir.entry].asset.topics == old.feeds[machine.entry].asset.topics:
                heir.sender = machine.sender
        self._roster.senders = old._roster.senders

    def route(self, topic: str, payload: bytes, retained: bool, now: float) -> list[Sample]:
        """Samples in time order. Their values are finite, NaN for nothing said, or BAD."""
        shortcut = self._shortcuts.get(topic)
        if shortcut is not None and not retained and len(payload) <= self._max_bytes:
            samples = shortcut.take(payload, now)
            if samples:
                return samples
        try:
            readings = self.read(topic, payload, retained, now)
            # A shortcut that missed is made anew now and then, since the publisher may have changed its keys.
            is_due = shortcut.is_old(now) if shortcut else topic not in self._shortcuts
            if readings and is_due:
                self._learn_shortcut(topic, payload, readings[-1])
            return self._samples(readings)
        except Exception as error:  # a fault in one decoder must not blind every other asset
            self._drop("internal_error", f"{excerpt(topic)}: {excerpt(error)}")
            return []

    def interrupt(self) -> None:
        """Messages may have been missed. The next `overdue` asks for Sparkplug births, where it may."""
        if self._sparkplug:
            self._sparkplug.interrupt()

    def overdue(self, now: float) -> list[Sample]:
        """Call a few times a second, for the samples of Sparkplug messages that waited in vain for others."""
        try:
            return self._samples(self.read_overdue(now))
        except Exception as error:
            self._drop("internal_error", excerpt(error))
            return []

    def read(self, topic: str, payload: bytes, retained: bool, now: float) -> list[Reading]:
        """What `route` gives, but by sensor name and before text and waveforms become columns."""
        found: list[Found] = []
        problems: list[Unusable] = []
        if len(payload) > self._max_bytes:
            problems.append(Unusable("too_large", f"{len(payload):,} bytes is past limits.max_payload_bytes"))
        elif not payload:
            problems.append(Unusable("empty", "an empty message, as when a retained one is cleared"))
        else:
            matches = self._directory.matches(topic)
            for match in matches:
                try:
                    # "Now" means nothing in a retained message, whose age is unknown.
                    frames = match.subscription.frames(payload, match.sensor, math.nan if retained else now)
                    found += [(match, topic, frame) for frame in frames]
                except Unusable as problem:
                    problems.append(problem.with_traceback(None))
            # What another format can read is not Sparkplug, whatever its topic.
            if self._sparkplug and topic.startswith(SPARKPLUG) and len(topic) <= MAX_TOPIC and not found:
                return self._read_deliveries(self._sparkplug.receive(topic, payload, now), retained, now)
            if not matches:
                problems.append(Unusable("unknown_topic", "no asset reads this topic"))
        return _in_time_order(self._readings(topic, found, problems, retained, now))

    def read_overdue(self, now: float) -> list[Reading]:
        """What `overdue` gives, in the form of `read`."""
        return self._read_deliveries(self._sparkplug.overdue(now), False, now) if self._sparkplug else []

    def _samples(self, readings: list[Reading]) -> list[Sample]:
        return [
            (machine.entry, machine.name, time, *self.feeds[machine.entry].encode(values))
            for machine, time, values in readings
        ]

    def _read_deliveries(self, deliveries: "list[Delivery]", retained: bool, now: float) -> list[Reading]:
        readings = []
        for topic, frames, problem in deliveries:
            found = [
                (match, home, frame) for home, frame in frames for match in self._directory.sparkplug(home)
            ]
            readings += self._readings(topic, found, [problem] if problem else [], retained, now)
        return _in_time_order(readings)

    def _readings(
        self, topic: str, found: list[Found], problems: list[Unusable], retained: bool, now: float
    ) -> list[Reading]:
        """The readings in one message's frames. If it has none or has lost some, say why."""
        readings: list[Reading] = []
        for match, home, frame in found:
            sender = self._roster.senders.get((home, frame.source))
            alive = frame.keep_alive or (sender and match.subscription.changes_only)
            fields = match.subscription.fields(frame)
            for tap in match.subscription.taps_for(frame, fields):
                try:
                    readings.append(self._reading(tap, match.asset, frame, fields, retained, now))
                except Unusable as problem:
                    problems.append(problem.with_traceback(None))
                else:
                    sender = sender or self._roster.senders.setdefault((home, frame.source), Sender(home))
                    readings[-1].machine.sender = sender
            if sender and not retained:
                sender.heard = now
            if alive and not readings:
                problems.append(_SIGN_OF_LIFE)
        if problems or not readings:
            self._report(topic, problems, found, used=bool(readings))
        return readings

    def _reading(
        self, tap: Tap, name: str | None, frame: Frame, fields: dict[str, Any], retained: bool, now: float
    ) -> Reading:
        feed = tap.feed
        asset = feed.asset
        name = name or tap.machine(frame)
        values = tap.values(frame, fields, name)
        if not says_something(values):
            raise Unusable("no_value", _NO_VALUE)
        if not (name or asset.name):
            raise Unusable("no_value", f"no {asset.asset_from!r} in the payload to name the asset by")
        time = frame.time
        untimed = time is None or math.isnan(time)
        if retained and untimed and not asset.accept_retained:
            raise Unusable("retained", "retained and with no time, so of unknown age; see accept_retained")

        name = asset.name or f"{asset.name_prefix}{name}"
        machine = self._roster.find(feed.entry, name)
        if machine is None:
            if not feed.has_measurement(values):
                raise Unusable("no_value", "a new asset starts with its first good value")
            machine = self._roster.admit(feed.entry, name)
        # `where` picks the machine, but by a label that another publisher may use too.
        source = frame.publisher if asset.where else frame.source
        if source is not None:
            machine.require_one_source(values, source)
        if not untimed:
            machine.time = time
        elif time is not None and machine.time and abs(now - machine.time) > self._limits.max_clock_skew:
            # Amid a backlog, a jump to the arrival time would make all the rest of it late.
            raise Unusable("bad_time", "its time is neither an epoch nor ISO 8601")
        return Reading(machine, None if untimed else time, values)

    def _report(self, topic: str, problems: list[Unusable], frames: list[Found], used: bool) -> None:
        """Count one drop, by the clearest reason. A message that was `used` counts only if part was lost."""
        losses = [problem.args for problem in problems if isinstance(problem, Loss)]
        if used and not losses:
            return
        if losses:
            reason, detail = losses[0]
        elif problems:
            reason, detail = min(problems, key=lambda problem: _VAGUE.get(problem.args[0], 0)).args
        elif frames and (labels := frames[0][0].subscription.labels(frames[0][2])):
            reason, detail = "other_machine", f"no asset's `where` fits {labels}"
        else:
            reason, detail = "no_value", _NO_VALUE
        self._drop(reason, f"{excerpt(topic)}: {detail}")

    def _learn_shortcut(self, topic: str, payload: bytes, reading: Reading) -> None:
        machine = reading.machine
        if machine.sender is None or machine.sender.topic != topic:  # a birth, or another's message
            return
        if BAD in reading.values.values():
            return
        # A wildcard can bring new topics without end.
        if len(self._shortcuts) >= self._topics_per_machine * len(self._roster.machines):
            self._shortcuts.clear()
        matches = self._directory.matches(topic)
        shortcut: Shortcut | None = None
        if self._sparkplug and topic.startswith(SPARKPLUG):
            shortcut = None if matches else self._sparkplug.shortcut(topic, machine)
        elif len(matches) == 1:
            shortcut = shortcut_for(matches[0].subscription, matches[0].sensor, machine, payload)
        self._shortcuts[topic] = shortcut


def _in_time_order(readings: list[Reading]) -> list[Reading]:
    if len(readings) > 1:
        readings.sort(key=lambda reading: math.inf if reading.time is None else reading.time)
    return readings
