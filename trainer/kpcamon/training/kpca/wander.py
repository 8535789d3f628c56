"""Room for what moves so slowly that the history has seen little of its range."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.fft import dct

from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.kpca.reference import SLOPE_ERROR, Reference

# Variation is slow if the history holds fewer than about SLOW half-cycles of it, and any slow part may grow
# to SOME times its size. Both hold up to SHORT steps, and fall as the history grows longer.
SLOW, SOME, SHORT = 50, 2.0, 500
# However long the history, this few half-cycles are slow. A load is meant to vary, so for it fewer are.
ALWAYS_SLOW, SLOW_LOAD = 8, 3
# A series that is all slow cannot be told from a random walk, which in a few hundred times the history
# strays this many times as far. The factor falls off steeply with the slow share.
MUCH, POWER = 20.0, 5
# Between noise and a walk lies what most plants show: more variation on every longer time scale. In a
# longer history the slow part may grow this many times its own share. Only the last round allows it.
LINGERING = 12.0
# A walk has more than this much of its slow part in the very slowest cycles. Less, and it has levelled off.
WALK_SLOWEST = 0.6


class Room(NamedTuple):
    """Variances to allow beyond those of the history, each (C,) and in the column's own unit."""

    own: Floats  # for a column that wanders alone
    leading: Floats  # for a load or a season, which takes other columns along with it

    def given_to(self, reference: Reference) -> Reference:
        own, swings = np.diag(self.own / reference.scale**2), self._swings(reference)
        return replace(reference, covariances=reference.covariances + own + swings.swapaxes(1, 2) @ swings)

    def wanderings(self, reference: Reference, rows: int, rng: np.random.Generator) -> Floats:
        """Offsets (rows, C) such as a longer history might have shown, for the kernel to learn from."""
        swings = np.tensordot(reference.weights, self._swings(reference), 1) * reference.scale
        scatter = np.sqrt(self.own + SLOPE_ERROR**2 * np.square(swings).sum(axis=0))
        offsets: Floats = rng.standard_normal((rows, len(scatter))) * scatter
        return offsets + rng.standard_normal((rows, len(swings))) @ swings

    def _swings(self, reference: Reference) -> Floats:
        """For each region and load (R, loads, C): how far every scaled column goes when that load swings."""
        loads = np.flatnonzero(self.leading)
        slopes = reference.covariances[:, loads] / reference.covariances[:, loads, loads][..., None]
        swings: Floats = (
            slopes * (np.sqrt(self.leading[loads] / len(loads)) / reference.scale[loads])[:, None]
        )
        return swings


def find_room(reference: Reference, values: Floats, watched: Bools) -> tuple[Room, Bools]:
    """The room, and which columns are so slow that the history has not shown their range.

    A column's own room comes from the part of it that the others do not explain. That takes two rounds:
    two unrelated slow sensors seem to explain each other until both have room.
    """
    shortness, paces = min(1.0, SHORT / len(values)), _paces(values)
    # A counter is an input of the predictor alone. With this much room it explains nothing and shows nothing.
    own, walks = 1e12 * reference.scale**2 * ~watched, np.zeros(len(watched))
    for lingering in 0.0, LINGERING * (1 - shortness):
        residuals = (
            Room(own, np.zeros_like(own)).given_to(reference).leave_one_out(values)[0] * reference.scale
        )
        for pace in np.unique(paces[watched]).tolist():
            alike = watched & (paces == pace)
            own[alike], walks[alike] = _own_room(residuals[::pace, alike], shortness, lingering)
    return Room(own, _leading_room(values, own)), walks > 0.1


def _leading_room(values: Floats, own: Floats) -> Floats:
    """Room for each barely covered load. Of the columns that show the same one, the slowest stands for it.

    Modes that each come once are slow too, but they rest for most of the time, and the regions cover them.
    """
    levels = np.array([block.mean(axis=0) for block in np.array_split(values, 20)])
    moving = np.median(np.abs(np.diff(levels, axis=0)), axis=0) > 0.5 * np.ptp(levels, axis=0) / len(levels)
    variance, share = _slow_part(values, SLOW_LOAD)
    room: Floats = np.maximum(variance * MUCH**2 * share**POWER - own, 0.0) * (moving & (share > 0.5))
    scaled = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
    for column in np.argsort(-share).tolist():
        if kept := room[column]:
            room *= np.abs(scaled[:, column] @ scaled) < 0.7 * len(scaled)
            room[column] = kept
    return room


def _own_room(residuals: Floats, shortness: float, lingering: float) -> tuple[Floats, Floats]:
    """Each column's room, and how far it passes for a random walk, from 0 to 1."""
    variance, share = _slow_part(residuals, max(SLOW * shortness**2, ALWAYS_SLOW))
    slowest = _slow_part(residuals, ALWAYS_SLOW)[0] / (variance + 1e-300)
    walks = share**POWER * np.minimum(slowest / WALK_SLOWEST, 1.0) ** 8
    return variance * ((SOME * shortness) ** 2 + MUCH**2 * walks + (lingering * share) ** 2), walks


def _slow_part(series: Floats, half_cycles: float) -> tuple[Floats, Floats]:
    """Each column's variance in its slowest cosines, beyond what noise puts there, and its share of all."""
    power = np.square(dct(series, axis=0, norm="ortho")[1:]) / len(series)
    slow = 1 / (1 + (np.arange(1, len(series)) / min(half_cycles, len(series) / 8)) ** 2)
    noise = (1 - slow) @ power / (1 - slow).sum()
    variance = np.maximum(slow @ power - slow.sum() * noise, 0.0)
    return variance, variance / (power.sum(axis=0) + 1e-300)


def _paces(values: Floats) -> Ints:
    """Steps between a column's updates. One that is held between readings is not slow for that."""
    paces = np.ones(values.shape[1], dtype=np.int64)
    for column, changed in enumerate((np.diff(values, axis=0) != 0).T):
        waits = np.diff(np.flatnonzero(changed))
        if len(waits) >= 16:
            paces[column] = np.quantile(waits, 0.1)
    return paces
