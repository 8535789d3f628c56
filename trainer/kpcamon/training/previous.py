"""Training again: what is kept from the model that went before."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from kpcamon.history.events import Event, read_events
from kpcamon.history.export import Bundle, Export, read_export
from kpcamon.history.layout import Layout
from kpcamon.history.names import NoSuchColumn, key, suggestion
from kpcamon.history.reader import History, open_history
from kpcamon.text.wording import listed
from kpcamon.training.settings import Settings, settings_from
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.export import HISTORY_FILE, LOG_FILE, MODEL_FILE, UNJUDGED

MOST_EVENTS = 1000  # the latest rows of the log, which a model keeps


class Reading(NamedTuple):
    export: Export  # with the tags under the names of the previous model's sensors
    kept: dict[str, Any]  # the previous model's settings that still apply
    gateway_start: float | None  # of a gateway's history, if one is among the files


def open_again(
    previous: Model, sources: Sequence[Any], given: Mapping[str, Any], events: Any
) -> tuple[History, Settings, list[Event]]:
    """The history with the previous model's sensors, its settings under those `given`, and the log.

    A new log replaces the previous model's, but a gateway's replaces it only for the time that it saw.
    """
    export, kept, gateway_start = read_again(previous, sources, given)
    history = open_history([export], replace(settings_from(None, given, kept), rename={}))
    found = {key(sensor.name) for sensor in history.sensors}
    if gone := [sensor.name for sensor in previous.sensors if key(sensor.name) not in found]:
        history.quality.notes.append(f"No longer watched, though the previous model had them: {listed(gone)}")
    settings = settings_from(None, given, kept | _of_sensors(previous, gone))

    source = settings.events if events is None else events
    lenient = replace(settings, events_optional=True)  # a gateway's log may hold only what is long past
    log = read_events(source, history, lenient if gateway_start else settings, settings.asset)
    if source is None:
        kept_until = math.inf
    elif gateway_start:
        kept_until = gateway_start
    else:
        kept_until = -math.inf
    earlier = [event for event in kept_log(previous, history) if event.time < kept_until]
    return history, settings, sorted({*earlier, *log})


def kept_log(model: Model, history: History) -> list[Event]:
    """The log that a model was trained with, as being about every run of this history."""
    every_run = tuple(range(len(history.runs)))
    return [Event(runs=every_run, **row) for row in model.summary.get("log", [])] if history.timed else []


def with_log(model: Model, log: list[Event]) -> Model:
    """A model of one machine keeps its maintenance log, for the next training.

    The log's notes stay out, as models get shared.
    """
    said = [each for each in log if each.note != UNJUDGED]
    rows = [
        {"time": each.time, "kind": each.kind, "end": each.end, "sensor": each.sensor, "name": each.name}
        for each in said[-MOST_EVENTS:]
    ]
    return model.with_summary({"log": rows}) if model.summary["machines"] == 1 else model


def read_again(previous: Model, sources: Sequence[Any], given: Mapping[str, Any]) -> Reading:
    kept = kept_settings(previous)
    from_gateway = [read_export([each], Layout()) for each in sources if _is_from_gateway(each)]
    export = _read([*(each for each in sources if not _is_from_gateway(each)), *from_gateway], given, kept)
    if from_gateway:
        for name in "encoding", "event_columns", "event_kinds":  # or they would apply to the gateway's log
            kept.pop(name, None)
    if from_gateway and previous.summary.get("machines", 1) == 1:
        export.runs = [Bundle(export.series)]  # a historian may have the same days as the gateway
        kept.pop("run", None)
    for role in "target", "label":
        if key(kept.get(role) or "") not in export.titles:
            kept.pop(role, None)

    settings = settings_from(None, given, kept)
    names = [sensor.name for sensor in previous.sensors]
    tags = {key(tag) for tag in export.tags}
    renamed = {tag: sensor for tag, sensor in settings.rename.items() if key(tag) in tags}
    wanted = {key(name) for name in (*names, settings.target, settings.label) if name}
    if not renamed and tags.isdisjoint(map(key, names)):
        nearest = suggestion(names[:20], export.tags)
        raise InputError(
            f"{export}: it has none of the previous model's sensors ({listed(names, 4)}); {nearest}"
        )
    own = {tag: tag for tag in export.tags if settings.only or key(tag) in wanted} | renamed
    if renamed or len(own) < len(tags):
        export = export.part(export.name, own)
    present = {key(tag) for tag in export.tags}
    absent = [name for name in names if key(name) not in present]
    gateway_start = min((each.runs[0].span[0] for each in from_gateway), default=None)
    return Reading(export, kept | _of_sensors(previous, absent), gateway_start)


def _is_from_gateway(source: Any) -> bool:
    """Its layout is kpcamon's own, whatever that of the first history was."""
    if not isinstance(source, str | os.PathLike) or Path(source).name != HISTORY_FILE:
        return False
    return all(Path(source).with_name(name).is_file() for name in (LOG_FILE, MODEL_FILE))


def _read(sources: list[Any], given: Mapping[str, Any], kept: dict[str, Any]) -> Export:
    """A kept setting that names a column which the files lack, such as `time`, is taken out of `kept`."""
    while True:
        try:
            return read_export(sources, settings_from(None, given, kept))
        except NoSuchColumn as error:
            if not kept.pop(error.option.removeprefix("--"), None):
                raise


def carried_over(previous: Model, model: Model) -> Model:
    """The new model, with what the previous one knew and the new history could not show.

    A gateway's history has steps in place of raw readings, so it does not show how those come.
    """
    before = {key(sensor.name): sensor for sensor in previous.sensors}
    sensors = []
    for sensor in model.sensors:
        old = before.get(key(sensor.name), sensor)
        missing = tuple(dict.fromkeys((*sensor.missing, *old.missing)))
        sensors.append(
            replace(sensor, unit=sensor.unit or old.unit, wrap=sensor.wrap or old.wrap, missing=missing)
        )
    grid = replace(model.grid, regular=model.grid.regular and previous.grid.regular)
    model = replace(model, sensors=tuple(sensors), grid=grid)
    if model.column_names != previous.column_names or model.grid.period != previous.grid.period:
        return model
    if previous.predictor and not model.predictor:
        model = replace(model, predictor=previous.predictor)
        model = model.with_summary({"prediction": previous.summary.get("prediction")})
    if previous.modes and not model.modes:
        model = replace(model, modes=previous.modes)
        model = model.with_summary({"modes": previous.summary.get("modes")})
    return model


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
    for name in "only", "ignore", "shared":  # the model's sensors and roles already reflect these
        kept.pop(name, None)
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
