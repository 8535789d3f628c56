"""From the healthy steps to the detector."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.training_set import TrainingSet
from kpcamon.training.drift.starts import fit_starts
from kpcamon.training.settings import Settings, count_or_share
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour
from kpcamon_agent.fitting.anchors import KernelSettings
from kpcamon_agent.fitting.behaviour import Columns, fit_behaviour
from kpcamon_agent.fitting.detector import Calibrated, calibrate


def fit_detector(
    data: TrainingSet, settings: Settings, constants: Constants, progress: Callable[[str], None]
) -> Calibrated:
    progress("Learning normal behaviour, and testing it on what followed")
    calibrated = _fit(data.steps, data, settings, constants)
    starts = fit_starts(data, calibrated.detector, settings.settle)
    # What a start does would widen the limits for all the rest of the time, so it is left out if it can be.
    if starts and (settled := _settled(data, starts.settle / constants.margin)).mean() > 0.5:
        progress("Learning it again, without the starts")
        calibrated = _fit(data.steps.where(settled), data, settings, constants)
        starts = fit_starts(data, calibrated.detector, settings.settle) or starts
    return calibrated._replace(
        detector=replace(calibrated.detector, starts=starts or (data.starts if data.starts.stopped else None))
    )


def _settled(data: TrainingSet, seconds: float) -> Bools:
    """Over `data.steps`. Stops may all be too short to settle in, so the later half of them always counts."""
    ages, stops = data.ages[data.cleaning.kept], data.starts.stopped
    stopped = stops.holds(data.steps.values, ~data.steps.lost) if stops else np.zeros(len(ages), dtype=bool)
    settled: Bools = (ages > seconds) | (
        stopped & (ages >= np.median(ages[stopped]) if stopped.any() else False)
    )
    return settled


def _fit(steps: Steps, data: TrainingSet, settings: Settings, constants: Constants) -> Calibrated:
    kernel = KernelSettings(settings.kernel == "linear", settings.anchors, settings.width, settings.sigma)
    columns = Columns.of(steps.values, data.roles, data.angles, data.starts.stopped)
    behaviour, held_out = fit_behaviour(steps.values, columns, kernel, constants)
    # The alarm needs several windows in a row, so a single one may pass a limit that much more often.
    chance = min(settings.false_alarm_budget * settings.alarm.raise_after, 0.25)
    components = count_or_share(settings.components) if settings.components else None
    behaviour = _following_set_points(behaviour)
    return calibrate(
        behaviour, held_out, steps.values, steps.fresh, steps.lost, chance, components, constants
    )


def _following_set_points(behaviour: NormalBehaviour) -> NormalBehaviour:
    """A sensor that sits closely on a constant setting is controlled to it, and will move with it."""
    slopes, input_slopes = behaviour.slopes.copy(), behaviour.input_slopes.copy()
    for row, setting in enumerate(behaviour.explaining.tolist()):
        value = behaviour.mean[setting]
        off_by = np.abs(behaviour.mean - value) / behaviour.scale
        held = behaviour.watched & (off_by < 0.25) & (behaviour.scale < 0.05 * abs(value))
        if behaviour.low[setting] == behaviour.high[setting] and held.any():
            sensor = int(np.where(held, off_by, np.inf).argmin())
            ratio = behaviour.scale[setting] / behaviour.scale[sensor]
            slopes[setting, sensor] = -ratio * slopes[sensor, sensor]
            input_slopes[row, sensor] = ratio
    return replace(behaviour, slopes=slopes, input_slopes=input_slopes)
