"""Widen the limits that a healthy stretch would still pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.smoothing import MEDIAN_OF, ewma, running_median
from kpcamon_agent.core.streaks import streak
from kpcamon_agent.fitting.behaviour import Fit
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.shift_limits import follow

_NEAR = 0.8  # of a limit, above which an alarm would not clear
_SHARE = 0.95  # of the stretch, which must be quiet. The rest may be the tail of what went before


class Widened(NamedTuple):
    detector: Detector
    factors: dict[str, float]  # on each limit that grew: a column's or SPE's
    resting: Bools  # the columns that stood still, and are no longer taken for stuck


def widened(
    detector: Detector,
    rows: Floats,
    judged: Bools,
    allowed: Bools,
    names: Sequence[str],
    stretches: Sequence[slice] = (slice(None),),
    fitted: bool = False,
) -> Widened:
    """So that each of the `stretches` of rows (n, C) is quiet.

    Only the limits of `allowed` columns grow, and the joint ones and SPE's only if all are allowed. If the
    detector was `fitted` to these rows, their residuals are smaller than those of the next such stretch will
    be. A column for which a stretch is still unusual then gets the margin twice.
    """

    def worst(series: Floats) -> Floats:
        found: Floats = np.max([np.quantile(series[each], _SHARE, axis=0) for each in stretches], axis=0)
        return found

    def widened_chart(chart: ShiftChart, residuals: Floats) -> tuple[ShiftChart, Floats]:
        ratios = follow(chart, residuals, judged).ratios
        factors = _factors(worst(ratios), allowed)
        if fitted:
            unusual = allowed & (worst(ratios) > np.quantile(ratios, _SHARE, axis=0))
            factors = np.maximum(factors, Constants().margin ** 2 * worst(ratios) * unusual)
        chart = _times(chart, factors)
        of_joint = float(_factors(worst(follow(chart, residuals, judged).together), all_allowed))
        return replace(chart, joint_limit=chart.joint_limit * of_joint), factors

    all_allowed = (allowed == detector.behaviour.watched).all()
    residuals = Fit(detector.behaviour, detector.spread).residuals(rows)
    given_others, of_others = widened_chart(detector.given_others, residuals.given_others)
    given_inputs, of_inputs = widened_chart(detector.given_inputs, residuals.given_inputs)

    moves = np.abs(np.diff(residuals.given_others, axis=0, prepend=residuals.given_others[:1]))
    noise = ewma(moves[:, None], detector.noise.weight, judged[:, None], np.zeros((1, len(names))))[:, 0]
    of_noise = _factors(worst(noise) / detector.noise.limits, allowed)

    limits = detector.kernel_limits
    statistics = detector.examine(rows).kernel[:, None, :2]
    every = np.ones(statistics.shape, dtype=bool)
    lasting = worst(running_median(statistics, every, np.zeros((1, MEDIAN_OF - 1, 2)))[:, 0])
    of_spe = float(_factors(np.sqrt(lasting[1] / limits.action), all_allowed)) ** 2
    control = np.maximum(limits.control, lasting)

    changed = np.diff(rows, axis=0, prepend=np.inf) != 0
    still = streak(judged & ~changed, changed, np.zeros(rows.shape[1]))
    longest = np.max([still[each].max(axis=0) for each in stretches], axis=0)
    resting = allowed & detector.flatline.lively & (longest > detector.flatline.limits)

    detector = replace(
        detector,
        given_others=given_others,
        given_inputs=given_inputs,
        noise=replace(detector.noise, limits=detector.noise.limits * of_noise),
        flatline=replace(detector.flatline, lively=detector.flatline.lively & ~resting),
        kernel_limits=replace(
            limits, control=(float(control[0]), float(control[1])), action=limits.action * of_spe
        ),
    )
    factors = np.append(np.max([of_others, of_inputs, of_noise], axis=0), of_spe).tolist()
    grown = {name: each for name, each in zip([*names, "SPE"], factors, strict=True) if each > 1}
    return Widened(detector, grown, resting)


def _factors(worst: Floats, free: Bools | np.bool_) -> Floats:
    return np.where((worst > _NEAR) & free, Constants().margin * worst, 1.0)


def _times(chart: ShiftChart, factors: Floats) -> ShiftChart:
    return replace(
        chart,
        fast_limits=chart.fast_limits * factors,
        slow_limits=chart.slow_limits * factors,
        jump_limits=np.maximum(chart.jump_limits, chart.fast_limits * factors),
        slow_cuts=chart.slow_cuts * factors,
        warning_limits=chart.warning_limits * factors,
    )
