"""What is known of one Sparkplug device, and how the metrics of its messages become frames."""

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
    historical: bool = False
    unknown_alias: bool = False
    untyped: list[str] = field(default_factory=list)  # integers whose sign is in doubt, given as BAD

    def add(self, name: str, value: Any, stamp: int) -> None:
        if value is None:
            self.untyped.append(name)
        self.names.append(name)
        self.values.append(BAD if value is None else value)
        self.stamps.append(stamp)


class Device:
    """A node's own metrics are kept like a device's."""

    def __init__(self, born: bool, memory: Memory, size: int) -> None:
        self.born, self.size = born, memory.take(size)
        self._memory = memory
        self._types: dict[str, int] = {}
        self._names: dict[int | bytes, str] = {}  # by alias, and by the name on the wire
        self._members: dict[str, list[str]] = {}  # of each instance of a template
        self._fields: dict[str, str] = {}  # in which each metric's latest value came
        self._stamps: dict[str, int] = {}  # the time that each metric's latest good value came with
        self._newest = 0  # the greatest of those
        self._layout: tuple[list[Any], list[str], list[str], list[str]] = [], [], [], []

    def no_values(self, time: float | None) -> Frame:
        return Frame(time, dict.fromkeys(self._types, BAD))

    def read(self, message: Any, payload: bytes, birth: bool) -> tuple[list[Frame], Metrics]:
        count, sent = len(message.metrics), message.timestamp
        metrics = None if birth or count < _MANY_METRICS else self._sweep(wire.columns(payload), count)
        if metrics:
            good: Iterable[tuple[str, int]] = zip(metrics.names, metrics.stamps)  # noqa: B905 (it is slow)
        else:
            metrics = Metrics()
            self._walk(message.metrics, metrics, "", birth, False, 0, set())
            rows = zip(metrics.names, metrics.stamps, metrics.values, strict=True)
            good = ((name, stamp) for name, stamp, value in rows if value != BAD)
        frames = self._frames(metrics, sent, birth) if metrics.names else []
        self._stamps.update(good)
        return frames, metrics

    def _frames(self, metrics: Metrics, sent: int, birth: bool) -> list[Frame]:
        """A metric's own time is that of its last change, so it dates a value only if it is a new time.

        Otherwise the message says what stands as it is sent: so does a birth, and so does Eclipse Tahu's
        Python client, which gives every metric the time at which its program started.
        """
        names, stamps = metrics.names, metrics.stamps
        alike = stamps.count(stamps[0]) == len(stamps)
        oldest, newest = (stamps[0], stamps[0]) if alike else (min(stamps), max(stamps))
        if birth and sent:
            stamps, alike = [sent], True
        elif sent and newest and oldest <= self._newest:
            before = map(self._stamps.get, names)
            stamps = [sent if own == old else own for own, old in zip(stamps, before, strict=True)]
            alike = stamps.count(stamps[0]) == len(stamps)
        self._newest = max(self._newest, newest)
        if alike:
            return [Frame(wire.seconds(stamps[0] or sent), dict(zip(names, metrics.values)))]  # noqa: B905
        by_time: dict[int, dict[str, Any]] = {}
        for name, value, stamp in zip(names, metrics.values, stamps, strict=True):
            by_time.setdefault(stamp or sent, {})[name] = value
        return [Frame(wire.seconds(stamp), fields) for stamp, fields in by_time.items()]

    def _sweep(self, columns: Any, count: int) -> Metrics | None:
        """What `_walk` would give for known, live and good metrics, in a fifth of the time; else None.

        A column skips the metrics that lack its field. Its values are theirs whose last value came in that
        field, provided that there are as many of the one as of the other.
        """
        if columns is None or any(columns.is_historical[:]) or any(columns.is_null[:]):
            return None
        keys, stamps = columns.name[:] or columns.alias[:], columns.timestamp[:] or [0] * count
        if not len(keys) == len(stamps) == count:
            return None
        if not all(map(wire.has_good_quality, set(columns.properties[:]))):
            return None
        if keys != self._layout[0]:
            try:
                names = list(map(self._names.__getitem__, keys))
                fields = list(map(self._fields.__getitem__, names))
            except KeyError:
                return None
            self._layout = keys, names, fields, list(set(fields))
        _, names, fields, used = self._layout
        parts = {each: getattr(columns, each)[:] for each in used}
        if len(used) == 1:
            values = parts[used[0]]
        elif all(len(part) == fields.count(each) for each, part in parts.items()):
            values = list(map(next, map({each: iter(parts[each]) for each in used}.__getitem__, fields)))
        else:
            return None
        if len(values) != count:
            return None
        if not wire.READY_FIELDS.issuperset(used):
            for at, each in enumerate(fields):
                if each not in wire.READY_FIELDS:
                    value = values[at] = wire.convert(values[at], each, self._types[names[at]])
                    if value is None or value == BAD:
                        return None
        return Metrics(names, values, stamps)

    def _walk(
        self,
        metrics: Iterable[Any],
        found: Metrics,
        folder: str,
        birth: bool,
        bad: bool,
        stamp: int,
        ended: set[str],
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
            is_bad = (
                bad or metric.is_null or (metric.properties and not wire.has_good_quality(metric.properties))
            )
            is_template = metric.HasField("template_value")
            if metric.is_historical:
                found.historical = True
                if is_template and birth:  # only to learn the members
                    self._walk(metric.template_value.metrics, Metrics(), f"{name}/", True, False, 0, set())
            elif is_template or name in self._members:
                if not metric.template_value.is_definition:  # which holds no measurements
                    self._walk(
                        metric.template_value.metrics, found, f"{name}/", birth, is_bad, own_stamp, ended
                    )
                for member in self._all_members(name, ended) if is_bad else ():  # also those not sent now
                    found.add(member, BAD, own_stamp)
            else:
                found.add(name, BAD if is_bad else self._value(name, metric), own_stamp)

    def _value(self, name: str, metric: Any) -> Any:
        where = wire.value_field(metric)
        if where is None:
            return BAD
        if self._fields.get(name) != where:
            self._fields[name], self._layout = where, ([], [], [], [])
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
