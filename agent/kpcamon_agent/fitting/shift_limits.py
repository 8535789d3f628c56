"""The limits of the two shift charts, from residuals that were held out."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.charts import Averages
from kpcamon_agent.core.charts.shift import ShiftChart, outside
from kpcamon_agent.core.kpca.kernels import chunks
from kpcamon_agent.core.residuals.behaviour import Residuals
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median
from kpcamon_agent.fitting.behaviour import Fit, rms, thinned
from kpcamon_agent.fitting.constants import Constants

_QUANTILE_ROWS = 10_000
_LASTING = 4  # steps in a row, as an alarm needs
_BLOCKS = 20
_BLOCK_CHANCE = 25  # times that of a step
_CELLS = 2**20  # charted at once


class Seen(NamedTuple):
    """How far each column's averages went on healthy steps, in deviations."""

    wandering: Floats  # the baseline's root mean square
    fast: Floats  # the fast EWMA outside the baseline's span, at its usual worst
    slow: Floats  # the root mean square of the slow EWMA less the baseline
    slow_from_zero: Floats  # the slow EWMA at its usual worst


class ShiftCharts(NamedTuple):
    given_others: ShiftChart
    given_inputs: ShiftChart


def deviations_for(chance: float) -> float:
    """How far out normal noise goes with that chance."""
    return NormalDist().inv_cdf(1 - chance)


def recurring_peak(series: Floats, chance: float) -> Floats:
    """For each column of a series (n, C): the lasting value that keeps coming back.

    A routine, such as a change of shift, may fill too few steps to show in a quantile of them. It still
    sets the highest value in many blocks of the history, which a single accident does not. At the default
    chance, this is what a tenth of the blocks pass.
    """
    if len(series) < 2 * _LASTING or _BLOCK_CHANCE * chance >= 1:
        return np.zeros(series.shape[1])
    lasting = np.minimum.reduce(
        [series[first : len(series) - _LASTING + first + 1] for first in range(_LASTING)]
    )
    peaks = [block.max(axis=0) for block in np.array_split(lasting, min(_BLOCKS, len(lasting)))]
    recurring: Floats = np.quantile(peaks, 1 - _BLOCK_CHANCE * chance, axis=0)
    return recurring


def fit_shift_charts(
    fit: Fit, residuals: Residuals, judged: Bools, steps: int, rests: Bools, constants: Constants
) -> ShiftCharts:
    """From held-out residuals (n, C) of a history of `steps`. Some columns (C,) had `rests` in it."""
    behaviour, usual = fit.behaviour, fit.spread.usual
    weight = min(1 / (constants.baseline_span * steps), constants.slow_weight)
    others, inputs = (_measure(each, judged, weight, constants) for each in residuals)
    # One sensor's history says little of what it does next, but a plant's sensors together say much. Where
    # their residuals wander on average, the plant is changing, and each is taken to wander.
    variances = np.square(others.wandering[behaviour.watched]).clip(max=2.0)
    others = others._replace(wandering=np.maximum(others.wandering, np.sqrt(variances.mean())))

    tolerated = np.minimum(constants.tolerance * np.abs(behaviour.mean) / behaviour.scale, constants.jump)
    tolerated[list(behaviour.angles)] = 0.0
    of_others = _baseline_limits(others, tolerated / usual.given_others, behaviour.watched, steps, constants)
    # Sensors that shift together are not explained by one transmitter's drift, so they get half as much.
    of_inputs = _baseline_limits(
        inputs, tolerated / usual.given_inputs / 2, behaviour.watched, steps, constants
    )
    return ShiftCharts(
        _chart(others, usual.given_others, of_others, tolerated, weight, constants, may_stay=rests),
        _chart(
            inputs, usual.given_inputs, of_inputs, tolerated, weight, constants, may_stay=np.ones_like(rests)
        ),
    )


def _caution(constants: Constants) -> float:
    """The limits that no quantile sets follow the false alarm budget as a normal quantile would."""
    return deviations_for(constants.chance) / deviations_for(Constants().chance)


def _baseline_limits(
    seen: Seen, tolerated: Floats, watched: Bools, steps: int, constants: Constants
) -> Floats:
    gain = constants.baseline_gain * watched.sum() * np.square(seen.wandering)
    gain = np.minimum(gain, constants.most_baseline_gain) * (1 + constants.short_history / steps)
    return _caution(constants) * np.maximum(gain * seen.wandering, tolerated)


def _chart(
    seen: Seen,
    deviation: Floats,
    baseline_limits: Floats,
    tolerated: Floats,
    baseline_weight: float,
    constants: Constants,
    may_stay: Bools,
) -> ShiftChart:
    """`deviation` and `tolerated` are in scaled units."""
    caution = _caution(constants)
    least = np.maximum(caution * constants.least_shift, constants.sudden_share * baseline_limits)
    fast_limits = np.maximum(constants.margin * seen.fast, least)
    # A history holds too few independent values to show the slow EWMA's tail, so it is taken as normal.
    slow_limits = np.maximum(constants.margin * deviations_for(constants.chance) * seen.slow, least)
    # A load, or a value that is held, may stay at one end of its range for as long as it likes.
    slow_limits = np.where(may_stay, fast_limits, slow_limits)
    least_warning = caution * (tolerated / deviation + constants.least_shift) / 2
    warning_limits = np.maximum(constants.margin * seen.slow_from_zero, least_warning)
    return ShiftChart(
        fast_weight=constants.fast_weight,
        slow_weight=constants.slow_weight,
        baseline_weight=baseline_weight,
        fast_limits=fast_limits,
        slow_limits=slow_limits,
        baseline_limits=baseline_limits,
        jump_limits=np.maximum(fast_limits, caution * constants.jump / deviation),
        slow_cuts=constants.margin * slow_limits,
        warning_limits=np.minimum(warning_limits, baseline_limits + slow_limits),
    )


def _measure(residuals: Floats, judged: Bools, baseline_weight: float, constants: Constants) -> Seen:
    """With a baseline that is free to follow."""
    parts = []
    for columns in chunks(residuals.shape[1], len(residuals), _CELLS):
        series, valid = residuals[:, None, columns], judged[:, None, columns]
        path = running_median(series, valid, np.zeros((1, MEDIAN_OF - 1, series.shape[2])))
        fast, slow, baseline = (
            ewma(path, weight, valid, np.zeros(series.shape[1:]))[:, 0]
            for weight in (constants.fast_weight, constants.slow_weight, baseline_weight)
        )
        from_zero = np.quantile(np.abs(thinned(slow, _QUANTILE_ROWS)), 1 - constants.chance, axis=0)
        excess = outside(fast, baseline)
        worst = np.quantile(thinned(excess, _QUANTILE_ROWS), 1 - constants.chance, axis=0)
        worst = np.maximum(worst, recurring_peak(excess, constants.chance))
        parts.append((rms(baseline), worst, rms(slow - baseline), from_zero))
    return Seen(*np.concatenate(parts, axis=1))


def chart_series(chart: ShiftChart, residuals: Floats, judged: Bools) -> tuple[Floats, Averages]:
    """A chart's sizes over its limit, and its averages, for one series (n, C)."""
    ratios, averages = chart.advance(one_stream(chart.start()), residuals[:, None], judged[:, None])
    assert averages
    return np.abs(ratios[:, 0]), Averages(*(each[:, 0] for each in averages))


def worst_of(charts: ShiftCharts, residuals: Residuals, judged: Bools) -> tuple[Floats, Floats]:
    """Drift (n,) over one series, and drift by its slow charts alone."""
    drift, wear = np.zeros((2, len(judged)))
    for columns in chunks(judged.shape[1], len(judged), _CELLS):
        for chart, series in zip(charts, residuals, strict=True):
            fields: dict[str, Any] = {
                name: value[columns] if isinstance(value, np.ndarray) else value
                for name, value in asdict(chart).items()
            }
            ratios, averages = chart_series(ShiftChart(**fields), series[:, columns], judged[:, columns])
            drift = np.maximum(drift, (ratios * judged[:, columns]).max(axis=1))
            wear = np.maximum(wear, averages.wear.max(axis=1))
    return drift, wear
