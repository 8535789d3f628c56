"""The machines that traffic has named, and whether each one's data really comes from one machine."""

from collections.abc import Iterable
from typing import Any

from kpcamon_agent.config import MAX_NAME, Config, is_asset_name
from kpcamon_agent.payloads.frames import Unusable, excerpt

# A sensor's source may change, as when a host is renamed. Twice within this many readings is two machines.
SETTLED = 100
MAX_SENSORS = 10_000


class Machine:
    __slots__ = ("_sources", "entry", "name", "time")

    def __init__(self, entry: int, name: str) -> None:
        self.entry, self.name = entry, name
        self.time: float | None = None  # the latest readable payload time
        self._sources: dict[str, list[Any]] = {}  # sensor: [source, readings since it changed, mixed]

    def require_one_source(self, sensors: Iterable[str], source: object) -> None:
        """Refuse to blend machines that share a topic and their tag names."""
        mixed = None
        for sensor in sensors:
            state = self._sources.get(sensor)
            if state is None:
                if len(self._sources) < MAX_SENSORS:
                    self._sources[sensor] = [source, SETTLED, False]
                continue
            if state[0] != source:
                state[:] = source, 0, state[1] < SETTLED
            state[1] += 1
            if state[2] and state[1] < SETTLED:
                mixed = sensor
        if mixed is not None:
            raise Unusable(
                "ambiguous",
                f"{excerpt(mixed)} of {self.name!r} comes from several machines, such as {excerpt(source)}: "
                "choose one with `where`, or watch each with `asset_from`",
            )


class Roster:
    def __init__(self, config: Config) -> None:
        self._limit = config.limits.max_assets
        self.machines = {a.name: Machine(entry, a.name) for entry, a in enumerate(config.assets) if a.name}

    def find(self, entry: int, name: str) -> Machine | None:
        machine = self.machines.get(name)
        if machine and machine.entry != entry:
            raise Unusable("bad_name", f"another entry has an asset named {name!r}: set a name_prefix")
        return machine

    def admit(self, entry: int, name: str) -> Machine:
        if not is_asset_name(name):
            raise Unusable("bad_name", f"{excerpt(name)} is not 1 to {MAX_NAME} printable characters")
        if len(self.machines) >= self._limit:
            raise Unusable("too_many_assets", f"{name!r} is past limits.max_assets, which is {self._limit}")
        machine = self.machines[name] = Machine(entry, name)
        return machine
