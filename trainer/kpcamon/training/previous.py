"""Training again: what is kept from the model that went before."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kpcamon.history.names import NoSuchColumn, key
from kpcamon.history.reader import History, open_history
from kpcamon.text.wording import listed
from kpcamon.training.settings import Settings, settings_from
from kpcamon_agent.core.model import Model

_COLUMN_NAMES = "time", "run", "tag", "value", "quality", "label", "target"


def open_again(previous: Model, sources: Sequence[Any], given: Mapping[str, Any]) -> tuple[History, Settings]:
    """The history, and the previous model's settings under those that were `given`.

    The new files may be laid out otherwise than the old, so a kept setting that names a column which
    they lack, such as `time`, is forgotten.
    """
    kept = kept_settings(previous)
    while True:
        settings = settings_from(None, given, kept)
        try:
            history = open_history(sources, settings)
            break
        except NoSuchColumn as error:
            name = error.option.removeprefix("--")
            if name in given or name not in _COLUMN_NAMES or not kept.pop(name, None):
                raise
    known = {key(sensor.name) for sensor in previous.sensors}
    if further := [sensor.name for sensor in history.sensors if key(sensor.name) not in known]:
        history = open_history(sources, replace(settings, ignore=[*settings.ignore, *further]))
    found = {key(sensor.name) for sensor in history.sensors}
    if gone := [sensor.name for sensor in previous.sensors if key(sensor.name) not in found]:
        history.quality.notes.append(f"No longer watched, though the previous model had them: {listed(gone)}")
    return history, settings_from(None, given, kept | _of_sensors(previous, gone))


def kept_settings(model: Model) -> dict[str, Any]:
    """The settings that train a model like this one.

    Models of formats 1 and 2 did not store their settings, so what the model itself shows is read from it.
    """
    shown = {
        "period": model.grid.period,
        "false_alarm_budget": model.summary["budget"],
        "off_when": model.off.written(model.column_names) if model.off else None,
        "alarm": model.alarm,
        "phase": _sensor_of_each_column(model)[model.phases.clock.first] if model.phases else None,
        "target": model.target,
        "label": model.summary.get("label"),
        "time_unit": model.summary["quality"].get("time_unit"),
        "missing": list(dict.fromkeys(code for sensor in model.sensors for code in sensor.missing)),
    }
    kept: dict[str, Any] = shown | model.summary.get("settings", {}) | _of_sensors(model, gone=[])
    kept.pop("ignore", None)  # the model's own sensors say which columns count
    return kept


def _sensor_of_each_column(model: Model) -> list[str]:
    return [sensor.name for sensor in model.sensors for _ in sensor.columns]


def _of_sensors(model: Model, gone: list[str]) -> dict[str, Any]:
    """The settings that name sensors, less those sensors that are `gone`."""
    sensors = [sensor for sensor in model.sensors if sensor.name not in gone]
    in_use = {sensor.name for sensor in sensors}
    names = model.column_names
    sensor_of = _sensor_of_each_column(model)
    roles = model.detector.behaviour.roles
    inputs = {key(sensor) for sensor, role in zip(sensor_of, roles, strict=True) if role == "input"}
    # One that was named as an input and never moved has the role of a setting.
    inputs |= {key(name) for name in model.summary.get("settings", {}).get("inputs") or ()}
    return {
        "inputs": [each.name for each in sensors if key(each.name) in inputs],
        "angles": [sensor_of[column] for column in model.grid.angles if sensor_of[column] in in_use],
        "hold": {sensor.name: sensor.hold for sensor in sensors if sensor.hold},
        "waveforms": {sensor.name: sensor.waveform for sensor in sensors if sensor.waveform},
        "shifts": {
            name: shift for name, shift in model.shifts.items() if sensor_of[names.index(name)] in in_use
        },
        "limits": [
            f"{names[limit.column]} {'<' if limit.below else '>'} {limit.value!r}"
            for limit in model.fixed_limits
            if sensor_of[limit.column] in in_use
        ],
    }
