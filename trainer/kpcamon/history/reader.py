"""Open history files and data frames. Each stage imports only those before it.

`text` (rows of text) → `cells` (tables) → `times` and `roles` (series) → `export` (runs) → `sensors`, which
gives the `arrays` that the rest of the trainer works on.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from kpcamon.history import names
from kpcamon.history.arrays import Chunk, History, Run
from kpcamon.history.export import Export, read_export
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Quality
from kpcamon.history.sensors.artefacts import find_codes, find_wraps
from kpcamon.history.sensors.conflicts import refuse_blends
from kpcamon.history.sensors.discovery import discover_all, take_census
from kpcamon.history.sensors.encoding import blocks_of
from kpcamon.text.wording import listed, moment
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.recordings import recorded_holds

__all__ = ["Chunk", "History", "Run", "open_history"]

ROWS_SHOWN = 3
SENSORS_SHOWN = 5
NOTES_SHOWN = 20


def open_history(sources: Sequence[Any], layout: Layout, sensors: Sequence[Sensor] | None = None) -> History:
    """Read paths, data frames or exports. Sensors are discovered, unless a model's are given."""
    export = _selected(read_export(sources, layout, [sensor.name for sensor in sensors or ()]), layout)
    series = export.series
    several_files = len({one.table.name for one in series}) > 1
    runs = [Run(run.name(several_files), run.times()) for run in export.runs]
    quality = _quality(export, runs)

    role_keys = set(map(names.key, layout.roles))
    if sensors is None:
        tags = [tag for tag in export.tags if names.key(tag) not in role_keys]
        counts = take_census(series, dict.fromkeys(tags, layout.codes))
        quality.dropped += export.dropped
        found = discover_all(export.name, counts, runs, layout, quality.dropped)
    else:
        counts = take_census(series, {sensor.name: (*sensor.missing, *layout.codes) for sensor in sensors})
        found = list(sensors)
    absent = _absent(export, found)
    holds = {names.key(tag): hold for tag, hold in recorded_holds(sources).items()}
    found = [replace(sensor, hold=holds.get(names.key(sensor.name), sensor.hold)) for sensor in found]
    for run in export.runs:
        refuse_blends(run.series, found, role_keys)

    def assembled() -> History:
        coded = tuple(replace(sensor, missing=counts[sensor.name].codes) for sensor in found)
        blocks = blocks_of([run.series for run in export.runs], coded, layout)
        return History(coded, bool(series[0].zone), runs, absent, quality, blocks)

    history = assembled()
    if sensors is None and (codes := find_codes(history, counts)):
        counts |= take_census(series, {name: (*layout.codes, *more) for name, more in codes.items()})
        history = assembled()
        some = listed([f"{code:.12g} in {name}" for name in codes for code in codes[name]])
        quality.notes.append(f"Taken for no reading, since it is exact and far from all the others: {some}")
    wraps = find_wraps(history, counts)
    if wraps and sensors is not None:  # it is scored as the agent would score it
        history.warnings.append(
            f"The readings of {listed(list(wraps))} wrap round their register here, and the model does not "
            "mend that, so its scores there are wrong: train it again on a history that includes this"
        )
        quality.notes += history.warnings
    elif wraps:
        found = [replace(sensor, wrap=wraps.get(sensor.name)) for sensor in found]
        history = assembled()
        quality.notes += [f"{name} wraps round its register, so {wraps[name].written()}" for name in wraps]

    history.zone = (series[-1].zone or "UTC") if layout.timezone == "UTC" else layout.timezone
    stated = {key: unit for one in series for key, unit in one.units.items()}
    for sensor in found:
        census = counts[sensor.name]
        census.report(export.name, sensor, quality)
        if len(sensor.columns) == 1:
            beside = stated.get(names.key(sensor.name), "")
            history.units[sensor.name] = sensor.unit or min(census.units, default=beside)
    quality.dropped = list(dict.fromkeys(quality.dropped))
    quality.first_rows = _first_rows(history)
    return history


def _selected(export: Export, layout: Layout) -> Export:
    """After `rename`, --only and --ignore."""
    # A tag that keeps its name, such as a site's ambient, is in a machine's own files too.
    renamed = {tag: sensor for tag, sensor in layout.rename.items() if tag != sensor}
    if set(map(names.key, renamed)) & set(map(names.key, export.tags)):
        export = export.part(export.name, renamed, {name: name for name in layout.roles} | layout.rename)
    return export.chosen(layout)


def _quality(export: Export, runs: list[Run]) -> Quality:
    """What is known before the sensors are. A note that holds for many files is given once."""
    series = export.series
    quality = Quality()
    for run in runs:
        quality.add_run(run.times)
    quality.duplicates = sum(one.repeats for one in series if one.counted)
    quality.time_unit = next((one.time_unit for one in series if one.time_unit), None)
    notes = dict.fromkeys(note for one in series for note in one.table.notes)
    quality.notes = [note[0].upper() + note[1:] for note in notes][:NOTES_SHOWN]
    return quality


def _absent(export: Export, sensors: list[Sensor]) -> tuple[str, ...]:
    """The sensors that no file has, or that are to be ignored."""
    spare = {names.key(tag): tag for tag in export.tags}
    absent = tuple(sensor.name for sensor in sensors if not spare.pop(names.key(sensor.name), None))
    garbled = {_ascii_part(tag): tag for tag in spare.values()}
    for name in absent:
        if (column := garbled.get(_ascii_part(name))) and re.search("[A-Za-z]{2}", name):
            raise InputError(
                f"{export}: column {column!r} looks like the model's {name!r} in another encoding; give the "
                f"right --encoding, here and in training, or --ignore {column!r} if it is another sensor"
            )
    if len(absent) == len(sensors):
        close = names.suggestion(absent[:20], export.tags or export.titles.values())
        raise InputError(
            f"{export}: it has none of the model's sensors ({names.listing(absent, 4)}); {close}"
        )
    return absent


def _ascii_part(name: str) -> str:
    return re.sub(r"[^ -~]+[A-Za-z]?", "\0", name)  # a code page of two bytes swallows the next letter


def _first_rows(history: History) -> list[str]:
    chunk = next(history.chunks(ROWS_SHOWN))
    shown = list(zip(history.sensors[:SENSORS_SHOWN], first_columns(history.sensors), strict=False))
    rows = []
    for time, values in zip(chunk.times, chunk.values, strict=True):
        cells = [f"{moment(time)} UTC"] if history.timed else []
        cells += [f"{sensor.name} = {_cell(sensor, values[first:])}" for sensor, first in shown]
        if len(history.sensors) > SENSORS_SHOWN:
            cells.append("…")
        rows.append(", ".join(cells))
    return rows


def _cell(sensor: Sensor, values: np.ndarray) -> str:
    if not np.isfinite(values[0]):
        return "(empty)" if np.isnan(values[0]) else "(bad)"
    if sensor.states:
        return (*sensor.states, "(unseen)")[values[: len(sensor.columns)].argmax()]
    return "(a waveform)" if sensor.waveform else f"{values[0]:.8g} {sensor.unit}".strip()
