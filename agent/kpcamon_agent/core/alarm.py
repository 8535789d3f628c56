"""Statistics → the alarm, with persistence and hysteresis."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part
from kpcamon_agent.core.streaks import carry, streak


class AlarmRule(Part, frozen=True):
    """The whole state machine:

    from    on                                                          to
    quiet   `raise_after` windows in a row with a statistic over limit  alarm
    alarm   `clear_after` in a row with all under `clear_below`·limit   quiet
    alarm   the machine is switched off                                 quiet
    any     a step with no window (warming up, stale, between hops)     the same
    """

    raise_after: int = 3
    clear_after: int = 5
    clear_below: float = 0.85

    def __post_init__(self) -> None:
        if min(self.raise_after, self.clear_after) < 1 or not 0 < self.clear_below <= 1:
            raise ValueError("raise_after and clear_after must be 1 or more, and clear_below 0 to 1")

    def start(self) -> Floats:
        """The alarm, the windows over the limit, and the calm windows."""
        return np.zeros(3)

    def advance(self, state: Floats, ratio: Floats, window: Bools, off: Bools) -> Bools:
        """The alarm (T, B), given the greatest ratio of a statistic to its limit."""
        over, calm = window & (ratio > 1), window & (ratio < self.clear_below)
        raised = streak(over, (window ^ over) | off, state[:, 1]) >= self.raise_after
        cleared = streak(calm, window ^ calm, state[:, 2]) >= self.clear_after
        return carry(raised.astype(np.float64), raised | cleared | off, state[:, 0]) > 0
