"""A table → series: columns that share their rows. A wide table is one series, and a long one has one a tag."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kpcamon.history import flags, names
from kpcamon.history.clock import Clock, find_clocks, kind_of
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.table import Column, Rows, Table, check_width
from kpcamon_agent.core.arrays import Ints
from kpcamon_agent.errors import InputError

TAG_NAMES = (
    *("_field", "tag", "tagname", "tag name", "tag_name", "tagpath", "tag path", "tagid", "tag_id", "sensor"),
    *("sensor_name", "sensor_id", "variable", "varname", "signal", "point", "pointname", "metric", "channel"),
    *("parameter", "field", "item", "name", "path"),
)
VALUE_NAMES = ("_value", "value", "val", "reading", "varvalue", "wert", "valeur", "valor")
TYPED_VALUE_NAMES = ("floatvalue", "intvalue", "stringvalue")  # Ignition's
QUALITY_NAMES = ("quality", "quality_code", "qualitycode", "dataintegrity", "qualität")
INFLUX_NAMES = ("result", "table", "_measurement")


@dataclass(eq=False)
class Series:
    table: Table
    rows: Ints | None  # of the table; None for all
    clock: Clock | None
    columns: dict[str, Column]  # by the name of the sensor, target or label
    others: list[Column] = field(default_factory=list)  # a long table's columns that have no role
    counted: bool = True  # False where the rows are those of other series over again

    @property
    def height(self) -> int:
        return self.table.height if self.rows is None else len(self.rows)

    def select(self, start: int, stop: int) -> Rows:
        return slice(start, stop) if self.rows is None else self.rows[start:stop]

    def timed_rows(self, start: int, stop: int) -> Rows:
        """Some rows, without those that have no time: a footer's words are no states."""
        rows = self.select(start, stop)
        if self.clock is None or (timed := np.isfinite(self.clock.times[rows])).all():
            return rows
        return np.flatnonzero(timed) + start if isinstance(rows, slice) else rows[timed]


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
    dropped += [Dropped(c.name, "it holds times") for c in free if c in kinds and c not in times]
    free = [column for column in free if column not in kinds and column not in times]
    if table.find("_time"):
        free = [column for column in free if column.name not in INFLUX_NAMES[:2]]
    tags, values = _long_columns(table, free, clock, layout)
    if tags and values:
        if not clock:
            raise InputError(
                f"{table.name}: it has a row for each tag, but no time; name its column with --time"
            )
        others = [column for column in free if column not in (*tags, *values)]
        extra = [Series(table, None, clock, roles, counted=False)] if roles else []
        return _by_tag(table, clock, tags, values, others, layout, dropped) + extra
    return [Series(table, _without_totals(table, clock), clock, _wide(table, free, layout, dropped) | roles)]


def _long_columns(
    table: Table, free: list[Column], clock: Clock | None, layout: Layout
) -> tuple[list[Column], list[Column]]:
    """The tag and value columns, known by their names or, if there is nothing else, by their shape."""
    rest = Table(table.name, table.height, free)
    tags = [table.require("--tag", name) for name in layout.tag]
    tags = tags or [column for column in [rest.find(*TAG_NAMES)] if column]
    value = table.require("--value", layout.value) if layout.value else rest.find(*VALUE_NAMES)
    values = [value] if value else [column for name in TYPED_VALUE_NAMES if (column := rest.find(name))]
    if tags and values:
        return tags, values
    plain = [c for c in free if not c.name.lower().startswith((*QUALITY_NAMES, "status", "unit"))]
    plain = [c for c in plain if c.name != layout.quality and (c.named or _has_values(c))]
    if len(plain) == 2 and clock:
        by_words = sorted(plain, key=lambda c: 0 if c.codes is None else np.count_nonzero(c.codes))
        tag = tags[0] if tags else next(c for c in reversed(by_words) if c not in values)
        asked = layout.tag or layout.value
        if asked or (
            tag.codes is not None and tag.codes.all() and _looks_long(tag, clock, bool(tags or values))
        ):
            return tags or [tag], values or [c for c in plain if c is not tag]
    if layout.tag or layout.value:
        raise InputError(f"{table.name}: name the columns of a long file with both --tag and --value")
    return [], []


def _has_values(column: Column) -> bool:
    return column.codes is not None or bool(np.isfinite(column.numbers[:]).any())


def _looks_long(tag: Column, clock: Clock, hinted: bool) -> bool:
    """Tags share their times or take turns. A state, beside the one other sensor, does neither."""
    texts, index = tag.spelled(slice(None))
    if len(texts) < 2:
        return hinted
    in_time = index[np.argsort(clock.times, kind="stable")]
    shared = len(np.unique(clock.times)) <= 0.6 * len(index)
    return hinted or (np.count_nonzero(np.diff(in_time)) > len(index) / 2 and (shared or len(index) > 50))


def _by_tag(
    table: Table,
    clock: Clock,
    tags: list[Column],
    values: list[Column],
    others: list[Column],
    layout: Layout,
    dropped: list[Dropped],
) -> list[Series]:
    table.notes.append(f"a long table: {names.listing(c.name for c in tags)} names the sensor of each row")
    rest = Table(table.name, table.height, others)
    flag = (
        table.require("--quality", layout.quality) if layout.quality else rest.find(*QUALITY_NAMES, "status")
    )
    if flag and (bad := flags.bad_rows(flag, codes_too=True)) is not None:
        values = [flags.spoil(column, bad) for column in values]
        others = [column for column in others if column is not flag]
    elif flag and layout.quality:
        raise InputError(f"{table.name}: column {flag.name!r} has neither Good nor codes; check --quality")
    others = [column for column in others if column.named]
    dropped += [
        Dropped(c.name, "a long table's sensors are its tags") for c in others if c.name not in INFLUX_NAMES
    ]
    series = []
    for name, rows in rows_by_name(table, tags, None, names.key).items():
        check_width(table.name, len(series) + 1)
        if name:
            column = max(values, key=lambda c: _filled(c, rows)) if len(values) > 1 else values[0]
            series.append(Series(table, rows, clock, {names.tidy(name): column}, others))
    return series


def _filled(column: Column, rows: Ints) -> int:
    words = 0 if column.codes is None else np.count_nonzero(column.codes[rows])
    return int(words + np.isfinite(column.numbers[rows]).sum())


def rows_by_name(
    table: Table, columns: list[Column], rows: Ints | None, same: Callable[[str], str] = str
) -> dict[str, Ints]:
    """Rows for each name in a column, in order of first appearance. Names in several are joined by dots."""
    texts, index = columns[0].spelled(slice(None) if rows is None else rows)
    for column in columns[1:]:
        more, inner = column.spelled(slice(None) if rows is None else rows)
        pairs, index = np.unique(index * len(more) + inner, return_inverse=True)
        texts = [f"{texts[pair // len(more)]}.{more[pair % len(more)]}".strip(".") for pair in pairs]
    first: dict[str, int] = {}
    merged = np.array([first.setdefault(same(text), i) for i, text in enumerate(texts)])
    index = merged.astype(np.min_scalar_type(len(texts)))[index]  # narrow integers sort by radix
    order = np.argsort(index, kind="stable")
    groups = np.split(order if rows is None else rows[order], np.cumsum(np.bincount(index))[:-1])
    return {texts[i]: groups[i] for i in first.values()}


def _wide(table: Table, free: list[Column], layout: Layout, dropped: list[Dropped]) -> dict[str, Column]:
    has_header = any(column.named for column in table.columns)
    columns: dict[str, Column] = {}
    for column in free:
        key = names.key(column.name)
        if has_header and not column.named:
            if _has_values(column):
                dropped.append(Dropped(column.name, "it has no name in the header"))
        elif key in ("index", "level_0") and (np.diff(column.numbers[:]) == 1).mean() > 0.5:
            dropped.append(Dropped(column.name, "it numbers the rows"))
        elif (key == "_measurement" and table.find("_time")) or _applied_flag(column, columns, layout):
            continue
        elif (earlier := columns.setdefault(key, column)) is not column and not _same(earlier, column):
            earlier.doubt = "stands twice in the header, with different values; rename one, or --ignore both"
    if layout.quality:
        table.require("--quality", layout.quality)
    return {column.name: column for column in columns.values()}


def _applied_flag(column: Column, earlier: dict[str, Column], layout: Layout) -> bool:
    """`Flow Quality` speaks of `Flow`, and a bare `Quality` of the columns since the one before it."""
    key = names.key(column.name)
    given = key == names.key(layout.quality or "")
    stem = re.fullmatch(r"(.*?)[\W_]*quality\W*", key)
    if not earlier or not (given or stem):
        return False
    last = next(reversed(earlier))
    own = bool(stem and stem[1] and last.startswith(stem[1]))
    if not (given or own or key == "quality"):
        return False
    opc = bool(np.isin(column.numbers[:], 192).mean() > 0.5)  # else "quality" may be that of the product
    bad = flags.bad_rows(column, codes_too=given or opc)
    if bad is None:
        return False
    for name in [last] if own else [name for name, other in earlier.items() if not other.flagged]:
        earlier[name] = flags.spoil(earlier[name], bad)
        earlier[name].flagged = True
    return True


def _same(one: Column, other: Column) -> bool:
    (texts, index), (other_texts, other_index) = one.spelled(slice(None)), other.spelled(slice(None))
    return texts == other_texts and np.array_equal(index, other_index)


def _without_totals(table: Table, clock: Clock | None) -> Ints | None:
    """With no times to tell them by, the rows of a footer are known by their first word."""
    first = table.columns[0]
    if clock or first.codes is None:
        return None
    start = max(table.height - 10, 0)
    for row in range(start, table.height):
        if re.match(
            r"(?i)(grand )?(totals?|sum|summe|gesamt|average|mean)\b", first.words[int(first.codes[row])]
        ):
            table.notes.append(f"a footer of totals was skipped: rows {row + 1:,} and after")
            return np.arange(row)
    return None
