"""Long tables, which have a row for each reading: tag, time, value and perhaps quality."""

from collections.abc import Callable

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import Column, Table, check_width
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import flags
from kpcamon.history.roles.series import Series
from kpcamon.history.times.clock import Clock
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


def find_columns(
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
    plain = [c for c in plain if c.name != layout.quality and (c.named or c.filled().any())]
    if len(plain) == 2 and clock:
        by_words = sorted(plain, key=lambda c: 0 if c.codes is None else np.count_nonzero(c.codes))
        tag = tags[0] if tags else next(c for c in reversed(by_words) if c not in values)
        asked = layout.tag or layout.value
        if asked or (
            tag.codes is not None and tag.codes.all() and _looks_long(tag, clock, bool(tags), bool(values))
        ):
            return tags or [tag], values or [c for c in plain if c is not tag]
    if layout.tag or layout.value:
        raise InputError(f"{table.name}: name the columns of a long file with both --tag and --value")
    return [], []


def _looks_long(tag: Column, clock: Clock, tag_named: bool, value_named: bool) -> bool:
    """Tags take turns in time, and share times or start again. A state beside one sensor does not."""
    _, index = tag.spelled(slice(None))
    in_time = index[np.argsort(clock.times, kind="stable")]
    turns, changes = np.count_nonzero(np.diff(in_time)), np.count_nonzero(np.diff(index))
    shared = len(np.unique(clock.times)) <= 0.6 * len(index)
    return tag_named or bool(turns > 2 * changes or (turns > len(index) / 2 and (shared or value_named)))


def by_tag(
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
        Dropped(c.name, "a long table's sensors are its tags") for c in others if c.name != "_measurement"
    ]
    series: list[Series] = []
    timed = np.isfinite(clock.times)
    for name, rows in rows_by_name(tags, None if timed.all() else np.flatnonzero(timed), names.key).items():
        check_width(table.name, len(series) + 1)
        if not name and any(column.filled(rows).any() for column in values):
            raise InputError(f"{table.name}: row {rows[0] + 1:,} of the data has no tag; give every row one")
        if name:
            column = max(values, key=lambda c: c.filled(rows).sum()) if len(values) > 1 else values[0]
            series.append(Series(table, rows, clock, {names.tidy(name): column}, others))
    return series


def rows_by_name(
    columns: list[Column], rows: Ints | None, same: Callable[[str], str] = str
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
