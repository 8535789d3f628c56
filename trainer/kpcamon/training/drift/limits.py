"""Control limits from held-out statistics, under one budget for false alarms."""

import numpy as np

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.kpca.windows import Window
from kpcamon_agent.core.scores import STATISTICS

# An alarm outlasts the windows that raised it, and tomorrow differs from the history, so a single
# window may pass a limit only this share as often as the budget allows the alarm to stand.
WINDOW_SHARE = 0.5
# Below this a statistic is rounding error, as SPE is when the components leave nothing over.
SMALLEST_LIMIT = 1e-9


def window_chance(budget: float) -> float:
    """The chance that a healthy window may have of passing one statistic's limit."""
    return budget * WINDOW_SHARE / len(STATISTICS)


def tail_limit(held_out: Floats, chance: float) -> Floats:
    """What each column passes with that chance, by a Pareto tail fitted to its top tenth (Hill, 1975).

    A few hundred steps cannot show a quantile this high, and their maximum is too low and too noisy.
    """
    logs = np.log(np.maximum(held_out, SMALLEST_LIMIT))
    start, end = np.quantile(logs, [0.9, 0.998], axis=0)
    excess = np.clip(logs, start, end).mean(axis=0) - start
    limit: Floats = np.exp(start + excess / 0.098 * np.log(0.1 / chance))
    return limit


def kernel_limits(held_out: Floats, components: Ints | int, budget: float) -> Floats:
    """Limits (2, ...) for held-out T² and SPE (n, 2, ...).

    Under too narrow a kernel every new row has a T² near 0. So that limit is kept above the training rows'
    mean T², which is the number of components, or the alarm would be for rows that resemble the history.
    """
    limits = tail_limit(held_out, window_chance(budget))
    limits[0] = np.maximum(limits[0], 2 * components + 10)
    return limits


def alarms(ratios: Floats, rule: AlarmRule, window: Window) -> Bools:
    """The alarm over a series of windows, given their statistics over the limits (n, 3)."""
    every = np.ones((len(ratios), 1), dtype=bool)
    return rule.advance(rule.start()[None], ratios[:, None], every, ~every, window.echoes)[:, 0]


def joint_limits(held_out: Floats, floors: Floats, rule: AlarmRule, window: Window, budget: float) -> Floats:
    """Limits for held-out statistics (n, 3): the floors, raised until the alarm keeps to the budget.

    T² may use a quarter of it, T² and SPE together a half, and all three the whole.
    """
    limits = np.full(len(STATISTICS), np.inf)
    for index, share in enumerate((budget / 4, budget / 2, budget)):
        low = high = limits[index] = floors[index]
        if alarms(held_out / limits, rule, window).mean() > share:
            high = held_out[:, index].max() / rule.clear_below
        while high > 1.005 * low:
            middle = limits[index] = np.sqrt(low * high)
            fits = alarms(held_out / limits, rule, window).mean() <= share
            low, high = (low, middle) if fits else (middle, high)
        limits[index] = high
    return limits
