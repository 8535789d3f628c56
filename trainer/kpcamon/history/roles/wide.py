"""Wide tables, which have a column for each sensor."""

import itertools
import re

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import flags
from kpcamon.history.times.clock import FOOTER_ROWS
from kpcamon_agent.core.arrays import Ints

_TOTAL = r"(?i)^(grand )?(totals?|sum|summe|gesamt|average|mean)\b"
_ROW_NUMBER = re.compile(r"index|level_0|#|n[or°]\.?|id|row|record|number|scan")


def sensor_columns(
    table: CellTable, free: list[Column], quality: str | None, dropped: list[Dropped]
) -> dict[str, Column]:
    has_header = any(column.named for column in table.columns)
    kept = []
    for column in free:
        if has_header and not column.named:
            if column.filled().any():
                dropped.append(Dropped(column.name, "it has no name in the header"))
        elif _ROW_NUMBER.fullmatch(names.key(column.name)) and column.numbers_rows():
            dropped.append(Dropped(column.name, "it numbers the rows"))
        elif column.name != "_measurement" or not table.find("_time"):
            kept.append(column)
    values = [column for column in kept if names.names_value(column.name)]
    beside = [column for column in kept if column not in values]
    if values and all(names.names_flag(c.name) or not c.mostly_numbers() for c in beside):
        values = flags.apply_all(table.name, values, beside, quality)
        kept = [*beside, *values]
    else:
        kept = _under_flags(table.name, kept, quality)
    columns: dict[str, Column] = {}
    for column in kept:
        earlier = columns.setdefault(names.key(column.name), column)
        if earlier is not column and not _same(earlier, column):
            earlier.doubt = "stands twice in the header, with different values; give each a name of its own"
    return {column.name: column for column in columns.values()}


def _under_flags(where: str, columns: list[Column], given: str | None) -> list[Column]:
    """`Flow Quality` speaks of `Flow`, and a bare `Quality` of the columns since the one before it.

    But `Quality` may be that of the product and `Status` that of the machine, and those are sensors.
    """
    named = {c: flag for c in columns if (flag := names.names_flag(c.name))}
    named |= {c: ("", True) for c in columns if c.name == given and c not in named}
    read = {c: cells for c in named if (cells := flags.Flags(c)).few or c.name == given}
    kept = {column: column for column in columns}
    start = 0
    stems = {names.stem(c.name): c for c in columns if c not in read} if read else {}
    numeric = (c for c in stems.values() if c.mostly_numbers() and c.filled().any())
    one_each = len([*itertools.islice(numeric, len(read) + 1)]) <= len(read)
    for column, cells in read.items():
        (stem, sure) = named[column]
        place = columns.index(column)
        owners = [c for c in columns[start:place] or columns[place:] if c not in read]
        if stem in stems:
            owners = [stems[stem]]
        elif stem:
            owners = [c for c in owners[-1:] if column.name == given or names.key(c.name).startswith(stem)]
        own = stem in stems or (one_each and not stem)
        usual = cells.shares.max() >= 0.8
        switch = set(cells.texts) <= {"0", "1", "true", "false"} and not (one_each and len(read) > 1)
        if sure:
            used = cells.good or (own and usual) or (len(cells.texts) == 1 and not stem)
            doubted = len(cells.texts) < 5 and ((own and len(columns) > 2) or (usual and not stem))
        else:
            used = own and not switch and (cells.good or (cells.coded and usual))
            doubted = not stem and usual and cells.coded and not cells.codes and len(cells.texts) > 1
        if owners and (used or column.name == given or (cells.unmistakable and (sure or own or not stem))):
            bad = cells.bad_rows(where, owners[-1])
            kept |= {owner: flags.spoil(kept[owner], bad) for owner in owners}
            del kept[column]
            start = place + 1
        elif owners and doubted:
            raise cells.unclear(where)
    return list(kept.values())


def _same(one: Column, other: Column) -> bool:
    (texts, index), (other_texts, other_index) = one.spelled(slice(None)), other.spelled(slice(None))
    return texts == other_texts and np.array_equal(index, other_index)


def without_footer(table: CellTable) -> Ints | None:
    """With no times to tell it by, a footer is known by a first word such as Total, or by having no other."""
    first, *others = table.columns
    if first.codes is None:
        return None
    totals = np.flatnonzero(first.words.str.contains(_TOTAL).to_numpy()[first.codes])
    end = totals[0] if len(totals) and totals[0] >= max(table.height - FOOTER_ROWS, 1) else table.height
    while others and end > max(table.height - FOOTER_ROWS, 1) and first.codes[end - 1]:
        if any(column.bursts is not None or column.filled(slice(end - 1, end))[0] for column in others):
            break
        end -= 1
    if end == table.height:
        return None
    table.notes.append(f"a footer was skipped: row {end + 1:,} of the data and after")
    return np.arange(end)
