"""What a detector can be expected to notice, and how often it will be wrong."""

from typing import Any

import numpy as np

from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.detector import Detector

# The upper end for a machine whose history gave no cause for doubt, and for one whose sensors all wander.
_STEADY, _WANDERING = 0.05, 0.3


def wandering(detector: Detector) -> Bools:
    """(C,): the columns whose allowance for wandering is far more than their whole spread."""
    found: Bools = detector.smallest_shifts > 2 * detector.constants.most_tolerated * detector.behaviour.scale
    return found & detector.behaviour.watched


def sensitivities(detector: Detector, names: list[str]) -> list[dict[str, Any]]:
    """For the summary."""
    slow = wandering(detector)
    return [
        {"column": names[i], "smallest_shift": float(detector.smallest_shifts[i]), "slow": bool(slow[i])}
        for i in np.flatnonzero(detector.behaviour.watched)
    ]


def false_alarm_range(detector: Detector, held_out_share: float) -> tuple[float, float]:
    share = wandering(detector).sum() / detector.behaviour.watched.sum()
    return 0.0, float(min(1.0, _STEADY + _WANDERING * share + detector.constants.margin * held_out_share))
