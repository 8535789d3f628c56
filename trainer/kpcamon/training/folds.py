"""Blocks of time to hold out. Neighbouring steps are alike, so a gap keeps them out of both sides."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from kpcamon_agent.core.arrays import Bools

FOLDS = 5
_LEAST_GAP = 3  # the longest window that the search tries


class Fold(NamedTuple):
    train: Bools
    test: Bools


def time_folds(steps: int, blocks: int = 20, gap: float = 0.005, window: int = 1) -> list[Fold]:
    """The blocks are dealt round the folds, so a mode that fills two of them is always seen in training.

    `gap` is a share of all steps, and no less than a `window`, so that no window lies on both sides.
    """
    fold = np.arange(steps) * blocks // steps % FOLDS
    reach = 2 * min(max(round(gap * steps), window, _LEAST_GAP), steps // blocks) + 1
    return [Fold(~maximum_filter1d(fold == each, reach), fold == each) for each in range(FOLDS)]
