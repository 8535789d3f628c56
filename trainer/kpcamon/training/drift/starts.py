"""Learn how long the machine takes to settle after a start, and which sensors that moves."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace
from scipy.ndimage import median_filter

from kpcamon.training.dataset.training_set import TrainingSet
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.drift.starts import Starts, compare_settling
from kpcamon_agent.core.smoothing import MEDIAN_OF
from kpcamon_agent.fitting.behaviour import thinned

_LONGEST, _MOST_STARTS = 2000, 12  # steps that a start is followed for, and starts that are looked at
_FEWEST_STEPS = 3  # a shorter upset can raise no alarm
_CANDIDATES = 5  # that are tried for each column that is set aside


def fit_starts(data: TrainingSet, detector: Detector, pinned: float | None) -> Starts | None:
    """Starts are settled once most of them are back within the limits, and then as long again."""
    behaviour, margin = detector.behaviour, detector.constants.margin
    starts = _AfterStarts(data, detector, first_too=bool(pinned))
    if len(starts.spans) < 2:  # what one start alone shows may be a fault
        from_zero = (np.abs(behaviour.mean) / behaviour.scale + 1) * behaviour.watched
        return replace(data.starts, settle=pinned, reach=margin * from_zero) if pinned else None

    # One sensor that lags upsets what is expected of the rest. It is the one without which they are calm.
    aside = np.zeros(len(behaviour.roles), dtype=bool)
    while (left := starts.disturbed(aside)).any():
        tried = [
            aside | (np.arange(len(left)) == each) for each in np.argsort(-left)[:_CANDIDATES] if left[each]
        ]
        aside = min(tried, key=lambda each: starts.disturbed(each).sum())
    if not aside.any():
        return None
    sizes = starts.sizes(aside)
    lasted = starts.unsettled(sizes)[:, aside].max(axis=1)
    settle = pinned or margin * float(
        np.quantile(lasted[lasted > 0], 0.75) if lasted.any() else starts.period
    )
    early = [
        size[ages <= settle].max(axis=0, initial=0) for size, ages in zip(sizes, starts.ages, strict=True)
    ]
    units = behaviour.units[: len(aside)] / behaviour.scale
    return replace(data.starts, settle=settle, reach=margin * np.max(early, axis=0) * units * aside)


class _AfterStarts:
    """The steps that follow some of the history's starts."""

    def __init__(self, data: TrainingSet, detector: Detector, first_too: bool) -> None:
        self._behaviour, self.period = detector.behaviour, data.survey.grid.period
        edges = np.flatnonzero(np.diff(data.ages, prepend=np.inf) < 0).tolist()
        spans = [
            slice(start, min(stop, start + _LONGEST))
            for start, stop in pairwise([*edges, len(data.ages)])
            if start or first_too  # the history's first row may be anywhere in a run
        ]
        self.spans = [spans[each] for each in thinned(np.arange(len(spans)), _MOST_STARTS)]
        self.ages = [data.ages[span] for span in self.spans]
        rows = (self._behaviour.scaled(data.unclean.values[span]) for span in self.spans)
        self._scaled = [each.clip(*self._behaviour.bounds) for each in rows]
        self._limits = np.minimum(detector.charts.fast_limits, detector.charts.lasting_limits)[
            : len(data.roles)
        ]

    def sizes(self, aside: Bools) -> list[Floats]:
        """For each start, the size of each column's residual (n, C), with spikes taken out."""
        found = []
        for scaled in self._scaled:
            allowed = np.tile(aside * 1e-300, (len(scaled), 1))
            residuals = compare_settling(self._behaviour, scaled, allowed < 0, allowed).residuals
            found.append(np.abs(median_filter(residuals[:, : len(aside)], (MEDIAN_OF, 1), mode="mirror")))
        return found

    def unsettled(self, sizes: list[Floats]) -> Floats:
        """(starts, C): the age up to which a residual has been over its limit for most of the time."""
        found = []
        for size, ages in zip(sizes, self.ages, strict=True):
            lead = np.cumsum(2 * (size > self._limits) - 1, axis=0)
            # What has not died down well before the run ends is how the machine runs, and no start.
            passed = (lead.max(axis=0) >= _FEWEST_STEPS) & (lead.argmax(axis=0) < 0.75 * len(ages))
            found.append(np.where(passed, ages[lead.argmax(axis=0)] + self.period, 0.0))
        return np.array(found)

    def disturbed(self, aside: Bools) -> Floats:
        """(C,): how long starts upset each column that is not set aside, if a quarter of them do."""
        unsettled = self.unsettled(self.sizes(aside))
        often = np.count_nonzero(unsettled, axis=0) >= max(2, len(self.spans) / 4)
        total: Floats = unsettled.sum(axis=0) * (often & ~aside)
        return total
