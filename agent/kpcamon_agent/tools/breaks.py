"""A recording says, as the running agent assumes, that a break in the stream ends changes-only values."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from kpcamon_agent.core.sensors import BAD


class HeldTags:
    """One asset's changes-only tags. Those of an earlier recording begin as unheard."""

    def __init__(self, earlier: Iterable[str] = (), newest: float = -math.inf) -> None:
        self._tags, self._newest = set(earlier), newest
        self._unheard = set(self._tags)
        self._ended: set[str] = set()

    def interrupt(self) -> None:
        self._unheard = self._tags - self._ended

    def rows(
        self, time: float, values: dict[str, Any], held: Iterable[str]
    ) -> Iterator[tuple[float, dict[str, Any]]]:
        """What to write for a reading, of whose tags those in `held` come only when they change."""
        self._tags.update(held)
        self._unheard -= values.keys()
        if self._unheard and time > self._newest:
            yield time, dict.fromkeys(sorted(self._unheard), BAD)
            self._ended, self._unheard = self._ended | self._unheard, set()
        if time <= self._newest and (restated := self._ended & values.keys()):
            # Under its old time it would stand before the row that ended it.
            self._newest += 1e-5
            yield self._newest, {tag: value for tag, value in values.items() if tag in restated}
            values = {tag: value for tag, value in values.items() if tag not in restated}
            self._ended -= restated
        self._ended -= values.keys()
        self._newest = max(self._newest, time)
        yield time, values
