"""One way of putting steps before a kernel, and its fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpcamon.training.kpca.fit import fit_projection
from kpcamon.training.kpca.regions import is_constant
from kpcamon.training.kpca.width import median_distance
from kpcamon.training.settings import Settings, count_or_share
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.kernel import Kernel
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.kpca.windows import Whitening, Window

SHRINKAGE = 0.01
# Wider features are cut to their leading linear components, which bounds the model's size and cost.
WIDEST = 160


class Fitted(NamedTuple):
    whitening: Whitening
    projection: Projection

    def project(self, features: Floats) -> tuple[Floats, Floats, Floats]:
        return self.projection.project(self.whitening(features))

    def statistics(self, features: Floats) -> Floats:
        """T² and SPE (n, 2, K) as they would be with the first 1, 2, ... K components."""
        scores, _, spe = self.project(features)
        squares = np.square(scores)
        kept = squares.cumsum(axis=1)
        return np.stack(
            [(squares / self.projection.variances).cumsum(axis=1), spe[:, None] + kept[:, -1:] - kept], 1
        )


@dataclass(frozen=True)
class Candidate:
    window: Window
    whiten: bool
    width: float  # σ over the median distance
    components: int | float  # as in fit_projection

    def fit(
        self, features: Floats, watched: Bools, settings: Settings, anchors: int, tries: int = 1
    ) -> Fitted:
        whitening = _whitening(features, np.tile(watched, self.window.blocks), self.whiten, settings.pca)
        rows = whitening(features)
        sigma = settings.sigma or self.width * median_distance(rows, settings.seed)
        kernel = Kernel(settings.kernel, 0.5 / sigma**2, settings.degree, settings.coef0)
        projection = fit_projection(
            rows,
            kernel,
            components=self.components,
            method=settings.method,
            n_anchors=anchors,
            seed=settings.seed,
            tries=tries,
        )
        return Fitted(whitening, projection)


def _whitening(features: Floats, watched: Bools, whiten: bool, pca: float | None) -> Whitening:
    """Constant features are left to drift, since a kernel has seen nothing of them."""
    mean, used = features.mean(axis=0), watched & ~is_constant(features)
    scale = features[:, used].std(axis=0)
    scaled = (features[:, used] - mean[used]) / scale
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    variances, axes = np.maximum(variances[::-1], 0.0), axes[:, ::-1]
    axes = axes * np.sign(axes.sum(axis=0) + 1e-300)  # so that a refit gives the same picture
    kept = WIDEST if pca is None else count_or_share(pca)
    if isinstance(kept, float):
        kept = int(np.searchsorted(variances.cumsum(), kept * variances.sum())) + 1
    if whiten:
        axes = axes / np.sqrt(variances + SHRINKAGE)
    matrix = np.zeros((len(mean), max(1, min(kept, len(variances)))))
    matrix[used] = axes[:, :kept] / scale[:, None] if used.any() else 0.0
    return Whitening(mean, matrix)
