"""Place the kernel regression's operating points, and learn what each adds to the straight lines."""

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.kernels import chunks
from kpcamon_agent.core.residuals.regression import KernelRegression

# These bound the cost: a step needs a kernel value for each point and curved column.
MOST_POINTS, MOST_KERNEL_VALUES, FEWEST_POINTS = 48, 1024, 8
ROWS_PER_POINT = 30
_ROUNDS, _STRAYS = 6, 5


def fit_regression(
    scaled: Floats, errors: Floats, relatedness: Floats, curved: Bools
) -> tuple[KernelRegression, Floats]:
    """For rows (n, C) and what the slopes leave of them. Also gives what the kernel then leaves.

    A column counts in the distance as far as the others explain it, since noise says nothing of the load.
    The kernel's σ is the distance between neighbouring points.
    """
    count = min(MOST_POINTS, max(FEWEST_POINTS, MOST_KERNEL_VALUES // scaled.shape[1]))
    count = min(count, len(scaled) // ROWS_PER_POINT)
    rows = scaled * relatedness
    points = np.concatenate([k_means(rows, max(1, count - 2)), _ends(rows)])
    apart = squared_distances(points, points) + np.diag(np.full(len(points), np.inf))
    sigma = max(float(np.sqrt(apart.min(axis=1).mean())), 1e-3)
    factor = np.sqrt(0.5) / sigma
    columns = np.flatnonzero(curved)
    corrections, local_spread = np.zeros((2, len(columns), len(points)))
    regression = KernelRegression(
        relatedness * factor, points * factor, tuple(columns.tolist()), corrections, local_spread
    )

    left = errors.copy()
    for part in chunks(len(columns), len(points) * len(scaled)):
        own = columns[part]
        weights = replace(regression, curved=tuple(own.tolist())).kernel_values(scaled)
        weights /= weights.sum(axis=1, keepdims=True)
        corrections[part] = _ridge(weights, errors.T[own])
        left[:, own] -= (corrections[part, None] @ weights)[:, 0].T
        local_spread[part] = _local_spread(weights, left.T[own])
    return regression, left


def _local_spread(weights: Floats, residuals: Floats) -> Floats:
    """(J, M), from kernel vectors (J, M, n) and residuals (J, n). By sizes, which an outlier moves little."""
    sizes = np.abs(residuals)
    sizes /= sizes.mean(axis=1, keepdims=True) + 1e-300
    borrowed = ROWS_PER_POINT / 3  # rows' worth of the usual spread
    local: Floats = ((weights @ sizes[..., None])[..., 0] + borrowed) / (weights.sum(axis=2) + borrowed)
    # Where the others say little of a column, as of wind speed at rated power, it is the load and no symptom.
    local *= local.clip(1, 2)
    return local


def _ridge(weights: Floats, targets: Floats) -> Floats:
    """Ridge regression of targets (J, n) on the centred kernel vectors (J, M, n).

    The penalty is one row's worth of their variance. Kernel vectors sum to 1, which carries the intercept.
    """
    means, size = weights.mean(axis=2), weights.shape[1]
    scatter = weights @ weights.swapaxes(1, 2) - weights.shape[2] * means[:, :, None] * means[:, None]
    penalty = np.trace(scatter, axis1=1, axis2=2) / weights.shape[2] + 1e-9
    centred = targets - targets.mean(axis=1, keepdims=True)
    scatter += penalty[:, None, None] * np.eye(size)
    slopes = np.linalg.solve(scatter, weights @ centred[..., None])[..., 0]
    corrections: Floats = slopes + (targets.mean(axis=1) - np.vecdot(slopes, means))[:, None]
    return corrections


def k_means(rows: Floats, count: int) -> Floats:
    """Half the seeds are spread over time, and half are far from all others, for rare ways of running.

    Nothing is drawn at random, so neither a seed nor the order of the columns changes the result.
    """
    half = (count + 1) // 2
    seeds = list(rows[(2 * np.arange(half) + 1) * len(rows) // (2 * half)])
    nearest = squared_distances(rows, np.array(seeds)).min(axis=1)
    while len(seeds) < count:
        seeds.append(rows[np.argsort(-nearest.round(9), kind="stable")[min(_STRAYS, len(rows) - 1)]])
        nearest = np.minimum(nearest, np.square(rows - seeds[-1]).sum(axis=1))
    points = np.array(seeds)
    for _ in range(_ROUNDS):
        members = np.eye(len(points))[squared_distances(rows, points).round(9).argmin(axis=1)]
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


def squared_distances(rows: Floats, points: Floats) -> Floats:
    squares: Floats = np.vecdot(rows, rows)[:, None] - 2 * rows @ points.T + np.vecdot(points, points)
    return np.maximum(squares, 0.0)
