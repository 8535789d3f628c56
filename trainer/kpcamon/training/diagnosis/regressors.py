"""A predictor's regression: kernel components that suit the target, and ridge, PLS or linear SVR on them.

A kernel that weighs all features alike spends its components on those that do not matter. So the
features are stretched along the directions in which a first fit changes, and it is fitted again: the
average gradient outer product of Radhakrishnan, Beaglehole, Pandit and Belkin, "Mechanism for feature
learning in neural networks and backpropagation-free machine learning models" (2024).

Each regressor is fitted at many strengths at once, for cross-validation to choose from.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kpcamon.training.kpca.fit import fit_projection
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.kernels import Kernel

MOST_DIRECTIONS = 24
# The linear terms' share beside the kernel components.
LINEAR = 0.3
# For a target of unit variance, and inputs whose variances sum to about one. The strongest comes first.
PENALTIES = 10.0 ** -np.arange(0, 7.5, 0.5)
SVR_PENALTIES = PENALTIES[2::2]
SVR_TUBE = 0.05
PLS_COMPONENTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


class Components:
    """Kernel PCA of features @ directions, at `width` times the usual distance between two rows."""

    def __init__(self, features: Floats, directions: Floats, width: float, anchors: int, seed: int) -> None:
        z = features @ directions
        spread = float(np.sqrt(z.var(axis=0).sum())) or 1.0
        self.directions = directions / spread
        z = z / spread
        chosen = np.random.default_rng(seed).choice(len(z), min(anchors, len(z)), replace=False)
        kernel = Kernel("rbf", gamma=1 / (4 * width**2))
        self.projection = fit_projection(z, kernel, components=anchors, method="nystroem", anchors=z[chosen])

    def __call__(self, features: Floats) -> Floats:
        z = features @ self.directions
        return np.hstack([self.projection.transform(z), LINEAR * z])

    def unfold(self, weights: Floats) -> tuple[Floats, Floats, float]:
        """Weights on the components, as weights on the kernel values, slopes and an offset."""
        count = self.projection.n_components
        dual = self.projection.coefficients @ weights[:count]
        return dual, LINEAR * weights[count:], -float(self.projection.basis_means @ dual)

    def refined(self, features: Floats, weights: Floats) -> Floats:
        """New directions, each as long as the root of how steeply the fit changes along it."""
        z = features @ self.directions
        projection = self.projection
        dual, slopes, _ = self.unfold(weights)
        pull = projection.basis(z) * (2 * projection.kernel.gamma * dual)
        gradients = pull @ projection.anchors - pull.sum(axis=1)[:, None] * z + slopes
        steepness, axes = np.linalg.eigh(gradients.T @ gradients)
        stretch = axes[:, -MOST_DIRECTIONS:] * (steepness[-MOST_DIRECTIONS:].clip(1e-30)) ** 0.25
        return self.directions @ stretch  # type: ignore[no-any-return]


def first_directions(features: Floats, target: Floats) -> Floats:
    """Each feature stretched by how much it says alone, which finds a bend too sharp for a wide kernel.

    That is its correlation ratio: the share of the target's variance that lies between its quantiles.
    """
    bins = int(np.clip(len(target) // 20, 2, 16))
    ordered = target[np.argsort(features, axis=0, kind="stable")]
    between = np.var([part.mean(axis=0) for part in np.array_split(ordered, bins)], axis=0)
    # None is dropped, since two features may matter only together.
    return np.diag(np.sqrt(between / (between.max() or 1.0) + 0.05))


class Problem:
    """Inputs (n, K) and a target (n,), centred and turned so that the inputs are uncorrelated."""

    def __init__(self, x: Floats, y: Floats) -> None:
        self.x_mean, self.y_mean = x.mean(axis=0), float(y.mean())
        self.centred = x - self.x_mean
        self.y = y - self.y_mean
        variances, self.axes = np.linalg.eigh(self.centred.T @ self.centred / len(x))
        self.variances = variances.clip(0)
        self.covariances = self.y @ self.centred @ self.axes / len(x)

    @cached_property
    def x(self) -> Floats:
        return self.centred @ self.axes  # type: ignore[no-any-return]

    def solve(self, regressor: str) -> tuple[Floats, Floats]:
        """Weights (K, P) and intercepts (P,) on the inputs as given, for each of P strengths."""
        turned, offsets = REGRESSORS[regressor](self)
        weights = self.axes @ turned
        return weights, self.y_mean + offsets - self.x_mean @ weights


def ridge(problem: Problem) -> tuple[Floats, Floats]:
    weights = problem.covariances[:, None] / (problem.variances[:, None] + PENALTIES)
    return weights, np.zeros(len(PENALTIES))


def pls(problem: Problem) -> tuple[Floats, Floats]:
    """With one target, PLS is least squares within a growing Krylov space (Helland, 1988)."""
    variances, covariances = problem.variances + PENALTIES[-1] / 100, problem.covariances
    steps = np.zeros((len(variances), 0))  # orthonormal under the inputs' covariance
    path = [np.zeros(len(variances))]
    for _ in range(PLS_COMPONENTS[-1]):
        step = covariances - variances * path[-1]
        if len(path) <= len(variances) and step @ step > 1e-24:
            for _ in range(2):  # once is not enough in floating point
                step -= steps @ ((variances * step) @ steps)
            steps = np.column_stack([steps, step / np.sqrt(step @ (variances * step))])
        path.append(steps @ (covariances @ steps))
    return np.column_stack([path[count] for count in PLS_COMPONENTS]), np.zeros(len(PLS_COMPONENTS))


def svr(problem: Problem, rounds: int = 40) -> tuple[Floats, Floats]:
    """Minimise mean(max(|error| - tube, 0)) + penalty·|w|²/2, by ADMM (Boyd and others, 2011, section 6.1).

    Every round reuses one factorisation for all the penalties. Coordinate descent, as in liblinear, needs
    thousands of passes over kernel components, whose variances span eight decades.
    """
    x, y = problem.x, problem.y[:, None]
    reach = 0.25  # the step of ADMM, about the size of an error
    gain = 1 / (len(x) * (problem.variances[:, None] + reach * SVR_PENALTIES))
    error, dual = np.zeros((2, len(x), len(SVR_PENALTIES)))
    for _ in range(rounds):
        goal = y + error - dual
        weights, offsets = gain * (x.T @ goal), goal.mean(axis=0)
        moved = x @ weights + offsets - y + dual
        dual = np.sign(moved) * (np.abs(moved) - SVR_TUBE).clip(0, reach)
        error = moved - dual
    return weights, offsets


REGRESSORS: dict[str, Callable[[Problem], tuple[Floats, Floats]]] = {"ridge": ridge, "pls": pls, "svr": svr}
