"""Exponential smoothing, for one step at a time as for a whole history."""

from itertools import cycle

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats

# Up to this many numbers a step, a pass over the array costs less than a Python loop over its steps.
_NARROW = 64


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
    return counts, live[..., None] / np.minimum(counts.clip(1), spans)
