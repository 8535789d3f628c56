"""A 90% interval from held-out errors, whose width follows the estimate."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.prediction import Interval

COVERAGE = 0.9
KNOTS = 10
ROWS_PER_KNOT = 150
AGES = (1, 4, 16, 64, 256)  # up to the longest average, which remembers for so long when it began

Limits = tuple[float, float]  # infinite where the target has none


class Errors(NamedTuple):
    """Held-out estimates, not yet cut to the target's limits, and how many steps each had seen."""

    estimate: Floats
    truth: Floats
    age: Floats

    def where(self, rows: np.ndarray) -> "Errors":
        return Errors(*(column[rows] for column in self))


def calibrate(usual: Errors, late: Errors, limits: Limits, memory: int) -> Interval:
    """`usual` come from runs seen from their start, and `late` from runs joined midway.

    Each knot takes the tails of the usual errors around it. One factor then stretches all the margins until
    the whole covers what it should, as in conformal prediction.
    A further margin, by age, makes up what the late ones lack.
    """
    error = usual.truth - usual.estimate.clip(*limits)
    count = int(np.clip(len(error) // ROWS_PER_KNOT, 1, KNOTS))
    groups = np.array_split(np.argsort(usual.estimate), count)
    knots = np.array([np.median(usual.estimate[rows]) for rows in groups])
    tail = (1 - COVERAGE) / 2
    low, high = np.transpose([np.quantile(error[rows], [tail, 1 - tail]) for rows in groups])
    margins = np.maximum([-low, high], max(0.1 * float(np.abs(error).mean()), np.finfo(float).tiny))

    def miss_and_reach(errors: Errors) -> tuple[Floats, Floats]:
        miss = errors.truth - errors.estimate.clip(*limits)
        below, above = (np.interp(errors.estimate, knots, side) for side in margins)
        return np.abs(miss), np.where(miss < 0, below, above)

    margins *= _covering(np.divide(*miss_and_reach(usual)))
    miss, reach = miss_and_reach(late)
    lack = np.sqrt((miss**2 - reach**2).clip(0))
    ages = [age for age in AGES if age <= memory]
    further = [_covering(lack[(late.age >= age / 2) & (late.age <= age * 2)]) for age in ages[:-1]]
    floor, ceiling = (limit if np.isfinite(limit) else None for limit in limits)
    return Interval(
        floor, ceiling, knots, margins, np.array(ages, dtype=np.float64), np.array([*further, 0.0])
    )


def _covering(sizes: Floats) -> float:
    if not len(sizes):
        return 0.0
    return float(np.quantile(sizes, min(1.0, COVERAGE * (1 + 1 / len(sizes))), method="higher"))
