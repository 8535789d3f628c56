"""Times on a wall clock → UTC, through the hour that autumn repeats."""

import functools
import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from kpcamon.history.times.dates import ZONES
from kpcamon.text.wording import listed, moment
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.errors import InputError
from kpcamon_agent.times import zone as named_zone

HOUR = 3600
_OFFSET = r"(?i:(?:utc|gmt) ?[-+]\d\d?(?::?\d\d)?|(?<![a-z])(?:utc|gmt)(?![a-z]))|(?<![\d:])[-+]\d\d:\d\d"
_ZONE = re.compile(rf"{_OFFSET}|\b[A-Z]\w+(?:/[A-Z]\w+)+|\b(?:[A-Z]{{1,2}}[SDE]T|MES?Z)\b")
_ABOUT_ZONE = re.compile(r"(?i)time ?zone|zeitzone|times?(stamps)? (are )?in\b")


def zone_of(where: str, title: str, above: Sequence[Sequence[str]], given: str) -> str:
    """The zone of a column's times: the one in its title, else the `given` one, else one named above it.

    CET, or `(UTC+01:00) Berlin`, yields to a zone that is given, since people write it for summer time too.
    """
    notes = [" ".join(row) for row in above if any(map(_ABOUT_ZONE.search, row[:4]))]
    notes += [cell for row in above for cell in row[:4] if re.fullmatch(rf"[(\[]?(?:{_OFFSET})[)\]]?", cell)]
    for text in [title, *notes] if given == "UTC" else [title]:
        if windows := re.search(r"(?:[A-Z][\w.]* )+Standard Time", text):
            text = _windows_zones().get(windows[0], text) if given == "UTC" else ""
        for name in _ZONE.findall(text.replace("−", "-")):
            if re.fullmatch(_OFFSET, name) and (given == "UTC" or not re.search(r"\d\) \w", text)):
                return re.sub("(?i)utc|gmt| ", "", name) or "UTC"
            if name in _known() and ("/" in name or given == "UTC"):
                return str(name)
            if given == "UTC" and name.lower() in ZONES:
                return f"{ZONES[name.lower()]:+03}:00"
            if given == "UTC" and name.isalpha() and name != text:
                raise InputError(f"{where}: the zone in {text[:80]!r} is not clear; name it with --timezone")
    return given


def offset_of(where: str, title: str, cell: str) -> str:
    """The zone that a cell in a column of offsets gives: `60`, `1`, `+01:00`, `CET` or `Europe/Berlin`."""
    cell = re.sub(r"^([-+]?)(\d\d?):(\d\d)(:00)?$", lambda m: f"{m[1] or '+'}{m[2]:0>2}:{m[3]}", cell)
    if cell.lower() in ZONES:
        return name_of(ZONES[cell.lower()] * HOUR)
    if re.fullmatch(r"[-+]?(0|[1-9]\d*)(\.\d+)?", cell):
        # No zone is over 14 hours from UTC, so the size tells hours, minutes, seconds and ms apart.
        sizes = (float(cell) * unit for unit in (HOUR, 60, 1, 0.001))
        seconds = next((size for size in sizes if abs(size) <= 14 * HOUR), np.nan)
        if seconds % 900 == 0:
            return name_of(seconds)
    elif found := re.search(rf"{_OFFSET}|^[-+]\d\d(\d\d)?$", cell):
        return re.sub("(?i)utc|gmt| ", "", found[0]) or "UTC"
    elif cell in _known() or cell in _windows_zones():
        return _windows_zones().get(cell, cell)
    raise InputError(
        f"{where}: column {title!r} has {cell[:60]!r}, which is no offset from UTC; "
        f"give --ignore {title!r}, and the zone with --timezone"
    )


_known = functools.cache(available_timezones)


def name_of(offset: float) -> str:
    return str(timezone(timedelta(seconds=offset)))


def _windows_zones() -> Mapping[str, str]:
    """By their names in Windows, which offers one zone for each set of rules."""
    from babel.core import get_global

    return get_global("windows_zone_mapping")


def fixed_offset(zone: str) -> float | None:
    """Seconds ahead of UTC, or None if that changes. A zone is spelled as in the agent's config."""
    try:
        offset = named_zone(zone).utcoffset(None)
    except ValueError as error:
        raise InputError(str(error)) from None
    return None if offset is None else offset.total_seconds()


def to_utc(where: str, times: Floats, on_wall: Bools, zone: str) -> Floats:
    """`times` are one series in the order of the file, which is all that tells two autumn hours apart."""
    offset = fixed_offset(zone)
    if not on_wall.any():
        return times
    wall = times if on_wall.all() else times[on_wall]
    if offset is not None:
        _refuse_repeated_hour(where, wall)
        return times - offset * on_wall if offset else times
    micros = pl.Series(np.round(wall * 1e6).astype(np.int64)).cast(pl.Datetime("us"))
    first, second = (
        micros.dt.replace_time_zone(zone, ambiguous=which, non_existent="null").dt.epoch("us").to_numpy()
        / 1e6
        for which in ("earliest", "latest")
    )
    if np.isnan(first).any():
        raise InputError(
            f"{where}: the clocks of {zone} skipped {moment(wall[np.isnan(first)][0])}, so the file was "
            "written in another zone; for winter time all year, give an offset, as in --timezone +01:00"
        )
    _refuse_repeated_hour(where, wall[first == second])
    twice = np.flatnonzero(first != second)[:: -1 if wall[0] > wall[-1] else 1]
    for night in np.split(twice, np.flatnonzero(np.abs(np.diff(wall[twice])) > 7200) + 1):
        steps = np.diff(wall[night], prepend=-np.inf)
        later = np.logical_or.accumulate(steps < 0)
        if not later.any() and np.array_equal(wall[night[::2]], wall[night[1::2]]):
            later = steps == 0  # sorted by the wall clock, so that each time stands twice
        first[night[later]] = second[night[later]]
    times = times.copy()
    times[on_wall] = first
    return times


def _refuse_repeated_hour(where: str, wall: Floats) -> None:
    """Unless the zone given repeats that hour too, the two would be merged and an hour of rows lost."""
    for hour in (hour for hour in _hours_run_twice(wall).tolist() if (hour + 2) % 24 < 6):  # at night
        if zones := _zones_that_repeat(hour):
            raise InputError(
                f"{where}: the hour from {moment(hour * HOUR)} stands twice, as when summer time ends; "
                f"name the zone of the file's times, as in --timezone {listed(zones, 6)}"
            )


def _hours_run_twice(wall: Floats) -> Floats:
    """Hours since 1970 in which an orderly series steps back, or has each time twice unlike elsewhere."""
    rising = wall[::-1] if len(wall) and wall[0] > wall[-1] else wall
    if (rising[1:] > rising[:-1]).all():
        return np.empty(0)
    back = np.flatnonzero(rising[1:] < rising[:-1])
    left, reached = rising[back] // HOUR, rising[back + 1] // HOUR
    stepped = reached[left == reached] if len(back) <= 1 + len(wall) // 100 else np.empty(0)
    times, counts = np.unique(wall, return_counts=True)
    hours, index = np.unique(times // HOUR, return_inverse=True)
    doubled = hours[np.bincount(index, counts > 1) > np.bincount(index) / 2]
    return np.union1d(stepped, doubled) if 2 * len(doubled) < len(hours) else stepped


@functools.lru_cache(1 << 16)
def _zones_that_repeat(hour: float) -> list[str]:
    first = datetime(1970, 1, 1) + timedelta(hours=hour)
    zones = map(ZoneInfo, sorted(_known().intersection(_windows_zones().values())))
    return [
        z.key
        for z in zones
        if first.replace(tzinfo=z, fold=1).timestamp() > first.replace(tzinfo=z).timestamp()
    ]
