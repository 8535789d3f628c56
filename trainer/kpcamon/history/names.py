"""Column names: their one spelling, and finding the one that the user meant."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable

from kpcamon.text.wording import listed
from kpcamon_agent.errors import InputError

# `record`, like many exporters, puts an apostrophe before text that a spreadsheet would run as a formula.
APOSTROPHE = r"^'([-=+@])"
_TIME_WORD = (
    "time|date|stamp|epoch|elapsed|zeit|datum|tijd|tid|heure|temps|horodatage|fecha|hora|czas|дата|время"
    "|时间|日時|時刻"
)
_BESIDE_IT = "t|unix|utc|local|iso|sample|source|uhr|stempel|s|sec|seconds|ms|us|ns|min|h"
_TIME_NAME = re.compile(rf"(?=.*(?:{_TIME_WORD}))(?:[\W_]*(?:{_TIME_WORD}|{_BESIDE_IT}))+[\W_]*")


def tidy(name: str) -> str:
    """A name as it is shown and saved. Spreadsheets wrap headers, and macOS splits accents off."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


@functools.lru_cache(1 << 16)
def key(name: str) -> str:
    """What two names have in common when they mean the same column."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def names_time(name: str) -> bool:
    """True for `Date/Time`, `timestamp_ms` or `Time (s)`, and not for `Cycle time`."""
    return len(name) < 32 and bool(_TIME_NAME.fullmatch(key(name)))


def suggestion(wanted: Iterable[str], known: Iterable[str]) -> str:
    """The end of a message about missing names: the near misses, or else what there is."""
    names = {key(name): name for name in known}
    close = [match for name in wanted for match in difflib.get_close_matches(key(name), names)]
    if close:
        return f"did you mean {listing(names[match] for match in dict.fromkeys(close))}?"
    return f"there is {listing(names.values())}"


def listing(names: Iterable[str], most: int = 8) -> str:
    return listed([repr(name[:80]) for name in names], most)


class NoSuchColumn(InputError):
    """`option` is the one that named it."""

    option = ""


def no_such_column(where: str, option: str, name: str, known: Iterable[str]) -> NoSuchColumn:
    error = NoSuchColumn(f"{where}: {option} names {name!r}, which is no column; {suggestion([name], known)}")
    error.option = option
    return error
