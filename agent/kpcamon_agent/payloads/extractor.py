"""JSON and bare values → frames, as an `Extractor` describes."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import tzinfo
from itertools import islice
from typing import Any

from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.core.diagnosis.waveform import MIN_SAMPLES
from kpcamon_agent.core.sensors import BAD, to_state
from kpcamon_agent.payloads.frames import BARE, MAX_LABEL, MAX_RECORDS, Frame, Unusable, check_count
from kpcamon_agent.payloads.json_text import PLAIN, columns, getter, parse_json
from kpcamon_agent.payloads.quality import (
    GOOD_CODES,
    STATUS_KEYS,
    STATUS_TYPES,
    VARIANT_TYPE_KEYS,
    by_point_quality,
    is_good_status,
)
from kpcamon_agent.times import read_time

# These bound the search for every name. A search for a model's sensors goes only where they lead.
MAX_DEPTH = 32
MAX_FIELDS = 20_000

_CONTAINERS = (dict, list)
ByTime = dict[Any, dict[str, Any]]  # fields by their item's time as written; under None, those with none
_MANY_ITEMS = 6
# As collectd publishes. An epoch has nine digits or more, which no time of day or ratio has.
_TIME_AND_VALUES = re.compile(r"(\d{9,19}(?:\.\d*)?):(.+)")


def _parents(names: Iterable[str]) -> set[str]:
    """The objects and lists that lie on the way to these names: a and a.b for a.b[0]."""
    return {name[: mark.start()] for name in names for mark in re.finditer(r"[.\[]", name)}


class JsonDecoder:
    def __init__(self, layout: Extractor, local: tzinfo, names: Collection[str], everything: bool) -> None:
        """`names` are the fields that are wanted; with `everything`, all the others are as well."""
        self.layout, self.local, self.everything = layout, local, everything
        self.opened = _parents(names)
        # Where values stand beside the time, a sensor that is called "ts" or "quality" stays a sensor.
        self.time_keys = tuple(key for key in layout.time if layout.values or key not in names)
        self.judged_keys = () if any(key in names for key in layout.quality) else layout.value
        self.good = {to_state(word) for word in layout.good}
        if "192" in self.good:
            self.good.update(map(str, GOOD_CODES))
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
        self.publisher = [getter((key,)) for key in layout.publisher]
        self.variant = getter(VARIANT_TYPE_KEYS if layout.status else ())

    def __call__(self, payload: bytes, now: float) -> list[Frame]:
        document = parse_json(payload)
        records = list(islice(self._records(document), MAX_RECORDS + 1))
        check_count(len(records))
        if records or type(document) is dict or self.layout.values:
            return [frame for record, root in records for frame in self._frames(record, root, now)]
        if type(document) is str and (timed := _TIME_AND_VALUES.fullmatch(document)):
            values = timed[2].split(":", MAX_FIELDS)
            fields = {str(at): x for at, x in enumerate(values)} if values[1:] else {BARE: values[0]}
            return [Frame(read_time(timed[1], self.local, now), fields)]
        return [Frame(None, {BARE: document})]

    def _records(self, document: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Each record with the payload around it. A list may hold records, or whole payloads in a batch."""
        for root in document if type(document) is list else (document,):
            if type(root) is dict:
                found = self.records(root)
                for record in found if type(found) is list else (root if found is None else found,):
                    if type(record) is dict:
                        yield record, root

    def _frames(self, record: dict[str, Any], root: dict[str, Any], now: float) -> list[Frame]:
        by_time = self._fields_by_time(record)
        raw = self.time(record)
        time = read_time(self.time(root) if raw is None else raw, self.local, now)
        machine, name = self.machine(record), self.scope(record)
        scope = f"{name[:MAX_LABEL]}." if type(name) is str else ""
        source = None if machine is None else f"{scope}{machine}"[:MAX_LABEL]
        if publisher := self._publisher(record, root):
            source = f"{publisher} {source}" if source else publisher
        about = (record, root), source, scope, publisher
        frames = []
        for raw, fields in by_time.items():
            if fields:
                # An item that was never read has a time of zero, or of the year 1601.
                own = read_time(raw, self.local, now) if raw else None
                frames.append(Frame(own if own and (own > 0 or time is None) else time, fields, *about))
        # A record with no values still shows that its source is alive.
        return frames or [Frame(time, {}, *about, self._is_keep_alive(record))]

    def _publisher(self, record: dict[str, Any], root: dict[str, Any]) -> str | None:
        parts = [part for get in self.publisher if (part := get(record) or get(root)) and type(part) in PLAIN]
        return " ".join(str(part)[:MAX_LABEL] for part in parts) or None

    def _is_keep_alive(self, record: dict[str, Any]) -> bool:
        """A record with values in a place or a shape that the layout does not read is not harmless."""
        marked = any(key in record for key in self.layout.keep_alive)
        return marked and not self.values(record) and self.value(record) is None

    def _fields_by_time(self, record: dict[str, Any]) -> ByTime:
        by_time: ByTime = {None: {}}
        if not self.layout.values:
            if self.layout.name:
                self._add_items([record], by_time)
            else:
                self._add_record(record, by_time)
            return by_time
        values = self.values(record)
        if type(values) is dict:
            self._add_object("", by_point_quality(values, record.get("tags")), by_time, 0)
        elif type(values) is list:
            check_count(len(values))
            self._add_items(values, by_time)
        if type(failed := self.errors(record)) in _CONTAINERS:
            by_time[None].update((name, BAD) for name in failed if type(name) is str)
        if not self._is_good(record):
            return {raw: dict.fromkeys(fields, BAD) for raw, fields in by_time.items()}
        return by_time

    def _add_record(self, record: dict[str, Any], by_time: ByTime) -> None:
        self._add_object("", record, by_time, 0)
        fields = by_time[None]
        if not self.item_keys.isdisjoint(record):  # one value, named by its topic
            fields[BARE] = value = self._checked_value(record)
            fields.update((key, value) for key in self.judged_keys if key in fields)
        if self.everything:
            for key in self.time_keys:
                fields.pop(key, None)

    def _add_items(self, items: list[Any], by_time: ByTime) -> None:
        if self._add_alike(None, items, by_time):
            return
        for item in items:
            if type(item) is dict and type(name := self.name(item)) in (str, int):
                self._add_item(str(name), item, by_time)

    def _add_alike(self, names: list[str] | None, items: list[Any], by_time: ByTime) -> bool:
        """Take a list of good items of one shape in a few sweeps, at a third of the cost of one by one."""
        table = columns(items) if len(items) >= _MANY_ITEMS else None
        if not table or self.errors(table) or self.status(table):
            return False
        if any(kind in STATUS_TYPES for kind in self.variant(table) or ()):
            return False
        names, values, times = names or self.name(table), self.value(table), self.time(table) or (None,)
        if not (names and values) or set(map(type, names)) != {str} or not self.opened.isdisjoint(names):
            return False
        if not all(map(self._is_good_quality, set(self.quality(table) or ()))):
            return False
        if len(set(times)) == 1:
            by_time.setdefault(times[0], {}).update(zip(names, values, strict=True))
        else:
            for name, value, raw in zip(names, values, times, strict=True):
                by_time.setdefault(raw, {})[name] = value
        return True

    def _add_item(self, name: str, item: dict[str, Any], by_time: ByTime) -> None:
        raw = self.time(item)
        if type(raw) in _CONTAINERS:
            raw = None
        fields = by_time.get(raw)
        if fields is None:
            fields = by_time[raw] = {}
        value = fields[name] = self._checked_value(item)
        if name in self.opened:
            parts: ByTime = {None: {}}
            self._add_object(f"{name}.", item, parts, 1)
            self._add_nested(name, value, parts, 1)
            for own, part in parts.items():
                checked = dict.fromkeys(part, BAD) if value == BAD else part
                by_time.setdefault(raw if own is None else own, {}).update(checked)

    def _add_object(self, prefix: str, values: dict[str, Any], by_time: ByTime, depth: int) -> None:
        fields = by_time[None]
        names = [prefix + key for key in values] if prefix else list(values)
        if PLAIN.issuperset(map(type, values.values())):
            fields.update(zip(names, values.values(), strict=True) if prefix else values)
            return
        if self._add_alike(names, list(values.values()), by_time):
            return
        for name, value in zip(names, values.values(), strict=True):
            if type(value) is dict and not self.item_keys.isdisjoint(value):
                self._add_item(name, value, by_time)
            elif type(value) is dict and self.layout.status and value and STATUS_KEYS.issuperset(value):
                fields[name] = BAD  # a status in place of the value, without the variant around it
            else:
                fields[name] = self.null if value is None else value
                if type(value) in _CONTAINERS:
                    self._add_nested(name, value, by_time, depth + 1)

    def _add_nested(self, name: str, value: Any, by_time: ByTime, depth: int) -> None:
        if name not in self.opened:
            if not self.everything or len(name) > MAX_LABEL:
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
            return self._checked_value(value)
        return self.null if value is None else value

    def _is_good(self, item: dict[str, Any]) -> bool:
        if self.layout.status and (
            self.variant(item) in STATUS_TYPES or not is_good_status(self.status(item))
        ):
            return False
        quality = self.quality(item)
        return quality is None or self._is_good_quality(quality)

    def _is_good_quality(self, quality: object) -> bool:
        word = "true" if quality is True else to_state(quality)
        return word in self.good or word.startswith("good")
