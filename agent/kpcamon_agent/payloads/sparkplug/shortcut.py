"""The quick way through a Sparkplug data message: in its turn, with good values that share one new time."""

import math

from kpcamon_agent.payloads.frames import Frame, Sample
from kpcamon_agent.payloads.roster import Machine
from kpcamon_agent.payloads.shortcuts import Shortcut
from kpcamon_agent.payloads.sparkplug import wire
from kpcamon_agent.payloads.sparkplug.device import Device
from kpcamon_agent.payloads.sparkplug.order import Order
from kpcamon_agent.payloads.subscription import Subscription


class DeviceData(Shortcut):
    """For a data topic that one asset alone reads, whose sensors are all numbers with no correction."""

    def __init__(
        self, subscription: Subscription, machine: Machine, order: Order, devices: dict[str, Device]
    ) -> None:
        super().__init__(machine, None)
        self._subscription = subscription
        self._tap = subscription.taps[0]
        self._order = order
        self._devices = devices
        # For the metrics of the latest message: their names, the sensors among them, and where those are.
        self._names: list[str] = []
        self._sensors: list[str] = []
        self._places: list[int] = []

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        device = self._devices.get(self._sender.topic)
        table = wire.table(payload)
        if device is None or not device.born or table is None or not table.HasField("seq"):
            return None
        metrics = device.sweep(table.metrics) if self._order.is_next(table.seq) else None
        if metrics is None or not device.share_a_new_time(metrics):
            return None
        if metrics.names is not self._names:
            self._lay_out(metrics.names)
        numbers = self._tap.feed.numbers(self._sensors, [metrics.values[at] for at in self._places])
        time = wire.seconds(metrics.stamps[0] or table.timestamp)
        if not numbers or math.isnan(numbers[0]) or time is None or math.isnan(time):
            return None
        self._order.advance(table.seq, table.timestamp, now)
        device.remember_times(metrics)
        return self._sample(time, numbers, now)

    def _lay_out(self, names: list[str]) -> None:
        frame = Frame(None, {name: at for at, name in enumerate(names)})
        places = self._tap.values(frame, self._subscription.fields(frame), None)
        self._names = names
        self._sensors, self._columns = self._tap.feed.in_order(places)
        self._places = [places[name] for name in self._sensors]
