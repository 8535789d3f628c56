"""Learn how long the machine takes to settle after a start, and which sensors that moves."""

from itertools import pairwise

import numpy as np
from scipy.ndimage import median_filter

from kpcamon.training.dataset.gather import Steps
from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.residuals.stops import Starts, Stopped
from kpcamon_agent.core.smoothing import MEDIAN_OF
from kpcamon_agent.fitting.behaviour import thinned

_LONGEST, _MOST_STARTS = 2000, 12  # steps that a start is followed for, and starts that are looked at
_FEWEST_STEPS = 3  # a shorter upset can raise no alarm
_CANDIDATES = 5  # that are tried for each column that is set aside


def ages_of(steps: Steps, stopped: Stopped) -> Floats:
    """Seconds since the machine, or a part of it, last started or stopped."""
    clock = Starts(1.0, np.inf, np.zeros(steps.values.shape[1]))
    ages = []
    for rows in steps.by_run(np.arange(len(steps))):
        times, off, idle = (
            steps.times[rows, None, None],
            stopped.machine[rows, None],
            stopped.idle[rows, None],
        )
        state = one_stream(clock.start() | {"started": -np.inf, "was_idle": idle[0, 0] * 1.0})
        ages.append(clock.ages(state, times, ~off, off, idle).ravel())
    found: Floats = np.minimum(np.concatenate(ages), steps.age)
    return found


def fit_starts(
    detector: Detector, values: Floats, ages: Floats, period: float, pinned: float | None, margin: float
) -> Starts:
    """From the running steps (n, C). A start is over once most are back within the limits, and a margin."""
    behaviour, pause = detector.behaviour, detector.starts.pause
    none = Starts(1.0, pause, np.zeros(len(behaviour.roles)))
    starts = _AfterStarts(detector, values, ages, period, first_too=bool(pinned))
    if len(starts.ages) < 2:  # what one start alone shows may be a fault
        from_zero = (np.abs(behaviour.mean) / behaviour.scale + 1) * behaviour.watched
        return Starts(pinned, pause, margin * from_zero) if pinned else none

    # One sensor that lags upsets what is expected of the rest. It is the one without which they are calm.
    aside = np.zeros(len(behaviour.roles), dtype=bool)
    while (upset := starts.disturbed(aside)).any():
        worst = [column for column in np.argsort(-upset)[:_CANDIDATES] if upset[column]]
        tried = [aside | (np.arange(len(aside)) == column) for column in worst]
        aside = min(tried, key=lambda each: starts.disturbed(each).sum())
    if not aside.any():
        return none
    sizes = starts.sizes(aside)
    lasted = starts.unsettled(sizes)[:, aside].max(axis=1)
    settle = pinned or margin * float(np.quantile(lasted[lasted > 0], 0.75) if lasted.any() else period)
    early = [size[age <= settle].max(axis=0, initial=0) for size, age in zip(sizes, starts.ages, strict=True)]
    return Starts(settle, pause, margin * np.max(early, axis=0) * aside)


class _AfterStarts:
    """The steps that follow some of the history's starts."""

    def __init__(
        self, detector: Detector, values: Floats, ages: Floats, period: float, first_too: bool
    ) -> None:
        self._detector, self._period = detector, period
        edges = np.flatnonzero(np.diff(ages, prepend=np.inf) < 0).tolist()
        spans = [
            slice(start, min(stop, start + _LONGEST))
            for start, stop in pairwise([*edges, len(ages)])
            if start or first_too  # the history's first row may be anywhere in a run
        ]
        spans = [spans[each] for each in thinned(np.arange(len(spans)), _MOST_STARTS)]
        self.ages = [ages[span] for span in spans]
        self._rows = [values[span] for span in spans]
        self._sizes: dict[bytes, list[Floats]] = {}  # the latest few, by the columns that were set aside
        chart = detector.given_others
        self._limits = np.minimum(chart.fast_limits, chart.drift_limits) * detector.spread.usual.given_others

    def sizes(self, aside: Bools) -> list[Floats]:
        """For each start, the scaled size of each sensor's residual (n, C), with spikes taken out."""
        if aside.tobytes() in self._sizes:
            return self._sizes[aside.tobytes()]
        found, detector = [], self._detector
        for rows in self._rows:
            examined = detector.examine(rows, aside=np.tile(aside, (len(rows), 1)))
            smoothed = median_filter(examined.compared.given_others, (MEDIAN_OF, 1), mode="mirror")
            judged = detector.behaviour.watched & ~detector.stops.find(rows, np.isfinite(rows)).idle
            found.append(np.abs(smoothed) * judged)
        self._sizes = dict([*self._sizes.items(), (aside.tobytes(), found)][-_CANDIDATES:])
        return found

    def unsettled(self, sizes: list[Floats]) -> Floats:
        """(starts, C): the age up to which a residual has been over its limit for most of the time."""
        found = []
        for size, ages in zip(sizes, self.ages, strict=True):
            lead = np.cumsum(2 * (size > self._limits) - 1, axis=0)
            # What has not died down well before the run ends is how the machine runs, and no start.
            passed = (lead.max(axis=0) >= _FEWEST_STEPS) & (lead.argmax(axis=0) < 0.75 * len(ages))
            found.append(np.where(passed, ages[lead.argmax(axis=0)] + self._period, 0.0))
        return np.array(found)

    def disturbed(self, aside: Bools) -> Floats:
        """(C,): how long starts upset each column that is not set aside, if a quarter of them do."""
        unsettled = self.unsettled(self.sizes(aside))
        often = np.count_nonzero(unsettled, axis=0) >= max(2, len(self.ages) / 4)
        total: Floats = unsettled.sum(axis=0) * (often & ~aside)
        return total
