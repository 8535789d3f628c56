"""A fitted kernel PCA: rows to scores, T² and SPE.

Schölkopf, Smola and Müller, "Nonlinear component analysis as a kernel eigenvalue problem", 1998.
"""

from functools import cached_property
from typing import Literal

import numpy as np

from kpcamon_agent.core.arrays import Floats, Part
from kpcamon_agent.core.kpca.kernels import LEAST_CHUNK, Basis, FourierBasis, Kernel, chunks

Method = Literal["exact", "nystroem", "random_features"]


class Projection(Part, frozen=True):
    """One form for every method. With b the M basis values of a row x (kernel values or Fourier features):

        scores = (b - basis_means) @ coefficients
        T²     = Σ scores² / variances
        SPE    = k(x, x) - 2 b · mean_weights + grand_mean - Σ scores², and at least 0

    In the exact method each column of coefficients sums to 0, which is what removes mean(b) and the grand
    mean from the scores, and every mean weight is 1/M. Nothing is estimated from the rows being projected.
    """

    kernel: Kernel
    method: Method
    anchors: Floats  # (M, D) support samples or anchors, or (M/2, D) random frequencies
    coefficients: Floats  # (M, K)
    basis_means: Floats  # (M,) over the training rows
    mean_weights: Floats  # (M,) the training mean in feature space, as a combination of the basis
    variances: Floats  # (K,) of the training scores, λ/n, falling
    total_variance: float  # of the training rows in feature space

    @property
    def n_components(self) -> int:
        return len(self.variances)

    @property
    def explained(self) -> Floats:
        """Each component's share of the training variance in feature space."""
        return self.variances / self.total_variance

    @cached_property
    def grand_mean(self) -> float:
        """The squared length of the training mean in feature space."""
        return float(self.basis_means @ self.mean_weights)

    @cached_property
    def basis(self) -> Basis:
        if self.method == "random_features":
            return FourierBasis(self.anchors)
        return self.kernel.basis(self.anchors)

    def transform(self, x: Floats) -> Floats:
        """Scores (n, K) of rows (n, D)."""
        scores = np.empty((len(x), self.n_components))
        for rows in chunks(len(x), len(self.basis_means)):
            np.matmul(self.basis(x[rows]), self.coefficients, out=scores[rows])
        scores -= self._mean_scores
        return scores

    def project(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores (n, K), T² (n,) and SPE (n,) of rows (n, D)."""
        if len(x) <= LEAST_CHUNK:
            return self._project_chunk(x)
        parts = [self._project_chunk(x[rows]) for rows in chunks(len(x), len(self.basis_means))]
        scores, t2, spe = map(np.concatenate, zip(*parts, strict=True))
        return scores, t2, spe

    def _project_chunk(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        values = self.basis(x)
        scores = values.dot(self.coefficients)
        scores -= self._mean_scores
        t2, kept = self._sums @ np.square(scores).T
        own = 1.0 if self.kernel.kind == "rbf" else self.kernel.diagonal(x)
        spe = (own + self.grand_mean) - 2 * values.dot(self.mean_weights) - kept
        return scores, t2, np.maximum(spe, 0.0, out=spe)

    @cached_property
    def _mean_scores(self) -> Floats:
        return self.basis_means @ self.coefficients

    @cached_property
    def _sums(self) -> Floats:
        return np.stack([1 / self.variances, np.ones(self.n_components)])
