"""Messages that were seen moments ago, which tells a redelivery from a history that starts again."""

from collections.abc import Hashable

# Messages are kept in two generations. A new one begins after this long, or after this many messages.
SECONDS = 5.0
MOST = 8192


class Repeats:
    def __init__(self) -> None:
        self._young: set[int] = set()
        self._old: set[int] = set()
        self._turn_at = 0.0

    def seen(self, message: Hashable, now: float) -> bool:
        if now > self._turn_at or len(self._young) >= MOST:
            self._old = self._young if now < self._turn_at + SECONDS else set()
            self._young = set()
            self._turn_at = now + SECONDS
        digest = hash(message)
        if digest in self._young or digest in self._old:
            return True
        self._young.add(digest)
        return False
