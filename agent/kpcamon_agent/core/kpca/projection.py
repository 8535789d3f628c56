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
        return self._read_out(x)[:, :-1]

    def project(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores (n, K), T² (n,) and SPE (n,) of rows (n, D)."""
        read = self._read_out(x)
        scores = read[:, :-1]
        t2, kept = self._sums @ np.square(scores).T
        spe = read[:, -1] - kept
        spe += 1.0 if self.kernel.kind == "rbf" else self.kernel.diagonal(x)
        return scores, t2, np.maximum(spe, 0.0, out=spe)

    def _read_out(self, x: Floats) -> Floats:
        """The scores, and in a last column the part of SPE that is linear in the basis."""
        matrix, offset = self._affine
        if len(x) <= LEAST_CHUNK:
            read = self.basis(x) @ matrix
        else:
            read = np.empty((len(x), len(offset)))
            for rows in chunks(len(x), len(matrix)):
                np.matmul(self.basis(x[rows]), matrix, out=read[rows])
        read += offset
        return read

    @cached_property
    def _affine(self) -> tuple[Floats, Floats]:
        matrix = np.column_stack([self.coefficients, -2 * self.mean_weights])
        return matrix, np.append(-self.basis_means @ self.coefficients, self.grand_mean)

    @cached_property
    def _sums(self) -> Floats:
        return np.stack([1 / self.variances, np.ones(self.n_components)])
