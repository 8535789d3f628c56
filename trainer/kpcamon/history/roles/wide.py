"""Wide tables, which have a column for each sensor."""

import re

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import Column, Table
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import flags
from kpcamon.history.times.clock import FOOTER_ROWS, Clock
from kpcamon_agent.core.arrays import Ints

_TOTAL = r"(?i)^(grand )?(totals?|sum|summe|gesamt|average|mean)\b"


def sensor_columns(
    table: Table, free: list[Column], layout: Layout, dropped: list[Dropped]
) -> dict[str, Column]:
    has_header = any(column.named for column in table.columns)
    columns: dict[str, Column] = {}
    for column in free:
        key = names.key(column.name)
        if has_header and not column.named:
            if column.filled().any():
                dropped.append(Dropped(column.name, "it has no name in the header"))
        elif key in ("index", "level_0") and _numbers_rows(column):
            dropped.append(Dropped(column.name, "it numbers the rows"))
        elif (key == "_measurement" and table.find("_time")) or _applied_flag(column, columns, layout):
            continue
        elif (earlier := columns.setdefault(key, column)) is not column and not _same(earlier, column):
            earlier.doubt = "stands twice in the header, with different values; rename one, or --ignore both"
    if layout.quality:
        table.require("--quality", layout.quality)
    return {column.name: column for column in columns.values()}


def _numbers_rows(column: Column) -> bool:
    numbers = column.numbers[:]
    return bool(2 * np.count_nonzero(numbers[1:] == numbers[:-1] + 1) >= len(numbers))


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


def without_footer(table: Table, clock: Clock | None) -> Ints | None:
    """With no times to tell it by, a footer is known by a first word such as Total, or by having no other."""
    first = table.columns[0]
    if clock or first.codes is None:
        return None
    totals = np.flatnonzero(first.words.str.contains(_TOTAL).to_numpy()[first.codes])
    end = totals[0] if len(totals) and totals[0] >= max(table.height - FOOTER_ROWS, 1) else table.height
    others = table.columns[1:]
    while others and end > max(table.height - FOOTER_ROWS, 1) and first.codes[end - 1]:
        if any(column.bursts is not None or column.filled(slice(end - 1, end))[0] for column in others):
            break
        end -= 1
    if end == table.height:
        return None
    table.notes.append(f"a footer was skipped: row {end + 1:,} of the data and after")
    return np.arange(end)
