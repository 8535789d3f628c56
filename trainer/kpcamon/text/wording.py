"""Numbers and lists as an engineer would write them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta


def duration(seconds: float) -> str:
    for unit, size, least in ("days", 86400, 2), ("h", 3600, 1), ("min", 60, 1):
        if seconds >= least * size:
            return (
                f"{seconds / size:.3g} {unit}" if seconds < 1000 * size else f"{seconds / size:,.0f} {unit}"
            )
    return f"{seconds:.3g} s"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}"


def listed(items: Sequence[str], most: int = 8) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def name_of(sources: Sequence[object]) -> str:
    """A history, for messages."""
    first = "the data frame" if hasattr(sources[0], "head") else str(sources[0])
    return first if len(sources) == 1 else f"{first} (with {len(sources) - 1} more)"


def count(number: float, noun: str) -> str:
    return f"1 {noun}" if round(number) == 1 else f"{number:,.0f} {noun}s"


def percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.995 <= share < 1:
        return ">99%"
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
