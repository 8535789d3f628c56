"""What a history shows of the machine, or a part of it, standing still."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.resample.off import OffCondition, RunIndicators, Threshold
from kpcamon_agent.core.residuals.stops import Stops
from kpcamon_agent.core.streaks import streak
from kpcamon_agent.fitting.behaviour import thinned

NEVER = 1e30
_ZERO = 0.1  # of a sensor's reading at full load
_MOST = 0.75
_WORKING = 10  # times as fast as a reading otherwise moves
_MOST_PAIRED = 100  # sensors that are searched for partners
_SHORTEST_RUN_DOWN = 10  # steps


def fit_stops(values: Floats, known: Bools, telling: Bools, whole_machine: bool = True) -> Stops:
    """From the `telling` columns of rows (n, C). Under an off condition no `whole_machine` stop is sought."""
    zero_below = _zero_thresholds(values) * telling
    zero = (np.abs(values) < zero_below) & known
    zeros = zero.sum(axis=1)
    least = _least_zeros(values[:, telling], zeros) if whole_machine else NEVER
    stopped = zeros >= least
    return Stops(zero_below, _partners(zero[~stopped]), least, float(zeros[stopped].max(initial=0)))


def _least_zeros(values: Floats, zeros: Ints) -> float:
    """Most of the zeros that the history's stops had. If it had none, a third of the sensors that run."""
    for least in np.unique(zeros[zeros >= zeros.min() + 2]).tolist():
        if _is_a_stop(values, zeros >= least):
            return float(max(least, np.ceil(_MOST * np.median(zeros[zeros >= least]))))
    standing = np.quantile(zeros, 0.99)  # as those of a standby pump do
    return float(standing + max(2.0, np.ceil((values.shape[1] - standing) / 3)))


def _zero_thresholds(values: Floats) -> Floats:
    """A sensor can tell if it keeps well clear of zero, or has little between zero and running."""
    full = np.quantile(values, 0.98, axis=0)
    lowest = values.min(axis=0)
    at_zero = (np.abs(values) < _ZERO / 2 * full).mean(axis=0)
    between = (np.abs(values) < 2.5 * _ZERO * full).mean(axis=0) - at_zero
    has_gap = (between < 0.2 * at_zero) & (lowest > -_ZERO / 2 * full)
    thresholds: Floats = np.where(at_zero > 0, _ZERO * full * has_gap, np.minimum(_ZERO * full, lowest / 2))
    return np.maximum(thresholds, 0.0)


def _is_a_stop(values: Floats, stopped: Bools) -> bool:
    """Whether at least half of the sensors then read what they seldom read otherwise.

    A flow that is zero in most phases of a batch, or for as long as its pump is the standby, says nothing.
    """
    if stopped.mean() > 0.98 or _something_works(values, stopped):
        return False
    low, high = np.quantile(thinned(values[~stopped]), [0.05, 0.95], axis=0)
    at_rest = thinned(values[stopped])
    different = (at_rest < low) | (at_rest > high)
    return bool(np.median(different.mean(axis=1)) >= 0.5)


def _something_works(values: Floats, stopped: Bools) -> bool:
    """Whether a reading moves far faster in those rows than in the rest, as a tank's level does."""
    within, outside = stopped[1:] & stopped[:-1], ~stopped[1:] & ~stopped[:-1]
    if not (within.any() and outside.any()):
        return False

    def moves(pairs: Bools) -> Floats:
        firsts = thinned(np.flatnonzero(pairs))
        return np.abs(values[firsts + 1] - values[firsts])

    usual = np.quantile(moves(outside), 0.75, axis=0)
    return bool((np.median(moves(within), axis=0) > _WORKING * usual)[usual > 0].any())


def _partners(zero: Bools) -> np.ndarray:
    """For each column, the one that was at zero in nearly the same rows, or else -1."""
    partners = np.full(zero.shape[1], -1)
    columns = np.flatnonzero(zero.any(axis=0))[:_MOST_PAIRED]
    if len(columns) > 1:
        flags = zero[:, columns].astype(np.float64)
        both = flags.T @ flags
        agreement = both / (both.diagonal()[:, None] + both.diagonal() - both) - np.eye(len(columns))
        partners[columns] = np.where(agreement.max(axis=1) >= 0.8, columns[agreement.argmax(axis=1)], -1)
    return partners


def find_run_indicators(
    off: OffCondition, running: Floats, stopped: Floats, watched: Bools, margin: float
) -> RunIndicators | None:
    """The sensors that tell running from standing. With no stop to go by, those that follow the load.

    `stopped` has the rows in which `off` held, in order, with NaN for what was lost.
    """
    first = off.any_of[0][0]
    low, high = np.quantile(running, [0.01, 0.99], axis=0)
    thresholds = []
    for column in np.flatnonzero(watched).tolist():
        still = stopped[np.isfinite(stopped[:, column]), column]
        if len(still) >= _SHORTEST_RUN_DOWN:
            under, rest, over = np.quantile(still, [0.25, 0.5, 0.75])
            below = rest > high[column]
            edge = high[column] if below else low[column]
            if under > high[column] or over < low[column]:
                thresholds.append(Threshold(column, float(edge + rest) / 2, bool(below)))
        elif low[column] > 0 and _follows(running[:, column], running[:, first.column], first.below):
            slack = min(high[column] - low[column], low[column]) / 10
            thresholds.append(Threshold(column, float(low[column] - slack), below=False))
    # The condition's own sensors are in doubt, unless it has several that can speak against each other.
    thresholds = [each for each in thresholds if len(off.columns) > 1 or each.column != first.column]
    if not thresholds:
        return None
    runs = RunIndicators(tuple(thresholds), 0).say_running(stopped, np.isfinite(stopped))
    longest = streak(runs, ~runs, np.zeros(())).max() if len(runs) > 1 else 0
    # A history may itself hold a long failure of the sensor, which must not excuse the next.
    return RunIndicators(tuple(thresholds), float(np.clip(margin * longest, _SHORTEST_RUN_DOWN, 100)))


def _follows(reading: Floats, load: Floats, rising: bool) -> bool:
    if not np.ptp(load):  # a flag says nothing of the load, and any reading that stays up will do
        return True
    return bool(np.corrcoef(reading, load)[0, 1] * (1 if rising else -1) > 0.5) if np.ptp(reading) else False
