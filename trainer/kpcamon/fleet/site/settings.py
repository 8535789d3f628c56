"""The settings of a whole site, as they apply to one machine, which has only some of the site's sensors."""

from collections.abc import Callable, Container
from typing import Any

from msgspec.structs import replace

from kpcamon.fleet.site.machines import Machine
from kpcamon.history import names
from kpcamon.training.settings import Settings, condition, limit_parts
from kpcamon_agent.errors import InputError

Rename = Callable[[str], str | None]


def settings_by_machine(shared: Settings, machines: list[Machine], where: str) -> list[Settings]:
    """What the site says of a sensor that a machine lacks is left out. A machine's own settings all stay."""
    known = {names.key(name): name for each in machines for pair in each.renaming.items() for name in pair}
    said_of_all = _named_sensors(shared)
    for name in said_of_all:
        if _sensor_and_column(name, known) is None:
            raise InputError(
                f"{where}: a setting names {name!r}, which is no machine's sensor and not --shared; "
                f"{names.suggestion([name], known.values())}"
            )

    def settings_of(machine: Machine) -> Settings:
        own = {names.key(name): sensor for tag, sensor in machine.renaming.items() for name in (tag, sensor)}

        def rename(name: str) -> str | None:
            found = _sensor_and_column(name, known)
            if found and found[0] in own:
                return own[found[0]] + found[1]
            return None if name in said_of_all else name

        settings = _renamed(machine.asset.settings, rename)
        return replace(settings, only=[], ignore=[], shared=machine.shared, rename=machine.renaming)

    return [settings_of(machine) for machine in machines]


def _sensor_and_column(name: str, known: Container[str]) -> tuple[str, str] | None:
    """The key of the sensor or tag that a name begins with, and the rest, as ` is idle` of `mode is idle`."""
    name = names.tidy(name)
    sensor = name
    while sensor and names.key(sensor) not in known:
        sensor = sensor.rpartition(" ")[0]
    return (names.key(sensor), name[len(sensor) :]) if sensor else None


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
