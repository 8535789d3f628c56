"""Statistics → a level, with persistence and hysteresis. The alarm and the warning each have their own."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State
from kpcamon_agent.core.streaks import carry, streak


class AlarmRule(Part, frozen=True):
    """The whole state machine:

    from    on                                                         to
    quiet   the ratio over 1 for `raise_after` windows                 raised
    raised  the ratio under `clear_below` for `clear_after` windows    quiet
    any     a step with no window (off, stale or warming up)           the same, and the counts carry on
    """

    raise_after: int = 4
    clear_after: int = 5
    clear_below: float = 0.8

    def __post_init__(self) -> None:
        if min(self.raise_after, self.clear_after) < 1 or not 0 < self.clear_below <= 1:
            raise ValueError("raise_after and clear_after must be 1 or more, and clear_below 0 to 1")

    def start(self, levels: int = 2) -> Start:
        return dict.fromkeys(("raised", "windows_over", "windows_calm"), (0.0,) * levels)

    def advance(self, state: State, ratios: Floats, window: Bools) -> Bools:
        """The levels (T, B, L), given each one's worst statistic over its limit. `window` is (T, B, 1)."""
        over = window & (ratios > 1)
        calm = window & (ratios < self.clear_below)
        raised = streak(over, window ^ over, state["windows_over"]) >= self.raise_after
        cleared = streak(calm, window ^ calm, state["windows_calm"]) >= self.clear_after
        return carry(raised.astype(np.float64), raised | cleared, state["raised"]) > 0
