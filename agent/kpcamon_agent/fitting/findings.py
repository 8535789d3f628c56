"""What a detector can be expected to notice, and how often it will be wrong."""

from typing import Any

import numpy as np

from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.detector import Detector

# A history cannot show the changes that will cause false alarms, so these are from experience with the public
# corpus: what most machines stay under, and how much more for each share of held-out steps that was in alarm.
_USUAL, _PER_HELD_OUT = 0.095, 15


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


def false_alarm_range(held_out_share: float) -> tuple[float, float]:
    """The shares of healthy time in alarm that are to be expected."""
    return 0.0, min(1.0, _USUAL + _PER_HELD_OUT * held_out_share)
