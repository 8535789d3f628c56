"""Each column's share of the blame, at the steps where there is something to blame."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, some
from kpcamon_agent.core.charts import Averages
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.residuals.behaviour import Residuals


class Trouble(NamedTuple):
    """Steps of one model that are near an alarm or a warning. The first three are (n,), the rest (n, C)."""

    near_alarm: Bools
    near_warning: Bools
    by_kernel: Bools  # T² or SPE is further out than any chart
    scaled: Floats
    expected: Floats  # scaled
    judged: Bools
    of_others: Averages
    of_inputs: Averages


def contributions(detector: Detector, trouble: Trouble, near: float) -> Floats:
    """(n, C), in units of the charts' limits. `near` is the share of a limit that counts as near it."""
    charts = detector.in_use.given_others, detector.in_use.given_inputs
    averages = trouble.of_others, trouble.of_inputs

    # The slow EWMA has less noise. It serves once it shows the trouble, unless it is left behind.
    slow_shows_it = trouble.near_warning.copy()
    left_behind = np.zeros_like(slow_shows_it)
    for chart, average in zip(charts, averages, strict=True):
        slow_shows_it |= average.wear.max(axis=1) > near
        left_behind |= (np.abs(average.fast - average.slow) > chart.fast_limits).any(axis=1)
    by_slow = (slow_shows_it & ~left_behind)[:, None]

    shifts = []
    for chart, average in zip(charts, averages, strict=True):
        # Where a sensor has wandered to may be the cause of a warning, but is none of an alarm.
        wandered = average.baseline * (chart.step_limits < chart.drift_limits) * trouble.near_alarm[:, None]
        shifts.append((np.where(by_slow, average.slow, average.fast) - wandered) / chart.fast_limits)
    found = detector.contributions.of(Residuals(*shifts), trouble.scaled, trouble.expected, trouble.judged)
    if some(trouble.by_kernel):
        found[trouble.by_kernel] = detector.kernel_contributions(trouble.scaled[trouble.by_kernel])
    return found
