"""Publish to a broker at QoS 1, no faster than its subscribers can be expected to follow."""

import time
from typing import Self

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.link import Link

# A broker acknowledges a message whether or not a subscriber has room for it: Mosquitto queues 1,000
# for each and silently drops the rest. At this rate a subscriber can stall for half a second unharmed.
MOST_PER_SECOND = 2000
BURST_SECONDS = 0.02
UNACKNOWLEDGED = 20
PATIENCE = 30.0


class BrokerSender:
    """Gives up at the first failure: a replay with a hole in it would mislead."""

    def __init__(self, settings: Mqtt) -> None:
        self._link = Link(settings)
        self._next_at = 0.0

    def __enter__(self) -> Self:
        self._link.wait_until_connected(PATIENCE)
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def send(self, topic: str, payload: bytes) -> None:
        self.wait_until(self._next_at - BURST_SECONDS)
        self.flush(UNACKNOWLEDGED - 1)
        if not self._link.publish(topic, payload, qos=1):
            raise self._failure()
        self._next_at = max(self._next_at, time.monotonic()) + 1 / MOST_PER_SECOND

    def wait_until(self, moment: float) -> None:
        """Keep the connection alive until that time on the monotonic clock."""
        while (left := moment - time.monotonic()) > 0:
            self._poll(min(left, 0.5))

    def flush(self, leave: int = 0) -> None:
        deadline = time.monotonic() + PATIENCE
        while self._link.unsent > leave:
            if time.monotonic() > deadline:
                raise self._failure()
            self._poll(0.5)

    def _poll(self, seconds: float) -> None:
        self._link.poll(seconds)
        if self._link.problem:
            raise self._failure()

    def _failure(self) -> InputError:
        problem = self._link.problem or "the broker does not acknowledge messages"
        return InputError(f"{self._link.settings.url}: {problem}; not everything was sent")
