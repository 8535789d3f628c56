"""Fit the normal-behaviour model, and test it as it will be used: on what follows its training."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour, Role
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.fitting.anchors import KernelSettings, fit_anchors

# Each fold learns from all that is before one of these shares of the history, and is tested up to the next.
FORWARD_CUTS = (0.25, 0.4, 0.55, 0.7, 0.85)
# What may be added to the scaled columns' variances, from trusting their relations to ignoring them.
SHRINKAGES = (0.001, 0.01, 0.1, 1.0, np.inf)
_WIDE = 500  # columns, beyond which there are fewer folds, since a fit costs their cube
_MOST_ROWS = 3000  # in one fit, unless there are so many columns that it needs more
Rows = TypeVar("Rows", Floats, Ints)


@dataclass(frozen=True)
class Columns:
    """What is settled about the columns before any fit."""

    roles: tuple[Role, ...]
    angles: tuple[int, ...]
    scale: Floats
    rounding: Floats
    stops: OffCondition | None = None  # where the rows have stops among them

    @classmethod
    def of(
        cls,
        values: Floats,
        roles: tuple[Role, ...],
        angles: tuple[int, ...] = (),
        stops: OffCondition | None = None,
    ) -> "Columns":
        running = _running(values, stops)
        spread = np.where(is_constant(running), values.std(axis=0), running.std(axis=0))
        scale = np.where(is_constant(values), np.where(values[0] == 0, 1.0, np.abs(values[0])), spread)
        jumps = np.diff(np.sort(thinned(values, 20_000), axis=0), axis=0)
        least = np.where(jumps > 0, jumps, np.inf).min(axis=0, initial=np.inf)
        resolution = np.where(np.isfinite(least) & (np.array(roles) != "setting"), least, 0.0)
        return cls(roles, angles, scale, np.square(resolution / scale) / 12 + 1e-6, stops)

    @property
    def watched(self) -> Bools:
        watched: Bools = np.array(self.roles) == "sensor"
        return watched


class HeldOut(NamedTuple):
    rows: Ints
    residuals: Floats  # (len(rows), 2C), each by a fit that had seen only earlier rows


def _running(values: Floats, stops: OffCondition | None) -> Floats:
    """Stops would rule the scales and the slopes, and hide how the machine runs. Only the kernel has them."""
    running = values[~stops.holds(values, np.ones(1, dtype=bool))] if stops else values
    return running if len(running) > values.shape[1] + 1 else values


def is_constant(values: Floats) -> Bools:
    constant: Bools = np.ptp(values, axis=0) <= 1e-12 * np.abs(values[0])
    return constant


def thinned(rows: Rows, most: int = _MOST_ROWS) -> Rows:
    """Rows from end to end. The stride is irrational, so that it cannot lock on to a cycle."""
    if len(rows) <= most:
        return rows
    return rows[np.sort((np.arange(most) * 0.6180339887498949 % 1 * len(rows)).astype(np.int64))]


def fit_behaviour(
    values: Floats,
    columns: Columns,
    settings: KernelSettings,
    constants: Constants,
    cuts: tuple[float, ...] = FORWARD_CUTS,
) -> tuple[NormalBehaviour, HeldOut]:
    """From healthy rows (n, C) in time order, with angles unwrapped.

    A relation that held by chance, as between two things that both drift, fails on later rows. So each
    column gets the shrinkage, and the kernel or none, that served best there.
    """
    cuts = cuts[:: 1 + 2 * (values.shape[1] > _WIDE)]
    edges = [int(cut * len(values)) for cut in (*cuts, 1)]
    folds = [(values[:start], np.arange(start, stop)) for start, stop in pairwise(edges)]
    shrinkage = _choose_shrinkage(values, folds, columns)
    tried = columns.watched & (not settings.linear)
    fits = [_fit(past, columns, shrinkage, tried, settings, constants) for past, _ in folds]

    straight, bent = np.full((2, len(columns.roles)), 1e-300)
    for fit, (_, later) in zip(fits, folds, strict=True):
        scaled = fit.scaled(thinned(values[later], _MOST_ROWS // 3)).clip(*fit.bounds)
        straight += np.abs(scaled @ fit.slopes).sum(axis=0)
        bent += np.abs(fit.compare(scaled).errors).sum(axis=0)
    curved = tried & (bent < (1 - constants.least_gain) * straight)
    behaviour = _fit(values, columns, shrinkage, curved, settings, constants)

    residuals, familiar = [], []
    for _, later in folds:
        fit = replace(_only(fits.pop(0), curved), spread=behaviour.spread)
        scaled = fit.scaled(values[later])
        residuals.append(fit.compare(scaled.clip(*fit.bounds)).residuals)
        familiar.append(((scaled < fit.range[0]) | (scaled > fit.range[1])).mean(axis=1) <= 0.5)
    # Where most columns left a fold's range it met a new way of running, which the final fit does know.
    kept = np.concatenate(familiar)
    kept |= kept.mean() < 1 / 3
    return behaviour, HeldOut(edges[0] + np.flatnonzero(kept), np.concatenate(residuals)[kept])


def linear_slopes(covariance: Floats, columns: Columns, shrinkage: Floats) -> Floats:
    """Column j of the precision matrix, over its diagonal entry, takes j's estimate from the others off j."""
    slopes = np.eye(len(covariance))
    for amount in np.unique(shrinkage[np.isfinite(shrinkage)]):
        precision, own = np.linalg.inv(covariance + np.diag(columns.rounding + amount)), shrinkage == amount
        slopes[:, own] = (precision / precision.diagonal())[:, own]
    return slopes


def _scaled(values: Floats, mean: Floats, columns: Columns) -> Floats:
    """Some of the rows. A counter explains nothing."""
    some = thinned(values, max(_MOST_ROWS, 4 * values.shape[1]))
    scaled: Floats = (some - mean) / columns.scale * (np.array(columns.roles) != "counter")
    return scaled


def _moments(values: Floats, columns: Columns) -> tuple[Floats, Floats]:
    """The mean and the scaled covariance, while running."""
    running = _running(values, columns.stops)
    scaled = _scaled(running, mean := running.mean(axis=0), columns)
    return mean, scaled.T @ scaled / len(scaled)


def _choose_shrinkage(values: Floats, folds: list[tuple[Floats, Ints]], columns: Columns) -> Floats:
    """For each column, the most shrinkage whose error on later rows is within a twentieth of the least."""
    errors = np.zeros((len(SHRINKAGES), values.shape[1]))
    for past, later in folds[-1:] if values.shape[1] > _WIDE else folds:
        mean, covariance = _moments(past, columns)
        scaled = (thinned(_running(values[later], columns.stops), _MOST_ROWS // 3) - mean) / columns.scale
        for error, amount in zip(errors, SHRINKAGES, strict=True):
            error += np.abs(scaled @ linear_slopes(covariance, columns, np.full(len(mean), amount))).sum(
                axis=0
            )
    chosen: Floats = np.array(SHRINKAGES)[::-1][(errors <= 1.05 * errors.min(axis=0))[::-1].argmax(axis=0)]
    return chosen


def _fit(
    values: Floats,
    columns: Columns,
    shrinkage: Floats,
    curved: Bools,
    settings: KernelSettings,
    constants: Constants,
) -> NormalBehaviour:
    mean, covariance = _moments(values, columns)
    scaled, slopes = _scaled(values, mean, columns), linear_slopes(covariance, columns, shrinkage)
    errors = scaled @ slopes
    running = _scaled(_running(values, columns.stops), mean, columns) @ slopes if columns.stops else errors
    relatedness = np.sqrt((1 - np.square(running).mean(axis=0) / (covariance.diagonal() + 1e-9)).clip(0.1, 1))
    anchors, errors = fit_anchors(scaled, errors, relatedness, curved, settings)

    inputs = np.flatnonzero(np.isin(columns.roles, ("input", "setting")))
    among = covariance[np.ix_(inputs, inputs)] + SHRINKAGES[1] * np.eye(len(inputs))
    input_slopes = np.linalg.solve(among, covariance[inputs]).astype(float)
    # A weak slope is likely to be chance, and would be carried far beyond the history.
    input_slopes *= (input_slopes * covariance[inputs]).sum(
        axis=0
    ) > 2 * constants.least_gain * covariance.diagonal()
    both = np.concatenate([errors, scaled - scaled[:, inputs] @ input_slopes], axis=1)
    spread = np.sqrt(np.square(both).mean(axis=0) + 1e-12)
    return NormalBehaviour(
        roles=columns.roles,
        angles=columns.angles,
        mean=mean,
        scale=columns.scale,
        low=values.min(axis=0),
        high=values.max(axis=0),
        slopes=slopes,
        input_slopes=input_slopes,
        anchors=anchors,
        spread=spread,
        rounding=columns.rounding,
        slope_error=constants.slope_error,
    )


def _only(behaviour: NormalBehaviour, curved: Bools) -> NormalBehaviour:
    anchors = behaviour.anchors
    kept = curved[anchors.columns]
    return replace(
        behaviour,
        anchors=replace(
            anchors,
            curved=tuple(anchors.columns[kept].tolist()),
            preimage=anchors.preimage[kept],
            local_spread=anchors.local_spread[kept],
        ),
    )
