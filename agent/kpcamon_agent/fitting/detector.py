"""Normal behaviour and its held-out residuals → the whole detector."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.charts.flatline import FlatlineChart
from kpcamon_agent.core.charts.noise import NoiseChart
from kpcamon_agent.core.charts.trend import SPANS, Trend
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.experience import Experience
from kpcamon_agent.core.kpca.statistics import KernelLimits, KernelModel
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour
from kpcamon_agent.core.residuals.feed import Feed
from kpcamon_agent.core.residuals.stops import Starts, Stops
from kpcamon_agent.core.smoothing import ewma
from kpcamon_agent.core.streaks import streak
from kpcamon_agent.fitting.behaviour import Fit, HeldOut, rms, setting_slack, thinned
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.shift_limits import Shown, caution_of, fit_shift_charts, follow
from kpcamon_agent.fitting.stops import NEVER

# A feed is frozen after this many steps at the earliest and the latest, whatever the history held.
SHORTEST_FREEZE, LONGEST_FREEZE = 10.0, 90.0
NOISE_WEIGHT = 0.1
SHORTEST_FLATLINE = 8.0  # steps
# A sensor is lively if it spent under this share of its history in rests of more than this many steps.
_RESTING_SHARE, _REST = 0.02, 4
_STUCK_DEVIATIONS = 3.0
_MORE_UNCHANGED = 0.3  # of the steps, than in the history: the sensor is then held by a deadband
RANGE_SLACK = 0.1  # of a range, by which a reading may pass the history's extremes unremarked
# Recent time is this share of the history's length, and at least so many seconds and steps.
_RECENT_SHARE, _RECENT_SECONDS, _RECENT_STEPS = 0.1, 86_400, 30

# From the behaviour, healthy rows (n, C), and how far each scaled column may wander at the default budget.
FitKernel = Callable[[NormalBehaviour, Floats, Floats], tuple[KernelModel, KernelLimits]]


class Healthy(NamedTuple):
    """The steps that were learned from, in order. Each is (n, C)."""

    values: Floats
    fresh: Bools
    judged: Bools  # neither lost nor idle


def fit_detector(
    fit: Fit,
    held_out: HeldOut,
    steps: Healthy,
    stops: Stops,
    starts: Starts,
    fit_kernel: FitKernel,
    period: float,
    constants: Constants,
) -> Detector:
    behaviour, judged = fit.behaviour, steps.judged[held_out.rows]
    changed = np.diff(steps.values, axis=0, prepend=np.inf) != 0
    still = streak(steps.fresh & ~changed, changed, np.zeros(changed.shape[1]))
    frozen_after, in_freeze = _freezes(still[:, behaviour.watched], constants)
    still = (still * steps.judged)[~in_freeze]
    flatline = _fit_flatline(fit, steps.values, still, constants)

    shown = Shown.of(fit, steps.values, rests=~flatline.lively)
    charts = fit_shift_charts(fit, held_out.residuals, judged, shown, constants)
    wear = [follow(*each, judged).wear for each in zip(charts, held_out.residuals, strict=True)]
    room = charts.given_others.baseline_limits * fit.spread.usual.given_others * behaviour.watched
    kernel, kernel_limits = fit_kernel(behaviour, steps.values, room / caution_of(constants))

    moves = np.abs(np.diff(held_out.residuals.given_others, axis=0))
    return Detector(
        stops=stops,
        starts=starts,
        behaviour=behaviour,
        kernel=kernel,
        feed=feed_of(fit, flatline, moves.mean(axis=0), (still > 0).mean(axis=0), frozen_after),
        spread=fit.spread,
        given_others=charts.given_others,
        given_inputs=charts.given_inputs,
        noise=_fit_noise(moves * (judged[1:] & judged[:-1]), constants),
        flatline=flatline,
        kernel_limits=kernel_limits,
        experience=experience_of(behaviour, len(steps.values), period),
        trend=_fit_trend(np.maximum(*wear)),
        shifts=np.zeros(len(behaviour.roles)),
    )


def _freezes(still: Floats, constants: Constants) -> tuple[float, Bools]:
    """After how many steps the feed counts as frozen, and the history's steps in which all stood still."""
    going_on = int(still.shape[1] > 2)  # one tag may, as a heartbeat does
    together = np.partition(still, going_on, axis=1)[:, going_on]
    frozen_after = np.clip(constants.margin * (1 + together.max()), SHORTEST_FREEZE, LONGEST_FREEZE)
    in_freeze = together > _REST
    return float(frozen_after), in_freeze & (in_freeze.mean() < 0.5)


def _fit_noise(moves: Floats, constants: Constants) -> NoiseChart:
    every = np.ones(1, dtype=bool)
    averages = ewma(moves[:, None], NOISE_WEIGHT, every, np.zeros((1, moves.shape[1])))[:, 0]
    seen = np.quantile(thinned(averages, 10_000), 1 - constants.chance, axis=0)
    # Noise that is well under a residual's spread is of no interest, however new it is.
    least = constants.margin * constants.least_shift
    return NoiseChart(constants.margin * np.maximum(seen, least), NOISE_WEIGHT)


def _fit_flatline(fit: Fit, values: Floats, still: Floats, constants: Constants) -> FlatlineChart:
    low, high = np.quantile(thinned(values), [0.001, 0.999], axis=0)
    longest = np.quantile(thinned(still, 10_000), 0.999, axis=0)
    usual_change = np.abs(np.diff(values, axis=0)).mean(axis=0)
    # A slow sensor that stands is not wrong until it would have moved by a few deviations.
    deviation = fit.spread.usual.given_others * fit.behaviour.scale
    to_go_wrong = np.minimum(_STUCK_DEVIATIONS * deviation / (usual_change + 1e-100), NEVER)
    return FlatlineChart(
        lively=fit.behaviour.watched & ((still > _REST).mean(axis=0) < _RESTING_SHARE),
        limits=np.maximum(np.maximum(constants.margin * (1 + longest), to_go_wrong), SHORTEST_FLATLINE),
        usual_change=usual_change,
        low=low,
        high=high,
    )


def feed_of(
    fit: Fit, flatline: FlatlineChart, usual_move: Floats, unchanged: Floats | float, frozen_after: float
) -> Feed:
    """Rounding matters from half the size that moves any residual by one deviation, or stills a reading."""
    behaviour, usual = fit.behaviour, fit.spread.usual.given_others
    felt = 1 / (np.abs(behaviour.slopes) * behaviour.watched / usual + 1e-30).max(axis=1)
    felt = np.minimum(felt, np.where(flatline.lively, flatline.usual_change / behaviour.scale, np.inf))
    coarser = 2 * np.sqrt(12 * fit.spread.resolution)
    least = 10 ** np.ceil(np.log10(np.maximum(felt / 2, coarser) * behaviour.scale))
    most = np.minimum(np.maximum(np.abs(behaviour.low), np.abs(behaviour.high)) / 10, 1.0)
    return Feed(
        watched=behaviour.watched,
        least_rounding=least * ((least <= most) & behaviour.having("sensor", "input")),
        most_rounding=most,
        usual_move=usual_move,
        most_unchanged=np.where(flatline.lively, unchanged + _MORE_UNCHANGED, 2.0),
        frozen_after=frozen_after,
    )


def experience_of(behaviour: NormalBehaviour, steps: int, period: float) -> Experience:
    low, high = behaviour.range
    settings = behaviour.having("setting")
    slack = np.where(settings, setting_slack(behaviour), RANGE_SLACK * (high - low))
    slack[behaviour.having("counter")] = 1e30
    weight = 1 / max(_RECENT_SHARE * steps, _RECENT_SECONDS / period, _RECENT_STEPS)
    return Experience(behaviour.watched, behaviour.having("input"), settings, low, high, slack, weight)


def _fit_trend(wear: Floats) -> Trend:
    """A steady rise is four times what healthy drift (n,) shows, and would reach the limit in 50 spans."""
    drift = np.minimum(wear, 1.0)[:, None, None]
    blank = Trend(float(drift.mean()), ())
    lags = rms(blank.lines(one_stream(blank.start()), drift, np.ones(drift.shape, dtype=bool))[1][:, 0])
    lags = np.maximum(
        lags, lags[0] * np.sqrt(SPANS[0] / np.array(SPANS))
    )  # for spans that outlast the history
    return Trend(blank.usual, tuple(np.maximum(4 * lags, 1 / 50).tolist()))
