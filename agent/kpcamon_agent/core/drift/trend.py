"""How fast drift is moving, and when it will meet its limit."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape, some
from kpcamon_agent.core.smoothing import smooth

# Wear may take minutes or months, so a line is followed over each of these numbers of steps.
SPANS = np.array([20.0, 100.0, 500.0, 2500.0, 12500.0])


class Trend(Part, frozen=True):
    """Brown's double exponential smoothing: on a line, an average's average lags it by slope·(span - 1)."""

    usual: float  # healthy drift
    steady: Floats  # for each span, the lag that healthy drift does not reach

    def __post_init__(self) -> None:
        require_shape("steady", self.steady, len(SPANS))

    def start(self) -> Floats:
        return np.full(2 * len(SPANS), self.usual)

    def lines(self, state: Floats, drift: Floats, live: Bools) -> tuple[Floats, Floats]:
        """For each span (T, B, spans): the average of drift, and how far its own average lags."""
        weight = live[..., None] / SPANS
        average = smooth(drift[..., None], weight, state[:, : len(SPANS)])
        return average, average - smooth(average, weight, state[:, len(SPANS) :])

    def advance(self, state: Floats, drift: Floats, live: Bools) -> tuple[Floats, Floats]:
        """Drift's change per step, and the steps left until it is 1 (NaN unless it rises steadily)."""
        # Cut off, a large fault leaves no trend behind once it is mended.
        average, lag = self.lines(state, np.minimum(drift, 2.0), live)
        slopes, now = lag / (SPANS - 1), average[..., :1]
        rising = (lag > self.steady) & (now >= average) & (now > (3 * self.usual + 1) / 4)
        if not some(rising):
            return slopes[..., 1], np.full(drift.shape, np.nan)
        slope = (slopes * rising).max(axis=-1)
        steady = slope > 0
        left = np.maximum(1 - np.maximum(now[..., 0] + lag[..., 0], now[..., 0]), 0.0)
        return np.where(steady, slope, slopes[..., 1]), left / np.where(steady, slope, np.nan)
