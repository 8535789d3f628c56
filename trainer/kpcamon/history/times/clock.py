"""Which column is the time, and what time each row has."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import Column, Table
from kpcamon.history.layout import Layout
from kpcamon.history.times import dates
from kpcamon.history.times.dates import DAY
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.errors import InputError

EXCEL_1970 = 25_569
EXCEL_DAYS = (30_000, 60_000)  # 1982 to 2064
LAST_TIME = 1e10  # the year 2286
FOOTER_ROWS = 10
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "seconds": 1, "min": 60, "h": 3600}


class Clock(NamedTuple):
    columns: list[Column]
    times: Floats  # NaN for a row that has none
    on_wall: Bools  # the time named no zone, and is not yet UTC
    meaning: str = ""
    order: str | None = None  # of day and month, where the dates proved it


def kind_of(column: Column) -> str | None:
    """Whether a column mostly holds a "date", a "clock" time or both, a "stamp"."""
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


def find_clocks(table: Table, free: list[Column], kinds: dict[Column, str], layout: Layout) -> list[Clock]:
    """None for a table with no times, one as a rule, and several where each tag has a time column."""
    if not layout.time and len(kinds) > 1 and list(kinds) == free[::2] and len(free) == 2 * len(kinds):
        alike = len({names.key(column.name) for column in kinds}) == 1
        if set(kinds.values()) == {"stamp"} and (
            alike or len(kinds) > 2 or not any(map(is_named_time, kinds))
        ):
            return [_read(table, [column], kinds, layout) for column in kinds]
    chosen = table.require("--time", layout.time) if layout.time else _choose(table, free, kinds)
    if chosen is None:
        return []
    clock = _read(table, _with_partner(chosen, free, kinds), kinds, layout)
    _check_untimed_rows(table, chosen, clock.times)
    return [clock]


def is_named_time(column: Column) -> bool:
    return names.names_time(column.name)


def _choose(table: Table, free: list[Column], kinds: dict[Column, str]) -> Column | None:
    def merit(column: Column) -> tuple[bool, ...]:
        first = column is table.columns[0] and not column.named
        full = kinds.get(column) == "stamp"
        return names.key(column.name) == "_time", is_named_time(column) or first, full, column in kinds

    candidates = [column for column in free if column in kinds or _counts_time(column, column is free[0])]
    if not candidates:
        for column in free:
            if is_named_time(column) and column.codes is not None and column.codes.any():
                word = column.words[int(column.codes[column.codes.astype(bool).argmax()])]
                raise InputError(_no_time(table, column, word))
    return max(candidates, key=merit, default=None)


def _counts_time(column: Column, first: bool) -> bool:
    """Numbers are the time if the name says so, or if they lead the table and rise like an epoch."""
    hinted = (first and not column.named) or re.search("time|date|epoch|^(t|ts|dt)$", names.key(column.name))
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


def _read(table: Table, columns: list[Column], kinds: dict[Column, str], layout: Layout) -> Clock:
    main = columns[0]
    if main not in kinds:
        times, wall, meaning = _from_numbers(table, main, layout)
        offset, order = np.broadcast_to(np.nan if wall else 0.0, times.shape), None
    else:
        day, clock, offset, order = _stamps(table, main, layout)
        times, meaning = day + np.nan_to_num(clock), ""
        if kinds[main] == "clock":
            times, offset, meaning = clock.copy(), np.zeros(len(clock)), "a time of day with no date"
            times[np.isfinite(clock)] = np.unwrap(clock[np.isfinite(clock)], period=DAY)
    for column in columns[1:]:
        if column in kinds:
            _, clock, offset, _ = _stamps(table, column, layout)
        else:
            clock = _from_days(column.numbers[:])
        times = times + clock
    # To the microsecond, so that one time is one number however it was written.
    times = np.round((times - np.nan_to_num(offset)) * 1e6) / 1e6
    times[~(np.abs(times) < LAST_TIME)] = np.nan
    return Clock(columns, times, np.isnan(offset), meaning, order)


def _stamps(table: Table, column: Column, layout: Layout) -> dates.Stamps:
    if column.codes is None:
        times = column.numbers[:]
        offset = np.broadcast_to(0.0 if column.clock == "utc" else np.nan, times.shape)
        return dates.Stamps(times, np.broadcast_to(0.0, times.shape), offset)
    where = f"{table.name}: column {column.name!r}"
    day, clock, offset, order = dates.parse(where, column.words, layout.date_order, layout.timezone != "UTC")
    return dates.Stamps(day[column.codes], clock[column.codes], offset[column.codes], order)


def _from_numbers(table: Table, column: Column, layout: Layout) -> tuple[Floats, bool, str]:
    """Times, whether they are on a wall clock, and how they were read. Their size tells their unit."""
    numbers = column.trusted(table.name)[:]
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return np.full(len(numbers), np.nan), False, ""
    low, high = finite.min(), finite.max()
    unit = next((word for word in re.findall("[a-z]+", names.key(column.name)) if word in _SECONDS_IN), None)
    if any(19_900_101 <= low / scale <= high / scale < 21e6 for scale in (1, 1e4, 1e6)):
        text = pl.Series(numbers, nan_to_null=True).cast(pl.Int64, strict=False).cast(pl.String).fill_null("")
        day, clock, _, _ = dates.parse(table.name, text, None, True)
        if np.isfinite(day).sum() == len(finite):
            return day + np.nan_to_num(clock), True, "digits of year, month and day"
    scale = _epoch_scale(finite)
    if np.median(finite) / scale >= 3e8:
        unit = {1: "s", 1e3: "ms", 1e6: "µs", 1e9: "ns"}[scale]
        return numbers / scale, False, f"{unit} since 1970"
    # Whole numbers of that size could as well count the steps of a shorter period.
    counts_steps = layout.period and layout.period < DAY and not (finite % 1).any()
    if not unit and not counts_steps and EXCEL_DAYS[0] <= low <= high < EXCEL_DAYS[1]:
        return _from_days(numbers - EXCEL_1970), True, "Excel's count of days"
    seconds = _SECONDS_IN[unit] if unit else _seconds_in_count(finite, layout.period)
    return numbers * seconds, False, f"a count in which 1 is {seconds:g} s"


def _seconds_in_count(counts: Floats, period: float | None) -> float:
    """A regular count moves by one period a step, and any other counts seconds.

    A replay's period is the model's, so it must give back the times from which that period was found.
    """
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


def _check_untimed_rows(table: Table, column: Column, times: Floats) -> None:
    """A footer has no time, and nor has a last line that was cut short. Anywhere else, data would be lost."""
    timed = np.flatnonzero(np.isfinite(times))
    lost = np.flatnonzero(np.isnan(times[: timed[-1] if len(timed) else None]))
    footer = table.height - len(timed) - len(lost)
    if footer > FOOTER_ROWS + table.height // 100:
        lost = np.flatnonzero(np.isnan(times))
    if len(lost):
        texts, _ = column.spelled(lost)
        misspelt = [text for text in texts if text[:1].isdigit()]
        if misspelt or not len(timed) or len(lost) > FOOTER_ROWS + table.height // 100:
            raise InputError(_no_time(table, column, (misspelt or texts)[0]))
    if len(timed) < table.height:
        table.notes.append(f"rows with no time, such as totals, were skipped: {table.height - len(timed):,}")


def _no_time(table: Table, column: Column, text: str) -> str:
    found = f"{text[:60]!r}, which is no time" if text else "empty cells"
    return (
        f"{table.name}: column {column.name!r} has {found}; write times like 2026-01-31 23:59:00, "
        "or name another column with --time"
    )
