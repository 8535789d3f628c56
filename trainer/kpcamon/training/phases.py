"""Learn how long each phase of a batch takes, and how soon it gets how far."""

import numpy as np

from kpcamon.training.dataset.visits import Visit, Visits
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.phases import Pace, Phases

FEWEST_VISITS = 3
_MARKS = 8
_SLOW = 0.95  # the quantile of a slow visit. The slowest may have been a fault
_SLACK = 0.2  # of a phase's usual length, by which it may always be late
_WAIT = 2.0  # times the usual length: a phase whose slow visits take as long is a wait, and is not timed
_PROGRESS = 0.8  # the correlation with time of a reading that shows progress


def fit_phases(visits: Visits, watched: Bools, period: float, margin: float) -> Phases:
    paces = (_pace(phase, some, watched, period, margin) for phase, some in enumerate(visits.by_phase))
    return Phases(visits.clock, tuple(pace for pace in paces if pace))


def _pace(phase: int, visits: list[Visit], watched: Bools, period: float, margin: float) -> Pace | None:
    lengths = np.array([visit.ages[-1] + period for visit in visits])
    if len(visits) < FEWEST_VISITS or np.quantile(lengths, _SLOW) > _WAIT * np.median(lengths) + period:
        return None
    ages, values = (np.concatenate([getattr(each, name) for each in visits]) for name in ("ages", "values"))
    related = np.array([_correlation(ages, column) for column in values.T]) * watched
    column = int(np.abs(related).argmax())
    marks = np.zeros(0)
    sign = 1 if related[column] > 0 else -1
    if abs(related[column]) > _PROGRESS:
        marks = np.nanquantile(sign * values[:, column], (np.arange(_MARKS) + 0.5) / _MARKS)
    # For each visit, when it was last seen short of each mark.
    passed = [
        np.where(sign * each.values[:, column] <= marks[:, None], each.ages + period, 0.0).max(axis=1)
        for each in visits
    ]
    usual, slow = np.quantile(np.column_stack([passed, lengths]), [0.5, _SLOW], axis=0)
    # Few visits show little of the spread.
    spread = margin * (1 + FEWEST_VISITS / len(visits)) * (slow - usual)
    longest = usual + np.maximum(spread, max(_SLACK * usual[-1], period))
    return Pace(phase, column, sign > 0, *(tuple(each.tolist()) for each in (sign * marks, usual, longest)))


def _correlation(ages: Floats, readings: Floats) -> float:
    known = np.isfinite(readings)
    if not known.any() or not (np.ptp(ages[known]) and np.ptp(readings[known])):
        return 0.0
    return float(np.corrcoef(ages[known], readings[known])[0, 1])
