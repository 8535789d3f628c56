"""Calibrate drift: an allowance for each sign of each column, its limit, and what a steady rise is."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from kpcamon.training.gather import Steps
from kpcamon.training.limits import alarms, window_chance, within_budget
from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.drift import CHANGE, FROZEN, LEVEL, SIGNS, UNREST, Drift
from kpcamon_agent.core.trend import SPANS, Trend

WEIGHTS = (0.3, 0.15, 0.6)
CLEAR_GAIN = 0.1
_SHIFT_STEPS = 20
# Change and unrest back up level, and have heavier tails than it, so they get more room.
MARGINS = np.array([1.0, 2.5, 2.5])[:, None]
UNWATCHED = 1e30


class Deviations(NamedTuple):
    """Held-out deviations (n, C), and what is known of each column apart from them."""

    series: Floats
    room: Floats  # variance allowed for wandering, in the deviations' units
    watched: Bools


class Calibrated(NamedTuple):
    drift: Drift
    limit: float
    held_out: Floats  # (n,)


def calibrate_drift(
    steps: Steps, found: Deviations, weight: float, rule: AlarmRule, budget: float
) -> Calibrated:
    columns = steps.values.shape[1]
    seen = ~steps.lost
    follows = seen[1:] & seen[:-1] & ~steps.first[1:, None]
    noise = (np.abs(np.diff(found.series, axis=0)) * follows).sum(axis=0) / np.maximum(follows.sum(axis=0), 1)
    # Where the reference's own floor hides all noise, as in a constant or a copied tag, that floor stands in.
    unexplained = np.maximum(1 - found.room - _mean_square(found.series, seen), 0.0)
    noise = np.maximum(noise, 0.2 * np.sqrt(unexplained) * (noise < 1e-3 * np.sqrt(unexplained)) + 1e-9)
    signs = drift_signs(Drift(weight, noise, np.ones((len(SIGNS), columns))), steps, found.series)

    chance = window_chance(budget) / columns
    independent = len(steps) * weight / (2 - weight)
    limit = float(-stdtrit(max(independent, 5), chance))
    averages = signs[:, :FROZEN]
    allowances = np.empty((len(SIGNS), columns))
    allowances[:FROZEN] = np.sqrt(_mean_square(averages, seen[:, None]))
    allowances[LEVEL] = np.sqrt(
        allowances[LEVEL] ** 2 + found.room + FLOOR * unexplained * weight / (2 - weight)
    )
    allowances[CHANGE] = np.maximum(allowances[CHANGE], noise / 2)
    allowances[UNREST] = np.maximum(allowances[UNREST], noise * np.sqrt(weight) / 4)
    allowances[:FROZEN] *= MARGINS
    # A column with rare large swings gets room for them itself, rather than raise the limit for all.
    swings = np.quantile(averages[:: 1 + len(steps) // 20000], 1 - budget / columns, axis=0)
    allowances[:FROZEN] = np.maximum(allowances[:FROZEN], swings / limit)
    allowances[FROZEN] = _frozen_after(steps, signs[:, FROZEN].max(axis=0)) / limit
    allowances[:, ~found.watched] = UNWATCHED

    held_out = (signs / allowances).max(axis=(1, 2))
    limit = within_budget(held_out, limit, rule, budget)
    return Calibrated(Drift(weight, noise, allowances), limit, held_out)


FLOOR = 0.25


def drift_signs(drift: Drift, steps: Steps, deviations: Floats) -> Floats:
    """Signs (n, 4, C), as the agent would find them."""
    state, signs = drift.start()[None], np.empty((len(steps), *drift.allowances.shape))
    for start in range(0, len(steps), 2048):
        rows = slice(start, start + 2048), None
        inputs = deviations[rows], steps.values[rows], ~steps.lost[rows], steps.fresh[rows]
        signs[rows] = drift.advance(state, *inputs, steps.first[rows][..., None])
    return signs


def fit_trend(calibrated: Calibrated) -> Trend:
    """A rise is steady once it is four times what healthy drift shows, and would reach the limit in 50 spans."""
    drift = np.minimum(calibrated.held_out, calibrated.limit)[:, None]
    blank = Trend(float(drift.mean()), np.zeros(len(SPANS)))
    lags = blank.lines(blank.start()[None], drift, np.ones(drift.shape, dtype=bool))[1][:, 0]
    usual = np.sqrt(np.square(lags).mean(axis=0))
    usual = np.maximum(usual, usual[0] * np.sqrt(SPANS[0] / SPANS))  # for spans that outlast the history
    return Trend(blank.usual, np.maximum(4 * usual, calibrated.limit / 50))


def _mean_square(series: Floats, seen: Bools) -> Floats:
    mean: Floats = np.einsum("n...,n...,n...->...", series, series, seen) / np.maximum(seen.sum(axis=0), 1)
    return mean


def _frozen_after(steps: Steps, longest: Floats) -> Floats:
    """Steps without a change that make a column frozen. One that rested for long in health never is.

    A smooth sensor gets the time that it takes to move, since the live feed may be coarser than the export.
    """
    step = np.diff(steps.values, axis=0).var(axis=0)
    slowness = steps.values.var(axis=0) / (step + 1e-300)
    return np.where(longest > 20, UNWATCHED, 15 + 5 * longest + 3 * slowness)


def choose_smoothing(
    steps: Steps, found: Deviations, weights: tuple[float, ...], rule: AlarmRule, budget: float, seed: int
) -> tuple[Calibrated, list[tuple[float, float]]]:
    """Smoother finds smaller shifts, and later. The weight that has most of some made-up shifts in alarm wins."""
    rng = np.random.default_rng(seed)
    some = steps.where(np.arange(len(steps)) < 6000)
    trial, age = np.divmod(np.arange(len(some)), 3 * _SHIFT_STEPS)
    column = rng.choice(np.flatnonzero(found.watched), trial[-1] + 1)[trial]
    size = rng.uniform(2, 8, trial[-1] + 1)[trial] * (age < _SHIFT_STEPS)
    shifted = found.series[: len(some)].copy()
    shifted[np.arange(len(some)), column] += size

    options, trials = [], []
    for weight in weights:
        options.append(calibrate_drift(steps, found, weight, rule, budget))
        drift = drift_signs(options[-1].drift, some, shifted).max(axis=(1, 2))
        trials.append((weight, float(alarms(drift / options[-1].limit, rule)[size > 0].mean())))
    best = int(np.argmax([share + CLEAR_GAIN * (weight == weights[0]) for weight, share in trials]))
    return options[best], trials
