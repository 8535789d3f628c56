"""Whether an asset's data comes as its model needs it: often enough, and with times that are up to date."""

import logging
import math

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.service.journal import Journal

SPARSE_GAPS = 2  # in a row; one is an outage
BEHIND_SECONDS = 3000.0  # just under the hour by which a wrong time zone shifts a time
LOOK_SECONDS = 10.0


def slow_feed_remedy(interval: float) -> str:
    return f"publish faster, or train with --period {math.ceil(interval * 0.97):g}s"


class ScoringPace:
    def __init__(self, model: Model, journal: Journal) -> None:
        self.sparse = False  # the notice `feed_differs`
        self.gaps = 0
        self.last_step = math.inf
        self.look_at = -math.inf
        self._model = model
        self._journal = journal
        self._lag: tuple[float, float] | None = None  # the latest long lag, and when it was seen
        self._behind = False

    def note_steps(self, times: Floats, blind: bool) -> None:
        """`blind` says that the latest of these steps was not scored, or came only after going stale."""
        intervals = np.diff(times, prepend=self.last_step)
        bridged = np.flatnonzero(intervals <= self._model.longest_gap)
        gaps = len(times) - 1 - int(bridged[-1]) if len(bridged) else self.gaps + len(times)
        self.gaps = gaps if blind else 0
        if self.sparse == (self.gaps >= SPARSE_GAPS):
            return
        self.sparse = not self.sparse
        if self.sparse:
            line = (
                f"notice feed_differs: data comes every {intervals[-1]:.3g} s, too seldom for a model with "
                f"a step of {self._model.grid.period:g} s; {slow_feed_remedy(intervals[-1])}"
            )
            self._journal.say("sparse", True, line)
        else:
            self._journal.say("sparse", False, "data comes often enough again", logging.INFO)

    def note_lag(self, newest: float, came: float, now: float, wall: float) -> None:
        """The newest sample's time, and when it came. A backlog closes its lag; a wrong clock does not."""
        self.look_at = now + LOOK_SECONDS
        lag = wall - (now - came) - newest
        before = self._lag
        self._lag = (lag, came) if BEHIND_SECONDS < lag < math.inf else None
        if not self._lag:
            self._behind = False
        elif before and not self._behind and abs(lag - before[0]) < (came - before[1]) / 2:
            self._behind = True
            line = (
                f"its payload times stay {lag / 3600:.1f} h behind this clock; "
                "check `timezone` and the publisher's clock"
            )
            self._journal.say("behind", True, line)
