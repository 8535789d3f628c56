"""Exponential smoothing and a running median, for one step at a time as for a whole history."""

from functools import lru_cache
from itertools import cycle

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, every
from kpcamon_agent.core.streaks import after

# Up to this many numbers a step, a pass over the array costs less than a Python loop over its steps.
_NARROW = 64
_BLOCK = 32
# An average of zeros would fade into denormal numbers, with which arithmetic is many times slower.
NEGLIGIBLE = 1e-30
MEDIAN_OF = 5  # so a spike of two steps leaves no trace


def smooth(values: Floats, weight: Floats, level: Floats) -> Floats:
    """Return y[t] = (1 - weight[t])·y[t-1] + weight[t]·values[t] along the first axis.

    `weight` has as many axes as `values` and broadcasts against it: 0 skips a step and 1 starts afresh.
    `level` is y[-1], and is updated in place to the last result.
    """
    result, keep = np.multiply(weight, values, order="C"), 1 - weight
    result[0] += keep[0] * level
    if len(result) > 1 and level.size > _NARROW:
        rows = result.reshape(len(result), -1)
        keeps = np.broadcast_to(keep, (len(keep), *result.shape[1:])).reshape(len(keep), -1)
        for row, kept, previous in zip(
            rows[1:], keeps[1:] if len(keep) > 1 else cycle(keeps), rows, strict=False
        ):
            row += kept * previous
    elif len(result) > 1:  # a prefix scan: each pass doubles how far back a step has looked
        keep = keep * np.ones((len(result), *[1] * (keep.ndim - 1)))
        for reach in (1 << power for power in range((len(result) - 1).bit_length())):
            result[reach:] += keep[reach:] * result[:-reach]
            keep[reach:] *= keep[:-reach]
    level[...] = result[-1]
    return result


def running_weights(live: Bools, count: Floats, spans: Floats) -> tuple[Floats, Floats]:
    """Each step's count of live steps (T, B, 1), and its weight in an average over each span.

    An average is a plain mean until it has seen a whole span, so it owes nothing to a starting value.
    `count` (B,) is updated in place.
    """
    counts = (count + live.cumsum(axis=0))[..., None]
    count += live.sum(axis=0)
    return counts, live[..., None] / np.minimum(np.maximum(counts, 1), spans)


def ewma(values: Floats, weight: float, valid: Bools, level: Floats) -> Floats:
    """`smooth` of (T, B, N), passing over what is not `valid`. Each stream may have its own weight (B, 1)."""
    if len(values) == 1:
        level += weight * (values[0] - level) * valid[0]
        return level[None].copy()
    if not isinstance(weight, float) or not every(valid):
        return smooth(values, np.where(valid, weight, 0.0), level)
    # Within a block of steps the average is one matrix product. Each block then gets its start added.
    steps, whole = len(values), len(values) // _BLOCK * _BLOCK
    triangle, fading = _block_weights(weight)
    flat = values.reshape(steps, -1)
    result = np.empty(flat.shape)
    if whole:
        blocks = result[:whole].reshape(-1, _BLOCK, flat.shape[1])
        np.matmul(triangle, flat[:whole].reshape(blocks.shape), out=blocks)
        start = level.reshape(1, -1)
        of_block = np.full((1, 1), 1 - fading[-1, 0])
        ends = smooth(blocks[:, -1] / of_block, of_block, start[0].copy())
        blocks += fading * np.concatenate([start, ends[:-1]])[:, None]
    if rest := steps - whole:
        before = result[whole - 1] if whole else level.ravel()
        result[whole:] = triangle[:rest, :rest] @ flat[whole:] + fading[:rest] * before
    level[...] = result[-1].reshape(level.shape)
    return result.reshape(values.shape)


@lru_cache(maxsize=64)
def _block_weights(weight: float) -> tuple[Floats, Floats]:
    """Of each step of a block in each average, and of the level before the block."""
    ages = np.arange(_BLOCK)[:, None] - np.arange(_BLOCK)
    return np.tril(weight * (1 - weight) ** np.abs(ages)), (1 - weight) ** (ages[:, :1] + 1.0)


def running_median(values: Floats, valid: Bools, recent: Floats) -> Floats:
    """The median of each entry's last five valid values (T, B, N). `recent` (B, 4, N) is updated in place."""
    if every(valid):
        return _medians(after(recent, values))
    packed = np.take_along_axis(values, np.argsort(~valid, axis=0, kind="stable"), axis=0)
    joined, counts = np.concatenate([recent.swapaxes(0, 1), packed]), valid.cumsum(axis=0)
    newest = counts[-1] + np.arange(MEDIAN_OF - 1)[:, None, None]
    recent[...] = np.take_along_axis(joined, newest, axis=0).swapaxes(0, 1)
    return np.take_along_axis(_medians(joined), np.maximum(counts - 1, 0), axis=0)


def _medians(joined: Floats) -> Floats:
    """Of the four earlier steps this finds the middle two. The newest, cut to them, is the median."""
    low, high = np.minimum(joined[:-2], joined[1:-1]), np.maximum(joined[:-2], joined[1:-1])
    one, other = np.maximum(low[:-2], low[2:]), np.minimum(high[:-2], high[2:])
    median: Floats = np.maximum(joined[4:], np.minimum(one, other, out=low[2:]), out=high[2:])
    return np.minimum(median, np.maximum(one, other, out=one), out=one)
