"""Room for what moves so slowly that the history has seen little of its range."""

import numpy as np
from scipy.fft import dct

from kpcamon.training.regions import with_room
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.reference import Reference

# Variation is slow if the history holds fewer than about this many half-cycles of it.
SLOW, SLOWEST = 32, 3
# Any slow part may grow to SOME times its deviation. A series that is all slow cannot be told from a
# random walk, which in a few hundred times the history strays MUCH times as far.
SOME, MUCH = 2.0, 20.0
POWER = 5
SHAPE = 4


def slow_part(series: Floats, half_cycles: int) -> tuple[Floats, Floats]:
    """Each column's variance in its slowest cosines, beyond what noise puts there, and its share of all."""
    power = np.square(dct(series, axis=0, norm="ortho")[1:]) / len(series)
    slow = 1 / (1 + (np.arange(1, len(series)) / min(half_cycles, len(series) / 8)) ** SHAPE)
    noise = (1 - slow) @ power / (1 - slow).sum()
    variance = np.maximum(slow @ power - slow.sum() * noise, 0.0)
    return variance, variance / (power.sum(axis=0) + 1e-300)


def room_for_each(reference: Reference, values: Floats) -> tuple[Floats, Floats]:
    """Variance to add to each column, and how slow the part of it is that the others do not explain.

    It takes two rounds: two unrelated slow sensors seem to explain each other until both have room.
    """
    room = np.zeros(values.shape[1])
    for _ in range(2):
        variance, share = slow_part(values - with_room(reference, room).compare(values).expected, SLOW)
        room = variance * (SOME**2 + MUCH**2 * share**POWER)
    return room, share


def wanderings(
    reference: Reference, values: Floats, room: Floats, watched: Bools, rng: np.random.Generator
) -> Floats:
    """An offset for each row, such as a longer history might have shown. The kernel learns from both.

    Besides each column's own room, the columns may wander together, as under a barely covered load.
    """
    scaled = (values - reference.mean) / reference.scale * watched
    axes = np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :8]
    variance, share = slow_part(scaled @ axes, SLOWEST)
    together = rng.standard_normal((len(values), len(share))) * np.sqrt(variance * MUCH**2 * share**POWER)
    return rng.standard_normal(values.shape) * np.sqrt(room) + together @ axes.T * reference.scale
