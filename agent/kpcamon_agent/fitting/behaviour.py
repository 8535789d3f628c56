"""Fit the normal-behaviour model, and test it as it will be used: on what follows its training."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.kpca.kernels import chunks
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour, Residuals, Role
from kpcamon_agent.core.residuals.spread import Spread, standardised
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.regression import fit_regression

# Each fold learns from all that is before one of these shares of the history, and is tested up to the next.
FORWARD_CUTS = (0.25, 0.4, 0.55, 0.7, 0.85)
# What may be added to the scaled columns' variances, from trusting their relations to ignoring them.
SHRINKAGES = (0.001, 0.01, 0.1, 1.0, np.inf)
_WIDE = 500  # columns, beyond which there are fewer folds, since a fit costs their cube
_MOST_ROWS = 3000  # in one fit, unless there are so many columns that it needs more
_TESTED_ROWS = 1000  # of a fold, where it serves to choose between fits
_THIN_END = 0.02  # of the rows, at each end of a range: too few to show how the machine runs there
Rows = TypeVar("Rows", Floats, Ints)


@dataclass(frozen=True)
class Columns:
    """What is settled about the columns before any fit."""

    roles: tuple[Role, ...]
    angles: tuple[int, ...]
    scale: Floats
    rounding: Floats  # the variance that the readings' quantisation adds, scaled

    @classmethod
    def of(cls, values: Floats, roles: tuple[Role, ...], angles: tuple[int, ...] = ()) -> "Columns":
        size = np.where(values[0] == 0, 1.0, np.abs(values[0]))
        scale = np.where(is_constant(values), size, values.std(axis=0))
        jumps = np.diff(np.sort(thinned(values, max(1000, 400_000 // values.shape[1])), axis=0), axis=0)
        least = np.where(jumps > 0, jumps, np.inf).min(axis=0, initial=np.inf)
        quantisation = np.where(np.isfinite(least) & (np.array(roles) != "setting"), least, 0.0)
        return cls(roles, angles, scale, np.square(quantisation / scale) / 12 + 1e-6)

    @property
    def watched(self) -> Bools:
        watched: Bools = np.array(self.roles) == "sensor"
        return watched


class Fit(NamedTuple):
    behaviour: NormalBehaviour
    spread: Spread

    def residuals(self, values: Floats) -> Residuals:
        """Of finite rows (n, C), in deviations. They are 0 for a column that is not watched."""
        found = Residuals(np.empty(values.shape), np.empty(values.shape))
        for rows in chunks(len(values), values.shape[1], cells=2**19):
            compared = self.behaviour.compare(self.behaviour.bounded(values[rows]))
            sizes = standardised(compared, self.spread.variances(compared, self.behaviour.passed_on))
            for whole, part in zip(found, sizes, strict=True):
                whole[rows] = part * self.behaviour.watched
        return found


class HeldOut(NamedTuple):
    rows: Ints
    residuals: Residuals  # of those rows, each by a fit that had seen only earlier ones


def is_constant(values: Floats) -> Bools:
    constant: Bools = np.ptp(values, axis=0) <= 1e-12 * np.abs(values[0])
    return constant


def thinned(rows: Rows, most: int = _MOST_ROWS) -> Rows:
    """Rows from end to end. The stride is irrational, so that it cannot lock on to a cycle."""
    if len(rows) <= most:
        return rows
    return rows[np.sort((np.arange(most) * 0.6180339887498949 % 1 * len(rows)).astype(np.int64))]


def with_enough_of(values: Floats, rare: Bools) -> Floats:
    """The rows, with the `rare` ones repeated until they make a twentieth, so that a fit cannot miss them."""
    copies = int(np.ceil(len(values) / 20 / rare.sum())) if rare.any() else 1
    return np.repeat(values, np.where(rare, copies, 1), axis=0) if copies > 1 else values


def fit_behaviour(
    values: Floats,
    columns: Columns,
    constants: Constants,
    curves: bool = True,
    cuts: tuple[float, ...] = FORWARD_CUTS,
    vouched: Bools | None = None,
) -> tuple[Fit, HeldOut]:
    """From healthy rows (n, C) in time order, with angles unwrapped.

    A relation that held by chance, as between two things that both drift, fails on later rows. So each
    column gets the shrinkage, and the kernel regression or none, that served best there.

    A person has called the `vouched` rows healthy, because they were new to a model. So the final fit must
    learn them, and they are not held out: an earlier fit's surprise at them is no error to allow for.
    """
    if values.shape[1] > _WIDE:
        cuts = cuts[::3]
    folds = list(pairwise(int(cut * len(values)) for cut in (*cuts, 1)))
    shrinkage = _choose_shrinkage(values, folds, columns)
    tried = columns.watched & curves
    trials = [_fit(values[:start], columns, shrinkage, tried, constants).behaviour for start, _ in folds]

    straight, bent = np.full((2, len(columns.roles)), 1e-300)
    for trial, (start, stop) in zip(trials, folds, strict=True):
        scaled = trial.bounded(thinned(values[start:stop], _TESTED_ROWS))
        straight += np.abs(scaled @ trial.slopes).sum(axis=0)
        bent += np.abs(trial.compare(scaled).given_others).sum(axis=0)
    curved = tried & (bent < (1 - constants.least_gain) * straight)
    rows = _familiar_rows(values, trials, folds)
    if vouched is None or not vouched.any():
        fit = _fit(values, columns, shrinkage, curved, constants)
    else:
        fit = _fit(with_enough_of(values, vouched), columns, shrinkage, tried, constants)
        curved = tried
        if (~vouched[rows]).mean() > 1 / 3:
            rows = rows[~vouched[rows]]

    held_out = Residuals(*np.empty((2, len(rows), values.shape[1])))
    for trial, (start, stop) in zip(trials, folds, strict=True):
        own = (rows >= start) & (rows < stop)
        found = Fit(_only(trial, curved), fit.spread).residuals(values[rows[own]])
        held_out.given_others[own], held_out.given_inputs[own] = found
    return fit, HeldOut(rows, held_out)


def _familiar_rows(values: Floats, trials: list[NormalBehaviour], folds: list[tuple[int, int]]) -> Ints:
    """Where most columns left a fold's range it met a new way of running, which the final fit does know."""
    outside = [
        ((values[start:stop] < trial.low) | (values[start:stop] > trial.high)).mean(axis=1)
        for trial, (start, stop) in zip(trials, folds, strict=True)
    ]
    familiar = np.concatenate(outside) <= 0.5
    if familiar.mean() < 1 / 3:  # too few to set limits by
        familiar[:] = True
    return folds[0][0] + np.flatnonzero(familiar)


def linear_slopes(covariance: Floats, columns: Columns, shrinkage: Floats) -> Floats:
    """Column j of the precision matrix, over its diagonal entry, takes j's estimate from the others off j."""
    slopes = np.eye(len(covariance))
    for amount in np.unique(shrinkage[np.isfinite(shrinkage)]):
        own = np.flatnonzero(shrinkage == amount)
        precision = np.linalg.solve(covariance + np.diag(columns.rounding + amount), slopes[:, own])
        slopes[:, own] = precision / precision[own, np.arange(len(own))]
    return slopes


def _scaled(values: Floats, columns: Columns) -> tuple[Floats, Floats]:
    """The mean, and some of the rows scaled about it. A counter explains nothing."""
    mean = values.mean(axis=0)
    some = thinned(values, max(_MOST_ROWS, 4 * values.shape[1]))
    return mean, (some - mean) * ((np.array(columns.roles) != "counter") / columns.scale)


def _choose_shrinkage(values: Floats, folds: list[tuple[int, int]], columns: Columns) -> Floats:
    """For each column, the most shrinkage whose error on later rows is within a twentieth of the least."""
    errors = np.zeros((len(SHRINKAGES), values.shape[1]))
    for start, stop in folds[-1:] if values.shape[1] > _WIDE else folds:
        mean, past = _scaled(values[:start], columns)
        covariance = past.T @ past / len(past)
        later = (thinned(values[start:stop], _TESTED_ROWS) - mean) / columns.scale
        for error, amount in zip(errors, SHRINKAGES, strict=True):
            slopes = linear_slopes(covariance, columns, np.full(len(mean), amount))
            error += np.abs(later @ slopes).sum(axis=0)
    good_enough = errors <= 1.05 * errors.min(axis=0)
    chosen: Floats = np.array(SHRINKAGES)[::-1][good_enough[::-1].argmax(axis=0)]
    return chosen


def _fit(values: Floats, columns: Columns, shrinkage: Floats, curved: Bools, constants: Constants) -> Fit:
    mean, scaled = _scaled(values, columns)
    covariance = scaled.T @ scaled / len(scaled)
    slopes = linear_slopes(covariance, columns, shrinkage)
    errors = scaled @ slopes
    explained = 1 - np.square(errors).mean(axis=0) / (covariance.diagonal() + 1e-9)
    regression, errors = fit_regression(scaled, errors, np.sqrt(explained.clip(0.1, 1)), curved)

    inputs = np.flatnonzero(np.isin(columns.roles, ("input", "setting")))
    among = covariance[np.ix_(inputs, inputs)] + SHRINKAGES[1] * np.eye(len(inputs))
    input_slopes = np.linalg.solve(among, covariance[inputs]).astype(float)
    # A weak slope is likely to be chance, and would be carried far beyond the history.
    by_inputs = (input_slopes * covariance[inputs]).sum(axis=0)
    input_slopes *= by_inputs > 2 * constants.least_gain * covariance.diagonal()

    low, high = values.min(axis=0), values.max(axis=0)
    behaviour = NormalBehaviour(
        columns.roles, columns.angles, mean, columns.scale, low, high, slopes, input_slopes, regression
    )
    usual = Residuals(rms(errors) + 1e-6, rms(scaled - scaled[:, inputs] @ input_slopes) + 1e-6)
    usual_range = np.quantile(thinned(scaled, _TESTED_ROWS), [_THIN_END, 1 - _THIN_END], axis=0)
    return Fit(behaviour, spread_of(behaviour, usual, usual_range, columns.rounding, constants))


def spread_of(
    behaviour: NormalBehaviour, usual: Residuals, usual_range: Floats, rounding: Floats, constants: Constants
) -> Spread:
    ones = np.ones(len(rounding))
    # The ends of an input's range are thinly covered, and so are those of the sensors that it drives.
    thin_ends = ~behaviour.having("setting") & behaviour.having("input").any()
    return Spread(
        given_others=usual.given_others,
        given_inputs=usual.given_inputs,
        varies=ones > 0,
        resolution=rounding,
        slope_errors=np.where(behaviour.watched, constants.slope_error, constants.input_slope_error),
        sensors=behaviour.watched,
        conditions=behaviour.having("input", "setting"),
        usual_low=np.where(thin_ends, usual_range[0], behaviour.range[0] - setting_slack(behaviour)),
        usual_high=np.where(thin_ends, usual_range[1], behaviour.range[1] + setting_slack(behaviour)),
        most_extrapolation=constants.most_extrapolation,
        zero=-behaviour.mean / behaviour.scale,
        excess_gain=constants.margin,
        gross_share=constants.gross_share,
        sister_others=ones,
        sister_inputs=ones,
    )


def setting_slack(behaviour: NormalBehaviour) -> Floats:
    """(C,), scaled: what an export or a float32 may do to a setting. It is 0 for any other column."""
    size = np.maximum(np.abs(behaviour.low), np.abs(behaviour.high)) / behaviour.scale
    return np.where(behaviour.having("setting"), 1e-3 * size + 1e-9, 0.0)


def rms(series: Floats) -> Floats:
    found: Floats = np.sqrt(np.einsum("ij,ij->j", series, series) / len(series))
    return found


def _only(behaviour: NormalBehaviour, curved: Bools) -> NormalBehaviour:
    regression = behaviour.regression
    kept = curved[regression.columns]
    regression = replace(
        regression,
        curved=tuple(regression.columns[kept].tolist()),
        corrections=regression.corrections[kept],
        local_spread=regression.local_spread[kept],
    )
    return replace(behaviour, regression=regression)
