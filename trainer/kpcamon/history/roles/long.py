"""Long tables, which have a row for each reading: tag, time, value and perhaps quality."""

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles import flags
from kpcamon.history.roles.series import Series, rows_by_name
from kpcamon.history.text.header import is_number
from kpcamon.history.times.clock import Clock
from kpcamon_agent.core.units import is_unit
from kpcamon_agent.errors import InputError

TAG_NAMES = (
    *("_field", "tag", "tagname", "tag name", "tag_name", "tagpath", "tag path", "tagid", "tag_id", "sensor"),
    *("sensor_name", "sensor_id", "variable", "varname", "signal", "point", "pointname", "metric", "channel"),
    *("tagindex", "entity_id", "parameter", "field", "item", "name", "path"),
)
VALUE_NAMES = ("_value", "value", "val", "reading", "varvalue", "wert", "valeur", "valor", "数值")
_FIRST_ROWS = 2000
TYPED_VALUE_NAMES = ("floatvalue", "intvalue", "stringvalue")  # Ignition's


def find_columns(
    table: CellTable, free: list[Column], clock: Clock | None, layout: Layout
) -> tuple[list[Column], list[Column]]:
    """The tag and value columns, known by their names or else by their shape. Neither, in a wide table."""
    rest = CellTable(table.name, table.height, free)
    tags = [table.require("--tag", name) for name in layout.tag]
    tags = tags or [column for column in [rest.find(*TAG_NAMES)] if column]
    value = table.require("--value", layout.value) if layout.value else rest.find(*VALUE_NAMES)
    values = [value] if value else [column for name in TYPED_VALUE_NAMES if (column := rest.find(name))]
    if tags and values:
        return tags, values
    plain = [c for c in free if c not in (*tags, *values) and c.name != layout.quality]
    plain = [c for c in plain if not names.names_flag(c.name) and not c.name.lower().startswith("unit")]
    plain = [c for c in plain if c.named or c.filled().any()]
    if clock and len(plain) <= 12:
        asked = bool(layout.tag or layout.value)
        timed = np.isfinite(clock.times)
        numbers = [column for column in plain if column.mostly_numbers()]
        numbers = [column for column in numbers if not column.numbers_rows()] or numbers
        readings = values or numbers or plain[-1:]
        words = [c for c in plain if c not in readings and c.codes is not None and c.codes[timed].all()]
        words.sort(key=lambda column: (-column.words.n_unique(), is_unit(column.words[-1])))
        alone = len(plain) + bool(tags) + bool(values) == 2
        for tag in tags or words or (plain[:1] if asked and alone else []):
            named = alone and bool(tags) and tag.codes is not None
            if (values or len(readings) == 1) and (asked or named or _takes_turns(tag, clock)):
                return tags or [tag], readings
        if not asked:
            suspects = [c for c in (*tags, *plain) if names.key(c.name) != names.key(layout.phase or "")]
            _refuse_cycles(table, suspects, readings)
    if layout.tag or layout.value:
        raise InputError(f"{table.name}: name the columns of a long file with both --tag and --value")
    return [], []


def _takes_turns(tag: Column, clock: Clock) -> bool:
    """Tags take turns in time, even if the file lists one after another. A machine's state lasts."""
    texts, index = tag.spelled(slice(None))
    in_time = index[np.argsort(clock.times, kind="stable")]
    turns = np.count_nonzero(np.diff(in_time))
    changes = np.count_nonzero(np.diff(index))
    cycles = turns > len(index) / 2 >= len(texts)
    return tag.codes is not None and bool(turns > 2 * changes or cycles)


def _refuse_cycles(table: CellTable, suspects: list[Column], readings: list[Column]) -> None:
    """Words or whole numbers that go round and round name series, if the readings go round with them."""
    rows = slice(min(table.height, _FIRST_ROWS))
    for tag in (column for column in suspects if not (column.numbers[rows] % 1 > 0).any()):
        texts, index = tag.spelled(rows)
        cycle = len(texts)
        if not 1 < cycle <= len(index) / 10 or np.mean(index[cycle:] == index[:-cycle]) < 0.8:
            continue
        for column in readings if np.mean(index[1:] != index[:-1]) > 0.8 else ():
            numbers = np.nan_to_num(column.numbers[rows], posinf=0)
            blended, apart = (np.median(np.abs(numbers[lag:] - numbers[:-lag])) for lag in (1, cycle))
            if blended > 3 * apart > 0:
                raise InputError(
                    f"{table.name}: column {tag.name!r} ({names.listing(texts, 3)}) separates several "
                    f"series; give --tag {tag.name!r} --value {column.name!r} if it names sensors, or --run "
                    f"{tag.name!r} if it names machines, or --phase {tag.name!r} if it names a cycle's steps"
                )


def by_tag(
    table: CellTable,
    clock: Clock,
    tags: list[Column],
    values: list[Column],
    others: list[Column],
    quality: str | None,
    dropped: list[Dropped],
) -> list[Series]:
    titles = [column.name for column in tags]
    table.notes.append(f"a long table: {names.listing(titles)} names the sensor of each row")
    others = [column for column in others if column.named]
    values = flags.apply_all(table.name, values, others, quality)
    dropped += [
        Dropped(c.name, "a long table's sensors are its tags") for c in others if c.name != "_measurement"
    ]
    timed = np.isfinite(clock.times)
    groups = rows_by_name(tags, None if timed.all() else np.flatnonzero(timed), names.key)
    names.check_width(table.name, len(groups))
    if "" in groups and any(column.filled(groups[""]).any() for column in values):
        raise InputError(
            f"{table.name}: row {groups[''][0] + 1:,} of the data has no tag; give every row one"
        )
    series = []
    legend = _legend(table, set(groups))
    for name, rows in groups.items():
        column = max(values, key=lambda c: c.filled(rows).sum()) if len(values) > 1 else values[0]
        if name:
            series.append(Series(table, rows, {names.tidy(legend.get(name, name)): column}, others, titles))
    return series


def _legend(table: CellTable, tags: set[str]) -> dict[str, str]:
    """Tags that are numbers, by the names that a list above the header gives them."""
    for place in range(4) if all(map(is_number, tags)) else ():
        rows = [row for row in table.above if len(row) > place and row[place] in tags]
        legend = {row[place]: cell for row in rows for cell in reversed(row) if cell and not is_number(cell)}
        if len(rows) == len(tags) == len(set(legend.values())):
            return legend
    return {}
