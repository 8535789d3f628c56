"""Memory from one step to the next, with no loop over steps. Time is the first axis.

Each function takes what came before the first step as its last argument, and updates it in place.
"""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, every, some


def carry(values: Floats, fresh: Bools, last: Floats) -> Floats:
    """`values` where `fresh`, and elsewhere the latest value that was. `fresh` broadcasts."""
    if len(values) == 1:
        values = np.where(fresh, values, last)
    elif not every(fresh):
        source = np.maximum.accumulate(_ordinals(values) * fresh)
        values = np.take_along_axis(np.concatenate([last[None], values]), source, axis=0)
    last[...] = values[-1]
    return values


def streak(counted: Bools, broken: Bools, count: Floats) -> Floats:
    """How many steps were `counted`, from the last that was `broken` on. One that is neither is skipped."""
    if len(counted) == 1:
        total = np.where(broken, 0.0, count) + counted
    elif not some(broken) and every(counted):  # as in most of a healthy stream
        total = count + _ordinals(counted)
    else:
        so_far = counted.cumsum(axis=0, dtype=np.int32)  # whole numbers are several times faster here
        at_break = np.maximum.accumulate((so_far + ~counted) * broken)  # one more, so that 0 is no break
        total = so_far + np.where(at_break > 0, 1 - at_break, count)
    count[...] = total[-1]
    return total


def after(recent: Floats, values: Floats) -> Floats:
    """`values` (T, B, C) with the N steps before them in front. `recent` is (B, N, C)."""
    before = recent.swapaxes(0, 1)
    joined = np.concatenate([before, values])
    before[...] = joined[len(values) :]
    return joined


def _ordinals(steps: np.ndarray) -> Ints:
    """1, 2, ... along the first axis, shaped to broadcast against `steps`."""
    return np.arange(1, len(steps) + 1).reshape(-1, *[1] * (steps.ndim - 1))
