"""A table → series: which columns are the time, the tags, the sensors, the target and the label."""

import contextlib
import itertools
import re
from collections.abc import Sequence

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.quality import SCORES_SKIPPED, Dropped
from kpcamon.history.roles import long, wide
from kpcamon.history.roles.series import Series
from kpcamon.history.times.clock import Clock, find_clock, kind_of
from kpcamon.history.times.dates import DAY
from kpcamon.history.times.parts import holds_offsets, named_parts
from kpcamon_agent.config.yamlfile import seconds
from kpcamon_agent.core.units import is_unit
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.case_table import EXPECTED, OWN_COLUMNS

_SCORE = re.compile(
    rf"(case:)?({'|'.join(OWN_COLUMNS)})|(t2|spe|drift)(_limit)?|prediction(_low|_high)?"
    "|state|top_sensor|mode|drift_rate|time_to_limit|sensors_lost|warning|notice|broken_limit"
)


def split_table(
    table: CellTable, layout: Layout, keep: Sequence[str], dropped: list[Dropped]
) -> list[Series]:
    """The columns to `keep` are a model's sensors, even if they are named like a part of the time."""
    kinds = {column: kind for column in table.columns if (kind := kind_of(column))}
    taken = set(map(names.key, (*layout.ignore, *layout.roles, layout.run or "")))
    sensors = set(map(names.key, keep))
    series: list[Series] = []
    for group in _side_by_side(table, kinds):
        free = _without_scores(table, [column for column in group if names.key(column.name) not in taken])
        unclaimed = [column for column in free if names.key(column.name) not in sensors]
        clock = find_clock(table, unclaimed, kinds, layout)
        period = layout.period or _stated_period(table) or 1.0
        if not series:
            table.notes.insert(0, _time_note(clock, period))
        if clock and clock.order:
            table.date_order = clock.order
        used = clock.columns if clock else []
        times = [column for column in free if column in kinds or names.names_time(column.name)]
        if clock and clock.unit in (None, DAY):
            parts = [*named_parts(unclaimed).values(), *filter(holds_offsets, unclaimed)]
            times += [column for column in parts if names.key(column.name) not in map(names.key, layout.only)]
        dropped += [Dropped(column.name, "it holds times") for column in times if column not in used]
        free = [column for column in free if column not in times and column not in used]
        roles = {
            column.name: column for column in map(table.find, layout.roles) if column and column in group
        }
        for whole in _series(table, free, roles, clock, layout, dropped):
            whole.units = _stated_units(whole)
            for one in whole.in_runs(clock, layout.run, period):
                if series and np.array_equal(one.times, series[-1].times):
                    one.times = series[-1].times  # so that a long table's tags hold them only once
                series.append(one)
    return series


def _series(
    table: CellTable,
    free: list[Column],
    roles: dict[str, Column],
    clock: Clock | None,
    layout: Layout,
    dropped: list[Dropped],
) -> list[Series]:
    """One for a wide table, and one for each tag of a long one."""
    quality = table.require("--quality", layout.quality).name if layout.quality else None
    if table.find("_time"):  # InfluxDB's own columns
        free = [column for column in free if column.name not in ("result", "table")]
    tags, values = long.find_columns(table, free, clock, layout)
    # A pattern is meant for sensors, so `t*` leaves the columns `time` and `tag` their roles.
    ignored = names.left_out((), layout.ignore, {names.key(column.name) for column in table.columns})
    ignored -= set(map(names.key, layout.only))
    others = [c for c in free if names.key(c.name) not in ignored and c not in (*tags, *values)]
    if not tags:
        columns = wide.sensor_columns(table, others, quality, dropped) | roles
        return [Series(table, None if clock else wide.without_footer(table), columns)]
    if not clock:
        raise InputError(f"{table.name}: it has a row for each tag, but no time; name its column with --time")
    series = long.by_tag(table, clock, tags, values, others, quality, dropped)
    return [*series, Series(table, None, roles, counted=False)] if roles else series


def _stated_period(table: CellTable) -> float | None:
    """From a line above the header, such as `Sampling,10min` or `Delta_X,600`."""
    for label, value, *_ in (row for row in table.above if len(row) > 1):
        in_seconds = re.fullmatch(r"delta.?[xt]|dt", names.key(label))
        if in_seconds or (re.search("sampling|interval", names.key(label)) and value[-1:].isalpha()):
            with contextlib.suppress(InputError):
                return seconds(value.replace(",", "."))
    return None


def _time_note(clock: Clock | None, period: float) -> str:
    if clock is None:
        return f"no time column, so rows are {period:g} s apart"
    zone = f"in {clock.zone}" if clock.on_wall.any() else None
    how = ", ".join(filter(None, [clock.meaning, clock.order, zone]))
    note = f"time is {names.listing(column.name for column in clock.columns)}"
    return f"{note} ({how})" if how else note


def _side_by_side(table: CellTable, kinds: dict[Column, str]) -> list[list[Column]]:
    """The columns, cut into groups where each tag has times of its own."""
    columns = [column for column in table.columns if column.named or column.filled().any()]
    timely = [column in kinds or names.names_time(column.name) for column in columns]
    starts = [i for i, is_time in enumerate(timely) if is_time and not (i and timely[i - 1])]
    if len(starts) < 2 or timely[-1]:
        return [table.columns]
    groups = [
        columns[a - starts[0] : b - starts[0]] for a, b in itertools.pairwise([*starts, 2 * len(columns)])
    ]
    firsts = [columns[start] for start in starts]
    named = [names.names_time(column.name) for column in firsts]
    # One time of reading and one of export, say, are no such thing.
    alike = (
        len({names.key(column.name).rstrip("0123456789._ ") for column in firsts}) == 1 and firsts[0].named
    )
    even = len(set(map(len, groups))) == 1 and all(kinds.get(column) == "stamp" for column in firsts)
    return (
        groups if alike or (even and (len(groups) > 2 or all(named) or not any(named))) else [table.columns]
    )


def _without_scores(table: CellTable, columns: list[Column]) -> list[Column]:
    """Without what kpcamon wrote beside the readings, in a case's file or with `replay --expected`.

    A sensor may have the name of a score. It then has an expected value too.
    """
    keys = [names.key(column.name) for column in table.columns]
    expected = {key.removeprefix(EXPECTED) for key in keys if key.startswith(EXPECTED)}
    if not expected:
        return columns
    table.notes.append(SCORES_SKIPPED)
    sensors = expected | {name.partition(" is ")[0] for name in expected}

    def is_ours(key: str) -> bool:
        return key.startswith(EXPECTED) or (key not in sensors and bool(_SCORE.fullmatch(key)))

    return [column for column in columns if not is_ours(names.key(column.name))]


def _stated_units(series: Series) -> dict[str, str]:
    """By each sensor's key: from a long table's column of units, or a row of them in the header."""
    keys = {*map(names.key, series.columns)}
    for column in series.others:
        if names.key(column.name) in ("unit", "units", "uom", "engunits"):
            texts = column.spelled(series.select(0, 1))[0]
            return dict.fromkeys(keys, texts[0]) if texts else {}
    above = series.table.above
    titles = next((row for row in above if keys.intersection(map(names.key, row))), ())
    rows = [[cell.strip("[]()") for cell in row] for row in above if row is not titles]
    # Once half of a row is known units, the rest of it is units too.
    cells = next((row for row in rows if 2 * sum(map(is_unit, row)) >= sum(map(bool, row[1:])) > 0), ())
    found = zip(map(names.key, titles), cells, strict=False)
    return {key: cell for key, cell in found if key in keys and cell != "-"}
