"""Place the kernel's anchors, and learn the way back from its components to the readings."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.behaviour import Anchors

# These bound the cost: a step needs a kernel value for each anchor and curved column.
MOST_ANCHORS, MOST_KERNEL_VALUES, FEWEST_ANCHORS = 48, 1024, 8
ROWS_PER_ANCHOR = 30
_ROUNDS, _STRAYS = 6, 5


@dataclass(frozen=True)
class KernelSettings:
    """What a user may pin. By default σ is the distance between neighbouring anchors."""

    linear: bool = False
    anchors: int | None = None
    width: float | None = None  # σ over the median distance between anchors
    sigma: float | None = None


def fit_anchors(
    scaled: Floats, errors: Floats, relatedness: Floats, curved: Bools, settings: KernelSettings
) -> tuple[Anchors, Floats]:
    """For rows (n, C) and what the slopes leave of them. Also gives what the kernel then leaves.

    A column counts in the distance as far as the others explain it, since noise says nothing of the load.
    """
    count = min(MOST_ANCHORS, max(FEWEST_ANCHORS, MOST_KERNEL_VALUES // scaled.shape[1]))
    rows, count = scaled * relatedness, min(settings.anchors or count, len(scaled) // ROWS_PER_ANCHOR)
    points = np.concatenate([_k_means(rows, max(1, count - 2)), _ends(rows)])
    apart = _squared_distances(points, points)[~np.eye(len(points), dtype=bool)].reshape(len(points), -1)
    sigma = 1.0
    if apart.size:
        pinned = settings.width and settings.width * np.sqrt(np.median(apart))
        sigma = max(settings.sigma or pinned or float(np.sqrt(apart.min(axis=1).mean())), 1e-3)
    factor, columns = np.sqrt(0.5) / sigma, np.flatnonzero(curved)
    blank = np.zeros((len(columns), len(points)))
    anchors = Anchors(relatedness * factor, points * factor, tuple(columns.tolist()), blank, blank)

    weights = anchors.kernel_values(scaled)[1:]
    weights /= weights.sum(axis=1, keepdims=True)
    preimage = _ridge(weights, errors.T[columns])
    left = errors.copy()
    left[:, columns] -= (preimage[:, None] @ weights)[:, 0].T
    # Each anchor borrows a few rows' worth of the usual spread. Sizes, not squares, so that no stray rules.
    sizes, prior = np.abs(left.T[columns]), ROWS_PER_ANCHOR / 3
    sizes /= sizes.mean(axis=1, keepdims=True) + 1e-300
    local = ((weights @ sizes[..., None])[..., 0] + prior) / (weights.sum(axis=2) + prior)
    # Where the others say little of a column, as of wind speed at rated power, it is the load and no symptom.
    local *= local.clip(1, 2)
    return replace(anchors, preimage=preimage, local_spread=local), left


def _ridge(weights: Floats, targets: Floats) -> Floats:
    """Ridge regression of targets (J, n) on the centred kernel vectors (J, M, n), so on all their components.

    The penalty is one row's worth of their variance. Kernel vectors sum to 1, which carries the intercept.
    """
    means, size = weights.mean(axis=2), weights.shape[1]
    scatter = weights @ weights.swapaxes(1, 2) - weights.shape[2] * means[:, :, None] * means[:, None]
    penalty = np.trace(scatter, axis1=1, axis2=2) / weights.shape[2] + 1e-9
    centred = targets - targets.mean(axis=1, keepdims=True)
    slopes = np.linalg.solve(scatter + penalty[:, None, None] * np.eye(size), weights @ centred[..., None])[
        ..., 0
    ]
    preimage: Floats = slopes + (targets.mean(axis=1) - np.vecdot(slopes, means))[:, None]
    return preimage


def _k_means(rows: Floats, count: int) -> Floats:
    """Half the seeds are spread over time, and half are far from all others, for rare ways of running.

    Nothing is drawn at random, so neither a seed nor the order of the columns changes the result.
    """
    half = (count + 1) // 2
    seeds = list(rows[(2 * np.arange(half) + 1) * len(rows) // (2 * half)])
    nearest = _squared_distances(rows, np.array(seeds)).min(axis=1)
    while len(seeds) < count:
        seeds.append(rows[np.argsort(-nearest.round(9), kind="stable")[min(_STRAYS, len(rows) - 1)]])
        nearest = np.minimum(nearest, np.square(rows - seeds[-1]).sum(axis=1))
    points = np.array(seeds)
    for _ in range(_ROUNDS):
        members = np.eye(len(points))[_squared_distances(rows, points).round(9).argmin(axis=1)]
        sizes = members.sum(axis=0)
        kept = sizes >= min(3, sizes.max())
        points = members[:, kept].T @ rows / sizes[kept, None]
    return points


def _ends(rows: Floats) -> Floats:
    """The two rows at the ends of the load. Means lie inside the data, and a kernel is flat beyond them."""
    along = rows @ rows[np.vecdot(rows, rows).argmax()]
    for _ in range(_ROUNDS):  # towards the first principal axis
        along = rows @ (along @ rows) / (np.linalg.norm(along) + 1e-300)
    ends: Floats = rows[np.sort([along.argmin(), along.argmax()])]
    return ends


def _squared_distances(rows: Floats, points: Floats) -> Floats:
    squares: Floats = np.vecdot(rows, rows)[:, None] - 2 * rows @ points.T + np.vecdot(points, points)
    return np.maximum(squares, 0.0)
