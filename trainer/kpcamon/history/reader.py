"""Open history files and data frames. Each stage has a folder, and imports only those before it.

`text` (rows of text) → `cells` (tables) → `times` and `roles` (series) → `series` (sensors, runs and chunks)
"""

import re
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from kpcamon.history import names
from kpcamon.history.cells.sources import read_source
from kpcamon.history.cells.table import CellTable
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped, Quality
from kpcamon.history.roles.series import Series
from kpcamon.history.roles.split import split_table
from kpcamon.history.roles.units import stated_units
from kpcamon.history.series import runs
from kpcamon.history.series.chunks import Chunk, History, Run, plan_chunks
from kpcamon.history.series.codes import find_codes
from kpcamon.history.series.conflicts import refuse_blends
from kpcamon.history.series.discovery import Census, discover, discover_phases, take_census
from kpcamon.history.series.summary import first_rows, notes_on, review
from kpcamon.history.series.wraps import find_wraps
from kpcamon.history.times import zones
from kpcamon.history.times.dates import AmbiguousDates
from kpcamon.text.wording import listed, name_of
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.recordings import recorded_holds

__all__ = ["Chunk", "History", "Run", "open_history"]


def open_history(sources: Sequence[Any], layout: Layout, sensors: Sequence[Sensor] | None = None) -> History:
    """Read paths and pandas or polars frames. Sensors are discovered, unless those of a model are given."""
    if not sources:
        raise InputError("no history was given; name at least one file")
    zones.fixed_offset(layout.timezone)  # a misspelt zone is refused before the files are read
    files = [read_source(source, i, layout) for i, source in enumerate(sources)]
    tables = [table for file in files for table in file]
    if len(tables) == 1:
        tables[0].release = lambda: None  # no other file needs the room
    where, quality = name_of(sources), Quality()
    by_table = _split(tables, layout, quality.dropped)
    by_file = ([one for table in file for one in by_table[table]] for file in files)
    bundles = runs.join([bundle for some in by_file for bundle in runs.bundle(some, layout)], quality.dropped)
    series = [one for table in tables for one in by_table[table]]
    timed = _all_or_none_timed(series)

    spelling = {names.key(name): name for one in reversed(series) for name in one.columns}
    left_out = _left_out(where, layout, spelling, tables)
    roles = left_out | {names.key(name) for name in (layout.target, layout.label) if name}
    quality.dropped = [each for each in quality.dropped if names.key(each.name) not in left_out]
    found = [Run(bundle.name(len(files) > 1), bundle.times()) for bundle in bundles]
    if sensors is None:
        keys = [key for one in series for key in map(names.key, one.columns) if key not in roles]
        counts = take_census(series, dict.fromkeys(keys, layout.codes))
        known = _discover(where, {spelling[key]: counts[key] for key in counts}, found, layout, quality)
    else:
        known = {names.key(sensor.name): sensor for sensor in sensors}
        counts = take_census(series, {key: (*sensor.missing, *layout.codes) for key, sensor in known.items()})
        quality.dropped.clear()
    for tag, hold in recorded_holds(sources).items():
        if (key := names.key(tag)) in known:
            known[key] = replace(known[key], hold=hold)
    absent = _absent(where, known, spelling, left_out)

    for run, bundle in zip(found, bundles, strict=True):
        refuse_blends(bundle, {key: sensor for key, sensor in known.items() if key not in roles}, roles)
        quality.add_run(run.times)
        quality.duplicates += sum(strand.repeats for strand in bundle.strands if strand.series.counted)

    def assembled() -> History:
        coded = tuple(replace(sensor, missing=counts[key].codes) for key, sensor in known.items())
        plans = plan_chunks(series, coded, absent, layout)
        return History(coded, timed, found, absent, quality, [bundle.strands for bundle in bundles], plans)

    history = assembled()
    quality.notes = notes_on(list(by_table.values()), layout)
    if sensors is None and (codes := find_codes(history, [counts[key] for key in known])):
        counts |= take_census(series, {key: (*layout.codes, *more) for key, more in codes.items()})
        history = assembled()
        some = listed([f"{code:.12g} in {known[key].name}" for key in codes for code in codes[key]])
        quality.notes.append(f"Taken for no reading, since it is exact and far from all the others: {some}")
    if sensors is None and (wraps := find_wraps(history, [counts[key] for key in known])):
        for key, wrap in wraps.items():
            known[key] = replace(known[key], wrap=wrap)
            quality.notes.append(f"{known[key].name} wraps round its register, so {wrap.written()}")
        history = assembled()
    for key, sensor in known.items():
        review(where, sensor, counts[key], quality)
    quality.dropped = list(dict.fromkeys(quality.dropped))
    quality.time_unit = next((one.clock.unit for one in series if one.clock and one.clock.unit), None)
    own = [one.clock.zone for one in series if one.clock]
    history.zone = own[-1] if own and layout.timezone == "UTC" else layout.timezone
    stated = {key: unit for one in series for key, unit in stated_units(one).items()}
    for key, sensor in known.items():
        if len(sensor.columns) == 1:
            history.units[sensor.name] = sensor.unit or min(counts[key].units, default=stated.get(key, ""))
    quality.first_rows = first_rows(history)
    return history


def _split(tables: list[CellTable], layout: Layout, dropped: list[Dropped]) -> dict[CellTable, list[Series]]:
    """Files of one history write dates one way, so the file for the 13th settles that for the 12th."""
    series: dict[CellTable, list[Series]] = {}
    unsettled: dict[CellTable, AmbiguousDates] = {}
    for table in tables:
        try:
            series[table] = split_table(table, layout, dropped)
        except AmbiguousDates as error:
            unsettled[table] = error
        table.release()
    orders = {one.clock.order for some in series.values() for one in some if one.clock and one.clock.order}
    for table, refusal in unsettled.items():
        if len(orders) != 1:
            raise refusal
        series[table] = split_table(table, replace(layout, date_order=min(orders)), dropped)
    return series


def _all_or_none_timed(series: list[Series]) -> bool:
    example = {bool(one.clock): one.table.name for one in series}
    if len(example) == 2:
        raise InputError(f"{example[False]}: it has no time column, and {example[True]} has; add one")
    return True in example


def _left_out(where: str, layout: Layout, spelling: dict[str, str], tables: list[CellTable]) -> set[str]:
    """The keys that are not to be used. An option may name a column or a tag that only some files have."""
    known = spelling | {names.key(column.name): column.name for table in tables for column in table.columns}
    asked = [("--target", layout.target), ("--label", layout.label), ("--phase", layout.phase)]
    asked += [("waveforms", name) for name in layout.waveforms]
    for option, name in asked:
        if name and names.key(name) not in known:
            raise names.no_such_column(where, option, name, known.values())
    for option, patterns in ("--only", layout.only), ("--ignore", layout.ignore):
        for pattern in patterns:
            if not names.matching(pattern, known):
                raise names.no_such_column(where, option, pattern, known.values())
    return names.left_out(layout.only, layout.ignore, known) - {names.key(layout.phase or "")}


def _absent(
    where: str, sensors: dict[str, Sensor], spelling: dict[str, str], ignored: set[str]
) -> tuple[str, ...]:
    """The sensors that no file has, or that are to be ignored."""
    absent = tuple(sensor.name for key, sensor in sensors.items() if key not in spelling or key in ignored)
    spare = {
        _ascii_part(name): name for key, name in spelling.items() if key not in sensors and key not in ignored
    }
    for name in absent:
        if (column := spare.get(_ascii_part(name))) and re.search("[A-Za-z]{2}", name):
            raise InputError(
                f"{where}: column {column!r} looks like the model's {name!r} in another encoding; give the "
                f"right --encoding, here and in training, or --ignore {column!r} if it is another sensor"
            )
    if len(absent) == len(sensors):
        close = names.suggestion(absent[:20], spelling.values())
        raise InputError(f"{where}: it has none of the model's sensors ({names.listing(absent, 4)}); {close}")
    return absent


def _ascii_part(name: str) -> str:
    return re.sub(r"[^ -~]+[A-Za-z]?", "\0", name)  # a code page of two bytes swallows the next letter


def _discover(
    where: str, counts: dict[str, Census], runs: list[Run], layout: Layout, quality: Quality
) -> dict[str, Sensor]:
    waveforms = {names.key(name): waveform for name, waveform in layout.waveforms.items()}
    found = {name: discover(name, census, waveforms.get(names.key(name))) for name, census in counts.items()}
    for name in (name for name in found if names.key(name) == names.key(layout.phase or "")):
        found[name] = discover_phases(where, name, counts[name])
    for name, sensor in found.items() if sum(len(run.times) for run in runs) > 10 * len(runs) else ():
        if isinstance(sensor, Sensor) and 1 < counts[name].filled(sensor) <= len(runs):
            found[name] = "it has no more readings than there are runs"
    quality.dropped += [Dropped(name, reason) for name, reason in found.items() if isinstance(reason, str)]
    sensors = {names.key(name): sensor for name, sensor in found.items() if isinstance(sensor, Sensor)}
    if not sensors:
        why = "".join(f"; {dropped.name!r}: {dropped.reason}" for dropped in quality.dropped[:3])
        raise InputError(f"{where}: no column holds a sensor's readings{why}")
    return sensors
