"""Statistics → the alarm, with persistence and hysteresis."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part
from kpcamon_agent.core.scores import STATISTICS
from kpcamon_agent.core.streaks import carry, streak


class AlarmRule(Part, frozen=True):
    """The whole state machine:

    from    on                                                           to
    quiet   one statistic over its limit for `raise_after` windows       alarm
    alarm   all under `clear_below` of theirs for `clear_after` windows  quiet
    alarm   the machine is switched off                                  quiet
    any     a step with no window (warming up, stale, between hops)      the same
    """

    raise_after: int = 4
    clear_after: int = 5
    clear_below: float = 0.8

    def __post_init__(self) -> None:
        if min(self.raise_after, self.clear_after) < 1 or not 0 < self.clear_below <= 1:
            raise ValueError("raise_after and clear_after must be 1 or more, and clear_below 0 to 1")

    def start(self) -> Floats:
        """The alarm, the calm windows, and each statistic's windows over its limit."""
        return np.zeros(2 + len(STATISTICS))

    def advance(self, state: Floats, ratios: Floats, window: Bools, off: Bools, echoes: Ints) -> Bools:
        """The alarm (T, B), given the statistics over their limits (T, B, 3).

        `echoes` (3,) is how many further windows one odd step shows in. They do not count as persistence.
        """
        over, calm = window[..., None] & (ratios > 1), window & (ratios.max(axis=2) < self.clear_below)
        runs = streak(over, (window | off)[..., None] ^ over, state[:, 2:])
        raised = (runs - echoes).max(axis=2) >= self.raise_after
        cleared = streak(calm, window ^ calm, state[:, 1]) >= self.clear_after
        return carry(raised.astype(np.float64), raised | cleared | off, state[:, 0]) > 0
