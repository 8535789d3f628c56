"""Estimating symptoms and signatures. Every estimate is shrunk by how few rows there are for its size."""

from typing import NamedTuple

import numpy as np

from kpcamon.training.diagnosis.stretches import LabelledStretches
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.diagnosis.modes import Signatures, Symptoms, liveliness

# A fault may come at another size than it was recorded at: the variance allowed for, as a share of its mean².
SIZE_VARIANCE = 0.3
# Surprises level off at this many healthy deviations, so a large fault is known by its direction alone.
LEVEL = 3.0
# The columns' liveliness is far from independent, so its evidence is discounted.
LIVELINESS_WEIGHT = 0.5
WANDER_DIRECTIONS = 10


class Design(NamedTuple):
    dynamic: bool  # the step before plays a part
    sized: bool  # modes may differ by size alone, as grades of one fault do
    span: int  # of the symptoms' average


def fit_design(
    stretches: LabelledStretches, rows: Bools, design: Design
) -> tuple[Symptoms, Signatures, Floats, Floats]:
    """Fitted on `rows`. With them come the symptoms of every row, and their averages."""
    symptoms = _fit_symptoms(stretches, rows, design)
    shown = symptoms.of(stretches.readings, stretches.previous, stretches.first[:, None])
    averages = stretches.averaged(shown, design.span)
    return symptoms, _fit_signatures(stretches, rows, shown, averages, design), shown, averages


def _fit_symptoms(stretches: LabelledStretches, rows: Bools, design: Design) -> Symptoms:
    dynamic = design.dynamic
    rows = rows & ~stretches.first if dynamic else rows
    readings, mode = stretches.readings[rows], stretches.mode[rows]
    healthy, size = mode == 0, readings.shape[1]
    centre = readings[healthy].mean(axis=0)
    # A column that is constant in health takes its scale from the faults.
    away = np.abs(readings - centre)
    scale = np.maximum(readings[healthy].std(axis=0), 0.01 * np.quantile(away, 0.99, axis=0))
    scale[scale <= 1e-12 * np.abs(centre)] = np.inf
    now, before = (readings - centre) / scale, (stretches.previous[rows] - centre) / scale

    carried = _autoregression(now[healthy], before[healthy]) if dynamic else np.zeros((size, size))
    whitening = _pooled_whitening(now - before @ carried, mode)
    usual, lively = np.ones(size), np.zeros((2, size))
    if dynamic:
        steps = readings - stretches.previous[rows]
        usual = np.maximum(np.abs(steps[healthy]).mean(axis=0), 1e-3 * np.nan_to_num(scale, posinf=1e3))
        logs = liveliness(steps, usual)
        spread = np.sqrt(_within(logs, mode).var(axis=0) + 0.05)
        lively = np.stack([logs[healthy].mean(axis=0), 1 / spread])
    matrices = whitening / scale[:, None], carried @ whitening / scale[:, None]
    return Symptoms(
        tuple(stretches.columns.tolist()),
        centre,
        *matrices,
        usual,
        lively,
        10 * LEVEL if design.sized else LEVEL,
    )


def _autoregression(now: Floats, before: Floats) -> Floats:
    """A vector autoregression of order one, shrunk towards each column following itself alone."""
    size = now.shape[1]
    own = np.diag((np.vecdot(now.T, before.T) / (np.vecdot(before.T, before.T) + 1e-9)).clip(-1, 1))
    penalty = 0.1 * size * max(1.0, 10 * size / len(now)) ** 2
    gram = before.T @ before + penalty * np.eye(size)
    others: Floats = np.linalg.solve(gram, before.T @ (now - before @ own))
    return others + own  # type: ignore[no-any-return]


def _within(values: Floats, mode: np.ndarray) -> Floats:
    centred = values.copy()
    for number in np.unique(mode):
        centred[mode == number] -= values[mode == number].mean(axis=0)
    return centred


def _pooled_whitening(surprises: Floats, mode: np.ndarray) -> Floats:
    """Whitens the noise that all modes share. Rows of the wilder faults are weighed down."""
    centred = _within(surprises, mode)
    weight = 1.0 * (mode == 0)
    for _ in range(4):
        covariance = (centred.T * weight) @ centred / weight.sum()
        shrink = 0.005 + len(covariance) / weight.sum()
        variances, axes = np.linalg.eigh(covariance + np.diag(shrink * np.diag(covariance) + 1e-6))
        whitening: Floats = axes / np.sqrt(variances)
        distance = np.square(centred @ whitening).sum(axis=1)
        weight = np.maximum(distance / (np.median(distance) + len(covariance) / 10), 1) ** -2.0
    return whitening


def _fit_signatures(
    stretches: LabelledStretches, rows: Bools, symptoms: Floats, averages: Floats, design: Design
) -> Signatures:
    size, span = symptoms.shape[1] // 2, design.span
    owns = [rows & (stretches.mode == number) for number in range(stretches.modes)]
    means = np.array([symptoms[own].mean(axis=0) for own in owns])
    roots, offsets, wander = [], [], []
    # Averages of white noise have this variance. Any more than that is discounted.
    noise = 1 / (2 * span - 1)
    full = [own & (stretches.count >= min(span / 2, stretches.count[own].max())) for own in owns]
    # A fault may come at any operating point, so it may also go wherever a healthy machine does.
    variances, axes = _spread(averages[full[0]] - means[0])
    healthy_covariance = (axes * (variances - 2 * noise).clip(0)) @ axes.T
    for own, filled, mean in zip(owns, full, means, strict=True):
        shift = (mean - means[0])[:size] * (not design.sized)
        shrink = size / (size + own.sum())
        variances, axes = _spread(symptoms[own, :size] - mean[:size], SIZE_VARIANCE * np.outer(shift, shift))
        variances = (1 - shrink) * variances + shrink
        roots.append(axes / np.sqrt(variances))
        offsets.append(-np.log(variances).sum() / 2)

        variances, axes = _spread(averages[filled] - mean, healthy_covariance)
        excess = (variances[-WANDER_DIRECTIONS:] / noise).clip(1)
        wander.append((axes[:, -WANDER_DIRECTIONS:] * np.sqrt(1 - 1 / excess)).T)

    # A change of liveliness counts only where chance would not explain it.
    change = means[:, size:] - means[0, size:]
    chance = np.sqrt([2 / own.sum() + 2 / owns[0].sum() for own in owns])[:, None]
    lively = means[0, size:] + change * (np.abs(change) > 2.5 * chance)
    offsets -= LIVELINESS_WEIGHT * np.vecdot(lively, lively) / 2
    return Signatures(
        means, np.stack(roots, axis=1), LIVELINESS_WEIGHT * lively.T.copy(), offsets, np.array(wander)
    )


def _spread(away: Floats, added: Floats | float = 0.0) -> tuple[Floats, Floats]:
    variances, axes = np.linalg.eigh(away.T @ away / len(away) + added)
    return variances.clip(0), axes
