"""Telling a remaining life from a soft sensor by its shape, and which steps are then healthy."""

import numpy as np

from kpcamon.training.diagnosis.folds import split_like
from kpcamon_agent.core.arrays import Bools, Floats, Ints

EARLY_LIFE = 1 / 3


def lives(target: Floats) -> Ints | None:
    """The life that each known value belongs to, or None unless the target counts down to a failure.

    A countdown only falls (or rests, at a cap or between coarse units), does so at a steady rate, and gets
    to about zero. Each rise starts a new life, so one life may span runs and one run may hold many.
    """
    change = np.diff(target)
    falls, rises = change < 0, change > 0
    if falls.sum() < max(5, 4 * rises.sum()) or abs(target.min()) > 0.1 * np.ptp(target):
        return None
    life: Ints = np.append(0, np.cumsum(rises))
    # A slow wave has long falls too, but it climbs back step by step, and a life starts in one jump.
    if (rises[1:] & rises[:-1]).sum() > 0.1 * rises.sum():
        return None
    # At a steady rate, half of a life's falls make half of its drop. Single steps may be uneven.
    drops = np.split(change[falls], np.flatnonzero(np.diff(life[1:][falls])) + 1)
    halves = [drop[: len(drop) // 2].sum() / drop.sum() for drop in drops]
    return life if np.median(np.abs(np.subtract(halves, 0.5))) <= 0.2 else None


def healthy_rows(targets: list[Floats]) -> list[Bools]:
    """The steps that alarm limits may be learned from: early life, or all if the target is no countdown."""
    target = np.concatenate(targets)
    known = np.flatnonzero(np.isfinite(target))
    life = lives(target[known])
    if life is None:
        return [np.ones(len(run), dtype=bool) for run in targets]
    spans = np.split(known, np.flatnonzero(np.diff(life)) + 1)
    # A record that starts shortly before its failure has no early life.
    least = np.median([target[rows[0]] for rows in spans]) / 2
    healthy = np.zeros(len(target), dtype=bool)
    for rows in spans:
        early = rows[: int(EARLY_LIFE * len(rows)) + 1]
        early = early[target[early] >= least]
        if len(early):
            healthy[early[0] : early[-1] + 1] = True
    return split_like(healthy, targets)


def unit_seconds(times: Floats, target: Floats) -> float:
    """The time in which a countdown falls by 1, leaving out its rests at the cap and the starts of lives."""
    known = np.isfinite(target)
    falls = -np.diff(target[known])
    elapsed = np.diff(times[known])
    below_cap = target[known][1:] < np.nanmax(target)
    counting = below_cap & (falls >= 0) & (elapsed > 0)
    return float(elapsed[counting].sum() / falls[counting].sum()) if falls[counting].any() else 0.0
