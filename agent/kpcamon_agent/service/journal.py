"""What the log says of one asset."""

import logging
import math
from collections.abc import Hashable

from kpcamon_agent.throttle import QUIET_SECONDS, Throttle


class Journal:
    """It may skip changes that repeat within a minute, but must not end on one that is over."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.wake = math.inf
        self._throttle = Throttle()
        self._unsaid: dict[str, tuple[Hashable, str, int]] = {}

    def say(self, subject: str, value: Hashable, line: str, level: int = logging.WARNING) -> None:
        """Note that `subject`, such as the state, has taken this value."""
        if self._throttle.say((subject, value), f"{self.name}: {line}", level):
            self._unsaid.pop(subject, None)
        else:
            self._unsaid[subject] = value, line, level

    def catch_up(self, now: float) -> None:
        if not self._unsaid:
            self.wake = math.inf
            return
        if now >= self.wake:
            self.wake = math.inf
            for subject, unsaid in list(self._unsaid.items()):
                self.say(subject, *unsaid)
        self.wake = min(self.wake, now + QUIET_SECONDS) if self._unsaid else math.inf
