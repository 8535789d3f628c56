"""Tell the offsets by which sister machines differ from the loads and seasons that they happened to have."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.fitting.behaviour import Columns, thinned

FEWEST_STEPS = 20  # of a stretch that is to show its offsets
_PIECES = 8  # of each stretch, whose means show how far a mean wanders by itself
_LOAD = 0.5  # the variance from which a direction of the scaled columns counts as one of load
# The first offset counts if its square is this many times the variance that chance and load would give it.
# For each further offset, a ratio of 1 is enough.
_CLEAR = 4.0


def find_offsets(stretches: list[Floats], columns: Columns) -> Floats:
    """(stretches, C), in the columns' own units and with a mean of zero. Most columns have none.

    Means may differ because one stretch had more load or a warmer season, and that moves related columns
    together. What is left is put down to as few watched columns as will do, by generalised least squares.
    """
    means = []
    within = np.zeros((len(columns.scale), len(columns.scale)))
    wander = np.diag(columns.rounding)
    for values in stretches:
        scaled = thinned(values, 10_000) / columns.scale
        means.append(scaled.mean(axis=0))
        scaled -= means[-1]
        pieces = np.array([piece.mean(axis=0) for piece in np.array_split(scaled, _PIECES)])
        share = len(values) / sum(map(len, stretches))
        within += share * scaled.T @ scaled / len(scaled)
        wander += share * pieces.T @ pieces / _PIECES
    variances, axes = np.linalg.eigh(within)
    loads = (axes * variances * (0.01 + variances**2 / (variances**2 + _LOAD**2))) @ axes.T
    precision = np.linalg.inv(wander + loads)

    differences = np.array(means) - np.mean(means, axis=0)
    pulls = differences @ precision
    left = precision.copy()
    chosen = np.zeros(len(precision), dtype=bool)
    while (open_ := columns.watched & ~chosen).any():
        gains = np.square(pulls[:, open_]).sum(axis=0) / left.diagonal()[open_] / (len(means) - 1)
        if gains.max() < (1 if chosen.any() else _CLEAR):
            break
        column = np.flatnonzero(open_)[gains.argmax()]
        chosen[column] = True
        pivot = left[column] / left[column, column]
        pulls -= np.outer(pulls[:, column], pivot)
        left -= np.outer(left[column], pivot)
    offsets: Floats = np.zeros_like(differences)
    offsets[:, chosen] = np.linalg.solve(
        precision[np.ix_(chosen, chosen)], precision[chosen] @ differences.T
    ).T
    offsets *= columns.scale
    return offsets
