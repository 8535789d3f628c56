"""Find the spikes and the short unlabelled faults in a history that is meant to be healthy.

Setting a healthy stretch aside costs an alarm each time that it comes back. So a stretch counts as a fault
only if it is far out, rare, and confined to a few sensors. All else is a way of running, and is learned.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from kpcamon_agent.core.arrays import Bools, Floats, stretches
from kpcamon_agent.core.residuals.behaviour import Role
from kpcamon_agent.fitting.behaviour import Columns, is_constant, linear_slopes, thinned

FAR_OUT = 6.0  # deviations. A stretch that has been this far out lasts until it is half way back
LONGEST_SPIKE = 3  # steps, which are too few to raise an alarm
# What a sensor does for this share of the history, or this many times, is routine.
ROUTINE_SHARE = 0.05
ROUTINE_TIMES = 5
FEW_SENSORS = 2  # a fault or a recalibration moves this many at most, and an operating mode moves more
_SHRINKAGE = 0.01


class Excursion(NamedTuple):
    steps: slice
    column: int  # the one that was furthest out


class Cleaning(NamedTuple):
    spikes: Bools
    excursions: list[Excursion]

    @property
    def lasting(self) -> Bools:
        lasting = np.zeros_like(self.spikes)
        for excursion in self.excursions:
            lasting[excursion.steps] = True
        return lasting

    @property
    def kept(self) -> Bools:
        return ~(self.spikes | self.lasting)


def find_spikes(values: Floats, watched: Bools, stopped: Bools) -> Bools:
    """Steps with a wild reading. One that only disagrees with the others may be a change of load."""
    furthest = _deviations(values[:, watched], stopped).max(axis=1)
    spikes: Bools = (furthest > FAR_OUT) & (furthest > 2 * _sustained(furthest))
    return spikes


def find_excursions(
    values: Floats, roles: tuple[Role, ...], skipped: Bools, explained: Bools
) -> list[Excursion]:
    """`skipped` steps are not judged, and a stretch that touches an `explained` one is no fault."""
    watched = np.array(roles) == "sensor"
    alone = _deviations(values, skipped) * watched
    ordinary = ~skipped & (alone.max(axis=1) < FAR_OUT)  # so that a fault cannot bend the slopes to itself
    if not ordinary.any():
        return []
    given_others = _deviations(_residuals(values, roles, ordinary), skipped) * watched
    sizes = np.maximum(alone, given_others)
    sustained = _sustained(sizes.max(axis=1))

    unusual = stretches(sustained > FAR_OUT / 2)
    lengths = np.array([steps.stop - steps.start for steps in unusual])
    mean_sizes = np.array([sizes[steps].mean(axis=0) for steps in unusual])
    excursions = []
    for steps, own in zip(unusual, mean_sizes, strict=True):
        if sustained[steps].max() < FAR_OUT or explained[max(0, steps.start - 1) : steps.stop].any():
            continue
        column = int(own.argmax())
        alike = mean_sizes[:, column] > own[column] / 2
        rare = alike.sum() < ROUTINE_TIMES and lengths[alike].sum() < ROUTINE_SHARE * len(values)
        moved = alone[steps].mean(axis=0) > FAR_OUT / 2
        if rare and moved.sum() <= FEW_SENSORS:
            excursions.append(Excursion(steps, column))
    return excursions


def _residuals(values: Floats, roles: tuple[Role, ...], fitted: Bools) -> Floats:
    """Of each column given the others, by straight lines through the `fitted` rows."""
    rows = thinned(values[fitted], max(20_000, 4 * values.shape[1]))
    columns = Columns.of(rows, roles)
    mean = rows.mean(axis=0)
    scaled = (rows - mean) / columns.scale * (np.array(roles) != "counter")
    slopes = linear_slopes(scaled.T @ scaled / len(rows), columns, np.full(len(mean), _SHRINKAGE))
    residuals: Floats = (values - mean) @ (slopes * columns.scale / columns.scale[:, None])
    return residuals


def _deviations(values: Floats, skipped: Bools) -> Floats:
    """How far each cell is from its column's median, and 0 in the `skipped` rows."""
    judged = values[~skipped]
    middle = np.median(thinned(judged), axis=0)
    distances = np.abs(thinned(judged) - middle)
    usual = np.minimum(distances, np.quantile(distances, 1 - ROUTINE_SHARE, axis=0))
    spread = np.sqrt(np.square(usual).mean(axis=0))
    # A column that is nearly always at one value has no spread but that of its excursions.
    whole_spread = judged.std(axis=0)
    spread = np.where(spread > 1e-6 * whole_spread, spread, whole_spread)
    spread[is_constant(judged)] = np.inf
    deviations: Floats = np.abs(values - middle) / spread * ~skipped[:, None]
    return deviations


def _sustained(sizes: Floats) -> Floats:
    """Without what lasts no longer than a spike."""
    return np.asarray(median_filter(sizes, 2 * LONGEST_SPIKE + 1, mode="mirror"))
