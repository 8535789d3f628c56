"""What `probe` hears: each sensor's latest value, and the names and topics that nothing asked for."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence, Sized
from typing import Any, NamedTuple

from kpcamon_agent.config.presets import Extractor, FormatName
from kpcamon_agent.config.schema import AssetConfig, Config, Limits
from kpcamon_agent.config.topics import MAX_TOPIC, Pattern, sparkplug_data_topic
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.payloads.feed import Feed, says_something
from kpcamon_agent.payloads.frames import Refused
from kpcamon_agent.payloads.router import Reading, Router
from kpcamon_agent.tools.listening import DropExamples

MAX_NAMES = 5000  # of each kind that traffic supplies
VALUES_KEPT = 16  # of each field
MAX_TEXT = 256
MAX_EXAMPLE = 32 << 10
# In this order, since `neuron` would take Telegraf's tags for values, and `kepware` Neuron's values.
_RECOGNISABLE: tuple[FormatName, ...] = ("telegraf", "neuron", "kepware", "opcua", "influx", "senml")


class Heard(NamedTuple):
    topic: str
    value: Any
    time: float | None
    arrival: float
    interval: float | None  # since the value before it
    last_refusal: Refused | None


class TrafficSurvey:
    def __init__(self, config: Config, sensors: Sequence[Sequence[Sensor] | None]) -> None:
        self.began = math.inf  # when the listening did
        self.config, self.drops = config, DropExamples()
        self._router = Router(config, sensors, self.drops)
        self.feeds, self.outgoing = self._router.feeds, self._router.outgoing
        # A second router reads the same topics with no model and no renaming, and so sees every name.
        self._places = [(i, topic) for i, asset in enumerate(config.assets) for topic in set(asset.topics)]
        scouts = [_scout(config.assets[i], topic, f"{n}:") for n, (i, topic) in enumerate(self._places)]
        limits = Limits(len(scouts) + config.limits.max_assets, config.limits.max_payload_bytes)
        self._scout = Router(Config(limits=limits, assets=scouts), [None] * len(scouts), lambda *_: None)
        self.filters = sorted({*self._router.filters, *self._scout.filters})
        self.messages = 0
        self.latest: list[dict[str, dict[str, Heard]]] = [{} for _ in config.assets]  # [entry][asset][sensor]
        # By entry and pattern: each field's latest values, as they were sent.
        self.offered: defaultdict[tuple[int, str], dict[str, deque[Any]]] = defaultdict(dict)
        self.topics: dict[str, bytes] = {}  # each with a payload, if it was a small one
        self.other_topics: set[str] = set()

    def hear(self, topic: str, payload: bytes, retained: bool, now: float) -> None:
        self.messages += 1
        if _has_room(self.topics, topic):
            self.topics.setdefault(topic, payload if len(payload) <= MAX_EXAMPLE else b"")
        readings = self._router.read(topic, payload, retained, now)
        self._take(readings, self._scout.read(topic, payload, False, now), topic, now)

    def catch_up(self, now: float) -> None:
        """Take the Sparkplug messages that have waited in vain for earlier ones."""
        self._take(self._router.read_overdue(now), self._scout.read_overdue(now), None, now)

    def _take(self, readings: list[Reading], scouted: list[Reading], topic: str | None, now: float) -> None:
        for machine, time, values in readings:
            source = topic or (machine.sender.topic if machine.sender else "")
            latest = self.latest[machine.entry].setdefault(machine.name, {})
            for name, value in values.items():
                if says_something({name: value}) and (name in latest or len(latest) < MAX_NAMES):
                    before = latest.get(name)
                    refusal = before.last_refusal if before else None
                    refusal = value if isinstance(value, Refused) else refusal
                    latest[name] = Heard(source, value, time, now, _interval(before, time, now), refusal)
        for machine, _, values in scouted:
            offered = self.offered[self._places[machine.entry]]
            for name, value in values.items():
                if name in offered or _has_room(offered, name):
                    sent = offered.setdefault(name, deque(maxlen=VALUES_KEPT))
                    if isinstance(value, list):  # one waveform is enough
                        sent.clear()
                    sent.append(value[:MAX_TEXT] if isinstance(value, str) else value)

    def overhear(self, topic: str) -> None:
        if _has_room(self.other_topics, topic):
            self.other_topics.add(topic)

    def silent_topics(self) -> set[tuple[int, str]]:
        """The entries and patterns for which no message came."""
        return {
            (entry, topic)
            for entry, topic in self._places
            if (entry, topic) not in self.offered and self._example(entry, topic) is None
        }

    def apparent_format(self, entry: int, topic: str) -> FormatName | None:
        """The preset that the messages on one of an entry's topics look like."""
        payload = self._example(entry, topic) or b""
        as_plain_json = _names_read("json", payload)
        for name in _RECOGNISABLE:
            if not _names_read(name, payload) <= as_plain_json:
                return name
        return None

    def unseen_qualities(self) -> Iterator[tuple[Feed, tuple[str, ...]]]:
        """The entries whose config names a quality key that their messages do not have, with those keys."""
        for feed in self.feeds:
            layout = feed.asset.format
            if isinstance(layout, Extractor) and layout.quality and layout.quality != Extractor().quality:
                examples = [self._example(feed.entry, topic) for topic in feed.asset.topics]
                text = b"".join(filter(None, examples)).decode("utf-8", "replace")
                if text and not any(f'"{key.rpartition(".")[2]}"' in text for key in layout.quality):
                    yield feed, layout.quality

    def _example(self, entry: int, topic: str) -> bytes | None:
        sparkplug = self.config.assets[entry].format == "sparkplug"
        pattern = Pattern(sparkplug_data_topic(topic) if sparkplug else topic)
        return next((data for heard, data in self.topics.items() if pattern.match(heard) is not None), None)


def _interval(before: Heard | None, time: float | None, now: float) -> float | None:
    if before is None:
        return None
    return now - before.arrival if time is None or before.time is None else time - before.time


def _scout(asset: AssetConfig, topic: str, label: str) -> AssetConfig:
    return AssetConfig(
        name=label if asset.name else None,
        name_prefix="" if asset.name else label,
        topic=topic,
        format=asset.format,
        where=asset.where,
        asset_from=asset.asset_from,
    )


def _names_read(form: FormatName, payload: bytes) -> set[str]:
    trial = Router(Config(assets=[AssetConfig(name=form, topic="t", format=form)]), [None], lambda *_: None)
    return {name for reading in trial.read("t", payload, False, 0.0) for name in reading.values}


def _has_room(names: Sized, name: str) -> bool:
    return len(names) < MAX_NAMES and len(name) <= MAX_TOPIC
