"""A mixture of Gaussians, and each column's distribution in it given the other columns."""

import numpy as np

from kpcamon_agent.core.arrays import Floats

# Half the squared deviation from which a column's own value has a say in which region is meant.
_APART = 25.0


class Regions:
    """R regions over C columns. Rows lie along the last axis of (R, C, n) arrays, where NumPy is fastest."""

    def __init__(self, weights: Floats, centres: Floats, covariances: Floats) -> None:
        precisions = np.linalg.inv(covariances)
        self.centres = centres
        # With a 1 appended to each row, one matrix product serves every region.
        offsets = precisions @ centres[..., None]
        self._pulling = np.concatenate([precisions, -offsets], axis=2).reshape(centres.size, -1)
        self._log_weights = (np.log(weights) - np.linalg.slogdet(covariances)[1] / 2)[:, None]
        variances = 1 / np.diagonal(precisions, axis1=1, axis2=2)  # of a column, given the others
        middle = (weights[variances.argsort(axis=0)].cumsum(axis=0) < 0.5).sum(axis=0, keepdims=True)
        self.usual_variances = np.take_along_axis(np.sort(variances, axis=0), middle, axis=0)[0]  # the median
        self._variances = variances[..., None]
        self._log_spreads = np.log(self._variances) / 2

    def measure(self, rows: Floats) -> tuple[Floats, Floats]:
        """For rows (n, C): precision·(row - centre) as (R, C, n), and the log weighted densities (R, n)."""
        lifted = np.ones((rows.shape[1] + 1, len(rows)))
        lifted[:-1] = rows.T
        pull = (self._pulling @ lifted).reshape(*self.centres.shape, len(rows))
        squared = np.einsum("rcn,cn->rn", pull, lifted[:-1]) - (self.centres[:, None] @ pull)[:, 0]
        return pull, self._log_weights - squared / 2

    def leave_one_out(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Each column less its mean given the others, its spread given them, and its guilt. All are (n, C).

        Guilt is how much nearer to a region the row comes without that column, as a number of deviations.
        """
        if len(self.centres) == 1:
            residual = (rows @ self._pulling[:, :-1].T + self._pulling[:, -1]) * self.usual_variances
            spread = np.sqrt(self.usual_variances)[None].repeat(len(rows), axis=0)
            return residual, spread, np.abs(residual) / spread
        # The density of the others, which is the joint one over this column's own, picks the region.
        # Where they fit several, as on a loop, the nearest one is meant.
        pull, evidence = self.measure(rows)
        residuals = pull * self._variances
        own = np.multiply(pull, residuals, out=pull)
        own *= 0.5
        shares = own + evidence[:, None]
        guilt = np.sqrt(2 * np.abs(shares.max(axis=0) - evidence.max(axis=0)))
        shares += self._log_spreads
        own += _APART
        shares = softmax(shares, doubt=np.square(np.square(own, out=own), out=own))
        residual = np.einsum("rcn,rcn->cn", shares, residuals)
        residuals -= residual
        np.square(residuals, out=residuals)
        variance = np.einsum("rcn,rcn->cn", shares, np.add(residuals, self._variances, out=residuals)).T
        # Where the others say less about a column than they usually do, its deviation counts for less,
        # down to half. Wind speed at rated power is such a case: it is then the load, not a symptom.
        variance *= np.minimum(np.maximum(variance / self.usual_variances, 1.0), 4.0)
        return residual.T, np.sqrt(variance), guilt.T


def softmax(evidence: Floats, doubt: Floats | None = None) -> Floats:
    """Shares of the regions, along the first axis, in proportion to exp(evidence) / doubt. In place."""
    evidence -= evidence.max(axis=0)
    np.exp(np.maximum(evidence, -200.0, out=evidence), out=evidence)  # the floor keeps slow denormals out
    if doubt is not None:
        evidence /= doubt
    evidence *= 1 / evidence.sum(axis=0)
    return evidence
