"""Describe each sensor's baseline as lasting steps and a steady trend, where it plainly has them.

Most baselines wander, and the detector must see that in order to allow for it. So a step or a trend counts
only if it is far larger than the wandering that is left, and if the other sensors cannot explain it.
"""

from typing import NamedTuple

import numpy as np

from kpcamon.history.times.dates import DAY
from kpcamon.training.dataset.blocks import Blocks, Residual
from kpcamon.training.dataset.cleaning import ROUTINE_TIMES
from kpcamon.training.dataset.offsets import FEWEST_STEPS
from kpcamon.training.dataset.shapes import BACK, NEAR, Trend, best_trend, find_jumps, scatter, stands, wander
from kpcamon_agent.core.arrays import Floats

# Sizes, in multiples of the wandering that is left. Random walks seldom show a trend that is CLEAR.
CLEAR = 16.0
EXPECTED = 4.0  # is enough where the log or the previous model gives a reason to expect it
SHORTEST_TREND = DAY  # what is over sooner is a warm-up
_WEEKS = 14 * DAY  # weather and a process may take days to move, but wear takes weeks
LASTING = 7 * DAY  # a step has lasted once it has stood for this long,
_LASTING_SHARE = 0.02  # or for this share of the history
_MOST_LOGGED = 8  # changes and overhauls that are looked into
_RESTLESS = 0.4  # wandering over the scatter of the blocks. White noise gives 0.25, and a random walk 1
SLIP = 2 * DAY  # by which a time in the log may be out


class Step(NamedTuple):
    time: float  # of the first reading at the new level
    size: float
    logged: bool


class Baseline(NamedTuple):
    """In the column's own unit, and 0 at the start of the history."""

    steps: tuple[Step, ...] = ()
    trend: Trend | None = None
    rise: float = 0.0  # of the trend

    def stepped(self, times: Floats | float) -> Floats:
        levels = np.zeros(np.shape(times))
        for step in self.steps:
            levels += step.size * (times >= step.time)
        return levels

    def drifted(self, times: Floats | float) -> Floats:
        return self.rise * self.trend.at(times) if self.trend else np.zeros(np.shape(times))


class Hints(NamedTuple):
    """What is known of one column, apart from its readings."""

    changes: list[float]  # times at which the log has a change or an overhaul that may have moved it
    may_step: bool  # also where the log has nothing
    may_drift: bool
    named: bool  # a change in the log names it
    seen_until: float  # the previous model has judged the history up to this time
    matters: float  # a rise of this size since then is well on its way to an alarm of that model


def trace_baselines(blocks: Blocks, hints: list[Hints]) -> dict[int, Baseline]:
    """By column, for those that have a step or a trend.

    A sensor that moves upsets the residuals of the others. So each is left out once it is suspected. They
    are then judged in the opposite order, and each comes back corrected.
    """
    suspects = blocks.suspects([column for column, hint in enumerate(hints) if hint.named])
    moving: list[int] = []
    drifting = False
    while True:
        tried = {each: _fit(Residual(blocks, each, moving), hints[each]) for each in suspects}
        fits = {column: fit for column, fit in tried.items() if fit}
        if not fits:
            break
        column = max(fits, key=lambda each: fits[each].clarity)
        if drifting and fits[column].baseline.trend:
            # Wear in two sensors, as at an exchanger's outlets, fits many pairs. Take the least move.
            trending = [each for each in fits if fits[each].baseline.trend]
            column = min(trending, key=lambda each: abs(fits[each].baseline.rise) / blocks.scale[each])
        drifting |= bool(fits[column].baseline.trend)
        suspects.remove(column)
        moving.append(column)
    baselines = {}
    while moving:
        column = moving.pop()
        if fit := _fit(Residual(blocks, column, moving), hints[column], strict=True):
            baselines[column] = fit.baseline
            blocks.correct(column, fit.baseline.stepped(blocks.times) + fit.baseline.drifted(blocks.times))
    return baselines


def restless(blocks: Blocks) -> bool:
    """Whether the typical sensor's baseline wanders. In such a machine, what stepped once steps again."""
    lefts = [Residual(blocks, column).refit([])[1] for column in blocks.suspects()]
    return bool(np.median([wander(left) / (scatter(left) + 1e-30) for left in lefts]) > _RESTLESS)


class _Fit(NamedTuple):
    baseline: Baseline
    clarity: float  # how far it stands out from what is left


def _fit(residual: Residual, hints: Hints, strict: bool = False) -> _Fit | None:
    """Fit all that might be there, and drop the weakest until the rest stand clear.

    If `strict`, a shape is also dropped if the other sensors could nearly stand in for it.
    """
    steps = _possible_steps(residual, hints.changes, hints.may_step)
    trending = hints.may_drift
    while True:
        shapes = [residual.average(residual.blocks.times >= step.time) for step in steps]
        trend = _possible_trend(residual, shapes) if trending else None
        if trend:
            shapes.append(trend.at(residual.times))
        if not shapes:
            return None
        sizes, left = residual.refit(shapes)
        slow, steady = residual.wandering(shapes, left)
        # A level that few blocks show is uncertain by their noise as well.
        precision = np.linalg.pinv(np.atleast_2d(np.cov(shapes)))
        uncertain = left.std() * np.sqrt(precision.diagonal() / len(left))
        wandering = np.maximum(slow, uncertain) + 1e-12 * residual.blocks.scale[residual.column]
        needed = [EXPECTED if step.logged else CLEAR / 2 for step in steps]
        if trend:
            like_wear = steady and trend.end - trend.onset >= _WEEKS
            new_rise = abs(sizes[-1]) * (1 - float(trend.at(hints.seen_until)))
            reasons = sum([like_wear, new_rise >= hints.matters])
            needed.append((3 * CLEAR, CLEAR, EXPECTED)[reasons])
        strengths = np.abs(sizes) / wandering / needed
        if strict:
            own = np.abs(sizes) * residual.unexplained(shapes)
            strengths = np.minimum(strengths, own / wandering / EXPECTED)

        weakest = int(strengths.argmin())
        sized = [step._replace(size=float(size)) for step, size in zip(steps, sizes, strict=False)]
        logged = [step for step in steps if step.logged]
        if strengths[weakest] < 1 and weakest == len(steps):
            trending = False
        elif strengths[weakest] < 1:
            del steps[weakest]
        elif steps != logged and _comes_back(sized):
            steps = logged
        else:
            baseline = Baseline(tuple(sized), trend, float(sizes[-1]) if trend else 0.0)
            moved = sizes @ shapes
            return _Fit(baseline, float(moved.std() / (left.std() + 1e-30)) * residual.agreement(moved))


def _possible_trend(residual: Residual, steps: list[Floats]) -> Trend | None:
    """The trend's shape and the slopes on the other sensors depend on each other, so it is chosen twice."""
    if rough := best_trend(residual.times, residual.series, steps, SHORTEST_TREND):
        residual.refit([*steps, rough.at(residual.times)])
        return best_trend(residual.times, residual.series, steps, SHORTEST_TREND)
    return None


def _possible_steps(residual: Residual, changes: list[float], unlogged: bool) -> list[Step]:
    """In time order, with no sizes yet. A logged change is moved to a jump near it, if there is one."""
    blocks, times = residual.blocks, residual.blocks.times
    logged = set[int]()
    for start in np.searchsorted(times, sorted(changes))[::-1].tolist():  # the latest levels matter most
        following = min(logged, default=len(times))
        if FEWEST_STEPS <= start <= following - FEWEST_STEPS and len(logged) < _MOST_LOGGED:
            logged.add(start)
    found = []
    series = residual.series
    jumps = [jump for jump in find_jumps(series) if stands(series, jump)]
    for jump in jumps:
        start = residual.first_after(jump.block)
        reach = NEAR * blocks.counts.max()
        near = {
            each for each in logged if abs(each - start) < reach or abs(times[each] - times[start]) < SLIP
        }
        logged -= near
        if near or (unlogged and len(jumps) < ROUTINE_TIMES and _lasts(blocks, start)):
            found.append(Step(float(times[start]), 0.0, bool(near)))
    return sorted([*found, *(Step(float(times[start]), 0.0, True) for start in logged)])


def _lasts(blocks: Blocks, start: int) -> bool:
    """Whether a jump is a lasting step: no fault that has just begun, and no other way of running."""
    times = blocks.times
    steps = min(start, len(times) - start)
    seconds = min(times[start - 1] - times[0], times[-1] - times[start])
    if steps < FEWEST_STEPS or (seconds < LASTING and steps < _LASTING_SHARE * len(times)):
        return False
    reach = min(steps, max(FEWEST_STEPS, len(times) // 10))
    return not blocks.many_moved(slice(start - reach, start), slice(start, start + reach))


def _comes_back(steps: list[Step]) -> bool:
    """A sensor that returns to an earlier level has two ways of running, and both must be learned."""
    sizes = np.array([step.size for step in steps])
    levels = np.sort(np.append(0.0, sizes.cumsum()))
    return bool(np.diff(levels).min() < BACK * np.abs(sizes).min())
