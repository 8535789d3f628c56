"""JSON and bare values → frames, as an `Extractor` describes."""

import re
from collections.abc import Collection, Iterator
from datetime import tzinfo
from itertools import islice
from typing import Any

from kpcamon_agent.config.presets import THE_RECORD, Extractor
from kpcamon_agent.core.diagnosis.waveform import MIN_SAMPLES
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.frames import (
    BARE,
    MAX_LABEL,
    MAX_RECORDS,
    Frame,
    Refused,
    Unusable,
    check_count,
    excerpt,
)
from kpcamon_agent.payloads.json_text import PLAIN, columns, getter, parse_json
from kpcamon_agent.payloads.quality import ALL, Qualities, without_flags
from kpcamon_agent.times import read_time

# These bound the search for every name. A search for a model's sensors goes only where they lead.
MAX_DEPTH = 32
MAX_FIELDS = 20_000

_CONTAINERS = (dict, list)
_MANY_ITEMS = 6
_STATUS_KEYS = frozenset({"Code", "Symbol"})
# As collectd publishes. An epoch has nine digits or more, which no time of day or ratio has.
_TIME_AND_VALUES = re.compile(r"(\d{9,19}(?:\.\d*)?):(.+)")

Object = dict[str, Any]


def _parents(name: str) -> list[str]:
    """The objects and lists that lie on the way to a name: a and a.b for a.b[0]."""
    return [name[: mark.start()] for mark in re.finditer(r"[.\[]", name[: 2 * MAX_LABEL])]


class _Found:
    """The fields of one record, and what its qualities say of them."""

    __slots__ = ("by_time", "refusals", "untimed", "vouched_for")

    def __init__(self) -> None:
        self.untimed: Object = {}
        self.by_time: dict[Any, Object] = {None: self.untimed}  # by their item's time, as it is written
        self.refusals: dict[str, Refused] = {}  # by the name of a field or an object, or ALL
        self.vouched_for: set[str] = set()  # the items that have a quality of their own

    def refuse(self, name: str, refusal: Refused | None) -> None:
        if refusal:
            self.refusals[name] = refusal

    def apply_refusals(self) -> None:
        """An item's own quality outranks one further out, unless that one plainly says bad."""
        for fields in self.by_time.values():
            for name in fields:
                for owner in (ALL, name, *_parents(name)):
                    refusal = self.refusals.get(owner)
                    if refusal and (refusal.is_plain or name not in self.vouched_for):
                        fields[name] = refusal


class JsonDecoder:
    def __init__(self, layout: Extractor, local: tzinfo, names: Collection[str], everything: bool) -> None:
        """`names` are the fields that are wanted; with `everything`, all the others are as well."""
        self.layout = layout
        self.local = local
        self._names = names
        self._everything = everything
        self._opened = {parent for name in names for parent in _parents(name)}
        self._qualities = Qualities(layout, names)
        # Where values stand beside the time, a sensor that is called "ts" or "quality" stays a sensor.
        self.time_keys = tuple(key for key in layout.time if layout.values or key not in names)
        self._quality_is_a_sensor = any(key in names for key in layout.quality)
        self.item_keys = frozenset(key.split(".")[0] for key in (*layout.value, *layout.status))
        if layout.status:  # OPC UA leaves a null value out
            self.item_keys |= set(layout.time)
        # If only changes are sent, silence means "as before", so a null has to end the hold.
        self._null = BAD if layout.hold else None
        self._records = getter(layout.records)
        self._values = getter(tuple(key for key in layout.values if key != THE_RECORD))
        self._name = getter(layout.name)
        self._value = getter(layout.value)
        self._time = getter(self.time_keys)
        self._errors = getter(layout.errors)
        self._machine = getter(layout.machine)
        self._scope = getter(layout.scope)
        self._publisher = [getter((key,)) for key in layout.publisher]

    def __call__(self, payload: bytes, now: float) -> list[Frame]:
        document = parse_json(payload)
        records = list(islice(self._records_of(document), MAX_RECORDS + 1))
        check_count(len(records))
        if records or type(document) is dict or self.layout.values:
            return [frame for record, root in records for frame in self._frames(record, root, now)]
        if type(document) is str and (timed := _TIME_AND_VALUES.fullmatch(document)):
            values = timed[2].split(":", MAX_FIELDS)
            fields = {str(at): x for at, x in enumerate(values)} if values[1:] else {BARE: values[0]}
            return [Frame(read_time(timed[1], self.local, now), fields)]
        return [Frame(None, {BARE: document})]

    def _records_of(self, document: Any) -> Iterator[tuple[Object, Object]]:
        """Each record with the payload around it. A list may hold records, or whole payloads in a batch."""
        for root in _as_list(document):
            if type(root) is dict:
                found = self._records(root)
                for record in _as_list(root if found is None else found):
                    if type(record) is dict:
                        yield record, root

    def _frames(self, record: Object, root: Object, now: float) -> list[Frame]:
        found = self._read_record(record)
        if root is not record:
            found.refuse(ALL, self._qualities.by_flags(root))
        if found.refusals:
            found.apply_refusals()
        written = self._time(record)
        time = read_time(self._time(root) if written is None else written, self.local, now)
        origin = self._origin(record, root)
        frames = []
        for written, fields in found.by_time.items():
            if fields:
                # An item that was never read has a time of zero, or of the year 1601.
                own = read_time(written, self.local, now) if written else None
                frames.append(Frame(own if own and (own > 0 or time is None) else time, fields, *origin))
        # A record with no values still shows that its source is alive.
        return frames or [Frame(time, {}, *origin, self._is_keep_alive(record))]

    def _origin(self, record: Object, root: Object) -> tuple[tuple[Object, ...], str | None, str, str | None]:
        """A frame's labels, source, scope and publisher."""
        name = self._scope(record)
        scope = f"{name[:MAX_LABEL]}." if type(name) is str else ""
        machine = self._machine(record)
        source = None if machine is None else f"{scope}{machine}"[:MAX_LABEL]
        parts = [get(record) or get(root) for get in self._publisher]
        publisher = " ".join([str(part)[:MAX_LABEL] for part in parts if part and type(part) in PLAIN])
        if publisher:
            source = f"{publisher} {source}" if source else publisher
        return (record, root), source, scope, publisher or None

    def _is_keep_alive(self, record: Object) -> bool:
        """A record with values in a place or a shape that the layout does not read is not harmless."""
        return self._has_header(record) and not self._values(record) and self._value(record) is None

    def _has_header(self, record: Object) -> bool:
        return any(key in record for key in self.layout.keep_alive)

    def _read_record(self, record: Object) -> _Found:
        found = _Found()
        qualities = self._qualities
        if self.layout.values:
            values = self._values(record)
            if values is None and self._is_its_own_values(record):
                self._add_beside_time(record, found)
                return found
            if type(values) is dict:
                self._add_object("", values, found, 0)
            elif type(values) is list:
                check_count(len(values))
                self._add_items(values, found)
            if type(tags := record.get("tags")) is dict:  # where Telegraf may put a quality
                found.refuse(ALL, qualities.by_flags(tags))
            found.refuse(ALL, qualities.by_flags(record) or qualities.by_keys(record))
        elif self.layout.name:
            self._add_items([record], found)
        else:
            self._add_beside_time(record, found)
            if qualities.declared or self.layout.status:
                found.refuse(ALL, qualities.by_keys(record))
            if not self.item_keys.isdisjoint(record):
                self._add_lone_value(record, found)
        if type(failed := self._errors(record)) in _CONTAINERS:
            refusal = Refused("the publisher lists it among its errors")
            found.untimed.update((name, refusal) for name in failed if type(name) is str)
        return found

    def _is_its_own_values(self, record: Object) -> bool:
        """A header with no values is a keep-alive or metadata, unless a sensor stands in it."""
        if THE_RECORD not in self.layout.values:
            return False
        return not self._has_header(record) or any(key in self._names for key in record)

    def _add_beside_time(self, record: Object, found: _Found) -> None:
        self._add_object("", record, found, 0)
        if self._everything:
            declared = self.layout.quality if self._qualities.declared else ()
            for key in (*self.time_keys, *declared):
                found.untimed.pop(key, None)

    def _add_lone_value(self, record: Object, found: _Found) -> None:
        """The record is one item, which its topic names."""
        value = found.untimed[BARE] = self._value_of(record)
        if not self._quality_is_a_sensor:
            found.untimed.update((key, value) for key in self.layout.value if key in found.untimed)

    def _add_object(self, prefix: str, members: Object, found: _Found, depth: int) -> None:
        if flags := self._qualities.flags(members, prefix):
            members = without_flags(members, flags)
            for owner, refusal in flags.values():
                found.refuse(prefix[:-1] if owner == ALL else prefix + owner, refusal)
        names = [prefix + key for key in members] if prefix else list(members)
        if PLAIN.issuperset(map(type, members.values())):
            found.untimed.update(zip(names, members.values(), strict=True) if prefix else members)
            return
        if self._add_alike(names, list(members.values()), found):
            return
        for name, value in zip(names, members.values(), strict=True):
            if type(value) is dict and not self.item_keys.isdisjoint(value):
                self._add_item(name, value, found)
            elif type(value) is dict and self.layout.status and value and _STATUS_KEYS.issuperset(value):
                found.untimed[name] = Refused(f"the publisher sends a status in its place: {excerpt(value)}")
            else:
                found.untimed[name] = self._null if value is None else value
                if type(value) in _CONTAINERS:
                    self._add_nested(name, value, found, depth + 1)

    def _add_nested(self, name: str, value: Any, found: _Found, depth: int) -> None:
        if name not in self._opened:
            is_waveform = type(value) is list and len(value) >= MIN_SAMPLES
            if not self._everything or len(name) > MAX_LABEL or is_waveform:
                return
        if depth > MAX_DEPTH:
            raise Unusable("too_deep", f"JSON nested more than {MAX_DEPTH} levels deep")
        if len(found.untimed) > MAX_FIELDS:
            raise Unusable("too_large", f"more than {MAX_FIELDS:,} fields in one record")
        if type(value) is dict:
            self._add_object(f"{name}.", value, found, depth)
            if self._qualities.declared:
                found.refuse(name, self._qualities.by_keys(value))
        elif type(value) is list:
            self._add_object(name, {f"[{i}]": x for i, x in enumerate(value[:MAX_FIELDS])}, found, depth)

    def _add_items(self, items: list[Any], found: _Found) -> None:
        if self._add_alike(None, items, found):
            return
        for item in items:
            if type(item) is dict and type(name := self._name(item)) in (str, int):
                self._add_item(str(name), item, found)

    def _add_alike(self, names: list[str] | None, items: list[Any], found: _Found) -> bool:
        """Take good items of one shape in a few sweeps, which is far quicker. False for any other list."""
        table = columns(items) if len(items) >= _MANY_ITEMS else None
        if not table:
            return False
        names = names or self._name(table)
        values = self._value(table)
        if not (names and values) or set(map(type, names)) != {str} or not self._opened.isdisjoint(names):
            return False
        own = {*self.layout.name, *self.layout.value, *self.time_keys}
        others = {key: column for key, column in table.items() if key not in own}
        for said in set(zip(*others.values(), strict=True)):
            if self._qualities.of_item(dict(zip(others, said, strict=True))):
                return False
        if self._qualities.quality(table):
            found.vouched_for.update(names)
        times = self._time(table) or (None,)
        if len(set(times)) == 1:
            found.by_time.setdefault(times[0], {}).update(zip(names, values, strict=True))
        else:
            for name, value, written in zip(names, values, times, strict=True):
                found.by_time.setdefault(written, {})[name] = value
        return True

    def _add_item(self, name: str, item: Object, found: _Found) -> None:
        written = self._time(item)
        if type(written) in _CONTAINERS:
            written = None
        value = found.by_time.setdefault(written, {})[name] = self._value_of(item)
        if self._qualities.quality(item) is not None:
            found.vouched_for.add(name)
        if name in self._opened:  # a path leads into the item, whose time and quality hold for its parts
            parts = _Found()
            self._add_object(f"{name}.", item, parts, 1)
            self._add_nested(name, value, parts, 1)
            parts.apply_refusals()
            for own, fields in parts.by_time.items():
                checked = dict.fromkeys(fields, value) if value == BAD else fields
                found.by_time.setdefault(written if own is None else own, {}).update(checked)
                if name in found.vouched_for:
                    found.vouched_for.update(fields)

    def _value_of(self, item: Object) -> Any:
        if refusal := self._qualities.of_item(item):
            return refusal
        value = self._value(item)
        if type(value) is dict and not self.item_keys.isdisjoint(value):  # an OPC UA variant, with its type
            return self._value_of(value)
        return self._null if value is None else value


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
