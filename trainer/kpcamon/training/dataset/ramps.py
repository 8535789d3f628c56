"""Find wear that grew until the machine stopped, and was gone when it ran again.

Steps are averaged in blocks. What changed across a stop gives a direction, weighted by how little healthy
blocks vary that way, so that loads and seasons cancel. Along it, wear is a level that leaves a flat line.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon.training.dataset.cleaning import ROUTINE_SHARE
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.fitting.behaviour import Columns, thinned

_BLOCKS, _BLOCKS_PER_COLUMN = 1200, 8
_FEWEST_BLOCKS, _FEWEST_STEPS = 6, 40  # in a ramp; cleaning finds what is shorter
_BEFORE, _AFTER = 3, 9  # blocks that show the state on each side of a stop
_LOADS = 2
_MOST_TRIED = 40  # stops, those with the greatest change first
_HEALTHY_SHARE = 0.6  # of the blocks, at the least
# A ramp's rise as a power of time. One that starts at full speed and levels off is a warm-up or a step.
_POWERS, _LEAST_POWER = (0.1, 0.4, 1.0, 1.5, 2.0, 3.0), 1.0
_MENDED = 0.4  # of its height, by which the level after a repair may differ from that before the wear
_MARGIN = 0.3  # of its length is added in front, since wear begins before it can be seen


class Ramp(NamedTuple):
    onset: float
    end: float


class _Found(NamedTuple):
    onset: int
    stop: int
    level: Floats


class Wear:
    """Of one machine's running steps, in time order. `started` (n,) is when each one's run began."""

    def __init__(
        self, times: Floats, values: Floats, started: Floats, columns: Columns, outlier: float
    ) -> None:
        restarts = np.flatnonzero(started[1:] > times[:-1]) + 1
        size = max(1, len(times) // max(_BLOCKS, _BLOCKS_PER_COLUMN * values.shape[1]))
        self._firsts = firsts = np.union1d(np.arange(0, len(times), size), restarts)
        self._counts: Ints = np.diff(firsts, append=len(times))
        self._starts, self._ends = times[firsts], times[firsts + self._counts - 1]
        self._restarts: Ints = np.searchsorted(firsts, restarts)
        self._values, self._columns, self._outlier = values, columns, outlier

    @cached_property
    def _means(self) -> Floats:
        """Of each block. Like the precision, they are dear in a wide history and needless without a stop."""
        scaled = self._values / self._columns.scale
        sums = [np.add.reduceat(each, self._firsts) for each in (scaled, _curves(scaled))]
        means: Floats = np.hstack(sums).astype(float) / self._counts[:, None]
        return means

    @cached_property
    def _precision(self) -> Floats:
        curves = self._means.shape[1] - self._values.shape[1]
        ridge = np.diag(np.pad(self._columns.rounding, (0, curves)) / 10 + 1e-5)
        moves = np.cov(np.diff(self._means, axis=0), rowvar=False) + ridge  # which wear hardly touches
        return _healthy_precision(self._means, moves, ridge)

    def ramps(self) -> list[Ramp]:
        """In time order."""
        stops = self._restarts[(self._restarts > _FEWEST_BLOCKS) & (self._restarts < len(self._firsts) - 1)]
        drops = np.array([self._before(stop) - self._after(stop) for stop in stops.tolist()])
        if not len(drops):
            return []
        sizes = np.sqrt(np.vecdot(drops @ self._precision, drops))
        tried = np.argsort(-sizes)[: min(_MOST_TRIED, int((sizes > self._outlier).sum()))]
        found, aside = list[_Found](), np.zeros(len(self._means), dtype=bool)
        for each in np.sort(tried).tolist():
            stop, level = int(stops[each]), self._level(drops[each], self._before(stops[each]))
            if found and stop - found[-1].stop < _AFTER:  # two stops see one repair
                if level[stop - 1] < 1 - _MENDED or level[found[-1].stop - 1] > 1 + _MENDED:
                    continue
                aside[found[-1].onset : found[-1].stop] = False
            onset, power, base = self._rise(level, stop, aside)
            long = stop - onset >= _FEWEST_BLOCKS and self._counts[onset:stop].sum() >= _FEWEST_STEPS
            if long and power >= _LEAST_POWER and abs(base) < _MENDED:
                found = [*(ramp for ramp in found if ramp.stop <= onset), _Found(onset, stop, level)]
            for ramp in found[-2:]:
                aside[ramp.onset : ramp.stop] = True
        seconds = sum(self._ends[ramp.stop - 1] - self._starts[ramp.onset] for ramp in found)
        if max(aside.mean(), seconds / (self._ends[-1] - self._starts[0])) > 1 - _HEALTHY_SHARE:
            return []
        # Where the machine often goes otherwise is a way of running.
        return [
            self._ramp(ramp.onset, ramp.stop)
            for ramp in found
            if (ramp.level[~aside] > 0.7).mean() < ROUTINE_SHARE
        ]

    def around(self, failure: float, since: float, repaired: float) -> Ramp:
        """For a failure that is known: from its onset, if it had one, until the machine ran as it should.

        The machine was sound at `since`, and again at `repaired`. Either may be infinite.
        """
        first, stop = np.searchsorted(self._starts, [since, failure]).tolist()
        restart = next(iter(self._starts[self._restarts[self._restarts >= stop]].tolist()), np.inf)
        end = min(restart, repaired)
        sudden = Ramp(failure, end if end < np.inf else failure)
        if stop - first < _FEWEST_BLOCKS:
            return sudden
        drop = self._before(stop) - np.median(self._means[first : (first + stop) // 2], axis=0)
        if not drop @ self._precision @ drop > 1:
            return sudden
        level = self._level(drop, self._before(stop))
        onset, _, _ = self._rise(level, stop, np.arange(len(level)) < first, self._outlier / 2)
        if onset == stop:
            return sudden
        sound = np.flatnonzero(level[stop:] < _MENDED)
        mended = float(self._starts[stop + sound[0]]) if len(sound) else np.inf
        return self._ramp(onset, stop)._replace(end=min(mended, repaired))

    def _before(self, stop: int) -> Floats:
        blocks = slice(max(0, stop - _BEFORE), stop)
        mean: Floats = np.average(self._means[blocks], axis=0, weights=self._counts[blocks])
        return mean

    def _after(self, stop: int) -> Floats:
        """The half of the blocks that are most alike, which leaves out the warm-up."""
        blocks = self._means[stop : stop + _AFTER]
        apart = blocks[:, None] - blocks
        nearest = np.argsort(np.sqrt(np.vecdot(apart @ self._precision, apart).clip(0)).sum(axis=1))
        mean: Floats = blocks[nearest[: (len(blocks) + 1) // 2]].mean(axis=0)
        return mean

    def _level(self, drop: Floats, top: Floats) -> Floats:
        """Of every block: 1 at the `top`, and 0 a `drop` below it."""
        weights = self._precision @ drop
        level: Floats = 1 + (self._means - top) @ weights / (drop @ weights)
        return level

    def _rise(self, level: Floats, stop: int, skipped: Bools, least: float = 0) -> tuple[int, float, float]:
        """The block at which the level leaves a flat line, the power of its rise, and the flat line's level.

        The block is `stop` if the rise does not stand clear of the scatter. The fit is made again on less and
        less of the past, so that an earlier repair or a season does not bend it.
        """
        blocks, onset, least = np.flatnonzero(~skipped[:stop]), stop, least or self._outlier
        if len(blocks) < _FEWEST_BLOCKS:
            return stop, 0.0, 0.0
        for _ in range(3):
            times, weights = self._ends[blocks], self._counts[blocks] / self._counts[blocks].sum()
            onsets = len(blocks) - np.unique(np.geomspace(2, 0.8 * len(blocks), 60).astype(int))
            since = ((times - times[onsets - 1, None]) / (times[-1] - times[onsets - 1, None])).clip(0)
            shapes = since ** np.array(_POWERS)[:, None, None]
            centred, target = shapes - (shapes @ weights)[..., None], level[blocks] - level[blocks] @ weights
            shared, own = centred @ (target * weights), np.square(centred) @ weights + 1e-12
            best = np.unravel_index((shared * np.abs(shared) / own).argmax(), own.shape)
            height, onset = shared[best] / own[best], int(blocks[onsets[best[1]]])
            left = level[blocks] - height * shapes[best]
            base = float(left @ weights)
            blocks = blocks[-max(3 * (len(blocks) - onsets[best[1]]), 4 * _FEWEST_BLOCKS) :]
        clear = height > least * np.sqrt(np.square(left - base) @ weights)
        return onset if clear else stop, _POWERS[best[0]], base

    def _ramp(self, onset: int, stop: int) -> Ramp:
        start, end = float(self._starts[onset]), float(self._ends[stop - 1])
        return Ramp(start - _MARGIN * (end - start), end)


def _curves(scaled: Floats) -> Floats:
    """Products of the leading directions of load, with which straight lines can follow a machine's curves.

    The directions are those of the moves between steps some way apart, in which wear has no part.
    """
    lag = 1 + len(scaled) // _BLOCKS
    moves = thinned(scaled[lag:] - scaled[:-lag])
    loads = scaled @ np.linalg.eigh(moves.T @ moves)[1][:, -min(_LOADS, scaled.shape[1] // 2) :]
    loads = (loads - np.median(thinned(loads), axis=0)) / (loads.std(axis=0) + 1e-9)
    first, second = np.triu_indices(loads.shape[1])
    curves: Floats = loads[:, first] * loads[:, second]
    return curves


def _healthy_precision(means: Floats, covariance: Floats, ridge: Floats) -> Floats:
    """Of the blocks that are most alike, found by concentration steps (Rousseeuw and Van Driessen, 1999)."""
    centred = means - np.median(means, axis=0)
    for _ in range(5):
        distances = np.vecdot(centred @ np.linalg.inv(covariance + ridge), centred)
        kept = means[distances <= np.quantile(distances, _HEALTHY_SHARE)]
        centred, inner = means - kept.mean(axis=0), kept - kept.mean(axis=0)
        covariance = inner.T @ inner / len(kept)
    precision: Floats = np.linalg.inv(covariance + ridge).astype(float)
    return precision
