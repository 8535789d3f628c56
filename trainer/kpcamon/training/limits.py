"""Control limits from held-out statistics, under one budget for false alarms."""

import numpy as np

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.scores import STATISTICS

# An alarm outlasts the windows that raised it, and tomorrow differs from the history, so a single
# window may pass a limit only this share as often as the budget allows the alarm to stand.
WINDOW_SHARE = 0.1


def window_chance(budget: float) -> float:
    """The chance that a healthy window may have of passing one statistic's limit."""
    return budget * WINDOW_SHARE / len(STATISTICS)


def tail_limit(held_out: Floats, chance: float) -> Floats:
    """What each column passes with that chance, by an exponential tail fitted to its top tenth.

    A few hundred steps cannot show a quantile this high, and their maximum is too low and too noisy.
    """
    start, end = np.quantile(held_out, [0.9, 0.998], axis=0)
    excess = np.clip(held_out, start, end).mean(axis=0) - start
    limit: Floats = start + excess / 0.098 * np.log(0.1 / chance)
    return np.maximum(limit, 1e-9)


def alarms(ratios: Floats, rule: AlarmRule) -> Bools:
    """The alarm over a series of ratios to the limit, in which NaN is a step with no window."""
    window = ~np.isnan(ratios[:, None])
    return rule.advance(rule.start()[None], ratios[:, None], window, np.zeros_like(window))[:, 0]


def within_budget(held_out: Floats, limit: float, rule: AlarmRule, budget: float) -> float:
    """`limit`, raised until this statistic alone keeps to its part of the budget."""
    low, high = limit, max(limit, float(np.nanmax(held_out)))
    if alarms(held_out / limit, rule).mean() <= budget / len(STATISTICS):
        return limit
    while high > 1.005 * low:
        middle = float(np.sqrt(low * high))
        if alarms(held_out / middle, rule).mean() <= budget / len(STATISTICS):
            high = middle
        else:
            low = middle
    return high
