"""A table → series: which columns are the time, the tags, the sensors, the target and the label."""

import itertools

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import long, scored, wide
from kpcamon.history.roles.series import Series
from kpcamon.history.times.clock import find_clock, kind_of
from kpcamon_agent.errors import InputError


def split_table(table: CellTable, layout: Layout, dropped: list[Dropped]) -> list[Series]:
    kinds = {column: kind for column in table.columns if (kind := kind_of(column))}
    taken = {names.key(name) for name in (*layout.ignore, layout.run, layout.target, layout.label) if name}
    roles = {c.name: c for name in (layout.target, layout.label) if name and (c := table.find(name))}
    quality = table.require("--quality", layout.quality).name if layout.quality else None
    ignored = names.left_out((), layout.ignore, {names.key(column.name) for column in table.columns})
    ignored -= set(map(names.key, layout.only))
    groups = _side_by_side(table, kinds)
    series: list[Series] = []
    for group in groups:
        free = [column for column in group if names.key(column.name) not in taken]
        free = scored.without_scores(table, free)
        own = {name: column for name, column in roles.items() if column in group}
        clock = find_clock(table, free, kinds, layout)
        times = [c for c in free if c in kinds or names.names_time(c.name)]
        used = clock.columns if clock else []
        dropped += [Dropped(column.name, "it holds times") for column in times if column not in used]
        free = [column for column in free if column not in times and column not in used]
        if table.find("_time"):  # InfluxDB's own columns
            free = [column for column in free if column.name not in ("result", "table")]
        tags, values = long.find_columns(table, free, clock, layout)
        # A pattern is meant for sensors, so `t*` leaves the columns `time` and `tag` their roles.
        free = [column for column in free if names.key(column.name) not in ignored]
        if not tags:
            columns = wide.sensor_columns(table, free, quality, dropped) | own
            series.append(Series(table, None if clock else wide.without_footer(table), clock, columns))
        elif clock:
            others = [column for column in free if column not in (*tags, *values)]
            series += long.by_tag(table, clock, tags, values, others, quality, dropped)
            series += [Series(table, None, clock, own, counted=False)] if own else []
        else:
            raise InputError(
                f"{table.name}: it has a row for each tag, but no time; name its column with --time"
            )
    return series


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
