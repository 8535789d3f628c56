"""Calibrate drift: an allowance for each sign of each column, its limit, and what a steady rise is."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from kpcamon.training.dataset.gather import Steps
from kpcamon.training.drift.limits import window_chance
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.drift.charts import (
    CHANGE,
    CREEP,
    FROZEN,
    JUMP,
    LEVEL,
    LEVEL_WEIGHT,
    SIGNS,
    UNREST,
    Drift,
)
from kpcamon_agent.core.drift.trend import SPANS, Trend

WEIGHTS = (0.01, 0.04, 0.15)
# An average's healthy spread can be measured only if the history holds its span this many times.
REPEATS = 30
# A long memory also bridges the spells in which a fault does not show, such as low load. So a faster
# average must have this much more of the made-up shifts over the limit to win.
CLEAR_GAIN = 0.05
# However long the average, a shift of about one deviation is no reason to call anyone out.
LEAST_SHIFT = 1.5
# Change and unrest back up level, and have heavier tails than it, so they get more room.
MARGIN = 3.5
# Steps that make one independent look at an average's spread.
STRETCH = 15
FEWEST_LOOKS = 8  # with fewer, theory would put the limit beyond any fault
UNWATCHED = 1e30
_TRIAL_STEPS = 6000
_SHIFTS = np.linspace(1, 4, 32) * np.resize([1, 1, -1, -1], 32)


class Deviations(NamedTuple):
    """Held-out deviations (n, C), and what is known of each column apart from them."""

    series: Floats
    room: Floats  # variance allowed for wandering, in the deviations' units
    usual: Floats | float  # the size of one deviation
    watched: Bools


class Calibrated(NamedTuple):
    drift: Drift
    limit: float  # by theory; held-out steps may call for a higher one
    held_out: Floats  # (n,)


def choose_smoothing(
    steps: Steps, found: Deviations, pinned: float | None, budget: float
) -> tuple[Calibrated, list[tuple[float, float]]]:
    """Creep's weight: the one that best finds lasting shifts, added to the held-out deviations."""
    weights = [pinned] if pinned else [w for w in WEIGHTS if w * len(steps) >= REPEATS] or [WEIGHTS[-1]]
    watched = np.flatnonzero(found.watched)
    columns = watched[np.arange(len(_SHIFTS)) * max(1, len(watched) // len(_SHIFTS)) % len(watched)]
    some = steps.where(np.arange(len(steps)) < _TRIAL_STEPS).of_columns(columns)
    shifted = found.series[: len(some), columns] + _SHIFTS

    options, trials, best = [], [], 0
    for weight in weights:
        drift, limit, _ = calibrated = calibrate_drift(steps, found, weight, budget)
        signs = _signs(Drift(weight, drift.noise[columns], drift.allowances[:, columns]), some, shifted)
        options.append(calibrated)
        trials.append((weight, float((signs[len(signs) // 3 :].max(axis=1) > limit).mean())))
        if trials[-1][1] > trials[best][1] + CLEAR_GAIN:
            best = len(trials) - 1
    return options[best], trials


def calibrate_drift(steps: Steps, found: Deviations, weight: float, budget: float) -> Calibrated:
    columns, seen = steps.values.shape[1], ~steps.lost
    follows = seen[1:] & seen[:-1] & ~steps.first[1:, None]
    noise = (np.abs(np.diff(found.series, axis=0)) * follows).sum(axis=0) / np.maximum(follows.sum(axis=0), 1)
    # A constant or a copied tag shows no noise at all, and the reference's own floor stands in for it.
    noise = np.maximum(
        noise, 0.1 * np.sqrt(np.maximum(1 - found.room - _mean_square(found.series, seen), 0.0))
    )
    noise = np.maximum(noise, 1e-9)
    allowances = np.ones((len(SIGNS), columns))
    allowances[LEVEL] = UNWATCHED  # for now level does not hold creep back
    signs = _signs(Drift(weight, noise, allowances), steps, found.series) * allowances
    averages = signs[:, :FROZEN]

    # Normal theory, for a spread that was itself measured on few independent stretches: fewer, for creep.
    looks = max(len(steps) / STRETCH, FEWEST_LOOKS) * np.sqrt([1.0, weight / LEVEL_WEIGHT])
    limit, creep_limit = (-stdtrit(looks, window_chance(budget) / columns)).tolist()
    spreads = np.sqrt(_mean_square(averages, seen[:, None]))
    allowances[:CHANGE] = np.maximum(
        np.sqrt(spreads[:CHANGE] ** 2 + found.room), LEAST_SHIFT * found.usual / limit
    )
    allowances[CREEP] *= creep_limit / limit
    allowances[CHANGE] = MARGIN * np.maximum(spreads[CHANGE], noise / 2)
    allowances[JUMP] = np.where(spreads[JUMP] > 0, UNWATCHED, allowances[CHANGE])  # some leap in health
    allowances[UNREST] = MARGIN * np.maximum(spreads[UNREST], noise / 8)
    # A column with rare large swings gets room for them itself, rather than raise the limit for all.
    swings = np.quantile(averages[:: 1 + len(steps) // 20000], 1 - budget / columns, axis=0)
    allowances[:FROZEN] = np.maximum(allowances[:FROZEN], swings / limit)
    allowances[FROZEN] = _frozen_after(steps, signs[:, FROZEN].max(axis=0)) / limit
    allowances[:, ~found.watched] = UNWATCHED

    held_out = (signs / allowances).max(axis=(1, 2))
    return Calibrated(Drift(weight, noise, allowances), limit, held_out)


def smallest_shifts(calibrated: Calibrated) -> Floats:
    """For each column, the least lasting deviation that takes drift over its limit."""
    shifts: Floats = calibrated.limit * calibrated.drift.allowances[[LEVEL, CREEP]].min(axis=0)
    return shifts


def fit_trend(calibrated: Calibrated) -> Trend:
    """A steady rise is four times what healthy drift shows, and would reach the limit in 50 spans."""
    drift = np.minimum(calibrated.held_out, calibrated.limit)[:, None]
    blank = Trend(float(drift.mean()), np.zeros(len(SPANS)))
    lags = blank.lines(blank.start()[None], drift, np.ones(drift.shape, dtype=bool))[1][:, 0]
    usual = np.sqrt(np.square(lags).mean(axis=0))
    usual = np.maximum(usual, usual[0] * np.sqrt(SPANS[0] / SPANS))  # for spans that outlast the history
    return Trend(blank.usual, np.maximum(4 * usual, calibrated.limit / 50))


def _signs(drift: Drift, steps: Steps, deviations: Floats) -> Floats:
    """Signs (n, 6, C), as the agent would find them."""
    state, signs = drift.start()[None], np.empty((len(steps), *drift.allowances.shape))
    for start in range(0, len(steps), 512):
        rows = slice(start, start + 512), None
        inputs = deviations[rows], steps.values[rows], ~steps.lost[rows], steps.fresh[rows]
        signs[rows] = drift.advance(state, *inputs, steps.first[rows][..., None])
    return signs


def _mean_square(series: Floats, seen: Bools) -> Floats:
    mean: Floats = np.einsum("n...,n...,n...->...", series, series, seen) / np.maximum(seen.sum(axis=0), 1)
    return mean


def _frozen_after(steps: Steps, longest: Floats) -> Floats:
    """Steps without a change that make a column frozen. One that rested for long in health never is.

    A smooth sensor gets the time that it takes to move, since the live feed may be coarser than the export.
    """
    slowness = steps.values.var(axis=0) / (np.diff(steps.values, axis=0).var(axis=0) + 1e-300)
    return np.where(longest > 20, UNWATCHED, 15 + 5 * longest + 3 * slowness)
