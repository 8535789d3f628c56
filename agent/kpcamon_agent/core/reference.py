"""The frozen healthy reference: what each column should read, given all the others."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.kernel import chunks

# Readings are cut off this many deviations from the mean, so that their squares keep some precision.
FURTHEST = 1e6
_CACHED_PATTERNS = 8


class Comparison(NamedTuple):
    expected: Floats  # (n, C), in the columns' own units
    spread: Floats  # (n, C): how far healthy readings lie from `expected`
    deviations: Floats  # (n, C): (value - expected) / spread
    distance: Floats  # (n,): Mahalanobis distance from the nearest region


class Reference(Part, frozen=True):
    """Healthy behaviour as R operating regions, each a Gaussian over the C scaled columns.

    A kernel goes flat far from its anchors, so it can neither size a large fault nor point at its cause.
    These deviations grow without bound. With one region their squares are the reconstruction-based
    contributions of Alcala and Qin (2009). Several regions follow curves and separate modes.
    """

    mean: Floats  # (C,)
    scale: Floats  # (C,)
    weights: Floats  # (R,)
    centres: Floats  # (R, C)
    covariances: Floats  # (R, C, C)

    def __post_init__(self) -> None:
        regions, columns = self.weights.size, self.mean.size
        require_shape("mean", self.mean, columns)
        require_shape("scale", self.scale, columns)
        require_shape("weights", self.weights, regions)
        require_shape("centres", self.centres, regions, columns)
        require_shape("covariances", self.covariances, regions, columns, columns)
        if not (regions and (self.scale > 0).all() and (self.weights > 0).all()):
            raise ValueError("the reference's scales and weights must be positive")
        np.linalg.cholesky(self.covariances)  # its error is a ValueError

    @cached_property
    def regions(self) -> "Regions":
        return Regions(self.weights, self.centres, self.covariances)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.mean - FURTHEST * self.scale, self.mean + FURTHEST * self.scale

    @cached_property
    def _without(self) -> dict[bytes, tuple["Regions", Floats]]:
        return {}

    def compare(self, values: Floats) -> Comparison:
        """Set rows (n, C) against the reference. Each column is judged by the others alone."""
        scaled = (values - self.mean) / self.scale
        parts = [self.regions.leave_one_out(scaled[rows]) for rows in chunks(len(scaled), self.centres.size)]
        residual, spread, squared = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        distance = np.sqrt(np.abs(squared))
        return Comparison(values - residual * self.scale, spread * self.scale, residual / spread, distance)

    def complete(self, values: Floats, lost: Bools) -> Floats:
        """Rows (n, C) with each lost column replaced by its mean given the rest."""
        values = np.where(lost, self.mean, values)
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(lost.any(axis=1) & ~lost.all(axis=1)).tolist():
            rows_by_pattern.setdefault(lost[row].tobytes(), []).append(row)
        for rows in rows_by_pattern.values():
            absent = lost[rows[0]]
            known, links = self._marginal(absent)
            pull, _, evidence = known.measure(((values[rows] - self.mean) / self.scale)[:, ~absent])
            guesses = self.centres[:, absent] + np.einsum("nrc,rca->nra", pull, links)
            estimate = (softmax(evidence)[..., None] * guesses).sum(axis=1)
            values[np.ix_(rows, absent)] += estimate * self.scale[absent]
        return values

    def _marginal(self, absent: Bools) -> tuple["Regions", Floats]:
        key = absent.tobytes()
        if key not in self._without:
            if len(self._without) >= _CACHED_PATTERNS:
                self._without.clear()
            rows = self.covariances[:, ~absent]
            known = Regions(self.weights, self.centres[:, ~absent], rows[:, :, ~absent])
            self._without[key] = known, rows[:, :, absent]
        return self._without[key]


class Regions:
    """A Gaussian mixture, laid out so that one matrix product serves all of its regions."""

    def __init__(self, weights: Floats, centres: Floats, covariances: Floats) -> None:
        precisions = np.linalg.inv(covariances)
        self.centres = centres
        self.precisions = np.concatenate(precisions, axis=1)  # (C, R·C)
        self.offsets = np.einsum("rc,rcd->rd", centres, precisions)
        self.log_weights = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2
        self.variances = 1 / np.diagonal(precisions, axis1=1, axis2=2)  # of a column, given the others
        self.log_spreads = np.log(self.variances) / 2
        self.usual_variances = np.exp(weights @ np.log(self.variances))

    def measure(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """For each region: precision·(row - centre), the squared distance, and the log density."""
        pull = (rows @ self.precisions).reshape(len(rows), *self.centres.shape)
        pull -= self.offsets
        squared = np.vecdot(pull, rows[:, None] - self.centres)
        return pull, squared, self.log_weights - squared / 2

    def leave_one_out(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Each column less its mean given the others, its spread given them, and the squared distance."""
        pull, squared, evidence = self.measure(rows)
        residuals = pull * self.variances
        if len(self.centres) == 1:
            return residuals[:, 0], np.sqrt(self.variances).repeat(len(rows), axis=0), squared[:, 0]
        # The density of the other columns is the joint density over this column's conditional one.
        pull *= residuals / 2
        pull += evidence[..., None] + self.log_spreads
        shares = softmax(pull)
        residual = np.einsum("nrc,nrc->nc", shares, residuals)
        residuals -= residual[:, None]
        variance = np.einsum("nrc,nrc->nc", shares, self.variances + residuals * residuals)
        # Where the others say less about a column than they usually do, its deviation counts for less,
        # down to half. Wind speed at rated power is such a case: it is then the load, not a symptom.
        variance *= np.minimum(np.maximum(variance / self.usual_variances, 1.0), 4.0)
        return residual, np.sqrt(variance), squared.min(axis=1)


def softmax(evidence: Floats) -> Floats:
    """Shares of the regions, which lie along the second axis."""
    shares = evidence - evidence.max(axis=1, keepdims=True)
    np.exp(np.maximum(shares, -100.0, out=shares), out=shares)  # the floor keeps slow denormals out
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
