"""How often a detector cries wolf on the end of its history, with limits that were set before that."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.residuals.behaviour import Residuals
from kpcamon_agent.core.smoothing import ewma
from kpcamon_agent.fitting.behaviour import Fit, HeldOut, rms
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.detector import Healthy
from kpcamon_agent.fitting.shift_limits import Shown, fit_shift_charts, follow

_TESTED = 0.4  # of the held-out steps, which is 30% of the history
_MONTH = 30 * 86_400
_MOST_NOISE_VALUES = 2**20


class ForwardTest(NamedTuple):
    days: float  # of running
    alarms_a_month: float
    share_in_alarm: float
    # For each column: the slow EWMA's deviation in its own unit, and the alarms a month at a limit of that.
    slow_noise: list[tuple[float, float]]


def forward_test(
    detector: Detector,
    held_out: HeldOut,
    healthy: Healthy,
    period: float,
    rule: AlarmRule,
    constants: Constants,
) -> ForwardTest:
    """Each residual is by a fit to earlier steps."""
    judged = healthy.judged[held_out.rows]
    fit = Fit(detector.behaviour, detector.spread)
    cut = int((1 - _TESTED) * len(judged))
    earlier = Residuals(*(each[:cut] for each in held_out.residuals))
    shown = Shown.of(fit, healthy.values[: held_out.rows[cut]], rests=~detector.flatline.lively)
    charts = fit_shift_charts(
        fit, earlier, judged[:cut], shown._replace(steps=len(healthy.values)), constants
    )
    drift = np.zeros(len(judged))
    for chart, series in zip(charts, held_out.residuals, strict=True):
        followed = follow(chart, series, judged)
        drift = np.max([drift, followed.ratios.max(axis=1), followed.together], axis=0)
    alarm = _alarms(rule, drift[:, None])[cut:]
    seconds = len(alarm) * period

    residuals = held_out.residuals.given_others[-max(1000, _MOST_NOISE_VALUES // judged.shape[1]) :]
    every = np.ones(1, dtype=bool)
    slow = ewma(residuals[:, None], constants.slow_weight, every, np.zeros((1, judged.shape[1])))[:, 0]
    deviations = rms(slow) + 1e-12
    rates = _raised(_alarms(rule, np.abs(slow) / deviations)) * _MONTH / (len(slow) * period)
    sizes = deviations * fit.spread.usual.given_others * fit.behaviour.scale
    slow_noise = list(zip(sizes.tolist(), rates.tolist(), strict=True))
    return ForwardTest(
        seconds / 86_400, float(_raised(alarm)[0]) * _MONTH / seconds, float(alarm.mean()), slow_noise
    )


def _alarms(rule: AlarmRule, ratios: Floats) -> Bools:
    """For series (n, L)."""
    state = one_stream(rule.start(levels=ratios.shape[1]))
    return rule.advance(state, ratios[:, None], np.ones((len(ratios), 1, 1), dtype=bool))[:, 0]


def _raised(alarms: Bools) -> Floats:
    raised: Floats = (np.diff(alarms.astype(np.int8), axis=0, prepend=0) > 0).sum(axis=0)
    return raised
