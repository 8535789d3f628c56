"""Control limits, from residuals that were held out."""

from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.drift.charts import Charts, outside
from kpcamon_agent.core.drift.flatline import LONGEST_FREEZE, NEVER, Flatline
from kpcamon_agent.core.drift.noise import LARGE_SHARE, SPAN, MovingRange, moves_of
from kpcamon_agent.core.drift.trend import SPANS, Trend
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour
from kpcamon_agent.core.smoothing import ewma
from kpcamon_agent.fitting.behaviour import thinned

_QUANTILE_ROWS = 10_000
_SHORTEST_FREEZE = 10


def deviations_for(chance: float) -> float:
    """How far out normal noise goes with that chance."""
    return NormalDist().inv_cdf(1 - chance)


def tolerances(behaviour: NormalBehaviour, constants: Constants) -> Floats:
    """(2C,): the lasting shift that is too small to matter, in each residual's deviations.

    A level gets less, since sensors that shift together are not explained by one transmitter's drift.
    """
    size = np.minimum(
        constants.tolerance * np.abs(behaviour.mean), constants.most_tolerated * behaviour.scale
    )
    size[list(behaviour.angles)] = 0.0
    shifts: Floats = np.append(size, size / constants.margin) / behaviour.units
    return shifts


def fit_charts(
    residuals: Floats, valid: Bools | None, tolerated: Floats, steps: int, chance: float, constants: Constants
) -> Charts:
    """From residuals (n, 2C) of a history of `steps`. Before the margin, a limit is passed with `chance`."""
    margin, free = constants.margin, np.full(residuals.shape[1], NEVER)
    weight = min(1 / (constants.baseline_span * steps), constants.slow_weight)
    charts = Charts(weight, free, free, free, free)
    state = one_stream(charts.start())
    averages = charts.averages(
        state, residuals[:, None], None if valid is None else valid[:, None], constants
    )
    fast, slow, low, high = (thinned(each[:, 0], _QUANTILE_ROWS) for each in averages)

    wandering = _rms(low + high)
    allowances = np.maximum(_reach(wandering, constants) * wandering, tolerated)
    least = np.maximum(constants.least_shift, constants.sudden_share * allowances)
    fast_limits = np.maximum(margin * np.quantile(outside(fast, low, high), 1 - chance, axis=0), least)
    # A history holds too few independent values to show the slow EWMA's tail, so it is taken as normal.
    slow_limits = np.maximum(margin * deviations_for(chance) * _rms(slow - low - high), least)
    # A level follows the load, which may stay at one end of its range for as long as it likes.
    slow_limits[len(free) // 2 :] = fast_limits[len(free) // 2 :]
    warning_limits = np.maximum(
        margin * np.quantile(np.abs(slow), 1 - chance, axis=0), (tolerated + constants.least_shift) / 2
    )
    return Charts(
        weight, allowances, fast_limits, slow_limits, np.minimum(warning_limits, allowances + slow_limits)
    )


def _reach(wandering: Floats, constants: Constants) -> Floats:
    """(2C,): how many times as far as it was seen to wander each baseline may go.

    One sensor's history says little of what it does next, but a plant's sensors together say much. Where
    their residuals wander on average, the plant is changing, and each is taken to wander.
    """
    variances = np.square(wandering)
    given_others = variances[: len(variances) // 2]
    typical = given_others[given_others > 0].clip(max=constants.margin).mean() if given_others.any() else 0.0
    np.maximum(given_others, typical, out=given_others)
    reach: Floats = np.minimum(variances / constants.wandering_share, 1) ** constants.wandering_power
    return constants.wandering_reach * reach


def fit_moving_range(
    residuals: Floats, valid: Bools | None, restless: Bools, chance: float, constants: Constants
) -> MovingRange:
    count, last = residuals.shape[1] // 2, np.full((1, residuals.shape[1]), np.inf)
    moves, valid = moves_of(residuals[:, None], None if valid is None else valid[:, None], last)
    sizes = np.abs(moves[1:])
    ranges = ewma(sizes[..., :count], 1 / SPAN, None, np.zeros((1, count)))[:, 0]
    limits = constants.margin**2 * np.quantile(thinned(ranges, _QUANTILE_ROWS), 1 - chance, axis=0)
    large = np.quantile(thinned(sizes[:, 0, :count], _QUANTILE_ROWS), 1 - LARGE_SHARE, axis=0)
    # Noise that is well under a residual's spread can raise no alarm, and so is of no interest.
    least = constants.least_shift
    return MovingRange(
        sizes.mean(axis=0)[0],
        np.maximum(large, least),
        np.maximum(limits, least * constants.margin**2),
        restless.astype(float),
    )


def fit_flatline(
    values: Floats, fresh: Bools, behaviour: NormalBehaviour, chance: float, constants: Constants
) -> Flatline:
    """From the history's steps (n, C)."""
    moves = np.abs(np.diff(values, axis=0))
    usual = np.log(np.where(moves > 0, moves, 1.0)).sum(axis=0) / np.maximum((moves > 0).sum(axis=0), 1)
    low, high = np.quantile(thinned(values, _QUANTILE_ROWS), [0.001, 0.999], axis=0)
    limits = np.where(behaviour.watched, constants.margin, NEVER)
    flatline = Flatline(low, high, usual, np.log(behaviour.scale) - usual, limits, _SHORTEST_FREEZE)
    alone, at_all = flatline.rests(values, fresh)
    watched = np.sort(at_all[:, behaviour.watched], axis=1)
    longest = watched[((values > low) & (values < high)).any(axis=1), int(watched.shape[1] > 2)].max(
        initial=0
    )
    return replace(
        flatline,
        limits=limits * (1 + np.quantile(alone, 1 - chance / 4, axis=0) * behaviour.watched),
        frozen_after=float(np.clip(constants.margin * (1 + longest), _SHORTEST_FREEZE, LONGEST_FREEZE)),
    )


def fit_trend(drift: Floats) -> Trend:
    """A steady rise is four times what healthy drift (n,) shows, and would reach the limit in 50 spans."""
    drift = np.minimum(drift, 1.0)[:, None]
    blank = Trend(float(drift.mean()), np.zeros(len(SPANS)))
    usual = _rms(blank.lines(blank.start()[None], drift, np.ones(drift.shape, dtype=bool))[1][:, 0])
    usual = np.maximum(usual, usual[0] * np.sqrt(SPANS[0] / SPANS))  # for spans that outlast the history
    return Trend(blank.usual, np.maximum(4 * usual, 1 / 50))


def _rms(series: Floats) -> Floats:
    rms: Floats = np.sqrt(np.square(series).mean(axis=0))
    return rms
