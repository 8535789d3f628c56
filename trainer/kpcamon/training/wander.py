"""Room for what moves so slowly that the history has seen little of its range."""

import numpy as np
from scipy.fft import dct

from kpcamon.training.regions import with_room
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.reference import Reference

# Variation is slow if the history holds fewer than about this many half-cycles of it. A load that drives
# many columns is meant to vary, so only its very slowest part counts.
SLOW, SLOW_LOAD = 50, 3
# A series that is all slow cannot be told from a random walk, which in a few hundred times the history
# strays this many times as far. The factor falls off steeply with the slow share.
MUCH, POWER = 20.0, 5
# In a history of up to SHORT steps any slow part may grow to SOME times its size; in a longer one, less.
SOME, SHORT = 2.0, 500


def room_for_each(reference: Reference, values: Floats) -> tuple[Floats, Floats]:
    """Variance to add to each column, and the slow share of the part that the others do not explain.

    It takes two rounds: two unrelated slow sensors seem to explain each other until both have room.
    """
    room, share, paces = np.zeros(values.shape[1]), np.zeros(values.shape[1]), _paces(values)
    some = SOME * min(1.0, SHORT / len(values))
    for _ in range(2):
        residuals = values - with_room(reference, room).compare(values).expected
        for pace in np.unique(paces).tolist():
            alike = paces == pace
            variance, share[alike] = _slow_part(residuals[::pace, alike], SLOW)
            room[alike] = variance * (some**2 + MUCH**2 * share[alike] ** POWER)
    return room, share


def wanderings(
    reference: Reference, values: Floats, room: Floats, watched: Bools, rng: np.random.Generator
) -> Floats:
    """An offset for each row, such as a longer history might have shown. The kernel learns from both.

    Besides each column's own room, the columns may wander together, as under a barely covered load.
    """
    scaled = (values - reference.mean) / reference.scale * watched
    axes = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :8]
    variance, share = _slow_part(scaled @ axes, SLOW_LOAD)
    together = rng.standard_normal((len(values), len(share))) * MUCH * np.sqrt(variance * share**POWER)
    offsets: Floats = rng.standard_normal(values.shape) * np.sqrt(room) + together @ axes.T * reference.scale
    return offsets


def _slow_part(series: Floats, half_cycles: int) -> tuple[Floats, Floats]:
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
