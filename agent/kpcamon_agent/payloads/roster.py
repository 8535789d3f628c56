"""The machines that traffic has named, and whether each one's data really comes from one machine."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from kpcamon_agent.config.schema import MAX_NAME, Config, is_asset_name
from kpcamon_agent.payloads.frames import Loss, excerpt

SETTLED = 100  # readings in a row that make a source the owner of a sensor
MAX_SENSORS = 10_000


@dataclass(slots=True)
class _Supply:
    """Where a sensor's readings come from. One change is a renamed host; going to and fro is two machines."""

    source: str
    owner: str | None = None
    run: int = 0
    changes: int = 0  # since it last got a new owner

    def accepts(self, source: str) -> bool:
        if source != self.source:
            self.source = source
            self.run = 0
            self.changes += 1
        self.run += 1
        if self.run == SETTLED and source != self.owner:
            self.owner = source
            self.changes = 0
        return self.changes < 2 or source == self.owner


@dataclass(slots=True, weakref_slot=True)
class Sender:
    """One source on one topic. For Sparkplug, the topic is that of the node's or the device's data."""

    topic: str
    heard: float = -math.inf  # by the wall clock, in a message that was not retained


class Machine:
    __slots__ = ("_supplies", "entry", "name", "sender", "time")

    def __init__(self, entry: int, name: str) -> None:
        self.entry = entry
        self.name = name
        self.time: float | None = None  # the latest readable payload time
        self.sender: Sender | None = None  # of its latest value
        self._supplies: dict[str, _Supply] = {}

    def require_one_source(self, sensors: Iterable[str], source: str) -> None:
        """Refuse to blend machines that share a topic and their tag names."""
        mixed = None
        for sensor in sensors:
            supply = self._supplies.get(sensor)
            if supply is None:
                if len(self._supplies) < MAX_SENSORS:
                    self._supplies[sensor] = _Supply(source, run=1)
            elif not supply.accepts(source):
                mixed = sensor
        if mixed is not None:
            raise Loss(
                "ambiguous",
                f"{excerpt(mixed)} of {self.name!r} comes from several machines, such as {excerpt(source)}: "
                "choose one with `where`, or watch each with `asset_from`",
            )


class Roster:
    def __init__(self, config: Config) -> None:
        self._limit = config.limits.max_assets
        self.machines = {a.name: Machine(entry, a.name) for entry, a in enumerate(config.assets) if a.name}
        # Traffic can name senders without end, so one is kept only while a machine refers to it.
        self.senders: WeakValueDictionary[tuple[str, str | None], Sender] = WeakValueDictionary()

    def find(self, entry: int, name: str) -> Machine | None:
        machine = self.machines.get(name)
        if machine and machine.entry != entry:
            raise Loss("bad_name", f"another entry has an asset named {name!r}: set a name_prefix")
        return machine

    def admit(self, entry: int, name: str) -> Machine:
        if not is_asset_name(name):
            raise Loss("bad_name", f"{excerpt(name)} is not 1 to {MAX_NAME} printable characters")
        if len(self.machines) >= self._limit:
            raise Loss("too_many_assets", f"{name!r} is past limits.max_assets, which is {self._limit}")
        machine = self.machines[name] = Machine(entry, name)
        return machine
