"""From the healthy steps to the detector, and to what a forward test says of it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kpcamon.training.dataset.training_set import TrainingSet
from kpcamon.training.forward_test import ForwardTest, forward_test
from kpcamon.training.kernel import fit_kernel
from kpcamon.training.settings import Settings
from kpcamon.training.starts import ages_of, fit_starts
from kpcamon_agent.core.arrays import Bools, Floats, stretches
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour
from kpcamon_agent.core.residuals.stops import Starts
from kpcamon_agent.fitting.behaviour import Columns, Fit, fit_behaviour
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.detector import Healthy, fit_detector
from kpcamon_agent.fitting.widening import widened

_ON_SET_POINT = 0.25  # deviations between a controlled sensor's mean and its set point
_TIGHT = 0.05  # a controlled sensor's deviation, as a share of its set point


class Trained(NamedTuple):
    detector: Detector
    tested: ForwardTest


def constants_for(settings: Settings, defaults: Constants) -> Constants:
    # The alarm needs several windows in a row, so a single one may pass a limit that much more often.
    chance = min(settings.false_alarm_budget * settings.alarm.raise_after, 0.25)
    return defaults._replace(chance=chance, slow_weight=settings.smoothing or defaults.slow_weight)


def train_detector(
    data: TrainingSet,
    settings: Settings,
    constants: Constants,
    progress: Callable[[str], None],
    previous: Starts | None = None,
) -> Trained:
    """`previous` is what the last model knew of starts, which saves a fit that only serves to find them."""
    progress("Learning normal behaviour, and testing it on what followed")
    steps, period = data.steps, data.survey.grid.period
    stopped = data.stops.find(steps.values, ~steps.lost)
    running = ~stopped.machine[:, 0]
    healthy = Healthy(steps.values, steps.fresh, ~steps.lost & ~stopped.idle)
    values, ages = steps.values[running], ages_of(steps, stopped)[running]

    def after(seconds: float) -> Bools:
        """A start would widen the limits for all the rest of the time, so it is left out if it can be."""
        settled = running.copy()
        settled[running] = ages > seconds
        return settled if settled.sum() > running.sum() / 2 else running

    # A stored settling time includes the margin. Only the time that starts really took is left out.
    left_out = previous.settle / constants.margin if previous and previous.reach.any() else -np.inf
    learned = after(left_out)
    detector, tested = _fit(healthy, learned, data, settings, constants)
    starts = fit_starts(detector, values, ages, period, settings.settle, constants.margin)
    lasting = starts.settle / constants.margin
    if starts.reach.any() and lasting > constants.margin * left_out and after(lasting).sum() < learned.sum():
        progress("Learning it again, without the starts")
        learned = after(lasting)
        detector, tested = _fit(healthy, learned, data, settings, constants)
        again = fit_starts(detector, values, ages, period, settings.settle, constants.margin)
        starts = again if again.reach.any() else starts

    return Trained(_with_room_for_sisters(replace(detector, starts=starts), data.units, constants), tested)


def _fit(steps: Healthy, kept: Bools, data: TrainingSet, settings: Settings, constants: Constants) -> Trained:
    if not kept.all():
        steps = Healthy._make(each[kept] for each in steps)
    vouched, found = data.normal[kept], data.survey
    columns = Columns.of(steps.values, data.roles, data.angles)
    fit, held_out = fit_behaviour(
        steps.values, columns, constants, settings.kernel != "linear", vouched=vouched
    )
    fit = fit._replace(behaviour=_following_set_points(fit.behaviour))
    no_starts = Starts(1.0, found.pause, np.zeros(len(data.roles)))
    kernel = partial(fit_kernel, settings, constants)
    detector = fit_detector(fit, held_out, steps, data.stops, no_starts, kernel, found.grid.period, constants)
    if vouched.any():
        normal = stretches(vouched)
        detector = widened(
            detector, steps.values, steps.judged, columns.watched, found.column_names, normal, fitted=True
        ).detector
    return Trained(
        detector, forward_test(detector, held_out, steps, found.grid.period, settings.alarm, constants)
    )


def _following_set_points(behaviour: NormalBehaviour) -> NormalBehaviour:
    """A sensor that sits closely on a constant setting is controlled to it, and will move with it."""
    slopes, input_slopes = behaviour.slopes.copy(), behaviour.input_slopes.copy()
    for row, setting in enumerate(behaviour.explaining.tolist()):
        value = behaviour.mean[setting]
        off_by = np.abs(behaviour.mean - value) / behaviour.scale
        held = behaviour.watched & (off_by < _ON_SET_POINT) & (behaviour.scale < _TIGHT * abs(value))
        if behaviour.low[setting] == behaviour.high[setting] and held.any():
            sensor = int(np.where(held, off_by, np.inf).argmin())
            ratio = behaviour.scale[setting] / behaviour.scale[sensor]
            slopes[setting, sensor] = -ratio * slopes[sensor, sensor]
            input_slopes[row, sensor] = ratio
    return replace(behaviour, slopes=slopes, input_slopes=input_slopes)


def _with_room_for_sisters(detector: Detector, units: list[Floats], constants: Constants) -> Detector:
    """Room for a unit that is as far out as any of these, with the margin."""
    if not units:
        return detector
    fit = Fit(detector.behaviour, detector.spread)
    others, inputs = np.abs([np.median(fit.residuals(rows), axis=1) for rows in units]).max(axis=0)
    spread = replace(
        detector.spread,
        sister_others=1 + constants.margin * others / detector.given_others.tighter_limits,
        sister_inputs=1 + constants.margin * inputs / detector.given_inputs.tighter_limits,
    )
    return replace(detector, spread=spread)
