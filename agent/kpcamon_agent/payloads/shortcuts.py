"""Quick ways through the commonest JSON messages, for a topic that has already given a value.

A shortcut gives exactly what the general path would, or None to leave the message to that path. It is the
same parser, told the keys beforehand, and takes an eighth of the time or less: see `benchmarks/decoders.py`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from kpcamon_agent.config.presets import PRESETS
from kpcamon_agent.core.sensors import to_number
from kpcamon_agent.payloads.extractor import JsonDecoder
from kpcamon_agent.payloads.feed import plain_range
from kpcamon_agent.payloads.frames import BARE, Sample
from kpcamon_agent.payloads.roster import Machine
from kpcamon_agent.payloads.subscription import Subscription, Tap
from kpcamon_agent.times import read_time

_Reading = str | int | float | bool | list[Any]


@lru_cache(maxsize=256)
def _number(low: float, high: float) -> Any:
    """A type that admits only what stands for itself, so that the parser does the checking."""
    number = Annotated[float, msgspec.Meta(ge=low, le=high)]
    return number | bool if low <= 0 and high >= 1 else number


@lru_cache(maxsize=64)
def _typed_decoder(
    keys: tuple[tuple[str, Any], ...], times: tuple[str, ...], only: bool
) -> Callable[[bytes], Any]:
    """Decode an object into a Struct of these keys and then the time keys, with no dict in between."""
    fields: list[Any] = [(f"f{at}", kind) for at, (_, kind) in enumerate(keys)]
    fields += [(f"t{at}", Any, UNSET) for at in range(len(times))]
    rename = dict(zip((field[0] for field in fields), (*(key for key, _ in keys), *times), strict=True))
    struct = msgspec.defstruct("Message", fields, rename=rename, forbid_unknown_fields=only, gc=False)
    return msgspec.json.Decoder(struct).decode


class WholeObject:
    """A JSON object that holds every sensor of its topic."""

    __slots__ = ("_columns", "_count", "_decode", "_local", "_machine", "_plain", "_sender", "_special")

    def __init__(
        self, machine: Machine, tap: Tap, table: dict[str, str], decoder: JsonDecoder, only: bool
    ) -> None:
        feed, sensors = tap.feed, tap.feed.sensors or {}
        self._machine, self._local, self._count = machine, decoder.local, len(table)
        assert machine.sender
        self._sender = machine.sender
        self._columns = feed.encode(dict.fromkeys(table.values()))[0]
        special = [name in feed.corrections or len(sensors[name].columns) > 1 for name in table.values()]
        self._special = tuple(
            (at, feed.corrections.get(name), sensors[name].encode)
            for at, name in reversed(list(enumerate(table.values())))
            if special[at]
        )
        ranges = [plain_range(sensors[name]) for name in table.values()]
        self._plain = ranges[0]
        kinds = (_Reading if odd else _number(*plain) for odd, plain in zip(special, ranges, strict=True))
        keys = tuple(zip(table, kinds, strict=True))
        self._decode = _typed_decoder(keys, decoder.time_keys, only)

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        try:
            row = astuple(self._decode(payload))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return None
        values: Any = row[: self._count]
        if self._special:
            values = list(values)
            for at, correct, encode in self._special:
                values[at : at + 1] = encode(correct(values[at]) if correct else values[at])
            if values[0] != values[0]:  # perhaps nothing was said at all
                return None
        machine, time = self._machine, None
        for raw in row[self._count :]:
            if raw is not UNSET:
                time = read_time(raw, self._local, now)
                if time != time:
                    return None
                machine.time = machine.time if time is None else time
                break
        machine.sender, self._sender.heard = self._sender, now
        return [(machine.entry, machine.name, time, self._columns, values)]


class OneNumber(WholeObject):
    """A sensor's own topic, with a bare number or an object of a value and a time."""

    __slots__ = ()

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        if payload[:1] == b"{":
            return WholeObject.take(self, payload, now)
        try:
            number = float(payload)
        except ValueError:
            return None
        for _, correct, _ in self._special:
            number = to_number(correct(number)) if correct else number
        low, high = self._plain
        if not low <= number <= high:
            return None
        machine = self._machine
        machine.sender, self._sender.heard = self._sender, now
        return [(machine.entry, machine.name, None, self._columns, (number,))]


def shortcut_for(subscription: Subscription, level: str | None, machine: Machine) -> WholeObject | None:
    """The shortcut for a topic that `subscription` alone reads, with `level` as its {sensor}."""
    tap, decoder = subscription.taps[0], subscription.decode
    asset, sensors = tap.feed.asset, tap.feed.sensors
    if len(subscription.taps) > 1 or asset.where or asset.asset_from or sensors is None:
        return None
    if not isinstance(decoder, JsonDecoder) or decoder.layout != PRESETS["json"]:
        return None
    name = tap.table.get(BARE if level is None else level)
    if name is not None:
        if level is not None and subscription.has_names_from(f"{level}."):
            return None
        kind = OneNumber if len(sensors[name].columns) == 1 else WholeObject
        return kind(machine, tap, {"value": name}, decoder, only=True)
    plain_keys = all(key.isprintable() and '"' not in key and "\\" not in key for key in tap.table)
    if level is None and tap.table and plain_keys and decoder.item_keys.isdisjoint(tap.table):
        return WholeObject(machine, tap, tap.table, decoder, only=False)
    return None
