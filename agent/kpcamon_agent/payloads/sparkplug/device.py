"""What is known of one Sparkplug device, and how the metrics of its messages become frames."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.frames import Frame, Loss
from kpcamon_agent.payloads.sparkplug import wire

MAX_REMEMBERED = 32 << 20  # bytes, roughly, for all nodes, devices and metrics
OVERHEAD = 300  # bytes for each, besides its name
_MAX_NAME = 512
_MANY_METRICS = 4
_NO_LAYOUT: Any = None, [], [], []


class Memory:
    """A wildcard topic lets traffic name nodes, devices and metrics without end."""

    def __init__(self) -> None:
        self.used = 0

    def take(self, size: int) -> int:
        if self.used + size > MAX_REMEMBERED:
            raise Loss("too_many_assets", "too many Sparkplug nodes and metrics: narrow the topic")
        self.used += size
        return size


@dataclass(slots=True)
class Metrics:
    """One message's live values, and what was left out."""

    names: list[str] = field(default_factory=list)
    values: list[Any] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)  # each one's own time, or 0
    flagged: set[str] = field(default_factory=set)  # as null or of bad quality
    historical: bool = False
    unknown_alias: bool = False
    untyped: list[str] = field(default_factory=list)  # integers whose sign is in doubt, given as BAD
    ended: set[str] = field(
        default_factory=set
    )  # the instances of templates whose members are all given as BAD

    def add(self, name: str, value: Any, stamp: int) -> None:
        if value is None:
            self.untyped.append(name)
        self.names.append(name)
        self.values.append(BAD if value is None else value)
        self.stamps.append(stamp)

    def add_bad(self, name: str, stamp: int) -> None:
        self.flagged.add(name)
        self.add(name, BAD, stamp)


class Device:
    """A node's own metrics are kept like a device's."""

    def __init__(self, born: bool, memory: Memory, size: int) -> None:
        self.born = born
        self.size = memory.take(size)
        self._memory = memory
        self._types: dict[str, int] = {}
        self._names: dict[int | bytes, str] = {}  # by alias, and by the name on the wire
        self._members: dict[str, list[str]] = {}  # of each instance of a template
        self._fields: dict[str, str] = {}  # in which each metric's latest value came
        self._stamps: dict[str, int] = {}  # the time that each metric's latest good value came with
        self._newest = 0  # the greatest time that any metric has come with
        # Of the latest sweep: each metric's key, name and field, and the fields in use.
        self._layout: tuple[object, list[str], list[str], list[str]] = _NO_LAYOUT

    def no_values(self, time: float | None) -> Frame:
        return Frame(time, dict.fromkeys(self._types, BAD))

    def read(self, message: Any, payload: bytes, birth: bool) -> tuple[list[Frame], Metrics]:
        table = None if birth or len(message.metrics) < _MANY_METRICS else wire.table(payload)
        metrics = None if table is None else self.sweep(table.metrics)
        if metrics is None:
            metrics = Metrics()
            self._walk(message.metrics, metrics, birth)
        frames = self._frames(metrics, message.timestamp, birth)
        self.remember_times(metrics)
        return frames, metrics

    def share_a_new_time(self, metrics: Metrics) -> bool:
        """Whether all these metrics have one time that none has had before, or all have none."""
        first = metrics.stamps[0]
        return (first > self._newest or not first) and metrics.stamps.count(first) == len(metrics.stamps)

    def remember_times(self, metrics: Metrics) -> None:
        dated: Iterable[tuple[str, int]] = zip(metrics.names, metrics.stamps, strict=True)
        if metrics.flagged:  # Tahu dates a null truly, and the value after it by its start again
            dated = [(name, stamp) for name, stamp in dated if name not in metrics.flagged]
        self._stamps.update(dated)
        self._newest = max(self._newest, max(metrics.stamps, default=0))

    def _frames(self, metrics: Metrics, sent: int, birth: bool) -> list[Frame]:
        """A metric's own time is that of its last change, so it dates a value only if it is a new time.

        Otherwise the message says what stands as it is sent: so does a birth, and so does Eclipse Tahu's
        Python client, which gives every metric the time at which its program started.
        """
        if not metrics.names:
            return []
        if (birth and sent) or self.share_a_new_time(metrics):
            stamp = sent if birth and sent else metrics.stamps[0] or sent
            return [Frame(wire.seconds(stamp), dict(zip(metrics.names, metrics.values, strict=True)))]
        by_time: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        for name, value, own in zip(metrics.names, metrics.values, metrics.stamps, strict=True):
            is_repeated = sent and own == self._stamps.get(name)
            by_time[own if own and not is_repeated else sent][name] = value
        return [Frame(wire.seconds(stamp), fields) for stamp, fields in by_time.items()]

    def sweep(self, columns: Any) -> Metrics | None:
        """What `_walk` would give for known, live and good metrics, and far more quickly; else None.

        A column skips the metrics that lack its field. Its values are theirs whose last value came in that
        field, provided that there are as many of the one as of the other.
        """
        if any(columns.is_historical[:]) or any(columns.is_null[:]) or columns.HasField("template_value"):
            return None
        keys = columns.name[:], columns.alias[:]
        count = len(keys[0] or keys[1])
        stamps = columns.timestamp[:] or [0] * count
        if not 0 < count <= wire.MAX_METRICS or len(stamps) != count:
            return None
        if (properties := columns.properties[:]) and not all(map(wire.has_good_quality, set(properties))):
            return None
        if keys != self._layout[0]:
            try:
                by_name, by_alias = (list(map(self._names.__getitem__, each)) for each in keys)
                fields = list(map(self._fields.__getitem__, names := by_name or by_alias))
            except KeyError:
                return None
            if by_alias and by_alias != names:  # some have only a name, and others only an alias
                return None
            self._layout = keys, names, fields, list(set(fields))
        _, names, fields, used = self._layout
        if len(used) == 1:
            values = getattr(columns, used[0])[:]
        else:
            parts = {each: getattr(columns, each)[:] for each in used}
            if any(len(part) != fields.count(each) for each, part in parts.items()):
                return None
            values = list(map(next, map({each: iter(parts[each]) for each in used}.__getitem__, fields)))
        if len(values) != count:
            return None
        if not wire.READY_FIELDS.issuperset(used):
            for at, each in enumerate(fields):
                if each not in wire.READY_FIELDS:
                    value = values[at] = wire.convert(values[at], each, self._types[names[at]])
                    if value is None:
                        return None
        return Metrics(names, values, stamps)

    def _walk(
        self,
        metrics: Iterable[Any],
        found: Metrics,
        birth: bool,
        folder: str = "",
        bad: bool = False,
        stamp: int = 0,
    ) -> None:
        """Read metrics one by one. The members of a template's instance inherit its flags and its time."""
        for metric in metrics:
            if metric.name and len(folder) + len(metric.name) <= _MAX_NAME:
                name: str | None = self._learn(folder, metric, birth)
            else:
                name = self._names.get(metric.alias) if metric.HasField("alias") else None
            if name is None:
                found.unknown_alias |= not birth
                continue
            own_stamp = metric.timestamp or stamp
            has_bad_quality = bool(metric.properties) and not wire.has_good_quality(metric.properties)
            is_bad = bad or metric.is_null or has_bad_quality
            is_template = metric.HasField("template_value")
            if metric.is_historical:
                found.historical = True
                if is_template and birth:  # only to learn the members
                    self._walk(metric.template_value.metrics, Metrics(), birth, f"{name}/")
            elif is_template or name in self._members:
                if not metric.template_value.is_definition:  # which holds no measurements
                    self._walk(metric.template_value.metrics, found, birth, f"{name}/", is_bad, own_stamp)
                if is_bad:
                    for member in self._all_members(name, found.ended):  # also those not sent now
                        found.add_bad(member, own_stamp)
            elif is_bad:
                found.add_bad(name, own_stamp)
            else:
                found.add(name, self._value(name, metric), own_stamp)

    def _value(self, name: str, metric: Any) -> Any:
        where = wire.value_field(metric)
        if where is None:
            return BAD
        if self._fields.get(name) != where:
            self._fields[name] = where
            self._layout = _NO_LAYOUT
        return wire.convert(getattr(metric, where), where, self._types[name])

    def _all_members(self, name: str, ended: set[str]) -> Iterator[str]:
        """`ended` has the instances that this message has gone through, so that it does each only once."""
        if name not in ended:
            ended.add(name)
            for member in self._members.get(name, ()):
                yield member
                yield from self._all_members(member, ended)

    def _learn(self, folder: str, metric: Any, birth: bool) -> str:
        name: str = folder + metric.name.decode("utf-8", "replace")
        if name not in self._types:
            self.size += self._memory.take(2 * len(name) + OVERHEAD)
            if folder:
                self._members.setdefault(folder[:-1], []).append(name)
            else:
                self._names[metric.name] = name
            if birth and metric.HasField("alias"):
                self._names[metric.alias] = name
        self._types[name] = self._types.get(name) or metric.datatype
        return name
