"""Sparkplug B sessions: births, aliases, sequence numbers and deaths → frames."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads import sparkplug_metrics as wire
from kpcamon_agent.payloads.frames import Frame, Unusable, check_count
from kpcamon_agent.times import LATEST

REBIRTH_INTERVAL = 60.0
MAX_METRICS = 100_000  # a birth lists every tag of its device
MAX_REMEMBERED = 32 << 20  # bytes, roughly, for all nodes, devices and metrics
_OVERHEAD = 200  # bytes for each, besides its name
_MAX_NAME = 512
_KINDS = {4: ("NBIRTH", "NDATA", "NDEATH"), 5: ("DBIRTH", "DDATA", "DDEATH")}
_TICK = 0.001  # Sparkplug's times are in milliseconds

Frames = list[tuple[str, Frame]]  # each with the data topic of the node or device that it is about


@dataclass(slots=True)
class _Device:
    """What a birth said. A node's own metrics are kept like a device's."""

    born: bool = False
    size: int = 0
    types: dict[str, int] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)


@dataclass(slots=True)
class _Node:
    command_topic: str
    devices: dict[str, _Device] = field(default_factory=dict)  # by data topic; the watched ones alone
    session: int | None = None  # bdSeq
    seq: int | None = None
    stamp: int = 0  # of the latest message, as sent
    arrival: float = 0.0
    asked: float = -math.inf

    def clock(self, now: float) -> float | None:
        """The time by the node's own clock. An NDEATH was written at connection, so its time is no use."""
        return (time := _seconds(self.stamp)) and time + max(now - self.arrival, _TICK)


class Sparkplug:
    def __init__(
        self,
        watched: Callable[[str], bool],
        may_ask: Callable[[str], bool],
        outgoing: Callable[[str, bytes], None],
    ) -> None:
        """Of a data topic, `watched` says if an asset reads it, and `may_ask` if one allows a rebirth."""
        self._watched, self._may_ask, self._outgoing = watched, may_ask, outgoing
        self._nodes: dict[str, _Node] = {}
        self._remembered = 0

    def inherit(self, old: "Sparkplug") -> None:
        self._nodes, self._remembered = old._nodes, old._remembered

    def is_alive(self, home: str) -> bool:
        """Whether the node or device with this data topic has been heard from, and has not died since."""
        node = self._nodes.get(_command_topic(home.split("/")))
        return node is not None and home in node.devices

    def receive(self, topic: str, payload: bytes, now: float) -> tuple[Frames, Unusable | None]:
        """The frames, and the reason to give if none of them is used."""
        levels = topic.split("/")
        if len(levels) not in _KINDS or levels[2] not in _KINDS[len(levels)]:
            raise Unusable("protocol", "a Sparkplug command or host state")
        message = wire.parse(payload)
        check_count(len(message.metrics), MAX_METRICS)
        kind, levels[2] = levels[2], levels[2][0] + "DATA"
        home = "/".join(levels)
        node = self._node(_command_topic(levels))
        news = Unusable("protocol", f"a Sparkplug {kind}") if "DATA" not in kind else None
        if kind == "NDEATH":
            if node.session not in (None, wire.session(message)):
                raise Unusable("protocol", "the death of an earlier Sparkplug session")
            node.seq = None
            return self._bury(node, list(node.devices), node.clock(now)), news

        time = _seconds(message.timestamp)
        lost = self._follow(node, kind, message, time, now)
        if kind == "DDEATH":
            return lost + self._bury(node, [home], time), news
        if not self._watched(home):
            return lost, news or Unusable("other_machine", "another device of a Sparkplug node")
        if "BIRTH" in kind:
            lost += self._bury(node, [home], time)
        frames, why = self._read(node, home, message, "BIRTH" in kind, now)
        for about, frame in lost:  # what this message reports anew has not been lost
            for name in (name for fresh in frames if about == home for name in fresh.fields):
                frame.fields.pop(name, None)
        return lost + [(home, frame) for frame in frames], why

    def _node(self, command_topic: str) -> _Node:
        if command_topic not in self._nodes:
            self._remember(len(command_topic) + 2 * _OVERHEAD)
            self._nodes[command_topic] = _Node(command_topic)
        return self._nodes[command_topic]

    def _remember(self, size: int, device: _Device | None = None) -> None:
        if self._remembered + size > MAX_REMEMBERED:
            raise Unusable("too_many_assets", "too many Sparkplug nodes and metrics: narrow the topic")
        self._remembered += size
        if device:
            device.size += size

    def _follow(self, node: _Node, kind: str, message: Any, time: float | None, now: float) -> Frames:
        """Keep up with the sequence that a node shares with its devices. Gives the held values that end."""
        seq = message.seq if message.HasField("seq") else None
        lost: Frames = []
        if kind == "NBIRTH":
            session = wire.session(message)
            if node.session not in (None, session):  # its death was missed
                lost = self._bury(node, list(node.devices), time and time - _TICK)
            node.session = session
        elif seq is not None and node.seq is not None:
            if (seq, message.timestamp) == (node.seq, node.stamp):
                raise Unusable("duplicate", "a Sparkplug message that came before")
            if seq != (node.seq + 1) % 256:  # any held value may have changed in the messages missed
                lost = [(home, _no_values(device, time)) for home, device in node.devices.items()]
                self._ask_for_birth(node, now)
        node.seq, node.stamp, node.arrival = seq, message.timestamp, now
        return lost

    def _bury(self, node: _Node, homes: list[str], time: float | None) -> Frames:
        dead = {home: node.devices.pop(home) for home in homes if home in node.devices}
        self._remembered -= sum(device.size for device in dead.values())
        return [(home, _no_values(device, time)) for home, device in dead.items()]

    def _ask_for_birth(self, node: _Node, now: float) -> None:
        if abs(now - node.asked) >= REBIRTH_INTERVAL and any(map(self._may_ask, node.devices)):
            node.asked = now
            self._outgoing(node.command_topic, wire.rebirth_request(now))

    def _read(
        self, node: _Node, home: str, message: Any, birth: bool, now: float
    ) -> tuple[list[Frame], Unusable | None]:
        device = node.devices.get(home)
        if device is None:
            device = _Device(born=birth)
            self._remember(len(home) + 3 * _OVERHEAD, device)
            node.devices[home] = device
        by_time: defaultdict[int, dict[str, Any]] = defaultdict(dict)
        sent, historical, unexplained = message.timestamp, False, not device.born
        for name, metric in self._named(message.metrics, "", device, birth):
            value = wire.value_of(metric, device.types[name]) if name else None
            if name is None or value is None:
                unexplained = unexplained or not birth
            elif metric.is_historical:
                historical = True
            else:
                # A birth states what stands now, though a metric's own time is that of its last change.
                by_time[sent if birth and sent else metric.timestamp or sent][name] = value
        why = Unusable("historical", "values that the node stored while offline") if historical else None
        if unexplained:
            self._ask_for_birth(node, now)
            why = Unusable(
                "waiting_for_birth", "no Sparkplug birth explains it: restart the node or set rebirth: true"
            )
        return [Frame(_seconds(stamp), fields) for stamp, fields in by_time.items()], why

    def _named(
        self, metrics: Iterable[Any], folder: str, device: _Device, birth: bool
    ) -> Iterator[tuple[str | None, Any]]:
        """Each metric with its full name, or None for an unknown alias. Templates are opened."""
        for metric in metrics:
            if metric.name and len(folder) + len(metric.name) <= _MAX_NAME:
                name: str | None = self._learn(folder, metric, device, birth)
            else:
                name = device.aliases.get(metric.alias) if metric.HasField("alias") else None
            if name and metric.HasField("template_value"):
                yield from self._named(wire.members(metric), f"{name}/", device, birth)
            else:
                yield name, metric

    def _learn(self, folder: str, metric: Any, device: _Device, birth: bool) -> str:
        name: str = folder + metric.name.decode("utf-8", "replace")
        if name not in device.types:
            self._remember(len(name) + _OVERHEAD, device)
            if birth and metric.HasField("alias"):
                device.aliases[metric.alias] = name
        device.types[name] = device.types.get(name) or metric.datatype
        return name


def _command_topic(levels: list[str]) -> str:
    return f"{levels[0]}/{levels[1]}/NCMD/{levels[3]}"


def _seconds(stamp: int) -> float | None:
    return None if not stamp else stamp / 1000 if stamp < LATEST * 1000 else math.nan


def _no_values(device: _Device, time: float | None) -> Frame:
    return Frame(time, dict.fromkeys(device.types, BAD))
