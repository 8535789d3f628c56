"""Shapes in a series of block means: sudden jumps, the rise that led up to one, and a steady trend."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from kpcamon.training.dataset.cleaning import FAR_OUT
from kpcamon_agent.core.arrays import Floats

NEAR = 3  # blocks that show the level on one side of a jump
BACK = 0.4  # a series is back at a level once it is within this share of how far it had gone
_WIDTHS = NEAR, 3 * NEAR  # a wider window sees a smaller jump
_POWERS = 0.7, 1.0, 1.5, 2.0, 3.0  # of time: fouling slows down, and a bearing's wear speeds up


class Jump(NamedTuple):
    block: int  # it lies in this block or next to it
    before: float
    after: float


class Trend(NamedTuple):
    """Flat until `onset`, and from there a power of time that reaches 1 at `end`."""

    onset: float
    end: float
    power: float

    def at(self, times: Floats | float) -> Floats:
        shape: Floats = np.clip((times - self.onset) / (self.end - self.onset), 0, 1) ** self.power
        return shape


def scatter(series: Floats) -> float:
    """A standard deviation that a few wild values do not change."""
    return 1.4826 * float(np.median(np.abs(series - np.median(series))))


def wander(series: Floats, width: int = 0) -> float:
    """How far the level of a series moves. That is its running median, by default over a sixteenth of it."""
    return float(np.std(median_filter(series, width or max(NEAR, len(series) // 16), mode="mirror")))


def find_jumps(series: Floats) -> list[Jump]:
    """Where the level changes far more than it does elsewhere, and at once. In time order."""
    jumps: list[Jump] = []
    for width in (each for each in _WIDTHS if len(series) > 5 * each):
        levels = np.median(sliding_window_view(series, width), axis=1)
        before, after = levels[: -width - 1], levels[width + 1 :]  # the block between may straddle the jump
        changes = after - before - np.median(after - before)
        far = np.flatnonzero(np.abs(changes) > FAR_OUT * scatter(changes))
        for place in far[np.argsort(-np.abs(changes[far]))].tolist():
            around = changes[max(0, place - 10 * width) : place + 10 * width]
            if abs(changes[place]) <= FAR_OUT * scatter(around):
                continue
            # In a steep rise, the windows on either side change nearly as much.
            beside = [each for each in (place - width - 1, place + width + 1) if 0 <= each < len(changes)]
            sudden = (changes[beside] / changes[place] < BACK).all()
            if sudden and all(abs(place + width - jump.block) > width for jump in jumps):
                block = place + split(series[place : place + 2 * width + 1])
                jumps.append(Jump(block, float(before[place]), float(after[place])))
    return sorted(jumps)


def stands(series: Floats, jump: Jump) -> bool:
    """Whether the levels for a tenth of the series on either side still differ as the jump's do."""
    reach = max(NEAR, len(series) // 10)
    before = np.median(series[max(0, jump.block - reach) : jump.block])
    after = np.median(series[jump.block : jump.block + reach])
    return bool((after - before) / (jump.after - jump.before) > 1 - BACK)


def split(series: Floats) -> int:
    """The first value of the second level, for the two levels that fit best."""
    counts = np.arange(1, len(series))
    sums = np.cumsum(series - series.mean())[:-1]
    return 1 + int((np.square(sums) / (counts * (len(series) - counts))).argmax())


def rise_to(series: Floats, top: float, base: float) -> tuple[int, bool] | None:
    """Where a series that ends at `top` left a steady level near `base`, and whether it rose gradually."""
    heights = (series - base) / (top - base)
    low = np.flatnonzero(heights[:-1] < BACK)
    if len(low) < NEAR:
        return None
    crossing = int(low[-1]) + 1
    earlier = heights[max(0, crossing - 6 * (len(series) - crossing) - 3 * NEAR) : crossing]
    floor, noise = np.median(earlier), scatter(earlier)
    if abs(floor) > BACK or FAR_OUT * noise > 1:
        return None
    onset = int(np.flatnonzero(heights[:crossing] <= floor + noise)[-1]) + 1
    return onset, bool(np.median(heights[onset:]) < 0.8)


def best_trend(times: Floats, series: Floats, shapes: list[Floats], shortest: float) -> Trend | None:
    """The trend of at least `shortest` seconds that explains most of what the `shapes` leave.

    There is none if one more step would plainly explain more.
    """
    span = times[-1] - times[0]
    if span < shortest:
        return None
    lengths = np.geomspace(max(shortest, span / 30), span, 30)
    trends = [Trend(times[-1] - length, times[-1], power) for length in lengths for power in _POWERS]
    known = np.linalg.qr(np.column_stack([np.ones(len(times)), *shapes]))[0]
    step = np.arange(len(times)) >= split(series - series @ known @ known.T)
    tried = np.array([step, *(trend.at(times) for trend in trends)])
    tried -= tried @ known @ known.T
    explained = np.square(tried @ series) / (np.square(tried).sum(axis=1) + 1e-12)
    explained[0] -= (FAR_OUT * scatter(np.diff(series))) ** 2 / 2  # the best of all steps gains by chance
    return [None, *trends][int(explained.argmax())]
