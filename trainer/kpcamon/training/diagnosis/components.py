"""Kernel components that suit a target.

A kernel that weighs all features alike spends its components on those that do not matter. So the
features are stretched along the directions in which a first fit changes, and it is fitted again: the
average gradient outer product of Radhakrishnan, Beaglehole, Pandit and Belkin, "Mechanism for feature
learning in neural networks and backpropagation-free machine learning models" (2024).
"""

import numpy as np

from kpcamon.training.kpca.fit import fit_projection
from kpcamon.training.kpca.kernels import Kernel
from kpcamon_agent.core.arrays import Floats

MOST_DIRECTIONS = 24
# The linear terms' share beside the kernel components.
LINEAR = 0.3


class Components:
    """Kernel PCA of features @ directions, at `width` times the usual distance between two rows."""

    def __init__(self, features: Floats, directions: Floats, width: float, anchors: int, seed: int) -> None:
        z = features @ directions
        spread = float(np.sqrt(z.var(axis=0).sum())) or 1.0
        self.directions, z = directions / spread, z / spread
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
        z, projection = features @ self.directions, self.projection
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
