"""The maintenance log: what people know of the history, each row with the runs that it is about."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.sources import read_source
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.reader import History
from kpcamon.history.times.clock import kind_of, read_times
from kpcamon.history.times.dates import DAY
from kpcamon.text.wording import moment
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import to_state
from kpcamon_agent.errors import InputError

FAILURE, OVERHAUL, IGNORE, NORMAL, CHANGE = KINDS = "failure", "overhaul", "ignore", "normal", "change"
_STRETCHES = IGNORE, NORMAL  # these last a day if the log gives no end
MOST_EVENTS = 100_000
_ASSET = "asset", "unit"


class Event(NamedTuple):
    time: float
    kind: str
    end: float  # its time, if the log gives none
    runs: tuple[int, ...]  # of the history
    note: str = ""
    sensor: str = ""  # the one that a change moved, if the log says
    name: str = ""  # of a failure, which then becomes a fault mode


def read_events(source: Any, history: History, layout: Layout, asset: str | None = None) -> list[Event]:
    """From a path or a frame, in time order. Rows about another asset than the history's are left out."""
    if source is None:
        return []
    if not history.timed:
        raise InputError("--events needs a history with times: export it with its time column")
    own = Layout(timezone=history.zone, date_order=layout.date_order, encoding=layout.encoding, tag=[*_ASSET])
    tables = read_source(source, 0, own)  # as a tag, an asset 007 is not 7
    return sorted(event for table in tables for event in _events(table, history, own, asset))


def _events(table: CellTable, history: History, layout: Layout, only: str | None) -> list[Event]:
    if table.height > MOST_EVENTS:
        raise InputError(f"{table.name}: over {MOST_EVENTS:,} rows is no maintenance log; check --events")
    kind, end = table.find("kind", "type", "event"), table.find("end", "until", "to")
    clocks = [column for column in table.columns if names.names_time(column.name)]
    start = table.find("start", "from") or next(iter(clocks), None)
    if not (start and kind):
        found = names.listing(column.name for column in table.columns)
        raise InputError(
            f"{table.name}: a maintenance log needs the columns 'time' and 'kind', and has {found}"
        )
    times = read_times(table, start, layout, beside=clocks)
    ends = _ends(table, end, layout)
    kinds = _texts(table, kind)
    assets = _texts(table, table.find(*_ASSET))
    notes = _texts(table, table.find("note", "notes"))
    sensors = _texts(table, table.find("sensor"))
    faults = _texts(table, table.find("name"))
    runs, events = _runs_by_asset(table.name, set(assets), history, only), []
    for time, written, until, asset, note, sensor, fault in zip(
        times.tolist(), kinds, ends.tolist(), assets, notes, sensors, faults, strict=True
    ):
        word = to_state(written)
        if np.isnan(time) and word not in KINDS:  # an empty row or a footer
            continue
        if np.isnan(time):
            raise InputError(f"{table.name}: a row of kind {word} has no time; fill it in or delete the row")
        where = f"{table.name}: the row of {moment(time)} UTC"
        if word not in KINDS:
            raise InputError(f"{where} is of kind {written[:60]!r}; write one of {', '.join(KINDS)}")
        if until < time:
            raise InputError(f"{where} ends before it begins; correct its 'end'")
        if np.isnan(until):
            until = time + DAY if word in _STRETCHES else time
        if runs[asset]:
            events.append(Event(time, word, until, runs[asset], note, sensor, fault))
    return events


def _ends(table: CellTable, column: Column | None, layout: Layout) -> Floats:
    """Dates count whole, as in `exclude`."""
    if not column or not column.filled().any():
        return np.full(table.height, np.nan)
    return read_times(table, column, layout) + DAY * (kind_of(column) == "date")


def _texts(table: CellTable, column: Column | None) -> list[str]:
    if not column:
        return [""] * table.height
    texts, index = column.spelled(slice(None))
    return [texts[each].strip() for each in index.tolist()]


def _runs_by_asset(
    where: str, assets: set[str], history: History, only: str | None
) -> dict[str, tuple[int, ...]]:
    """A log that names one asset alone is taken to be about this history, whatever its files are called."""
    known = [run.name for run in history.runs]
    every = tuple(range(len(known)))
    if only:
        return {asset: every * (names.key(asset) in ("", names.key(only))) for asset in assets}
    found = {asset: _named(asset, known) if asset else every for asset in assets}
    named = sorted(assets - {""})
    if named and not any(found[asset] for asset in named):
        if len({*map(names.key, named)}) > 1:
            raise InputError(
                f"{where}: none of its assets ({names.listing(named)}) is in the history "
                f"({names.listing(known)}); say which it is with --asset"
            )
        return dict.fromkeys(assets, every)
    return found


def _named(asset: str, runs: Sequence[str]) -> tuple[int, ...]:
    """The runs whose --run value is the asset or, failing that, whose file has it as a word in its name."""
    key = names.key(asset)
    exact = [i for i, name in enumerate(runs) if names.key(name.rpartition(": ")[2]) == key]
    word = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    files = {i: PurePath(name).name for i, name in enumerate(runs) if not name.startswith("data frame ")}
    return tuple(exact or [i for i, name in files.items() if word.search(names.key(name))])
