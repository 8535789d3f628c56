"""What reading found wrong or odd in a history. It travels in the model and is shown in the report."""

import msgspec
import numpy as np

from kpcamon.text.wording import duration, listed
from kpcamon_agent.core.arrays import Floats

GAP_STEPS = 5
WORDS_SHOWN = 8
SCORES_SKIPPED = "Expected values and scores were skipped, since they are no readings"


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
    first_rows: list[str] = []  # as they were understood
    time_unit: float | None = None  # seconds for each 1, where the times were a count or Excel's days

    def add_run(self, times: Floats) -> None:
        """A gap is five times a long step: the 90th percentile, so that irregular data is not all gaps.

        It starts when the next row was due.
        """
        self.rows += len(times)
        steps = np.diff(times)
        if len(steps):
            gaps = steps[steps > GAP_STEPS * np.quantile(steps, 0.9, method="lower")] - np.median(steps)
            self.gaps += len(gaps)
            self.gap_seconds += float(gaps.sum())
            self.longest_gap = float(gaps.max(initial=self.longest_gap))


def describe(quality: Quality) -> list[str]:
    """The summary as lines of text. Of a long list it shows the worst few."""
    lines = [f"Rows: {quality.rows:,}"]
    if quality.duplicates:
        lines.append(f"Duplicates: {quality.duplicates:,} merged into rows of the same time")
    if quality.gaps:
        total, longest = duration(quality.gap_seconds), duration(quality.longest_gap)
        lines.append(f"Gaps: {quality.gaps:,}, lasting {total} in all and {longest} at most")
    if quality.missing:
        worst = sorted(quality.missing.items(), key=lambda item: -item[1])
        lines.append(f"Missing: {listed([f'{name} {100 * share:.3g}%' for name, share in worst])}")
    words: dict[str, dict[str, int]] = {}
    for name, counts in quality.status_words.items():
        for word, count in counts.items():
            words.setdefault(word, {})[name] = count
    for word in sorted(words, key=lambda word: -sum(words[word].values()))[:WORDS_SHOWN]:
        lines.append(
            f"Status {word!r}, read as missing: {sum(words[word].values()):,} in {listed([*words[word]])}"
        )
    reasons: dict[str, list[str]] = {}
    for dropped in quality.dropped:
        reasons.setdefault(dropped.reason, []).append(dropped.name)
    lines += [f"Dropped {listed(names)}: {reason}" for reason, names in reasons.items()]
    return lines + quality.notes + [f"Row {i} as read: {row}" for i, row in enumerate(quality.first_rows, 1)]
