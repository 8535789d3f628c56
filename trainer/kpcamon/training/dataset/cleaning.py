"""Find the spikes, stops and unlabelled faults in a history that is meant to be healthy."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import find_objects, label, maximum_filter1d

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.behaviour import Role
from kpcamon_agent.fitting.behaviour import SHRINKAGES, Columns, linear_slopes, thinned

LONGEST_SPIKE = 3
# What fills this share of the history, or comes back this often, is a way of running and no accident.
HABIT_SHARE, HABIT_TIMES = 0.05, 5
MOST_SET_ASIDE = 0.15
_ROUNDS = 3
_STILL_ODD = 0.6  # of the way out, at which a stretch that has been far out is not yet over


class Accident(NamedTuple):
    steps: slice
    column: int  # the one most to blame


class Cleaning(NamedTuple):
    spikes: Bools
    accidents: list[Accident]

    @property
    def lasting(self) -> Bools:
        lasting = np.zeros_like(self.spikes)
        for accident in self.accidents:
            lasting[accident.steps] = True
        return lasting

    @property
    def kept(self) -> Bools:
        return ~(self.spikes | self.lasting)


def clean(values: Floats, roles: tuple[Role, ...], outlier: float, stopped: Bools) -> Cleaning:
    """A fault hides by pulling the fit to itself, so each round refits to what the round before kept.

    Steps in which the machine had `stopped` are a way of running, however rare.
    """
    found, alone = Cleaning(np.zeros(len(values), dtype=bool), []), np.zeros_like(values)
    for number in range(_ROUNDS):
        rows = thinned(values[found.kept & ~stopped], max(20_000, 4 * values.shape[1]))
        columns, mean = Columns.of(rows, roles), rows.mean(axis=0)
        residuals = (values - mean) / columns.scale
        if number:  # the first round takes each column alone, since a wild reading would bend every slope
            scaled = (rows - mean) / columns.scale * (np.array(roles) != "counter")
            shrinkage = np.full(len(mean), SHRINKAGES[1])
            residuals = residuals @ linear_slopes(scaled.T @ scaled / len(rows), columns, shrinkage)
        odd = _oddness(residuals, columns.rounding, stopped) * columns.watched / outlier
        alone = alone if number else odd
        found = _sorted_out(np.maximum(odd, alone), alone, columns.watched)
    return found


def _oddness(residuals: Floats, rounding: Floats, stopped: Bools) -> Floats:
    """In deviations, which are measured with the furthest twentieth of the rows drawn in."""
    sizes = np.abs(residuals - np.median(thinned(residuals[~stopped]), axis=0)) * ~stopped[:, None]
    some = thinned(sizes[~stopped])
    usual = np.minimum(some, np.quantile(some, 1 - HABIT_SHARE, axis=0))
    variances = np.square(usual).mean(axis=0)
    # A column that is nearly always at one value has no spread but that of its excursions.
    sizes /= np.sqrt(np.where(variances > 1e-12, variances, np.square(sizes).mean(axis=0)) + rounding)
    return sizes


def _sorted_out(odd: Floats, alone: Floats, watched: Bools) -> Cleaning:
    """`odd` (n, C) is over 1 where a reading is far out, and `alone` where it is so by itself."""
    worst, by_column, broad = odd.max(axis=1), dict[int, list[slice]](), []
    spikes = np.zeros(len(odd), dtype=bool)
    stretches = label(maximum_filter1d(worst > _STILL_ODD, LONGEST_SPIKE))[0]
    spans = find_objects(stretches)
    for (span,) in (spans[number - 1] for number in np.unique(stretches[worst > 1]).tolist()):
        if (worst[span] > 1).sum() <= LONGEST_SPIKE:
            spikes[span] = worst[span] > 1
        elif (np.median(alone[span], axis=0)[watched] > _STILL_ODD).mean() >= 0.5:
            broad.append(span)
        else:
            by_column.setdefault(int(odd[span].sum(axis=0).argmax()), []).append(span)
    # What moves most sensors is a change of load, if it came more than once.
    groups = [(spans, HABIT_TIMES) for spans in by_column.values()] + [(broad, 2)]
    accidents = [
        Accident(span, int(odd[span].sum(axis=0).argmax()))
        for spans, times in groups
        if len(spans) < times and sum(span.stop - span.start for span in spans) < HABIT_SHARE * len(odd)
        for span in spans
    ]
    found = Cleaning(spikes, sorted(accidents, key=lambda each: each.steps.start))
    return found if found.kept.mean() >= 1 - MOST_SET_ASIDE else Cleaning(np.zeros_like(spikes), [])
