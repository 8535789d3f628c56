"""Model format 1 → format 2, as the file is read.

Format 1 described health as a mixture of Gaussians. Rows drawn from it stand in for the history, and a
detector is fitted to them. They have no order in time, so they cannot show how a sensor wanders or for how
long it rests: the limits for that are carried over.
"""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.drift.flatline import LONGEST_FREEZE, NEVER
from kpcamon_agent.core.kpca.behaviour import Role
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.fitting.anchors import KernelSettings
from kpcamon_agent.fitting.behaviour import Columns, fit_behaviour
from kpcamon_agent.fitting.detector import calibrate
from kpcamon_agent.fitting.findings import false_alarm_range, sensitivities
from kpcamon_agent.fitting.stops import find_witnesses

_ROWS = 3000
_LEVEL, _CREEP, _FROZEN = 0, 1, 5  # rows of format 1's allowances
_UNWATCHED = 1e29
_RESTED = 20  # the least limit that format 1 gave a column that had ever stood still
_KEPT = "sensors", "grid", "patience", "alarm", "predictor", "modes"
_NOTE = "This model was upgraded from format 1. Retrain it to get limits that were tested forward in time."


def upgraded(old: dict[str, Any]) -> dict[str, Any]:
    """Format 2's fields, given format 1's with their tensors in place."""
    sensors = msgspec.convert(old["sensors"], tuple[Sensor, ...])
    reference, summary = old["reference"], old["summary"]
    limits = old["drift"]["allowances"] * old["limits"][2]
    roles = _roles(sensors, reference, limits)
    constants = Constants(slow_weight=old["drift"]["weight"])
    rows = _drawn(reference, roles)

    behaviour, held_out = fit_behaviour(
        rows, Columns.of(rows, roles), KernelSettings(), constants, cuts=(0.6,)
    )
    behaviour = replace(behaviour, low=reference["low"], high=reference["high"])
    every = np.ones(rows.shape, dtype=bool)
    chance = min(summary["budget"] * old["alarm"]["raise_after"], 0.25)
    detector, _, trend = calibrate(behaviour, held_out, rows, every, ~every, chance, None, constants)
    detector = _with_old_limits(detector, limits, reference, summary["learned_from"])

    off = msgspec.convert({"any_of": [[old["off"]]]}, OffCondition) if old["off"] else None
    names = [column for sensor in sensors for column in sensor.columns]
    found = {
        "sensitivities": sensitivities(detector, names),
        "false_alarms": false_alarm_range(summary["held_out_share"]),
        "notes": [*summary["notes"], _NOTE],
    }
    gone = "trials", "smoothing_trials", "training_scores", "held_out_scores", "alarms_per_week"
    return {key: old[key] for key in _KEPT if key in old} | {
        "off": off,
        "witnesses": off and find_witnesses(off, rows, rows[:0], behaviour.watched, constants.margin),
        "detector": detector,
        "trend": trend,
        "summary": {key: value for key, value in summary.items() if key not in gone} | found,
    }


def _roles(sensors: tuple[Sensor, ...], reference: dict[str, Floats], limits: Floats) -> tuple[Role, ...]:
    """What format 1 watched stays watched, but for what never moved and for states."""
    states = [bool(sensor.states) for sensor in sensors for _ in sensor.columns]
    settings = states | (reference["low"] == reference["high"])
    return tuple(
        "counter" if limit > _UNWATCHED else "setting" if setting else "sensor"
        for limit, setting in zip(limits[_LEVEL], settings, strict=True)
    )


def _drawn(reference: dict[str, Floats], roles: tuple[Role, ...]) -> Floats:
    rng, (_, columns) = np.random.RandomState(0), reference["centres"].shape  # its stream never changes
    size = max(_ROWS, 8 * columns)
    regions = rng.choice(len(reference["weights"]), size, p=reference["weights"] / reference["weights"].sum())
    scaled = rng.standard_normal((size, columns))
    for number, (centre, covariance) in enumerate(
        zip(reference["centres"], reference["covariances"], strict=True)
    ):
        scaled[regions == number] = centre + scaled[regions == number] @ np.linalg.cholesky(covariance).T
    rows = reference["mean"] + reference["scale"] * scaled
    low, high = reference["low"], reference["high"]
    return np.where(np.array(roles) == "setting", np.where(rows - low < high - rows, low, high), rows)


def _with_old_limits(
    detector: Detector, limits: Floats, reference: dict[str, Floats], steps: int
) -> Detector:
    """Format 1's deviations are the residuals given the other columns, in much the same unit."""
    charts, flatline, watched = detector.charts, detector.flatline, detector.behaviour.watched
    old = np.where(watched, limits, 0.0)
    # A level could pass either end of its range by as much, and may stay there.
    mean = detector.behaviour.mean
    edges = np.maximum(reference["high"] - mean, mean - reference["low"]) / reference["scale"] * watched
    fast, slow = (np.append(old[row], edges + old[row]) for row in (_LEVEL, _CREEP))
    charts = replace(
        charts,
        baseline_weight=min(1 / (detector.constants.baseline_span * steps), detector.constants.slow_weight),
        allowances=np.maximum(charts.allowances - slow, 0.0),  # the old limits have their own room
        fast_limits=np.maximum(charts.fast_limits, fast),
        slow_limits=np.maximum(charts.slow_limits, slow),
        warning_limits=np.maximum(charts.warning_limits, 0.75 * slow),
    )
    flatline = replace(
        flatline,
        low=reference["low"],
        high=reference["high"],
        limits=np.where(watched, np.minimum(limits[_FROZEN], NEVER / 10), NEVER),
        frozen_after=float(min(np.median(limits[_FROZEN, watched]), LONGEST_FREEZE)),
    )
    moving_range = replace(detector.moving_range, restless=(watched & (limits[_FROZEN] < _RESTED)) * 1.0)
    # Real readings have longer tails than those drawn from Gaussians.
    margin = detector.constants.margin
    t2, spe = (margin * each for each in detector.action_limits)
    moving_range = replace(moving_range, limits=margin * moving_range.limits)
    return replace(
        detector, charts=charts, flatline=flatline, moving_range=moving_range, action_limits=(t2, spe)
    )
