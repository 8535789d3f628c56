"""A node's messages in the order of their sequence numbers (Sparkplug 3.0, chapter 5).

A clustered broker may swap messages that have different topics. One that comes early therefore waits for
those before it, and only if they do not come within the reorder timeout is there a gap.
"""

import math
from typing import Any, NamedTuple

from kpcamon_agent.payloads.frames import Unusable
from kpcamon_agent.payloads.sparkplug import wire

REORDER_SECONDS = 2.0
TICK = 0.001  # Sparkplug's times are in milliseconds
_HALF = 128  # of the 256 sequence numbers
_STRAGGLER_MS = 60_000  # a message that is older than this is rather from a clock that was set back


class Message(NamedTuple):
    kind: str  # NBIRTH, DDATA and so on
    topic: str
    home: str  # the data topic of the node or device that it is about
    parsed: Any
    payload: bytes
    seq: int | None
    stamp: int  # the payload's time in milliseconds, or 0
    arrival: float


Turns = list[tuple[Message, bool]]  # each with whether messages before it are missing


class Order:
    def __init__(self) -> None:
        self.early: dict[int, Message] = {}  # by seq, in the order of arrival
        self._seq: int | None = None  # of the latest message whose turn has come
        self._stamp = 0
        self._arrival = 0.0
        self._died_at: float | None = None  # until the next message has its turn
        # A node's first message ever cannot be known to be early. This is when it came, if its seq was 1.
        self._first_at = -math.inf

    def clock(self, now: float) -> float | None:
        """The time by the node's own clock. An NDEATH was written at connection, so its time is no use."""
        time = wire.seconds(self._stamp)
        return None if time is None else time + max(now - self._arrival, TICK)

    def is_overdue(self, now: float) -> bool:
        return bool(self.early) and abs(now - next(iter(self.early.values())).arrival) >= REORDER_SECONDS

    def is_next(self, seq: int) -> bool:
        """Whether a message is in its turn, and none waits for it."""
        return self._seq is not None and seq == (self._seq + 1) % 256 and not self.early

    def advance(self, seq: int | None, stamp: int, arrival: float) -> None:
        self._seq = seq
        self._stamp = stamp
        self._arrival = arrival
        self._died_at = None

    def add(self, message: Message) -> Turns:
        """The messages whose turn has now come. Not for an NBIRTH or an NDEATH."""
        seq = message.seq
        if seq is None:
            return [*self.give_up(), self._take(message, False)]
        if self._died_at is not None:
            self._refuse_last_words(message, self._died_at)
        elif self._seq is None:
            self._first_at = message.arrival if seq == 1 else -math.inf
            return [self._take(message, False)]
        elif seq == (self._seq + 1) % 256:
            return [self._take(message, False), *self._following()]
        twin = self.early.get(seq)
        if (seq, message.stamp) == (self._seq, self._stamp) or (twin and twin.payload == message.payload):
            raise Unusable("duplicate", "a Sparkplug message that came before")
        if (
            self._distance(seq) >= _HALF
            and message.stamp
            and 0 <= self._stamp - message.stamp < _STRAGGLER_MS
        ):
            raise Unusable("late", f"a Sparkplug message more than {REORDER_SECONDS:g} s out of its order")
        if twin or seq == self._seq:  # it does not count as it should, so waiting is no use
            return [*self.give_up(), self._take(message, True)]
        self.early[seq] = message
        return []

    def give_up(self) -> Turns:
        """Wait no longer for what is missing."""
        waiting = self.early
        self.early = {}
        in_order = sorted(waiting, key=self._distance)
        return [self._take(waiting[seq], self._distance(seq) != 1) for seq in in_order]

    def start(self, birth: Message) -> Turns:
        """An NBIRTH starts the count again. Messages that overtook it come after it, if they still wait."""
        after = {seq: m for seq, m in self.early.items() if m.stamp >= birth.stamp and seq < _HALF}
        self.early = {seq: m for seq, m in self.early.items() if seq not in after}
        before = self.give_up()
        self.early = after
        was_overtaken = abs(birth.arrival - self._first_at) < REORDER_SECONDS and self._stamp >= birth.stamp
        self._first_at = -math.inf
        if was_overtaken:
            return [*before, (birth, False), *self._following()]  # the count is already past it
        return [*before, self._take(birth, False), *self._following()]

    def end(self, now: float) -> None:
        """After an NDEATH nothing is in order but an NBIRTH."""
        self._seq = None
        self._died_at = now
        self._first_at = -math.inf

    def _refuse_last_words(self, message: Message, died_at: float) -> None:
        """Data that the death overtook must not bring the node back to life."""
        died = self.clock(died_at)
        if died and abs(message.arrival - died_at) < REORDER_SECONDS and 0 < message.stamp <= died * 1000:
            raise Unusable("late", "a Sparkplug message from before its node's death")

    def _distance(self, seq: int) -> int:
        return (seq - (self._seq or 0)) % 256

    def _following(self) -> Turns:
        turns = []
        while (
            self.early and self._seq is not None and (message := self.early.pop((self._seq + 1) % 256, None))
        ):
            turns.append(self._take(message, False))
        return turns

    def _take(self, message: Message, gap: bool) -> tuple[Message, bool]:
        self.advance(message.seq, message.stamp, message.arrival)
        return message, gap
