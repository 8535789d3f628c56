"""A payload's time as seconds since 1970 UTC."""

import math
import re
from datetime import UTC, datetime, tzinfo

# In seconds this is the year 5138 and in milliseconds 1973, so a time's size tells its unit.
LATEST = 1e11
_EPOCH = datetime(1970, 1, 1)


def zone(name: str) -> tzinfo:
    """`UTC`, an offset such as `+01:00`, or a name such as `Europe/Berlin`."""
    if name.upper() in ("UTC", "Z"):
        return UTC
    from zoneinfo import ZoneInfo

    try:
        if offset := re.fullmatch(r"(?:UTC)?([+-])(\d\d?)(?::?(\d\d))?", name):
            sign, hours, minutes = offset.groups("00")
            return datetime.strptime(f"{sign}{hours:0>2}{minutes}", "%z").tzinfo or UTC
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown timezone {name!r}: write it like Europe/Berlin, +01:00 or UTC") from None


def read_time(raw: object, local: tzinfo, now: float) -> float | None:
    """An epoch in s, ms, µs or ns, or ISO 8601 text. None for no time, and NaN for an unreadable one."""
    try:
        if type(raw) is str and len(raw) <= 64:
            if raw[4:5] == "-" or "T" in raw:
                return _read_iso(raw, local, now)
            raw = (int(raw) if raw.isdigit() else float(raw)) if raw else None
        if type(raw) is int or type(raw) is float:
            for per_second in (1, 1000, 1_000_000, 1_000_000_000):
                if 0 <= raw < LATEST * per_second:
                    return raw / per_second
    except (ValueError, OverflowError):
        return math.nan
    return None if raw is None else math.nan


def _read_iso(text: str, local: tzinfo, now: float) -> float:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo:
        time = moment.timestamp()
    elif local is UTC:
        time = (moment - _EPOCH).total_seconds()
    else:  # the hour that repeats in autumn has two readings; the one nearer to now is right
        time, again = (moment.replace(tzinfo=local, fold=fold).timestamp() for fold in (0, 1))
        if abs(again - now) < abs(time - now):
            time = again
    return time if 0 <= time < LATEST else math.nan
