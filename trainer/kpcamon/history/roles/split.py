"""A table → series: which columns are the time, the tags, the sensors, the target and the label."""

from collections.abc import Callable

from kpcamon.history import names
from kpcamon.history.cells.table import Table
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import long, wide
from kpcamon.history.roles.series import Series
from kpcamon.history.times.clock import find_clocks, is_named_time, kind_of
from kpcamon_agent.errors import InputError


def holds_names(layout: Layout) -> Callable[[str], bool]:
    """Tells the columns in which 007 is not 7."""
    keys = {names.key(name) for name in (layout.run, layout.label, *layout.tag) if name}
    return lambda name: names.key(name) in keys


def split_table(table: Table, layout: Layout, dropped: list[Dropped]) -> list[Series]:
    taken = {names.key(name) for name in (*layout.ignore, layout.run, layout.target, layout.label) if name}
    free = [column for column in table.columns if names.key(column.name) not in taken]
    roles = {c.name: c for name in (layout.target, layout.label) if name and (c := table.find(name))}
    kinds = {column: kind for column in table.columns if (kind := kind_of(column))}
    clocks = find_clocks(table, free, {c: kinds[c] for c in kinds if c in free or layout.time}, layout)
    times = [column for clock in clocks for column in clock.columns]
    if len(clocks) > 1:
        return [Series(table, None, clock, {c.name: c}) for clock, c in zip(clocks, free[1::2], strict=True)]
    clock = clocks[0] if clocks else None
    spare = [c for c in free if c not in times and (c in kinds or is_named_time(c))]
    dropped += [Dropped(column.name, "it holds times") for column in spare]
    free = [column for column in free if column not in (*times, *spare)]
    if table.find("_time"):  # InfluxDB's own columns
        free = [column for column in free if column.name not in ("result", "table")]
    tags, values = long.find_columns(table, free, clock, layout)
    if tags and values:
        if not clock:
            raise InputError(
                f"{table.name}: it has a row for each tag, but no time; name its column with --time"
            )
        others = [column for column in free if column not in (*tags, *values)]
        extra = [Series(table, None, clock, roles, counted=False)] if roles else []
        return long.by_tag(table, clock, tags, values, others, layout, dropped) + extra
    return [
        Series(
            table,
            wide.without_footer(table, clock),
            clock,
            wide.sensor_columns(table, free, layout, dropped) | roles,
        )
    ]
