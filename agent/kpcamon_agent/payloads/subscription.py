"""The entries that read one topic pattern in one format, so that a message is decoded once for them all."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from kpcamon_agent.config.topics import MAX_TOPIC, Pattern
from kpcamon_agent.core.diagnosis.waveform import MIN_SAMPLES
from kpcamon_agent.core.sensors import to_state
from kpcamon_agent.payloads import influx, senml
from kpcamon_agent.payloads.extractor import JsonDecoder
from kpcamon_agent.payloads.feed import Feed
from kpcamon_agent.payloads.frames import BARE, MAX_LABEL, Frame, Unusable, excerpt
from kpcamon_agent.payloads.json_text import Getter, getter
from kpcamon_agent.times import zone

Decoder = Callable[[bytes, float], list[Frame]]
_JSON_WORDS = (b"null", b"true", b"false")


def _label_getter(key: str) -> Getter:
    return getter((key, f"tags.{key}"))


def _label(get: Getter, frame: Frame) -> str | None:
    for labels in frame.labels:
        value = get(labels)
        if value is not None and type(value) not in (dict, list):
            return _plain(value)
    return None


def _plain(label: object) -> str:
    """A label as text, less the separator that ends a SenML base name."""
    return label[:MAX_LABEL].rstrip("/:") if isinstance(label, str) else to_state(label)


class Tap:
    """One entry's use of one topic pattern."""

    def __init__(self, feed: Feed, table: dict[str, str], takes_any: bool) -> None:
        self.feed = feed
        self.table = table  # the sensor that each field is
        self.takes_any = takes_any  # there is no model, so every field is wanted
        self._machine = _label_getter(feed.asset.asset_from) if feed.asset.asset_from else None

    def machine(self, frame: Frame) -> str | None:
        return _label(self._machine, frame) if self._machine else None

    def values(self, frame: Frame, fields: dict[str, Any], machine: str | None) -> dict[str, Any]:
        """The fields that are this entry's sensors, corrected and under the sensors' names."""
        table = self.table
        values = {table[name]: value for name, value in fields.items() if name in table}
        for name, correct in self.feed.corrections.items():
            if name in values:
                values[name] = correct(values[name])
        return self._others(frame, machine) | values if self.takes_any else values

    def _others(self, frame: Frame, machine: str | None) -> dict[str, Any]:
        """With no model, the fields that the config does not mention, under names that a model can use."""
        asset = self.feed.asset
        # Like machines need like names, so a scope that names the machine is left off.
        scope = "" if machine and _plain(frame.scope.rstrip(".")) == machine else frame.scope
        fields = {"value": frame.fields[BARE]} if frame.fields.keys() == {BARE} else frame.fields
        found = {
            (scope + name).removeprefix(asset.tag_prefix): value
            for name, value in fields.items()
            if name not in self.table
            and frame.scope + name not in self.table
            and (scope + name).startswith(asset.tag_prefix)
            and type(value) is not dict
            and (type(value) is not list or len(value) >= MIN_SAMPLES)
        }
        return {name: value for name, value in found.items() if name and name not in asset.sensors}


class Subscription:
    def __init__(self, pattern: Pattern, taps: Sequence[Tap]) -> None:
        self.pattern = pattern
        self.taps = taps
        self._known = frozenset(name for tap in taps for name in tap.table)
        self._names = sorted(self._known)
        self._everything = any(tap.takes_any for tap in taps)
        self.decode = self._decoder()
        self._has_hex = any(tap.feed.has_hex for tap in taps)
        self.changes_only = any(math.inf in tap.feed.holds().values() for tap in taps)
        # A shared topic may carry hundreds of machines, so they are found by look-up.
        self._by_field: defaultdict[str, list[Tap]] = defaultdict(list)
        self._always: list[Tap] = []
        self._by_labels: dict[tuple[str, ...], tuple[list[Getter], dict[Any, list[Tap]]]] = {}
        for tap in taps:
            if where := tap.feed.asset.where:
                _, chosen = self._by_labels.setdefault(tuple(where), (list(map(_label_getter, where)), {}))
                chosen.setdefault(tuple(map(_plain, where.values())), []).append(tap)
            elif tap.takes_any or len(taps) == 1:
                self._always.append(tap)
            else:
                for name in tap.table:
                    self._by_field[name].append(tap)

    def _decoder(self) -> Decoder:
        asset = self.taps[0].feed.asset
        if asset.extractor is None:  # Sparkplug's frames come from its session instead
            return partial(influx.decode, self._known) if asset.format == "influx" else senml.decode
        names = self._known
        if "{sensor}" in self.pattern.text:  # the topic gives a name's start, and the payload any end of it
            names |= {name[dot.end() :] for name in names for dot in re.finditer(r"\.", name)}
        return JsonDecoder(asset.extractor, zone(asset.timezone), names, self._everything)

    def filters(self) -> set[str]:
        if self._everything or "{sensor}" not in self.pattern.text:
            return self.pattern.filters(None if self._everything else ())
        return self.pattern.filters(tap.feed.tag(name) for tap in self.taps for name in tap.table.values())

    def labels(self, frame: Frame) -> str:
        """What a frame has for the keys by which entries choose their machine."""
        keys = {key: None for keys in self._by_labels for key in keys}
        return ", ".join(f"{key}: {excerpt(_label(_label_getter(key), frame))}" for key in keys)

    def reads(self, name: str) -> bool:
        return self._everything or name in self._known

    def has_names_from(self, start: str) -> bool:
        at = bisect_left(self._names, start)
        return at < len(self._names) and self._names[at].startswith(start)

    def frames(self, payload: bytes, level: str | None, now: float) -> list[Frame]:
        if self._has_hex and payload.strip().isalnum() and payload.strip() not in _JSON_WORDS:
            payload = b'"%s"' % payload.strip()  # or 0224 and 12E3 would be read as decimal numbers
        try:
            frames = self.decode(payload, now)
        except RecursionError:
            raise Unusable("too_deep", "JSON nested hundreds of levels deep") from None
        return frames if level is None else [self._under(level, frame) for frame in frames]

    def _under(self, level: str, frame: Frame) -> Frame:
        """A frame from the topic whose {sensor} is `level`, with its fields named after that."""
        own = next((name for name in (BARE, "value", level) if name in frame.fields), None)
        fields = {} if own is None else {level: frame.fields[own]}
        # What stands beside a value, such as its unit, is no sensor unless the config says so.
        unnamed = own is None and self._everything and len(level) <= MAX_LABEL
        if unnamed or self.has_names_from(f"{level}."):
            fields.update((f"{level}.{name}", value) for name, value in frame.fields.items() if name)
        return Frame(frame.time, fields, frame.labels)

    def fields(self, frame: Frame) -> dict[str, Any]:
        """A frame's fields under each name they answer to: `rpm` and `fan.rpm`; `fan` for `fan.value`."""
        fields = frame.fields
        stem = frame.scope[:-1]
        if frame.scope and self.has_names_from(stem):
            fields = fields | {frame.scope + name: value for name, value in fields.items()}
            if "value" in fields:
                fields.setdefault(stem, fields["value"])
        if self._known.issuperset(fields):
            return fields
        # Training tidies a name's blanks and accents. Letter case stays, since P and p may be two sensors.
        tidied = {}
        for name in fields.keys() - self._known:
            tidy = " ".join(unicodedata.normalize("NFC", name[:MAX_TOPIC]).split())
            if tidy in self._known:
                tidied[tidy] = fields[name]
        return tidied | fields if tidied else fields

    def taps_for(self, frame: Frame, fields: dict[str, Any]) -> Iterator[Tap]:
        yield from self._always
        if self._by_field:
            yield from {tap: None for name in fields for tap in self._by_field.get(name, ())}
        for getters, chosen in self._by_labels.values():
            yield from chosen.get(tuple(_label(get, frame) for get in getters), ())
