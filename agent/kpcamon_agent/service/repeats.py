"""Messages that were seen moments ago, which tells a redelivery from a history that starts again."""

from collections.abc import Hashable

SECONDS, MOST = 5.0, 8192  # in each of two generations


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
