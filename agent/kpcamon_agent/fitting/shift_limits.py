"""The limits of the two shift charts, from residuals that were held out."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.charts.shift import ShiftChart, outside
from kpcamon_agent.core.kpca.kernels import chunks
from kpcamon_agent.core.residuals.behaviour import Residuals
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median
from kpcamon_agent.fitting.behaviour import Fit, rms, thinned
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.stops import NEVER

_QUANTILE_ROWS = 10_000
_LASTING = 4  # steps in a row, as an alarm needs
_BLOCKS = 20
_BLOCK_CHANCE = 25  # times that of a step
_CELLS = 2**20  # charted at once
_LEAST_JOINT = 2**0.5  # two columns, each at its limit


class Seen(NamedTuple):
    """How far each column's averages went on healthy steps, in deviations."""

    wandering: Floats  # the baseline's root mean square
    fast: Floats  # the fast EWMA outside the baseline's span, at its usual worst
    jump: Floats  # and at its very worst that lasted
    slow: Floats  # the root mean square of the slow EWMA less the baseline
    slow_from_zero: Floats  # the slow EWMA at its usual worst


class Shown(NamedTuple):
    """What the whole history showed, besides its held-out residuals."""

    steps: int
    rests: Bools  # (C,): the columns that stood still for long
    furthest: Floats  # (C,): how far the residuals given the inputs went, in deviations

    @classmethod
    def of(cls, fit: Fit, values: Floats, rests: Bools) -> "Shown":
        sizes = np.abs(fit.residuals(thinned(values)).given_inputs)
        return cls(len(values), rests, np.quantile(sizes, 0.999, axis=0))


class ShiftCharts(NamedTuple):
    given_others: ShiftChart
    given_inputs: ShiftChart


class Followed(NamedTuple):
    """A chart over one series, with 1 at each limit."""

    ratios: Floats  # (n, C), without their signs
    wear: Floats  # (n,): the worst slow chart
    together: Floats  # (n,)


def fit_shift_charts(
    fit: Fit, residuals: Residuals, judged: Bools, history: Shown, constants: Constants
) -> ShiftCharts:
    """From held-out residuals (n, C)."""
    behaviour, usual, watched = fit.behaviour, fit.spread.usual, fit.behaviour.watched
    weight = min(
        1 / (constants.baseline_span * history.steps), Constants().slow_weight, constants.slow_weight
    )
    others, inputs = (_measure(each, judged, weight, constants) for each in residuals)
    others = others._replace(wandering=_as_the_plant(others.wandering, watched))
    # The machine may stay wherever its history has been, if only for one warm week at its end.
    reached = np.maximum(constants.range_margin * inputs.fast, history.furthest / constants.margin)
    inputs = inputs._replace(fast=reached)

    tolerated = constants.tolerance * np.abs(behaviour.mean) / behaviour.scale
    tolerated = np.minimum(tolerated, constants.most_tolerated)
    tolerated[list(behaviour.angles)] = 0.0
    largest_jump = max((others.jump * usual.given_others).max(), (inputs.jump * usual.given_inputs).max())
    rules = _Rules(
        constants=constants,
        baseline_weight=weight,
        baseline_gain=constants.baseline_gain * int(watched.sum()),
        for_shortness=1 + constants.short_history / history.steps,
        jump=constants.jump if largest_jump < constants.healthy_jump else NEVER,
    )
    wander_others = rules.room_to_wander(others) * usual.given_others
    # Wherever a sensor wanders to, its reading goes along.
    wander_inputs = np.maximum(rules.room_to_wander(inputs) * usual.given_inputs, wander_others)
    # A load, or a value that is held, may stay at one end of its range for as long as it likes. And sensors
    # that shift together are not explained by one transmitter's drift, so they get half the tolerance.
    of_others = rules.chart(others, usual.given_others, wander_others, tolerated, may_stay=history.rests)
    of_inputs = rules.chart(inputs, usual.given_inputs, wander_inputs, tolerated / 2, np.ones_like(watched))
    return ShiftCharts(
        _with_joint_limit(of_others, residuals.given_others, judged, constants),
        _with_joint_limit(of_inputs, residuals.given_inputs, judged, constants),
    )


class _Rules(NamedTuple):
    """What the two charts of one model share."""

    constants: Constants
    baseline_weight: float
    baseline_gain: float
    for_shortness: float
    jump: float

    def room_to_wander(self, seen: Seen) -> Floats:
        """In deviations."""
        gain = np.minimum(self.baseline_gain * np.square(seen.wandering), self.constants.most_baseline_gain)
        room: Floats = self.for_shortness * gain * seen.wandering
        return room

    def chart(
        self, seen: Seen, deviation: Floats, room: Floats, tolerated: Floats, may_stay: Bools
    ) -> ShiftChart:
        """`deviation`, `room` and `tolerated` are in scaled units."""
        constants, margin = self.constants, self.constants.margin
        tail, caution = _deviations_for(constants.chance), caution_of(constants)
        baseline_limits = caution * np.maximum(room, tolerated) / deviation

        least = np.maximum(caution * constants.least_shift, constants.sudden_share * baseline_limits)
        fast_limits = np.maximum(margin * seen.fast, least)
        # A history holds too few independent values to show the slow EWMA's tail, so it is taken as normal.
        slow_limits = np.where(may_stay, fast_limits, np.maximum(margin * tail * seen.slow, least))
        least_warning = caution * (tolerated / deviation + constants.least_shift) / 2
        warning_limits = np.maximum(margin * seen.slow_from_zero, least_warning)
        return ShiftChart(
            fast_weight=constants.fast_weight,
            slow_weight=constants.slow_weight,
            baseline_weight=self.baseline_weight,
            fast_limits=fast_limits,
            slow_limits=slow_limits,
            baseline_limits=baseline_limits,
            jump_limits=np.maximum(fast_limits, np.minimum(caution * self.jump / deviation, NEVER)),
            slow_cuts=margin * slow_limits,
            warning_limits=np.minimum(warning_limits, baseline_limits + slow_limits),
            joint_limit=1.0,
        )


def _as_the_plant(wandering: Floats, watched: Bools) -> Floats:
    """One sensor's history says little of what it does next, but a plant's sensors together say much.

    Where their residuals wander on average, the plant is changing, and each is taken to wander as much.
    """
    typical = np.sqrt(np.square(wandering[watched]).clip(max=2.0).mean())
    return np.maximum(wandering, float(typical))


def caution_of(constants: Constants) -> float:
    """The limits that no quantile sets follow the false alarm budget as a normal quantile would."""
    return _deviations_for(constants.chance) / _deviations_for(Constants().chance)


def _deviations_for(chance: float) -> float:
    """How far out normal noise goes with that chance."""
    return NormalDist().inv_cdf(1 - chance)


def _with_joint_limit(
    chart: ShiftChart, residuals: Floats, judged: Bools, constants: Constants
) -> ShiftChart:
    lengths = follow(chart, residuals, judged).together
    worst = max(
        np.quantile(lengths, 1 - constants.chance), recurring_peak(lengths[:, None], constants.chance)[0]
    )
    return replace(chart, joint_limit=max(constants.joint_margin * float(worst), _LEAST_JOINT))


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
        parts.append((rms(baseline), worst, _lasting(excess).max(axis=0), rms(slow - baseline), from_zero))
    return Seen(*np.concatenate(parts, axis=1))


def recurring_peak(series: Floats, chance: float) -> Floats:
    """For each column of a series (n, C): the lasting value that keeps coming back.

    A routine, such as a change of shift, may fill too few steps to show in a quantile of them. It still
    sets the highest value in many blocks of the history, which a single accident does not. At the default
    chance, this is what a tenth of the blocks pass.
    """
    if _BLOCK_CHANCE * chance >= 1:
        return np.zeros(series.shape[1])
    lasting = _lasting(series)
    peaks = [block.max(axis=0) for block in np.array_split(lasting, min(_BLOCKS, len(lasting)))]
    recurring: Floats = np.quantile(peaks, 1 - _BLOCK_CHANCE * chance, axis=0)
    return recurring


def _lasting(series: Floats) -> Floats:
    """The least of each few steps in a row."""
    for _ in range(min(_LASTING, len(series)) - 1):
        series = np.minimum(series[1:], series[:-1])
    return series


def follow(chart: ShiftChart, residuals: Floats, judged: Bools) -> Followed:
    """Of one series (n, C), a few columns at a time so that a wide one needs little memory."""
    ratios = np.empty(residuals.shape)
    wear, squares = np.zeros((2, len(residuals)))
    for columns in chunks(residuals.shape[1], len(residuals), _CELLS):
        fields: dict[str, Any] = {
            name: value[columns] if isinstance(value, np.ndarray) else value
            for name, value in asdict(chart).items()
        }
        part, valid = ShiftChart(**fields), judged[:, None, columns]
        signed, averages = part.advance(one_stream(part.start()), residuals[:, None, columns], valid)
        assert averages
        ratios[:, columns] = np.abs(signed * valid)[:, 0]
        wear = np.maximum(wear, averages.wear[:, 0].max(axis=1))
        squares += np.square(part.together(averages, valid)).ravel()
    return Followed(ratios, wear, np.sqrt(squares))
