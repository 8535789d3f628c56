"""What reading found wrong or odd in a history. It travels in the model and is shown in the report."""

import msgspec


class Dropped(msgspec.Struct, frozen=True):
    name: str
    reason: str


class Quality(msgspec.Struct, kw_only=True):
    rows: int = 0  # after rows of equal time are merged
    duplicates: int = 0  # rows of a file that repeated an earlier row's time (and tag)
    gaps: int = 0
    gap_seconds: float = 0.0  # all gaps together
    longest_gap: float = 0.0
    missing: dict[str, float] = {}  # sensor → share of its cells that are empty or bad, if any are
    status_words: dict[str, dict[str, int]] = {}  # sensor → word → cells
    dropped: list[Dropped] = []
    notes: list[str] = []


def describe(quality: Quality) -> list[str]:
    """The summary as lines of text."""
    return [f"{quality.rows:,} rows", *quality.notes]
