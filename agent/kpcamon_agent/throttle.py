"""Log lines that may repeat thousands of times a second."""

import logging
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

log = logging.getLogger("kpcamon")

QUIET_SECONDS = 60.0
LONGEST_LINE = 500


@contextmanager
def muted() -> Iterator[None]:
    """For a command in which a failure becomes its own error, and need not be said twice."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before


class Throttle:
    """Logs once a minute for each subject, and says how much it held back. Subjects are a bounded set."""

    def __init__(self) -> None:
        self._quiet_until: dict[Hashable, float] = {}
        self._held: dict[Hashable, int] = {}

    def say(self, subject: Hashable, line: str, level: int = logging.WARNING) -> bool:
        """Whether the line was logged."""
        now = time.monotonic()
        if now < self._quiet_until.get(subject, now):
            self._held[subject] = self._held.get(subject, 0) + 1
            return False
        self._quiet_until[subject] = now + QUIET_SECONDS
        held = self._held.pop(subject, 0)
        more = f" (and {held} more since the last such line)" if held else ""
        log.log(level, "%s%s", line[:LONGEST_LINE], more)
        return True
