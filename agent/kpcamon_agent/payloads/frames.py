"""What every decoder gives, and the reasons for which a message gives nothing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from kpcamon_agent.core.sensors import BAD

REASONS = (
    "malformed",
    "too_large",
    "too_deep",
    "empty",
    "unknown_topic",
    "other_machine",
    "no_value",
    "bad_time",
    "retained",
    "ambiguous",
    "bad_name",
    "too_many_assets",
    "protocol",
    "waiting_for_birth",
    "historical",
    "duplicate",
    "internal_error",
    "late",
)
MAX_RECORDS = 10_000  # in one message
MAX_LABEL = 256  # characters that count of a name which many values share, so that none multiplies the work
BARE = ""  # the name of a value that comes with none

# entry, asset, time (None: on arrival), columns (None: all, in order), values
Sample: TypeAlias = tuple[int, str, float | None, tuple[int, ...] | None, Sequence[float]]


class Unusable(Exception):
    """Raised with one of REASONS and a line for the log. Text from the wire goes in through `excerpt`."""


class Loss(Unusable):
    """Data that was wanted is left out, so this is reported even if the rest of the message is used."""


class Refused(float):
    """BAD, with the reason that `probe` shows."""

    __slots__ = ("is_plain", "why")
    why: str
    is_plain: bool  # the publisher says "bad" in so many words, and not merely something other than "good"

    def __new__(cls, why: str, is_plain: bool = True) -> Self:
        self = super().__new__(cls, BAD)
        self.why = why
        self.is_plain = is_plain
        return self


class Frame(NamedTuple):
    """Values that one machine gave for one moment."""

    time: float | None  # None if the payload has no time, NaN if it has one that cannot be read
    fields: dict[str, Any]
    labels: tuple[Mapping[str, Any], ...] = ()  # where `where` and `asset_from` look, nearest first
    source: str | None = None  # differs between machines that share a topic
    scope: str = ""  # put before a field's name, gives its full name
    publisher: str | None = None  # the part of `source` within which a machine's label is unique
    keep_alive: bool = False  # the protocol's own message, which is meant to have no fields


def excerpt(text: object) -> str:
    """Text from the wire, short and with its control characters escaped."""
    shown = repr(text[:80] if isinstance(text, str | bytes) else text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def check_count(records: int, most: int = MAX_RECORDS) -> None:
    if records > most:
        raise Unusable("too_large", f"more than {most:,} records in one message")
