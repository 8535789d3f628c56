"""Normal behaviour and its held-out residuals → the whole detector."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.drift.noise import LARGE_SHARE
from kpcamon_agent.core.drift.trend import Trend
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour
from kpcamon_agent.core.kpca.trajectory import Trajectory
from kpcamon_agent.core.smoothing import MEDIAN_OF, running_median
from kpcamon_agent.fitting.behaviour import HeldOut, thinned
from kpcamon_agent.fitting.limits import (
    deviations_for,
    fit_charts,
    fit_flatline,
    fit_moving_range,
    fit_trend,
    tolerances,
)

COMPONENTS = 16
# T² and SPE pass their limits this many times as often as a chart passes its own, before any margin.
_STATISTIC_CHANCE = 6


class Calibrated(NamedTuple):
    detector: Detector
    drift: Floats  # over the held-out steps
    trend: Trend


def calibrate(
    behaviour: NormalBehaviour,
    held_out: HeldOut,
    values: Floats,
    fresh: Bools,
    lost: Bools,
    chance: float,
    components: int | float | None,
    constants: Constants,
) -> Calibrated:
    """`values`, `fresh` and `lost` (n, C) are the history's steps, to which `held_out.rows` point."""
    valid = np.tile(~lost[held_out.rows], 2) if lost.any() else None
    residuals = held_out.residuals if valid is None else held_out.residuals * valid
    charts = fit_charts(residuals, valid, tolerances(behaviour, constants), len(values), chance, constants)

    gains = 1 / (charts.allowances + constants.least_shift + deviations_for(chance))
    trajectory = _fit_trajectory(behaviour, values, gains, components or COMPONENTS)
    weights = behaviour.anchors.read(behaviour.scaled(values[held_out.rows]).clip(*behaviour.range))[0]
    statistics = np.column_stack(trajectory.project(residuals, weights)[1:])
    # SPE's residuals have far longer tails than T²'s levels, and get far more margin. Neither statistic may
    # raise the alarm for less than the move at which one sensor would.
    margins, least = constants.margin ** np.array([0.5, 2]), [1 / trajectory.variances.max(), 1.0]
    limits = np.maximum(
        np.quantile(statistics, 1 - min(_STATISTIC_CHANCE * chance, 0.5), axis=0), least / margins
    )
    lasting = running_median(statistics[:, None], None, np.zeros((1, MEDIAN_OF - 1, 2)))[:, 0]
    actions = np.maximum(
        margins * limits, np.sqrt(constants.margin) * np.quantile(lasting, 1 - chance, axis=0)
    )

    restless = behaviour.watched & ((values[1:] == values[:-1]).mean(axis=0) < LARGE_SHARE)
    detector = Detector(
        constants=constants,
        behaviour=behaviour,
        flatline=fit_flatline(values, fresh, behaviour, chance, constants),
        starts=None,
        moving_range=fit_moving_range(residuals, valid, restless, chance, constants),
        trajectory=trajectory,
        limits=(float(limits[0]), float(limits[1])),
        action_limits=(float(actions[0]), float(actions[1])),
        charts=charts,
    )
    state = one_stream(charts.start())
    charted = charts.advance(state, residuals[:, None], None if valid is None else valid[:, None], constants)
    return Calibrated(detector, np.abs(charted.alarm[:, 0]).max(axis=1), fit_trend(charted.wear[:, 0]))


def _fit_trajectory(
    behaviour: NormalBehaviour, values: Floats, gains: Floats, wanted: int | float
) -> Trajectory:
    """PCA in the kernel's feature space. Its RBF part weighs as much as the steadiest sensor does."""
    count = values.shape[1]
    _, residuals, weights = behaviour.compare(behaviour.scaled(thinned(values)).clip(*behaviour.bounds))
    levels = residuals[:, count:] * gains[count:]
    factor = np.sqrt(levels.var(axis=0).max() / (weights.var(axis=0).sum() + 1e-12))
    features = np.concatenate([levels, weights * factor], axis=1)
    mean = np.append(np.zeros(count), features[:, count:].mean(axis=0))
    features -= mean
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    variances, axes = np.maximum(variances[::-1], 0.0) + 1e-300, axes[:, ::-1]
    explained = variances / variances.sum()
    kept = int(np.searchsorted(explained.cumsum(), wanted)) + 1 if isinstance(wanted, float) else wanted
    kept = max(1, min(kept, int((explained > 1e-9).sum())))
    scores = features @ axes[:, :kept]
    axes = axes[:, :kept] * np.where(-scores.min(axis=0) > scores.max(axis=0), -1, 1)
    components = axes * np.append(np.ones(count), np.full(weights.shape[1], factor))[:, None]
    return Trajectory(gains, components, mean @ axes, variances[:kept] + variances[0], explained[:kept])
