"""Exponential smoothing that gives the same bits for one step at a time as for a whole history."""

import numpy as np

from kpcamon_agent.core.arrays import Floats


def smooth(values: Floats, weight: Floats, level: Floats) -> Floats:
    """Return y[t] = (1 - weight[t])·y[t-1] + weight[t]·values[t] along the first axis.

    `weight` has one entry per step and broadcasts against `values`: 0 skips a step and 1 starts afresh.
    `level` is y[-1], and is updated in place to the last result.
    """
    result = weight * values
    previous = level
    for row, keep in zip(result, 1 - weight, strict=True):
        row += keep * previous
        previous = row
    np.copyto(level, previous)
    return result
