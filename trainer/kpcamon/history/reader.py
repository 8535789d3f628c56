"""Open history files and data frames.

source → Table (cells) → Series (columns with a role and a clock) → Strands (sorted, by run) → Chunks
"""

import itertools
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.sources import read_source
from kpcamon.history.cells.table import Table
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped, Quality
from kpcamon.history.roles.series import Series
from kpcamon.history.roles.split import holds_names, split_table
from kpcamon.history.series import runs
from kpcamon.history.series.chunks import Chunk, History, Plan, Run
from kpcamon.history.series.discovery import Tally, discover
from kpcamon.history.series.values import Encoder
from kpcamon.history.text.decoding import refuse_garbled
from kpcamon.history.times import zones
from kpcamon.history.times.dates import AmbiguousDates
from kpcamon.text.wording import name_of
from kpcamon_agent.core import units
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.errors import InputError

__all__ = ["Chunk", "History", "Run", "open_history"]

TALLY_ROWS = 65536


def open_history(sources: Sequence[Any], layout: Layout, sensors: Sequence[Sensor] | None = None) -> History:
    """Read paths and pandas or polars frames. Sensors are discovered, unless those of a model are given."""
    if not sources:
        raise InputError("no history was given; name at least one file")
    zones.fixed_offset(layout.timezone)  # a misspelt zone is refused before the files are read
    tables = [read_source(source, i, layout, holds_names(layout)) for i, source in enumerate(sources)]
    if len(tables) == 1:
        tables[0].release = lambda: None  # no other file needs the room
    where = name_of(sources)
    quality = Quality()
    by_table = _split(tables, layout, quality.dropped)
    bundles = runs.join([runs.bundle(series, layout) for series in by_table])
    series = [one for some in by_table for one in some]
    timed = _all_or_none_timed(series)

    spelling = {names.key(name): name for one in reversed(series) for name in one.columns}
    _check_names(where, layout, spelling, tables)
    if sensors is None:
        roles = {names.key(name) for name in (*layout.ignore, layout.target, layout.label) if name}
        keys = [key for one in series for key in map(names.key, one.columns) if key not in roles]
        tallies = _tally(series, keys)
        sensors = _discover(where, {spelling[key]: tally for key, tally in tallies.items()}, layout, quality)
    else:
        tallies = _tally(series, [names.key(sensor.name) for sensor in sensors])
        quality.dropped.clear()
    absent = _absent(where, sensors, spelling, layout)

    for sensor in sensors:
        _review(where, sensor, tallies[names.key(sensor.name)], quality)
    found = [Run(bundle.name(len(tables) > 1), bundle.times()) for bundle in bundles]
    for run, bundle in zip(found, bundles, strict=True):
        quality.add_run(run.times)
        quality.duplicates += sum(
            int(np.sum(np.diff(s.times) == 0)) for s in bundle.strands if s.series.counted
        )
    quality.dropped = list(dict.fromkeys(quality.dropped))
    quality.notes[:0] = _notes(by_table, layout)
    plans = _plans(series, sensors, absent, layout)
    return History(tuple(sensors), timed, found, absent, quality, [b.strands for b in bundles], plans)


def _split(tables: list[Table], layout: Layout, dropped: list[Dropped]) -> list[list[Series]]:
    """Files of one history write dates one way, so the file for the 13th settles that for the 12th."""
    series: dict[Table, list[Series]] = {}
    unsettled: dict[Table, AmbiguousDates] = {}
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
        series[table] = split_table(table, msgspec.structs.replace(layout, date_order=min(orders)), dropped)
    return [series[table] for table in tables]


def _all_or_none_timed(series: list[Series]) -> bool:
    example = {bool(one.clock): one.table.name for one in series}
    if len(example) == 2:
        raise InputError(f"{example[False]}: it has no time column, and {example[True]} has; add one")
    return True in example


def _check_names(where: str, layout: Layout, spelling: dict[str, str], tables: list[Table]) -> None:
    """These options may name a column or a tag, and one that only some of the files have."""
    known = spelling | {names.key(column.name): column.name for table in tables for column in table.columns}
    asked = [("--target", layout.target), ("--label", layout.label)]
    asked += [("--ignore", name) for name in layout.ignore] + [
        ("waveforms", name) for name in layout.waveforms
    ]
    for option, name in asked:
        if name and names.key(name) not in known:
            raise names.no_such_column(where, option, name, known.values())


def _absent(
    where: str, sensors: Sequence[Sensor], spelling: dict[str, str], layout: Layout
) -> tuple[str, ...]:
    """The sensors that no file has, or that are to be ignored."""
    wanted = {names.key(sensor.name): sensor.name for sensor in sensors}
    ignored = set(map(names.key, layout.ignore))
    absent = tuple(name for key, name in wanted.items() if key not in spelling or key in ignored)
    spare = [name for key, name in spelling.items() if key not in wanted and key not in ignored]
    refuse_garbled(where, absent, spare)
    if len(absent) == len(sensors):
        close = names.suggestion(absent[:20], spelling.values())
        raise InputError(f"{where}: it has none of the model's sensors ({names.listing(absent, 4)}); {close}")
    return absent


def _tally(series: list[Series], keys: list[str]) -> dict[str, Tally]:
    tallies = {key: Tally() for key in keys}
    for table, of_table in itertools.groupby(series, lambda one: one.table):
        for one in of_table:
            columns = [(tallies.get(names.key(name)), column) for name, column in one.columns.items()]
            for start in range(0, one.height, TALLY_ROWS):
                rows = one.timed_rows(start, start + TALLY_ROWS)
                for tally, column in columns:
                    if tally:
                        tally.add(column, rows)
        table.release()
    return tallies


def _discover(where: str, tallies: dict[str, Tally], layout: Layout, quality: Quality) -> list[Sensor]:
    waveforms = {names.key(name): waveform for name, waveform in layout.waveforms.items()}
    sensors = []
    for name, tally in tallies.items():
        found = discover(name, tally, waveforms.get(names.key(name)))
        if isinstance(found, Sensor):
            sensors.append(found)
        else:
            quality.dropped.append(Dropped(name, found))
    if not sensors:
        why = "".join(f"; {dropped.name!r}: {dropped.reason}" for dropped in quality.dropped[:3])
        raise InputError(f"{where}: no column holds a sensor's readings{why}")
    return sensors


def _review(where: str, sensor: Sensor, tally: Tally, quality: Quality) -> None:
    written = sorted({*map(units.spelling, tally.units)})
    if written and len(sensor.columns) == 1:
        if tally.bare or (len(written) > 1 and not sensor.unit):
            plain = " and with no unit" * bool(tally.bare)
            raise InputError(
                f"{where}: {sensor.name!r} has readings in {', '.join(written)}{plain}, and the unit to "
                "use is not clear; export it as plain numbers"
            )
        quality.notes.append(f"{sensor.name} is read in {sensor.unit or written[0]}")
    if share := 1 - tally.filled(sensor) / max(tally.cells, 1):
        quality.missing[sensor.name] = share
    if words := tally.status_words(sensor):
        quality.status_words[sensor.name] = words


def _notes(by_table: list[list[Series]], layout: Layout) -> list[str]:
    """What holds for many files is said once."""
    notes = []
    for series in filter(None, by_table):
        if clock := series[0].clock:
            zone = f"in {layout.timezone}" * bool(clock.on_wall.any())
            how = ", ".join(filter(None, [clock.meaning, clock.order, zone]))
            notes.append(f"time is {names.listing(c.name for c in clock.columns)}" + f" ({how})" * bool(how))
        else:
            notes.append(f"no time column, so rows are {layout.period or 1:g} s apart")
        notes += series[0].table.notes
    return [note[0].upper() + note[1:] for note in dict.fromkeys(notes)][:20]


def _plans(
    series: list[Series], sensors: Sequence[Sensor], absent: tuple[str, ...], layout: Layout
) -> dict[Series, Plan]:
    places = {
        names.key(sensor.name): (first, sensor)
        for first, sensor in zip(first_columns(sensors).tolist(), sensors, strict=True)
        if sensor.name not in absent
    }
    plans = {}
    for one in series:
        columns = {names.key(name): column for name, column in one.columns.items()}
        used = sorted(
            ((*places[key], column) for key, column in columns.items() if key in places), key=lambda u: u[0]
        )
        target, label = (columns.get(names.key(name or "")) for name in (layout.target, layout.label))
        plans[one] = Plan(
            [(first, Encoder(sensor, one, column)) for first, sensor, column in used],
            Encoder(Sensor(target.name), one, target) if target else None,
            label,
        )
    return plans
