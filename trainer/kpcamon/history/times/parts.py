"""Columns that hold a part of the time, such as its year, its hour or its offset from UTC."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from kpcamon.history import names
from kpcamon.history.cells.table import Column
from kpcamon.history.times.dates import DAY
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.errors import InputError

_TOTAL_ROWS = 5
_PREFIX = re.compile(r"^#|^(ts|dt|date|time|timestamp|utc|local|obs|sample)[ _.]")
IN_ORDER = "year", "month", "day", "hour", "minute", "second"
# Each part's names, and its greatest value.
_PARTS = {
    "year": ("year|yyyy|yy|yr|jahr|année|año|ano|anno|jaar|rok|год|年", 2200),
    "month": ("month|monat|mois|mes|mês|mese|maand|месяц|月", 12),
    "day": ("day|dd|day.?of.?month|tag|jour|día|dia|giorno|dag|день|日", 31),
    "day of the year": ("doy|day.?of.?year|julian.?day|jday", 366),
    "hour": ("hour|hh|hour.?ending|hour.?minute|hhmm(ss)?|time|stunde|heure|hora|ora|uur|час|時|时", 240_000),
    "minute": ("minute|minuto|minuut|минута|分", 59),
    "second": ("second|sekunde|seconde|segundo|секунда|秒", 61),
    "millisecond": ("millitm|millis|millisec(ond)?s?|msecs?", 999),
    "calendar": ("week|weekday|day.?of.?week|dow|dst", 53),
}
# `min` may be a minimum and `hr` the humidity, so these are parts only straight after the part before.
_SHORT_NAMES = {
    "year": ("month", "mm|mo|mon|m"),
    "month": ("day", "dy|d"),
    "day": ("hour", "hr|h|hours"),
    "day of the year": ("hour", "hr|h|hours"),
    "hour": ("minute", "min|mm|mi|mn|m|minutes"),
    "minute": ("second", "sec|ss|s|seconds"),
    "second": ("millisecond", "ms"),
    "time": ("millisecond", "ms"),
}
# The seconds in each part of a time of day, and in the part above it.
_SECONDS = {"hour": (3600, DAY), "minute": (60, 3600), "second": (1, 60), "millisecond": (0.001, 1)}


def named_parts(columns: Sequence[Column]) -> dict[str, Column]:
    """The columns that have the name of a part, and numbers that fit it."""
    parts: dict[str, Column] = {}
    titles = [_PREFIX.sub("", names.stem(column.name)) for column in columns]
    if {"y", "m", "d"} <= set(titles):
        titles = [{"y": "year", "m": "month", "d": "day"}.get(title, title) for title in titles]
    has_month = any(re.fullmatch(_PARTS["month"][0], title) for title in titles)
    before = ""
    for column, title in zip(columns, titles, strict=True):
        fitting = [part for part, (pattern, _) in _PARTS.items() if re.fullmatch(pattern, title)]
        if before in _SHORT_NAMES and re.fullmatch(_SHORT_NAMES[before][1], title):
            fitting.append(_SHORT_NAMES[before][0])
        if title in ("day", "tag") and not has_month:  # and `tag` is a day only in German
            fitting = ["day of the year"] if title == "day" else []
        before = next((part for part in fitting if part not in parts and _fits(column, part)), "")
        if before:
            parts[before] = column
        elif _all_words_match(column, r"(?i)[ap]\.?m\.?"):
            parts["half"] = column
        elif names.names_time(column.name):
            before = "time"
    return parts


def holds_offsets(column: Column) -> bool:
    return names.names_offset(column.name) or _all_words_match(column, r"(UTC|GMT)?[-+]\d\d:\d\d")


def _all_words_match(column: Column, pattern: str) -> bool:
    return 1 < len(column.words) < 1000 and column.words[1:].str.contains(f"^(?:{pattern})$").all()


def _fits(column: Column, part: str) -> bool:
    numbers = column.numbers[:]
    numbers = numbers[np.isfinite(numbers)]
    if not len(numbers) or not column.mostly_numbers():
        return part == "month" and column.codes is not None
    fitting = (numbers >= 0) & (numbers <= _PARTS[part][1])
    if part not in ("second", "millisecond"):
        fitting &= numbers % 1 == 0
    if part == "hour":
        fitting &= numbers % 100 < 60  # unlike a count of running hours
    before_footer = fitting[: max(len(fitting) - _TOTAL_ROWS, (len(fitting) + 1) // 2)]
    return bool(before_footer.all())


def date_from(where: str, parts: dict[str, Column]) -> Column | None:
    """The date of each row, if the parts hold one."""
    month = "%m" if "month" in parts and parts["month"].mostly_numbers() else "%B"
    for wanted, form in (("year", "month", "day"), f"{month} %d"), (("year", "day of the year"), "%j"):
        if parts.keys() >= set(wanted):
            year = "%Y" if np.nanmedian(parts["year"].numbers[:]) > 99 else "%y"
            return formatted(where, [parts[part] for part in wanted], f"{year} {form}")
    return None


def with_time_of_day(times: Floats, parts: dict[str, Column]) -> tuple[Floats, list[Column]]:
    """The times with each part added that is finer than they are, and the columns of those parts."""
    used = []
    for part, (seconds, above) in _SECONDS.items():
        if part in parts and not np.nan_to_num(times % above).any():
            used.append(parts[part])
            numbers = parts[part].numbers[:]
            greatest = np.nanmax(numbers, where=np.isfinite(times), initial=0)
            if part == "hour" and greatest > 24:  # 0930, or 093000
                digits = numbers if greatest > 2400 else numbers * 100
                times = times + digits // 10_000 * 3600 + digits // 100 % 100 * 60 + digits % 100
            else:
                times = times + seconds * (np.nan_to_num(numbers) if part == "millisecond" else numbers)
    if "half" in parts and not (times % DAY >= DAY / 2 + 3600).any():
        used.append(parts["half"])
        afternoon = parts["half"].texts().str.contains("^[pP]").to_numpy()
        times = times - times % DAY + times % (DAY / 2) + afternoon * DAY / 2
    return times, used


def formatted(where: str, columns: Sequence[Column], form: str) -> Column:
    """The columns' cells, joined by blanks and read by a format of `strptime`'s."""
    cells = [column.texts().alias(str(i)) for i, column in enumerate(columns)]
    text = pl.DataFrame(cells).select(pl.concat_str(pl.all(), separator=" ")).to_series()
    # polars has its own code for a fraction, and takes no hour without a minute.
    padding = ("|0", "|%M") if re.search("%-?[HI]", form) and "M" not in form else ("", "")
    try:
        times = (text + padding[0]).str.to_datetime(form.replace(".%f", "%.f") + padding[1], strict=False)
    except pl.exceptions.PolarsError:
        times = text.clear(len(text))
    if times.null_count() == len(times):
        raise InputError(
            f"{where}: {text[len(text) // 2][:60]!r} in {names.listing(c.name for c in columns)} does not "
            f"fit the format {form!r}; give --time and a --time-format such as '%d.%m.%Y %H:%M:%S'"
        )
    seconds = times.dt.epoch("us").to_numpy() / 1e6
    misfits = (times.is_null() & (text.str.strip_chars() != "")).to_numpy()  # kept for the message
    codes = np.cumsum(misfits) * misfits
    words = pl.concat([pl.Series([""]), text.filter(misfits).alias("")])
    absolute = re.search("%[:#]*[zs+]", form)
    return Column(columns[0].name, seconds, codes, words, clock="utc" if absolute else "wall")
