"""Sparkplug B sessions: births, gaps and deaths → frames."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from kpcamon_agent.payloads.directory import Directory
from kpcamon_agent.payloads.frames import Frame, Loss, Unusable, excerpt
from kpcamon_agent.payloads.roster import Machine
from kpcamon_agent.payloads.sparkplug import wire
from kpcamon_agent.payloads.sparkplug.device import OVERHEAD, Device, Memory, Metrics
from kpcamon_agent.payloads.sparkplug.order import TICK, Message, Order, Turns
from kpcamon_agent.payloads.sparkplug.shortcut import DeviceData

REBIRTH_INTERVAL = 60.0
MAX_WAITING_BYTES = 4 << 20  # of the messages that came early, for all nodes
_KINDS = {4: ("NBIRTH", "NDATA", "NDEATH"), 5: ("DBIRTH", "DDATA", "DDEATH")}
_REMEDY = "restart the node or set rebirth: true"

Frames = list[tuple[str, Frame]]  # each with the data topic of the node or device that it is about


class Delivery(NamedTuple):
    """What one message gave."""

    topic: str
    frames: Frames
    problem: Unusable | None  # the reason to give if none of the frames is used


@dataclass(slots=True, eq=False)
class _Node:
    command_topic: str
    devices: dict[str, Device] = field(default_factory=dict)  # by data topic; the watched ones alone
    order: Order = field(default_factory=Order)
    session: int | None = None  # bdSeq
    asked: float = -math.inf


class Host:
    def __init__(self, directory: Directory, max_bytes: int, outgoing: list[tuple[str, bytes]]) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._outgoing = outgoing
        self._nodes: dict[str, _Node] = {}
        self._memory = Memory()
        self._waiting: dict[_Node, int] = {}  # bytes, for each node that has early messages
        self._waiting_bytes = 0
        self._doubted: set[_Node] = set()  # may have sent changes that were missed, and are yet to be asked

    def inherit(self, old: "Host") -> None:
        self._nodes = old._nodes
        self._memory = old._memory
        self._waiting = old._waiting
        self._waiting_bytes = old._waiting_bytes
        self._doubted = old._doubted

    def interrupt(self) -> None:
        """The stream broke. A quiet node shows no gap for it, so each is asked for its birth."""
        self._doubted.update(self._nodes.values())

    def is_alive(self, home: str) -> bool:
        """Whether the node or device with this data topic has been heard from, and has not died since."""
        node = self._nodes.get(_parts(home)[2])
        return node is not None and home in node.devices

    def shortcut(self, topic: str, machine: Machine) -> DeviceData | None:
        """For a data topic that has just given this machine a value."""
        matches = self._directory.sparkplug(topic)
        if len(matches) != 1 or len(matches[0].subscription.taps) != 1:
            return None
        subscription = matches[0].subscription
        feed = subscription.taps[0].feed
        if not feed.all_numbers or feed.corrections:
            return None
        node = self._nodes[_parts(topic)[2]]
        return DeviceData(subscription, machine, node.order, node.devices)

    def receive(self, topic: str, payload: bytes, now: float) -> list[Delivery]:
        """A delivery for each message whose turn has come: none if this one is early, or several."""
        deliveries: list[Delivery] = []
        try:
            kind, home, command_topic = _parts(topic)
            parsed, payload = wire.parse(payload, self._max_bytes)
            node = self._nodes.get(command_topic) or self._new_node(command_topic)
            if node.order.is_overdue(now):
                deliveries = self._deliveries(node, node.order.give_up(), now)
            seq = parsed.seq % 256 if parsed.HasField("seq") else None
            message = Message(kind, topic, home, parsed, payload, seq, parsed.timestamp, now)
            if kind == "NDEATH":
                return deliveries + self._death(node, message)
            turns = node.order.start(message) if kind == "NBIRTH" else node.order.add(message)
            return deliveries + self._deliveries(node, turns, now)
        except Unusable as problem:
            return [*deliveries, Delivery(topic, [], problem.with_traceback(None))]

    def overdue(self, now: float) -> list[Delivery]:
        """The deliveries of the early messages that have waited for the whole reorder timeout."""
        for node in list(self._doubted):
            self._ask_for_birth(node, now)
        nodes = [node for node in self._waiting if node.order.is_overdue(now)]
        return [delivery for node in nodes for delivery in self._deliveries(node, node.order.give_up(), now)]

    def _new_node(self, command_topic: str) -> _Node:
        self._memory.take(len(command_topic) + 2 * OVERHEAD)
        node = self._nodes[command_topic] = _Node(command_topic)
        return node

    def _death(self, node: _Node, message: Message) -> list[Delivery]:
        if node.session not in (None, wire.session(message.parsed)):
            raise Unusable("protocol", "the death of an earlier Sparkplug session")
        deliveries = self._deliveries(node, node.order.give_up(), message.arrival)
        node.order.end(message.arrival)
        lost = self._bury(node, list(node.devices), node.order.clock(message.arrival))
        return [*deliveries, Delivery(message.topic, lost, Unusable("protocol", "a Sparkplug NDEATH"))]

    def _deliveries(self, node: _Node, turns: Turns, now: float) -> list[Delivery]:
        self._waiting_bytes -= self._waiting.pop(node, 0)
        if node.order.early:
            size = sum(len(message.payload) + OVERHEAD for message in node.order.early.values())
            if self._waiting_bytes + size > MAX_WAITING_BYTES:
                turns += node.order.give_up()
            else:
                self._waiting[node] = size
                self._waiting_bytes += size
        return [self._delivery(node, message, gap, now) for message, gap in turns]

    def _delivery(self, node: _Node, message: Message, gap: bool, now: float) -> Delivery:
        kind, home = message.kind, message.home
        time = wire.seconds(message.stamp)
        lost: Frames = []
        if gap:  # any held value may have changed in the messages missed
            lost = [(about, device.no_values(time)) for about, device in node.devices.items()]
            self._doubted.add(node)
            self._ask_for_birth(node, now)
        if kind == "NBIRTH":
            session = wire.session(message.parsed)
            if node.session not in (None, session):  # its death was missed
                lost = self._bury(node, list(node.devices), time and time - TICK)
            node.session = session
            self._doubted.discard(node)
        news = None if kind[1:] == "DATA" else Unusable("protocol", f"a Sparkplug {kind}")
        if news:
            lost += self._bury(node, [home], time)
        if kind == "DDEATH" or not self._directory.sparkplug(home):
            return Delivery(
                message.topic, lost, news or Unusable("other_machine", "another device of a Sparkplug node")
            )
        try:
            device = node.devices.get(home)
            if device is None:
                device = node.devices[home] = Device(bool(news), self._memory, len(home) + 4 * OVERHEAD)
            frames, metrics = device.read(message.parsed, message.payload, birth=bool(news))
        except Loss as problem:
            return Delivery(message.topic, lost, problem.with_traceback(None))
        for about, frame in lost:  # what this message reports anew has not been lost
            for name in (name for fresh in frames if about == home for name in fresh.fields):
                frame.fields.pop(name, None)
        if metrics.unknown_alias or metrics.untyped or not device.born:
            self._ask_for_birth(node, now)
        return Delivery(
            message.topic, lost + [(home, frame) for frame in frames], self._problem(home, device, metrics)
        )

    def _problem(self, home: str, device: Device, metrics: Metrics) -> Unusable | None:
        for name in metrics.untyped:
            if any(match.subscription.reads(name) for match in self._directory.sparkplug(home)):
                return Loss("waiting_for_birth", f"{excerpt(name)} is an integer of unknown type: {_REMEDY}")
        if metrics.unknown_alias or not device.born:
            kind = Loss if metrics.unknown_alias else Unusable
            return kind("waiting_for_birth", f"no Sparkplug birth explains it: {_REMEDY}")
        if metrics.historical:
            return Unusable("historical", "values that the node stored while offline")
        return None

    def _bury(self, node: _Node, homes: Iterable[str], time: float | None) -> Frames:
        dead = {home: node.devices.pop(home) for home in homes if home in node.devices}
        self._memory.used -= sum(device.size for device in dead.values())
        return [(home, device.no_values(time)) for home, device in dead.items()]

    def _ask_for_birth(self, node: _Node, now: float) -> None:
        if abs(now - node.asked) < REBIRTH_INTERVAL:
            return
        self._doubted.discard(node)
        if any(map(self._directory.allows_rebirth, node.devices)):
            node.asked = now
            self._outgoing.append((node.command_topic, wire.rebirth_request(now)))


@lru_cache(maxsize=2048)
def _parts(topic: str) -> tuple[str, str, str]:
    """A message's kind, the data topic of its node or device, and its node's command topic."""
    levels = topic.split("/")
    if len(levels) not in _KINDS or levels[2] not in _KINDS[len(levels)]:
        raise Unusable("protocol", "a Sparkplug command or host state")
    kind = levels[2]
    levels[2] = f"{kind[0]}DATA"
    return kind, "/".join(levels), f"{levels[0]}/{levels[1]}/NCMD/{levels[3]}"
