"""From labelled steps to symptoms and signatures. Each estimate is shrunk by how few rows it has."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpcamon.training.diagnosis.folds import thinned
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.diagnosis.modes import Signatures, Symptoms, liveliness
from kpcamon_agent.core.smoothing import smooth

MOST_ROWS = 24_000
PIECE = 512
MOST_COLUMNS = 64
# Each mode keeps a square matrix of the columns, so many modes get fewer columns.
MATRIX_CELLS = 80_000
# A fault may come at another size than it was recorded at: the variance allowed for, as a share of its mean².
SIZE_VARIANCE = 0.3
# Surprises level off at this many healthy deviations, so a large fault is known by its direction alone.
LEVEL = 3.0
# The columns' liveliness is far from independent, so its evidence is discounted.
LIVELINESS_WEIGHT = 0.5
WANDER_DIRECTIONS = 10


@dataclass(frozen=True)
class LabelledStretches:
    """Rows in time order. Each stretch starts afresh: what came before it may be another file's fault."""

    columns: Ints  # (R,) of the history
    readings: Floats  # (n, R)
    mode: Ints  # (n,); 0 is healthy
    count: Floats  # (n,) steps into the stretch, from 1
    length: float  # of the typical fault's stretch

    @property
    def modes(self) -> int:
        return int(self.mode.max()) + 1

    @property
    def previous(self) -> Floats:
        return np.roll(self.readings, 1, axis=0)

    @property
    def first(self) -> Bools:
        return self.count == 1  # type: ignore[no-any-return]

    def averaged(self, values: Floats, span: int) -> Floats:
        return smooth(values, 1 / np.minimum(self.count, span)[:, None], np.zeros(values.shape[1]))


def cut_stretches(runs: list[Floats], mode: Ints) -> LabelledStretches:
    """`mode` numbers the steps of all the runs, with -1 for those to leave out."""
    values = np.concatenate(runs)
    starts = np.diff(mode, prepend=-2) != 0
    starts[np.cumsum([0, *map(len, runs[:-1])]) % len(mode)] = True
    stretch = np.cumsum(starts) - 1
    length = float(np.median(np.bincount(stretch)[stretch[mode > 0]]))
    count = np.arange(len(mode)) - np.flatnonzero(starts)[stretch]
    piece = np.cumsum(count % PIECE == 0)

    share = max(PIECE, MOST_ROWS // (mode.max() + 2))
    kept = np.zeros(len(mode), dtype=bool)
    for number in range(mode.max() + 1):
        own = mode == number
        pieces = np.unique(piece[own])
        wanted = share * (1 if number else 2) / own.sum()
        kept |= np.isin(piece, thinned(pieces, int(np.ceil(wanted * len(pieces)))))
    rows = np.flatnonzero(kept)
    starts = starts[rows] | (np.diff(rows, prepend=-2) > 1)
    count = np.arange(len(rows)) - np.flatnonzero(starts)[np.cumsum(starts) - 1] + 1.0
    columns = _telling_columns(values[rows], mode[rows], starts)
    return LabelledStretches(columns, values[rows][:, columns], mode[rows], count, length)


def departures(readings: Floats, mode: Ints, first: Bools) -> tuple[Floats, Floats]:
    """How far each fault (K - 1, C) moves each column: in healthy deviations, and in the log of its steps."""
    floor = 1e-3 * readings.std(axis=0) + 1e-100
    steps = np.abs(np.diff(readings, axis=0, prepend=readings[:1]))
    means, sizes = np.zeros((2, mode.max() + 1, readings.shape[1]))
    for number in range(len(means)):
        own = mode == number
        means[number] = readings[own].mean(axis=0)
        sizes[number] = steps[own & ~first].mean(axis=0) if (own & ~first).sum() >= 10 else np.nan
    spread = np.maximum(readings[mode == 0].std(axis=0), floor)
    return (means[1:] - means[0]) / spread, np.nan_to_num(np.log((sizes[1:] + floor) / (sizes[0] + floor)))


def _telling_columns(values: Floats, mode: Ints, first: Bools) -> Ints:
    """The columns that each fault moves most. A counter would only tell when a fault was recorded."""
    steps = np.diff(values, axis=0)[~first[1:]]
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    counter = (rises > max(20, len(steps) / 2)) & (falls < 0.01 * rises)
    usable = np.flatnonzero((np.ptp(values, axis=0) > 0) & ~counter)
    if not len(usable):
        return np.zeros(1, dtype=np.int64)
    shift, liveliness = departures(values[:, usable], mode, first)
    rank = np.argsort(np.argsort(-np.maximum(np.abs(shift), 2 * np.abs(liveliness)), axis=1), axis=1)
    most = min(MOST_COLUMNS, int(np.sqrt(MATRIX_CELLS / (mode.max() + 1))))
    return np.sort(usable[np.argsort(rank.min(axis=0), kind="stable")[:most]])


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
    readings = stretches.readings[rows]
    mode = stretches.mode[rows]
    healthy = mode == 0
    size = readings.shape[1]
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
    size = symptoms.shape[1] // 2
    span = design.span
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
        shift = np.zeros(size) if design.sized else (mean - means[0])[:size]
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
