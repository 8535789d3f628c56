"""How fast drift is moving, and when it will meet its limit."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State, some
from kpcamon_agent.core.smoothing import smooth

# Wear may take minutes or months, so a line is followed over each of these numbers of steps.
SPANS = (20.0, 100.0, 500.0, 2500.0, 12500.0)


class Trend(Part, frozen=True):
    """Brown's double exponential smoothing: on a line, an average's average lags it by slope·(span - 1).

    Drift and what is given of it are (T, B, 1).
    """

    usual: float  # healthy drift
    steady: tuple[float, ...]  # for each span, the lag that healthy drift does not reach
    spans: tuple[float, ...] = SPANS
    highest: float = 2.0  # drift is cut off here, so that a large fault leaves no trend once it is mended
    least_rise: float = 0.25  # of the way from usual drift to the limit, before a time is given

    def start(self) -> Start:
        return dict.fromkeys(("average", "lagging"), (self.usual,) * len(self.spans))

    def lines(self, state: State, drift: Floats, live: Bools) -> tuple[Floats, Floats]:
        """For each span (T, B, spans): the average of drift, and how far its own average lags."""
        weight = live / np.asarray(self.spans)
        average = smooth(drift, weight, state["average"])
        return average, average - smooth(average, weight, state["lagging"])

    def advance(self, state: State, drift: Floats, live: Bools) -> tuple[Floats, Floats]:
        """Drift's change per step, and the steps left until it is 1 (NaN unless it rises steadily)."""
        average, lag = self.lines(state, np.minimum(drift, self.highest), live)
        slopes = lag / (np.asarray(self.spans) - 1)
        now, recent_slope = average[..., :1], slopes[..., 1:2]
        has_risen = now > self.usual + self.least_rise * (1 - self.usual)
        rising = (lag > self.steady) & (now >= average) & has_risen
        if not some(rising):
            return recent_slope, np.full(drift.shape, np.nan)
        slope = (slopes * rising).max(axis=-1, keepdims=True)
        left = np.maximum(1 - np.maximum(now + lag[..., :1], now), 0.0)
        return np.where(slope > 0, slope, recent_slope), left / np.where(slope > 0, slope, np.nan)
