"""Which column is the time, and what time each row has."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.times import dates, parts, zones
from kpcamon.history.times.dates import DAY
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.errors import InputError

EXCEL_1970 = 25_569
EXCEL_DAYS = (30_000, 60_000)  # 1982 to 2064
LAST_TIME = 1e10  # the year 2286
FOOTER_ROWS = 10
_REMEDY = "name the time's columns with --time, and say how it is written with --time-format"
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600}


class Clock(NamedTuple):
    columns: list[Column]
    times: Floats  # NaN for a row that has none
    on_wall: Bools  # the time named no zone, and is not yet UTC
    meaning: str = ""
    order: str | None = None  # of day and month, where the dates proved it
    zone: str = "UTC"  # of the times that are `on_wall` or, if none is, the one that the latest names
    unit: float | None = None  # seconds for each 1, where the numbers alone do not say it


def kind_of(column: Column) -> str | None:
    """Whether a column mostly holds a "date", a "clock" time or both, a "stamp"."""
    if column.clock == "day":
        return "clock"
    if column.clock:
        return "stamp" if (column.numbers[:100_000] % DAY > 0).any() else "date"
    if column.codes is None or np.count_nonzero(column.codes) < np.isfinite(column.numbers[:]).sum():
        return None
    codes = column.codes[column.codes > 0]
    sample = column.words.gather(codes[:: len(codes) // 50 + 1]).str.head(80)
    if not sample.str.contains(r"\d.*\d").any():
        return None
    dated, clocked = dates.share_of_stamps(sample)
    if max(dated, clocked) < 0.5:
        return None
    if dated < 0.5 or sample.str.starts_with("1899-12-3").any():  # Excel's date for a time of day
        return "clock"
    return "stamp" if clocked and not sample.str.contains(r" 00:00:00$").all() else "date"


def find_clock(
    table: CellTable, free: list[Column], kinds: dict[Column, str], layout: Layout
) -> Clock | None:
    """Of the columns that could be the time, the likeliest one that has any. `kinds` are by `kind_of`."""
    given = _given(table, free, layout)
    pieces = parts.named_parts(given if len(given) > 1 else free)
    numbers = [column for column in given if column not in kinds]
    if len(given) > 1 and len(pieces) < len(numbers):  # their names do not say which part each is
        pieces = dict(zip(parts.IN_ORDER[0 if numbers == given else 3 :], numbers, strict=False))
    if layout.time_format:
        given = given or [column for column in free if is_named_time(column)] or _odd_times(free) or free[:1]
        written = parts.formatted(table.name, given, layout.time_format)
        clocks = iter([read_clock(table, [written], layout)._replace(columns=given)])
    else:
        candidates = _candidates(table, given, free, kinds, pieces)
        clocks = (read_clock(table, columns, layout, pieces) for columns in candidates)
    if (clock := next(clocks, None)) is None:
        return None
    if not np.isfinite(clock.times).any():
        clock = next((other for other in clocks if np.isfinite(other.times).any()), clock)
    _check_untimed_rows(table, clock, free)
    if unused := [column.name for column in given if column not in clock.columns]:
        raise InputError(f"{table.name}: it is not clear how {unused[0]!r} is part of the time; {_REMEDY}")
    return _with_offsets(table, clock, free)


def _given(table: CellTable, free: list[Column], layout: Layout) -> list[Column]:
    """The columns of --time, which may be repeated or list several with commas."""
    own = CellTable(table.name, table.height, free)
    titles = layout.time_columns
    if len(titles) == 1 and not table.find(titles[0]):
        titles = titles[0].split(",")
    return [own.find(title) or table.require("--time", title) for title in titles]


def _candidates(
    table: CellTable,
    given: list[Column],
    free: list[Column],
    kinds: dict[Column, str],
    pieces: dict[str, Column],
) -> Iterator[list[Column]]:
    """Each column that could be the time, with its time of day if that has a column too. Best first."""

    def merit(column: Column) -> tuple[bool, ...]:
        named = is_named_time(column) or (column is table.columns[0] and not column.named)
        return names.key(column.name) == "_time", named, kinds.get(column) == "stamp", column in kinds

    found = given or [column for column in free if column in kinds or _counts_time(column, column is free[0])]
    found = found or _odd_times(free)
    times_of_day = [column for column in free if kinds.get(column) == "clock"]
    wholes = [column for column in found if column not in (*times_of_day, *pieces.values())]
    dated = [c for c in wholes if c in kinds or c in given or (c.numbers[:] > EXCEL_DAYS[0]).any()]
    if not dated and (date := parts.date_from(table.name, pieces)):
        yield [date, *times_of_day[:1]]
    elif not wholes and not times_of_day and {"hour", "minute"} <= pieces.keys():
        yield [Column(pieces["hour"].name, np.zeros(table.height), clock="day")]
    for column in sorted(found, key=merit, reverse=True):
        yield _with_partner(column, given if len(given) > 1 else free, kinds)


def _odd_times(free: list[Column]) -> list[Column]:
    """Text that is the time by its name, or by a time of day in cells that hardly repeat."""
    texts = [column for column in free if column.codes is not None]
    varied = [column for column in texts if 2 * len(column.words) > len(column.filled()) > FOOTER_ROWS]
    clocked = [column for column in varied if column.words[1:50].str.contains(r"^\S{0,20}.?\d\d:\d\d").all()]
    return [column for column in texts if is_named_time(column)] or clocked[:1]


def is_named_time(column: Column) -> bool:
    return names.names_time(column.name)


def _counts_time(column: Column, first: bool) -> bool:
    """Numbers are the time if the name says so, or if they lead the table and rise like an epoch."""
    hinted = (first and not column.named) or re.search(
        "time|date|epoch|^(t|ts|dt|clock)$", names.key(column.name)
    )
    if column.bursts is not None or not (hinted or is_named_time(column)):
        return False
    numbers = column.numbers[:]
    finite = numbers[np.isfinite(numbers)]
    if 2 * len(finite) <= len(numbers):
        return False
    if is_named_time(column):
        return True
    steps = np.diff(finite)
    one_way = max((steps >= 0).sum(), (steps <= 0).sum()) >= 0.95 * len(steps)
    epoch = 1e9 <= finite.min() / _epoch_scale(finite) < 4e9
    return bool(one_way and steps.any() and (epoch or (first and column.name == "t")))


def _with_partner(chosen: Column, free: list[Column], kinds: dict[Column, str]) -> list[Column]:
    """A date and a time of day in two columns are one time."""

    def kind(column: Column) -> str | None:
        if column in kinds or not is_named_time(column):
            return kinds.get(column)
        numbers = column.numbers[:]
        numbers = numbers[np.isfinite(numbers)]
        if len(numbers) and numbers.min() >= 0 and numbers.max() < 1:  # Excel's fraction of a day
            return "clock"
        return "date" if len(numbers) and numbers.min() > EXCEL_DAYS[0] and not (numbers % 1).any() else None

    wanted = {"date": "clock", "clock": "date"}.get(kind(chosen) or "")
    place = free.index(chosen) if chosen in free else 0
    near = [column for i, column in enumerate(free) if abs(i - place) <= 1 or is_named_time(column)]
    partner = next((column for column in near if wanted and kind(column) == wanted), None)
    if partner is None:
        return [chosen]
    return [chosen, partner] if wanted == "clock" else [partner, chosen]


def read_clock(
    table: CellTable, columns: list[Column], layout: Layout, pieces: dict[str, Column] | None = None
) -> Clock:
    """From a column, then perhaps one with its time of day, and any `pieces` that make the time finer."""
    main = columns[0]
    kind = kind_of(columns[0])
    zone = zones.zone_of(table.name, " ".join(c.name for c in columns), table.above, layout.timezone)
    has_repeats = kind in ("date", "stamp") and not main.clock and 2 * len(main.words) < table.height
    if has_repeats and len(columns) == 1 and not pieces:
        return _spread(table, main, layout)
    order = unit = None
    if kind is None:
        times, wall, meaning, unit = _from_numbers(table, main, layout)
        offset = np.broadcast_to(np.nan if wall else 0.0, times.shape)
    else:
        day, clock, offset, order = _stamps(table, main, layout, zone)
        times = day + np.nan_to_num(clock)
        meaning = ""
    if kind == "clock":
        times = clock.copy()
        offset = np.zeros(len(clock))
        meaning = "a time of day with no date"
    for column in columns[1:2]:
        if kind_of(column):
            _, clock, offset, _ = _stamps(table, column, layout, zone)
        else:
            clock = _from_days(column.numbers[:])
        times = times + clock
    pieces = {part: column for part, column in (pieces or {}).items() if column not in columns}
    if main not in table.columns:  # it was made from the pieces
        columns = [*pieces.values(), *columns[1:]]
    if unit in (None, DAY):
        times, finer = parts.with_time_of_day(times, pieces)
        columns = list(dict.fromkeys([*columns, *finer]))
    if kind == "clock":
        times[np.isfinite(times)] = np.unwrap(times[np.isfinite(times)], period=DAY)
    # To the microsecond, so that one time is one number however it was written.
    times = np.round((times - np.nan_to_num(offset)) * 1e6) / 1e6
    times[~(np.abs(times) < LAST_TIME)] = np.nan
    if zone == "UTC" and np.isfinite(times).any() and not np.isnan(offset[np.isfinite(times)]).any():
        zone = main.zone or zones.name_of(offset[np.nanargmax(times)])
    return Clock(columns, times, np.isnan(offset), meaning, order, zone, unit)


def _spread(table: CellTable, column: Column, layout: Layout) -> Clock:
    """A long table has each time in many rows. It is read once, and then copied to them."""
    height = len(column.words)
    once = replace(column, numbers=np.full(height, np.nan), codes=np.arange(height))
    clock = read_clock(replace(table, height=height, columns=[once]), [once], layout)
    rows = column.codes
    return clock._replace(columns=[column], times=clock.times[rows], on_wall=clock.on_wall[rows])


def _with_offsets(table: CellTable, clock: Clock, free: list[Column]) -> Clock:
    """Local times, less the offset from UTC that another column gives for each row."""
    column = next((c for c in free if parts.holds_offsets(c) and c.filled().any()), None)
    local = clock.on_wall & np.isfinite(clock.times)
    if not column or not local.any() or re.search("utc|gmt", names.key(clock.columns[0].name)):
        return clock
    cells, index = column.spelled(np.flatnonzero(local))
    stated = [zones.offset_of(table.name, column.name, cell) for cell in cells]
    times = clock.times.copy()
    for number, zone in enumerate(stated if len(stated) > 1 else ()):
        rows = np.flatnonzero(local)[index == number]
        times[rows] = zones.to_utc(table.name, times[rows], local[rows], zone)
    on_wall = clock.on_wall & (len(stated) == 1)
    return clock._replace(
        columns=[*clock.columns, column], times=times, on_wall=on_wall, zone=stated[index[-1]]
    )


def _stamps(table: CellTable, column: Column, layout: Layout, zone: str) -> dates.Stamps:
    if column.clock:
        times = column.numbers[:]
        offset = np.broadcast_to(0.0 if column.clock == "utc" else np.nan, times.shape)
        return dates.Stamps(times - times % DAY, times % DAY, offset)
    assert column.codes is not None
    where = f"{table.name}: column {column.name!r}"
    day, clock, offset, order = dates.parse(where, column.words, layout.date_order, zone != "UTC")
    return dates.Stamps(day[column.codes], clock[column.codes], offset[column.codes], order)


def _from_numbers(table: CellTable, column: Column, layout: Layout) -> tuple[Floats, bool, str, float | None]:
    """Times, whether they are on a wall clock, how they were read, and the unit if a model should keep it."""
    numbers = column.trusted(table.name)[:]
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return np.full(len(numbers), np.nan), False, "", None
    low = finite.min()
    high = finite.max()
    scale = _epoch_scale(finite)
    words = re.findall("[a-z]+", names.key(column.name))
    unit = next((_SECONDS_IN[word] for word in words if word in _SECONDS_IN), layout.time_unit)
    in_excel = EXCEL_DAYS[0] <= low <= high < EXCEL_DAYS[1]
    if not _counts_in(unit, finite, layout.period):
        if any(19_900_101 <= low / size <= high / size < 21e6 for size in (1, 1e4, 1e6)):
            text = pl.Series(numbers, nan_to_null=True).cast(pl.Int64, strict=False).cast(pl.String)
            day, clock, _, _ = dates.parse(table.name, text.fill_null(""), None, True)
            if np.isfinite(day).sum() == len(finite):
                return day + np.nan_to_num(clock), True, "digits of year, month and day", None
        if np.median(finite) / scale >= (1e9 if unit else 3e8):
            name = {1: "s", 1e3: "ms", 1e6: "µs", 1e9: "ns"}[scale]
            return numbers / scale, False, f"{name} since 1970", None
    # Whole numbers of that size could as well count the steps of a shorter period.
    counts_steps = layout.period and layout.period < DAY and not (finite % 1).any()
    if in_excel and (unit == DAY if unit else not counts_steps):
        return _from_days(numbers - EXCEL_1970), True, "Excel's count of days", DAY
    unit = unit or _seconds_in_count(finite, layout.period)
    return numbers * unit, False, f"a count in which 1 is {unit:g} s", unit


def _counts_in(unit: float | None, numbers: Floats, period: float | None) -> bool:
    """A count in a known unit stays one when it grows to the size of a date, if its steps bear that out."""
    if not unit or not period or len(steps := np.diff(np.unique(numbers))) < 1:
        return False
    as_count, as_epoch = np.abs(
        np.log(np.median(steps) / period * np.array([unit, 1 / _epoch_scale(numbers)]))
    )
    return bool(as_count < as_epoch - 1)


def _seconds_in_count(counts: Floats, period: float | None) -> float:
    """A regular count moves by one period a step, and any other counts seconds."""
    if not period:
        return 1.0
    steps, often = np.unique(np.diff(np.unique(counts)).round(6), return_counts=True)
    if not len(steps) or 2 * often.max() <= often.sum():
        return 1.0
    return float(period / (steps[often.argmax()] or period))


def _epoch_scale(numbers: Floats) -> float:
    middle = np.median(numbers)
    return next((scale for scale in (1e9, 1e6, 1e3) if middle >= 1e8 * scale), 1.0)


def _from_days(days: Floats) -> Floats:
    """Days are saved to a few places, which leaves whole seconds a little off."""
    seconds = np.where(np.abs(days) < LAST_TIME, days, np.nan) * DAY
    steps = np.diff(np.unique(seconds[np.isfinite(seconds)]))
    whole = not (np.abs(seconds - np.round(seconds)) >= 0.05).any() or (steps > 5).all()
    return np.round(seconds, 0 if whole else 3)


def _check_untimed_rows(table: CellTable, clock: Clock, beside: list[Column]) -> None:
    """A footer has no time, and nor has a last line that was cut short. Anywhere else, data would be lost."""
    column = clock.columns[0]
    timed = np.isfinite(clock.times)
    lost = np.flatnonzero(~timed)
    if len(lost) and timed.any():
        numbers = [np.isfinite(c.numbers[lost]) for c in beside if c not in clock.columns]
        lost = lost[np.any(numbers, axis=0)] if numbers else lost
    if len(lost):
        end = np.flatnonzero(timed).max(initial=-1)
        many = max(np.sum(lost < end), np.sum(lost > end)) > FOOTER_ROWS + table.height // 100 or end < 0
        suspects = lost if many else lost[lost < end]
        texts = column.spelled(suspects)[0] if len(suspects) else []
        if (misspelt := [text for text in texts if text[:1].isdigit()]) or many:
            raise _no_time(table, column, (misspelt or texts)[0])
        table.notes.append(f"rows with no time, such as totals, were skipped: {len(lost):,}")


def _no_time(table: CellTable, column: Column, text: str) -> InputError:
    found = f"{text[:60]!r}, which is no time" if text else "empty cells"
    return InputError(f"{table.name}: column {column.name!r} has {found}; {_REMEDY}")
