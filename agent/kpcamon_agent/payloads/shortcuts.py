"""Quick ways through the commonest JSON messages, for a topic that has already given good values.

A shortcut gives exactly what the general path would, or None to leave the message to that path. It is the
same parser, told the keys beforehand. `benchmarks/decoders.py` measures what it saves on paced traffic.
"""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from kpcamon_agent.config.presets import PRESETS
from kpcamon_agent.payloads.extractor import JsonDecoder
from kpcamon_agent.payloads.feed import Feed
from kpcamon_agent.payloads.frames import BARE, MAX_LABEL, Sample
from kpcamon_agent.payloads.json_text import parse_json
from kpcamon_agent.payloads.quality import flag_key
from kpcamon_agent.payloads.roster import Machine
from kpcamon_agent.payloads.subscription import Subscription
from kpcamon_agent.times import read_time

_Reading = str | int | float | bool | list[Any]
_MOST_OTHER_KEYS = 1000
_RELEARN_SECONDS = 600.0  # making a shortcut costs as much as dozens of messages


@lru_cache(maxsize=256)
def _number(low: float, high: float) -> Any:
    """A type that admits only what stands for itself, so that the parser does the checking."""
    number = Annotated[float, msgspec.Meta(ge=low, le=high)]
    return number | bool if low <= 0 and high >= 1 else number


@lru_cache(maxsize=64)
def _typed_decoder(
    required: tuple[tuple[str, Any], ...], optional: tuple[str, ...]
) -> Callable[[bytes], Any]:
    """Decodes an object that has no other keys into a Struct, with no dict in between."""
    keys = [key for key, _ in required] + list(optional)
    names = [sys.intern(f"f{at}") for at in range(len(keys))]
    fields: list[Any] = [(name, kind) for name, (_, kind) in zip(names, required, strict=False)]
    fields += [(name, Any, UNSET) for name in names[len(required) :]]
    rename = dict(zip(names, keys, strict=True))
    struct = msgspec.defstruct("Message", fields, rename=rename, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(struct).decode


class Shortcut:
    def __init__(self, machine: Machine, columns: tuple[int, ...] | None) -> None:
        assert machine.sender
        self._machine = machine
        self._sender = machine.sender
        self._columns = columns
        self._made = machine.sender.heard

    def is_old(self, now: float) -> bool:
        return abs(now - self._made) > _RELEARN_SECONDS

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        raise NotImplementedError

    def _sample(self, time: float | None, values: Any, now: float) -> list[Sample]:
        machine = self._machine
        machine.sender = self._sender
        self._sender.heard = now
        if time is not None:
            machine.time = time
        return [(machine.entry, machine.name, time, self._columns, values)]


class BareNumber(Shortcut):
    """A number on a sensor's own topic."""

    def __init__(self, machine: Machine, feed: Feed, name: str) -> None:
        super().__init__(machine, feed.in_order([name])[1])
        self._correct = feed.corrections.get(name)
        self._low, self._high = feed.sensor(name).plain_range

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        try:
            number = float(payload)
            if self._correct:
                number = float(self._correct(number))
        except ValueError:
            return None
        return self._sample(None, (number,), now) if self._low <= number <= self._high else None


class FlatObject(Shortcut):
    """An object that has all the sensors of its topic, and the same flags as an example that was good."""

    def __init__(
        self,
        machine: Machine,
        feed: Feed,
        table: dict[str, str],
        decoder: JsonDecoder,
        example: dict[str, Any],
    ) -> None:
        names, columns = feed.in_order(table.values())
        super().__init__(machine, columns)
        key_of = {name: key for key, name in table.items()}
        self._local = decoder.local
        self._special: list[tuple[int, Any, Any]] = []  # from the last sensor to the first
        kinds = []
        for at, name in enumerate(names):
            key = key_of[name]
            sensor = feed.sensor(name)
            if name in feed.corrections or len(sensor.columns) > 1:
                self._special.insert(0, (at, feed.corrections.get(name), sensor.encode))
                kinds.append((key, _Reading))
            else:
                kinds.append((key, _number(*sensor.plain_range)))
        times = [key for key in decoder.time_keys if key in example]
        flags = [key for key in example if key not in table and flag_key(key)]
        others = sorted(example.keys() - {*table, *times, *flags})
        self._decode = _typed_decoder(tuple(kinds), (*times, *flags, *others))
        self._sensors = slice(len(table))
        self._times = slice(len(table), len(table) + len(times))
        self._flags = slice(self._times.stop, self._times.stop + len(flags))
        self._good_flags = repr(tuple(example[key] for key in flags)) if flags else None

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        try:
            row = astuple(self._decode(payload))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        if self._good_flags and repr(row[self._flags]) != self._good_flags:  # as text, since 0 == False
            return None
        values: Any = row[self._sensors]
        if self._special:
            values = list(values)
            for at, correct, encode in self._special:
                values[at : at + 1] = encode(correct(values[at]) if correct else values[at])
            if math.isnan(values[0]):  # perhaps nothing was said at all
                return None
        for written in row[self._times]:
            if written is not UNSET:
                time = read_time(written, self._local, now)
                return self._sample(time, values, now) if time is None or not math.isnan(time) else None
        return self._sample(None, values, now)


def shortcut_for(
    subscription: Subscription, level: str | None, machine: Machine, payload: bytes
) -> Shortcut | None:
    """For a topic that `subscription` alone reads, with `level` as its {sensor}. `payload` was all good."""
    tap = subscription.taps[0]
    decoder = subscription.decode
    feed = tap.feed
    if len(subscription.taps) > 1 or feed.asset.where or feed.asset.asset_from or feed.sensors is None:
        return None
    if not isinstance(decoder, JsonDecoder) or decoder.layout != PRESETS["json"] or feed.has_hex:
        return None
    if level is not None and subscription.has_names_from(f"{level}."):
        return None
    example = parse_json(payload)
    own_sensor = tap.table.get(BARE if level is None else level)
    if type(example) is not dict:
        if own_sensor is None or len(feed.sensor(own_sensor).columns) > 1:
            return None
        return BareNumber(machine, feed, own_sensor)
    if own_sensor is None:
        table = tap.table if level is None and decoder.item_keys.isdisjoint(tap.table) else {}
    elif tap.table.keys().isdisjoint(example):
        table = {"value": own_sensor}
    else:
        return None
    fits = (
        table
        and len(example) <= len(table) + _MOST_OTHER_KEYS
        and all(map(_is_plain_key, {*table, *example}))
    )
    return FlatObject(machine, feed, table, decoder, example) if fits else None


def _is_plain_key(key: str) -> bool:
    return len(key) <= MAX_LABEL and key.isprintable() and '"' not in key and "\\" not in key
