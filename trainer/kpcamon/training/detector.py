"""From healthy steps to the reference, the kernel, drift and their limits."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kpcamon.training.dataset.training_set import Material
from kpcamon.training.drift.allowances import Calibrated, choose_smoothing
from kpcamon.training.drift.limits import alarms, joint_limits, kernel_limits
from kpcamon.training.folds import time_folds
from kpcamon.training.kpca.healthy import Healthy, fit_reference
from kpcamon.training.kpca.search import Final, Search
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Trial
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.kpca.windows import Window


class Detector(NamedTuple):
    healthy: Healthy
    window: Window
    kernel: Final
    trials: list[Trial]
    drift: Calibrated
    smoothing_trials: list[tuple[float, float]]
    limits: tuple[float, float, float]
    in_alarm: Bools  # over the held-out windows


def fit_detector(material: Material, settings: Settings, progress: Callable[[str], None]) -> Detector:
    progress("Learning the healthy reference")
    steps, watched, budget = material.steps, material.watched, settings.false_alarm_budget
    folds = time_folds(len(steps), window=settings.least_window.length)
    healthy = fit_reference(steps.values, folds, watched, settings)

    faulty = material.usable.where(material.usable.labels != "")
    search = Search(steps, healthy.offsets, healthy.spread, watched, folds, settings, faulty)
    candidate, trials = search.run(progress)

    progress("Setting the limits from held-out steps")
    window, kernel = candidate.window, search.finish(candidate)
    drift, smoothing_trials = choose_smoothing(steps, healthy.deviations, settings.smoothing, budget)
    held_out = np.column_stack([kernel.held_out, drift.held_out])
    held_out = held_out[~np.isnan(held_out[:, 0])][:: window.hop]
    floors = np.append(
        kernel_limits(held_out[:, :2], kernel.fitted.projection.n_components, budget), drift.limit
    )
    limits = joint_limits(held_out, floors, settings.alarm, window, budget)
    in_alarm = alarms(held_out / limits, settings.alarm, window)
    drift = drift._replace(limit=float(limits[2]))
    return Detector(
        healthy, window, kernel, trials, drift, smoothing_trials, tuple(limits.tolist()), in_alarm
    )
