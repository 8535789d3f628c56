"""Widen the limits that a healthy stretch would still pass."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.smoothing import MEDIAN_OF, running_median
from kpcamon_agent.core.streaks import streak
from kpcamon_agent.fitting.behaviour import Fit
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.shift_limits import chart_series

_NEAR = 0.8  # of a limit, above which an alarm would not clear
_SHARE = 0.95  # of the stretch, which must be quiet. The rest may be the tail of what went before


class Widened(NamedTuple):
    detector: Detector
    factors: dict[str, float]  # on each limit that grew: a column's, T²'s or SPE's
    resting: Bools  # the columns that stood still, and are no longer taken for stuck


def widened(detector: Detector, rows: Floats, known: Bools, allowed: Bools, names: list[str]) -> Widened:
    """For rows (n, C). Only the limits of `allowed` columns grow, and T²'s and SPE's only if all are."""
    residuals = Fit(detector.behaviour, detector.spread).residuals(rows)
    of_others = _factors(chart_series(detector.given_others, residuals.given_others, known)[0], allowed)
    of_inputs = _factors(chart_series(detector.given_inputs, residuals.given_inputs, known)[0], allowed)

    limits = detector.kernel_limits
    statistics = detector.examine(rows).kernel[:, None, :2]
    lasting = running_median(statistics, np.ones(statistics.shape, bool), np.zeros((1, MEDIAN_OF - 1, 2)))[
        :, 0
    ]
    of_kernel = np.square(
        _factors(np.sqrt(lasting / limits.action), (allowed == detector.behaviour.watched).all())
    )
    control = np.maximum(limits.control, np.quantile(lasting, _SHARE, axis=0))
    t2, spe = np.multiply(limits.action, of_kernel).tolist()

    changed = np.diff(rows, axis=0, prepend=np.inf) != 0
    longest = streak(known & ~changed, changed, np.zeros(rows.shape[1])).max(axis=0)
    resting = allowed & detector.flatline.lively & (longest > detector.flatline.limits)

    detector = replace(
        detector,
        given_others=_times(detector.given_others, of_others),
        given_inputs=_times(detector.given_inputs, of_inputs),
        flatline=replace(detector.flatline, lively=detector.flatline.lively & ~resting),
        kernel_limits=replace(limits, control=(float(control[0]), float(control[1])), action=(t2, spe)),
    )
    factors = np.append(np.maximum(of_others, of_inputs), of_kernel).tolist()
    grown = {name: each for name, each in zip([*names, "T²", "SPE"], factors, strict=True) if each > 1}
    return Widened(detector, grown, resting)


def _factors(ratios: Floats, free: Bools | np.bool_) -> Floats:
    worst = np.quantile(ratios, _SHARE, axis=0)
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
