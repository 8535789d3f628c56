"""Messages that are read and not yet scored.

Reading comes first because a broker's own queue is short: mosquitto drops what is past 1,000 messages.
"""

import math
from collections import deque
from typing import NamedTuple

from kpcamon_agent.mqtt.link import Message
from kpcamon_agent.throttle import Throttle

MOST_BYTES = 4 << 20
# The most that is scored in one go, so that the loop is soon back at the socket.
SLICE_MESSAGES = 2048
SLICE_BYTES = 512 << 10
BURST_SECONDS = 10.0  # for longer than this it is a flood


class Batch(NamedTuple):
    messages: list[Message]
    size: int
    now: float  # monotonic and wall time of arrival
    wall: float


class Backlog:
    def __init__(self, most: int) -> None:
        self.most = most
        self.count = self.times_full = 0
        self._size = 0
        self._batches: deque[Batch] = deque()
        self._full_since = math.inf
        self._throttle = Throttle()

    @property
    def full(self) -> bool:
        return self.count >= self.most or self._size >= MOST_BYTES

    @property
    def fills_a_slice(self) -> bool:
        return self.full or self.count >= SLICE_MESSAGES or self._size >= SLICE_BYTES

    @property
    def oldest(self) -> Batch | None:
        return self._batches[0] if self._batches else None

    def put(self, messages: list[Message], now: float, wall: float) -> None:
        size = sum([len(topic) + len(payload) for topic, payload, _ in messages])
        self._batches.append(Batch(messages, size, now, wall))
        self.count += len(messages)
        self._size += size
        if self.full and self._full_since == math.inf:
            self._full_since = now
            self.times_full += 1
            self._throttle.say("full", "the backlog is full, so the broker may be dropping messages")

    def take(self) -> list[Batch]:
        """The oldest batches, up to one slice."""
        taken = []
        count = size = 0
        while self._batches and count < SLICE_MESSAGES and size < SLICE_BYTES:
            batch = self._batches.popleft()
            taken.append(batch)
            count += len(batch.messages)
            size += batch.size
        self.count -= count
        self._size -= size
        return taken

    def flooded(self, now: float) -> bool:
        """Whether it has been full for longer than a burst. Call after reading all that there is room for."""
        if not self.full and self.count < self.most / 2 and self._size < MOST_BYTES / 2:
            self._full_since = math.inf
        return self.full and now - self._full_since > BURST_SECONDS

    def shed(self) -> int:
        """Discard everything, and return how many messages that was."""
        count = self.count
        self.count = self._size = 0
        self._batches.clear()
        return count
