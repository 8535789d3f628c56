"""The quick way through a Sparkplug data message: in its turn, with good values that share one new time.

Like those for JSON, it gives exactly what the general path would, or None to leave the message to that path.
"""

from kpcamon_agent.payloads.frames import Frame, Sample
from kpcamon_agent.payloads.roster import Machine
from kpcamon_agent.payloads.sparkplug import wire
from kpcamon_agent.payloads.sparkplug.device import Device
from kpcamon_agent.payloads.sparkplug.order import Order
from kpcamon_agent.payloads.subscription import Subscription


class DeviceData:
    """For a data topic that one asset alone reads, whose sensors are all numbers with no correction."""

    def __init__(
        self, subscription: Subscription, machine: Machine, order: Order, devices: dict[str, Device]
    ) -> None:
        assert machine.sender
        self._subscription, self._tap = subscription, subscription.taps[0]
        self._machine, self._sender = machine, machine.sender
        self._order, self._devices = order, devices
        # For the metrics of the latest message: their names, the sensors among them, and where those are.
        self._names: list[str] = []
        self._sensors: list[str] = []
        self._places: list[int] | None = None  # None if all are sensors
        self._columns: tuple[int, ...] | None = None

    def take(self, payload: bytes, now: float) -> list[Sample] | None:
        device, table = self._devices.get(self._sender.topic), wire.table(payload)
        if device is None or not device.born or table is None or not table.HasField("seq"):
            return None
        metrics = device.sweep(table.metrics) if self._order.is_next(table.seq) else None
        if metrics is None or (stamp := device.one_new_stamp(metrics)) is None:
            return None
        if metrics.names is not self._names:
            self._lay_out(metrics.names)
        values = metrics.values if self._places is None else [metrics.values[at] for at in self._places]
        numbers = self._tap.feed.numbers(self._sensors, values)
        time = wire.seconds(stamp or table.timestamp)
        if not numbers or numbers[0] != numbers[0] or time is None or time != time:
            return None
        self._order.advance(table.seq, table.timestamp, now)
        device.remember_stamps(metrics.names, metrics.stamps, stamp)
        machine = self._machine
        machine.time, machine.sender = time, self._sender
        return [(machine.entry, machine.name, time, self._columns, numbers)]

    def _lay_out(self, names: list[str]) -> None:
        frame = Frame(None, dict(zip(names, range(len(names)), strict=True)))
        places = self._tap.values(frame, self._subscription.fields(frame), None)
        self._names, self._sensors, self._places = names, list(places), list(places.values())
        self._columns = self._tap.feed.columns(self._sensors)
        if self._places == list(range(len(names))):
            self._places = None
