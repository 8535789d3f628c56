"""The settings of a whole site, as they apply to one machine, which has only some of the site's sensors."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from kpcamon.fleet.site.machines import Machine
from kpcamon.history import names
from kpcamon.training.settings import Settings, condition, limit_parts
from kpcamon_agent.errors import InputError

Rename = Callable[[str], str | None]


def check_sensors(shared: Settings, machines: list[Machine], where: str) -> None:
    """Each sensor that the site's settings name must be some machine's."""
    for name in _named_sensors(shared):
        if not any(_sensor_of(machine, name) for machine in machines):
            known = [sensor for machine in machines for sensor in machine.renaming.values()]
            raise InputError(
                f"{where}: a setting names {name!r}, which is no machine's sensor and not --shared; "
                f"{names.suggestion([name], known)}"
            )


def settings_of(machine: Machine, shared: Settings) -> Settings:
    """What the site says of a sensor that this machine lacks is left out. What it says itself all stays."""
    said_of_all = _named_sensors(shared)

    def rename(name: str) -> str | None:
        return _sensor_of(machine, name) or (None if name in said_of_all else name)

    settings = _renamed(machine.asset.settings, rename)
    return replace(settings, only=[], ignore=[], shared=machine.shared, rename=machine.renaming)


def _sensor_of(machine: Machine, name: str) -> str | None:
    """A setting may name a sensor by its tag, and may name one of its columns, as in `mode is idle`."""
    sensors = {names.key(each): sensor for tag, sensor in machine.renaming.items() for each in (tag, sensor)}
    words = names.tidy(name).split(" ")
    for count in range(len(words), 0, -1):
        if sensor := sensors.get(names.key(" ".join(words[:count]))):
            return " ".join([sensor, *words[count:]])
    return None


def _named_sensors(settings: Settings) -> list[str]:
    named: list[str] = []
    _renamed(settings, lambda name: named.append(name))
    return named


def _renamed(settings: Settings, rename: Rename) -> Settings:
    """With each sensor under its new name. What is said of one that gets none is left out."""
    changes: dict[str, Any] = {}
    for key in "phase", "target", "label":
        if name := getattr(settings, key):
            changes[key] = rename(name)
    for key in "inputs", "angles":
        if named := getattr(settings, key):
            changes[key] = [new for name in named if (new := rename(name))] or None
    for key in "hold", "shifts", "waveforms":
        changes[key] = {new: value for name, value in getattr(settings, key).items() if (new := rename(name))}
    changes["limits"] = []
    for name, below, value in map(limit_parts, settings.limits):
        if new := rename(name):
            changes["limits"].append(_comparison(new, below, value))
    if settings.off_when:
        alternatives = []
        for group in condition(settings.off_when):
            renamed = [(new, below, value) for name, below, value in group if (new := rename(name))]
            if len(renamed) == len(group):
                alternatives.append(" and ".join(_comparison(*each) for each in renamed))
        changes["off_when"] = " or ".join(alternatives) or None
    return replace(settings, **changes)


def _comparison(name: str, below: bool, value: float | None) -> str:
    return f"{name} {'<' if below else '>'} {value}"
