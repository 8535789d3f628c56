"""JSON and bare values → frames, as an `Extractor` describes."""

import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from datetime import tzinfo
from operator import methodcaller
from typing import Any

import msgspec

from kpcamon_agent.core.sensors import BAD, to_state
from kpcamon_agent.core.waveform import MIN_SAMPLES
from kpcamon_agent.payloads.formats import Extractor, Keys
from kpcamon_agent.payloads.frames import BARE, Frame, Unusable, check_count, excerpt
from kpcamon_agent.payloads.times import read_time

# These bound the search for every name. A search for a model's sensors goes only where they lead.
MAX_DEPTH = 32
MAX_FIELDS = 20_000
MAX_PATH = 256

_decode = msgspec.json.Decoder().decode
_PRINTF_NAN = re.compile(r"(?<=[:,\[]) *-?(?:nan|inf|Inf)(?= *[,}\]])")
_CONTAINERS = (dict, list)
Getter = Callable[[Mapping[str, Any]], Any]


def parse_json(payload: bytes) -> Any:
    """The payload's JSON, or its text if it is a bare word."""
    try:
        try:
            return _decode(payload)
        except (msgspec.DecodeError, ValueError):
            return _parse_leniently(payload)
    except RecursionError:
        raise Unusable("too_deep", "JSON nested hundreds of levels deep") from None


def _parse_leniently(payload: bytes) -> Any:
    """NaN, 1e999 or a stray byte in one field must not cost the others."""
    text = payload.decode("utf-8-sig", "replace").strip("\0" + string.whitespace)
    if text.startswith(("{", "[", '"')):
        with suppress(ValueError):
            return json.loads(_PRINTF_NAN.sub("NaN", text), parse_int=_integer, strict=False)
    elif text.isprintable() and "\ufffd" not in text:
        with suppress(ValueError):
            return float(text)
        return text
    raise Unusable("malformed", f"neither JSON nor a plain value: {excerpt(payload)}")


def _integer(digits: str) -> float:
    return int(digits) if len(digits) < 40 else BAD


def getter(keys: Keys) -> Getter:
    """A function that gives the value of the first of `keys` that an object has, or None."""
    dotted = [key.split(".") for key in keys if "." in key]
    if len(keys) == 1 and not dotted:
        return methodcaller("get", keys[0])

    def get(source: Mapping[str, Any]) -> Any:
        for key in keys:
            if key in source:
                return source[key]
        for path in dotted:
            found: Any = source
            for step in path:
                found = found.get(step) if type(found) is dict else None
            if found is not None:
                return found
        return None

    return get


def _parents(names: Iterable[str]) -> set[str]:
    """The objects and lists that lie on the way to these names: a and a.b for a.b[0]."""
    return {name[: mark.start()] for name in names for mark in re.finditer(r"[.\[]", name)}


class JsonDecoder:
    def __init__(self, layout: Extractor, local: tzinfo, names: Collection[str], everything: bool) -> None:
        """`names` are the fields that are wanted; with `everything`, all the others are as well."""
        self.layout, self.local, self.everything = layout, local, everything
        self.opened = _parents(names)
        # Where values stand beside the time, a sensor that is called "ts" stays a sensor.
        self.time_keys = tuple(key for key in layout.time if layout.values or key not in names)
        self.good = {to_state(word) for word in layout.good}
        self.item_keys = frozenset(key.split(".")[0] for key in (*layout.value, *layout.status))
        if layout.status:  # OPC UA leaves a null value out
            self.item_keys |= set(layout.time)
        # If only changes are sent, silence means "as before", so a null has to end the hold.
        self.null = BAD if layout.hold else None
        self.records, self.values, self.name = (
            getter(layout.records),
            getter(layout.values),
            getter(layout.name),
        )
        self.value, self.time, self.errors = (
            getter(layout.value),
            getter(self.time_keys),
            getter(layout.errors),
        )
        self.quality, self.status = getter(layout.quality), getter(layout.status)
        self.machine, self.scope = getter(layout.machine), getter(layout.scope)

    def __call__(self, payload: bytes, now: float) -> list[Frame]:
        document = parse_json(payload)
        root = document if type(document) is dict else {}
        records = self.records(root) if root else None
        if records is None:
            records = document
        if type(records) is dict:
            records = [records]
        elif type(records) is not list or not any(type(record) is dict for record in records):
            return [Frame(None, {BARE: document})] if not root and not self.layout.values else []
        check_count(len(records))
        records = [record for record in records if type(record) is dict]
        frames = [frame for record in records for frame in self._frames(record, root, now)]
        if not frames and any(key in record for record in records for key in self.layout.keep_alive):
            raise Unusable("protocol", "a keep-alive or metadata")
        return frames

    def _frames(self, record: dict[str, Any], root: dict[str, Any], now: float) -> list[Frame]:
        by_time = self._fields_by_time(record)
        raw = self.time(record)
        time = read_time(self.time(root) if raw is None else raw, self.local, now)
        scope = self.scope(record)
        about = (record, root), self.machine(record), f"{scope}." if type(scope) is str else ""
        frames = []
        for raw, fields in by_time.items():
            if fields:
                # An item that was never read has a time of zero, or of the year 1601.
                own = read_time(raw, self.local, now) if raw else None
                frames.append(Frame(own if own and (own > 0 or time is None) else time, fields, *about))
        return frames

    def _fields_by_time(self, record: dict[str, Any]) -> dict[Any, dict[str, Any]]:
        """Fields by the time that their item gives, as written; under None those that give none."""
        by_time: dict[Any, dict[str, Any]] = {None: {}}
        if not self.layout.values:
            if self.layout.name:
                self._add_items([record], by_time)
            else:
                self._add_record(record, by_time)
            return by_time
        values = self.values(record)
        if type(values) is dict:
            self._add_object("", values, by_time, 0)
        elif type(values) is list:
            check_count(len(values))
            self._add_items(values, by_time)
        if type(failed := self.errors(record)) in _CONTAINERS:
            by_time[None].update((name, BAD) for name in failed if type(name) is str)
        if not self._is_good(record):
            return {raw: dict.fromkeys(fields, BAD) for raw, fields in by_time.items()}
        return by_time

    def _add_record(self, record: dict[str, Any], by_time: dict[Any, dict[str, Any]]) -> None:
        self._add_object("", record, by_time, 0)
        fields = by_time[None]
        if not self.item_keys.isdisjoint(record):  # one value, named by its topic
            fields[BARE] = value = self._checked_value(record)
            fields.update((key, value) for key in self.layout.value if key in fields)
        if self.everything:
            for key in self.time_keys:
                fields.pop(key, None)

    def _add_items(self, items: list[Any], by_time: dict[Any, dict[str, Any]]) -> None:
        for item in items:
            if type(item) is dict and type(name := self.name(item)) in (str, int):
                self._add_item(str(name), item, by_time)

    def _add_item(self, name: str, item: dict[str, Any], by_time: dict[Any, dict[str, Any]]) -> None:
        raw = self.time(item)
        if type(raw) in _CONTAINERS:
            raw = None
        fields = by_time.get(raw)
        if fields is None:
            fields = by_time[raw] = {}
        value = fields[name] = self._checked_value(item)
        if name in self.opened:
            parts = {None: fields}
            self._add_object(f"{name}.", item, parts, 1)
            self._add_nested(name, value, parts, 1)
            if value == BAD:
                fields.update((f"{name}.{key}", BAD) for key in item)

    def _add_object(
        self, prefix: str, values: dict[str, Any], by_time: dict[Any, dict[str, Any]], depth: int
    ) -> None:
        fields = by_time[None]
        for key, value in values.items():
            name = prefix + key
            if type(value) is dict and not self.item_keys.isdisjoint(value):
                self._add_item(name, value, by_time)
            else:
                fields[name] = self.null if value is None else value
                if type(value) in _CONTAINERS:
                    self._add_nested(name, value, by_time, depth + 1)

    def _add_nested(self, name: str, value: Any, by_time: dict[Any, dict[str, Any]], depth: int) -> None:
        if name not in self.opened:
            if not self.everything or len(name) > MAX_PATH:
                return
            if type(value) is list and len(value) >= MIN_SAMPLES:  # a waveform is one value
                return
        if depth > MAX_DEPTH:
            raise Unusable("too_deep", f"JSON nested more than {MAX_DEPTH} levels deep")
        if len(by_time[None]) > MAX_FIELDS:
            raise Unusable("too_large", f"more than {MAX_FIELDS:,} fields in one record")
        if type(value) is dict:
            self._add_object(f"{name}.", value, by_time, depth)
        elif type(value) is list:
            self._add_object(name, {f"[{i}]": x for i, x in enumerate(value[:MAX_FIELDS])}, by_time, depth)

    def _checked_value(self, item: dict[str, Any]) -> Any:
        if not self._is_good(item) or (self.layout.errors and self.errors(item)):
            return BAD
        value = self.value(item)
        if type(value) is dict and not self.item_keys.isdisjoint(value):  # an OPC UA variant, with its type
            value = self.value(value)
        return self.null if value is None else value

    def _is_good(self, item: dict[str, Any]) -> bool:
        if self.layout.status and not _is_good_status(self.status(item)):
            return False
        quality = self.quality(item)
        if quality is None:
            return True
        word = "true" if quality is True else to_state(quality)
        return word in self.good or word.startswith("good")


def _is_good_status(status: Any) -> bool:
    """OPC UA leaves a good status out. The top two bits of a code are set for uncertain and for bad."""
    if type(status) is dict:
        status = status.get("Code", status.get("Symbol"))
    if type(status) is int:
        return 0 <= status < 1 << 30
    return status is None or (type(status) is str and status.lower().startswith("good"))
