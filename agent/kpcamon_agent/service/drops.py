"""Every discarded input is counted by reason, and logged now and then."""

from kpcamon_agent.payloads import router
from kpcamon_agent.throttle import Throttle

_OF_THE_SERVICE = "late", "future", "duplicate", "backlog", "broker_queue", "internal_error"
REASONS = tuple(dict.fromkeys((*router.REASONS, *_OF_THE_SERVICE)))


class Drops:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(REASONS, 0)  # all from the start, so that a first drop shows as a rise
        self._throttle = Throttle()

    def add(self, reason: str, detail: str, count: int = 1) -> None:
        self.counts[reason] += count
        self._throttle.say(reason, f"dropped ({reason}): {detail}")
