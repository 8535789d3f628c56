"""The frozen healthy reference: what each column should read, given all the others."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape
from kpcamon_agent.core.kpca.kernel import chunks
from kpcamon_agent.core.kpca.regions import Regions, softmax

# Readings are cut off this many deviations from the mean, so that their squares keep some precision.
FURTHEST = 1e6
# How wrong one column's slope on another may be, out where the history never went.
SLOPE_ERROR = 0.3
_MOST_DOUBT = 10.0
_NOISE = 2.0  # one step's deviations say little up to this size, and leave emphasis near 1
_CACHED_PATTERNS = 8
_MOST_ROWS = 8192  # compared at once, since it takes dozens of arrays of their size


class Comparison(NamedTuple):
    expected: Floats  # (n, C), in the columns' own units
    deviations: Floats  # (n, C): value - expected, over how far healthy readings lie from expected
    emphasis: Floats  # (n, C): for blame. One wrong column makes others deviate, but only it is guilty


class Reference(Part, frozen=True):
    """Healthy behaviour as R operating regions, each a Gaussian over the C scaled columns.

    A kernel goes flat far from its anchors, so it can neither size a large fault nor point at its cause.
    These deviations grow without bound. With one region their squares are the reconstruction-based
    contributions of Alcala and Qin (2009). Several regions follow curves and separate modes.
    """

    mean: Floats  # (C,)
    scale: Floats  # (C,)
    low: Floats  # (C,): the training range
    high: Floats
    weights: Floats  # (R,)
    centres: Floats  # (R, C)
    covariances: Floats  # (R, C, C)

    def __post_init__(self) -> None:
        regions, columns = self.weights.size, self.mean.size
        for name in "mean", "scale", "low", "high":
            require_shape(name, getattr(self, name), columns)
        require_shape("weights", self.weights, regions)
        require_shape("centres", self.centres, regions, columns)
        require_shape("covariances", self.covariances, regions, columns, columns)
        if not (regions and (self.scale > 0).all() and (self.weights > 0).all()):
            raise ValueError("the reference's scales and weights must be positive")
        np.linalg.cholesky(self.covariances)  # its error is a ValueError

    @cached_property
    def regions(self) -> Regions:
        return Regions(self.weights, self.centres, self.covariances)

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.mean - FURTHEST * self.scale, self.mean + FURTHEST * self.scale

    @cached_property
    def spread(self) -> Floats:
        """How far each column usually lies from its expected value, in its own unit."""
        spread: Floats = np.sqrt(self.regions.usual_variances) * self.scale
        return spread

    @cached_property
    def _inner_range(self) -> tuple[Floats, Floats]:
        """The training range without the part that is only noise."""
        noise = 2 * self.spread
        return np.minimum(self.low + noise, self.mean), np.maximum(self.high - noise, self.mean)

    @cached_property
    def _whole_spread(self) -> Floats:
        variances = np.diagonal(self.covariances, axis1=1, axis2=2) + np.square(self.centres)
        spread: Floats = np.sqrt(self.weights @ variances) * self.scale
        return spread

    @cached_property
    def _without(self) -> dict[bytes, tuple[Regions, Floats]]:
        return {}

    def leave_one_out(self, values: Floats) -> tuple[Floats, Floats, Floats]:
        """`Regions.leave_one_out` for any number of rows (n, C). The results are in scaled units."""
        scaled = (values - self.mean) / self.scale
        parts = [self.regions.leave_one_out(scaled[rows]) for rows in chunks(len(scaled), self.centres.size)]
        return parts[0] if len(parts) == 1 else tuple(np.concatenate(parts, axis=1))

    def compare(self, values: Floats) -> Comparison:
        """Set rows (n, C) against the reference. Each column is judged by the others."""
        if len(values) > _MOST_ROWS:
            parts = [self.compare(values[at : at + _MOST_ROWS]) for at in range(0, len(values), _MOST_ROWS)]
            return Comparison(*map(np.concatenate, zip(*parts, strict=True)))
        residual, spread, guilt = self.leave_one_out(values)
        expected = values - residual * self.scale
        guessed_beyond, read_beyond = self._beyond(expected), self._beyond(values)

        # Beyond the training range the expected value is an extrapolation, and so less sure. If the reading
        # is out there too, the whole machine is, and all are. The cap keeps a huge fault looking huge.
        unsure = np.abs(guessed_beyond) / self.scale
        abroad = np.minimum(unsure, np.abs(read_beyond) / self.scale).max(axis=1, keepdims=True)
        doubt = np.minimum(1 + SLOPE_ERROR * (unsure / spread + abroad / 2), _MOST_DOUBT)
        deviations = residual / (spread * doubt)

        straying, edge = self._straying(values, expected, read_beyond)
        strays = np.abs(straying) > np.abs(deviations)
        deviations = np.where(strays, straying, deviations)
        emphasis = _emphasis(
            np.maximum(guilt, np.abs(straying)), np.where(strays, straying, residual / spread)
        )
        return Comparison(np.where(strays, edge, expected), deviations, emphasis)

    def _straying(self, values: Floats, expected: Floats, beyond: Floats) -> tuple[Floats, Floats]:
        """How far each column is out of its range, in deviations, and the edge that it has passed.

        Columns that go wrong together explain each other, but they leave their range. Where the others
        agree that this one has, noise is no excuse: the range and the deviation are those without it.
        """
        low, high = self._inner_range
        agreed = np.maximum(np.minimum(values, expected) - high, 0.0)
        agreed += np.minimum(np.maximum(values, expected) - low, 0.0)
        alone, together = beyond / self._whole_spread, agreed / (self._whole_spread - 0.6 * self.spread)
        jointly = np.abs(together) > np.abs(alone)
        edge = np.where(jointly, np.where(agreed > 0, high, low), values - beyond)
        return np.where(jointly, together, alone), edge

    def _beyond(self, values: Floats) -> Floats:
        return values - np.minimum(np.maximum(values, self.low), self.high)

    def complete(self, values: Floats, lost: Bools) -> Floats:
        """Rows (n, C) with each lost column replaced by its mean given the rest."""
        values = np.where(lost, self.mean, values)
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(lost.any(axis=1) & ~lost.all(axis=1)).tolist():
            rows_by_pattern.setdefault(lost[row].tobytes(), []).append(row)
        for rows in rows_by_pattern.values():
            absent = lost[rows[0]]
            known, links = self._marginal(absent)
            pull, evidence = known.measure(((values[rows] - self.mean) / self.scale)[:, ~absent])
            guesses = self.centres[:, None, absent] + pull.swapaxes(1, 2) @ links
            estimate = (softmax(evidence)[..., None] * guesses).sum(axis=0)
            values[np.ix_(rows, absent)] += estimate * self.scale[absent]
        return values

    def _marginal(self, absent: Bools) -> tuple[Regions, Floats]:
        key = absent.tobytes()
        if key not in self._without:
            if len(self._without) >= _CACHED_PATTERNS:
                self._without.clear()
            rows = self.covariances[:, ~absent]
            known = Regions(self.weights, self.centres[:, ~absent], rows[:, :, ~absent])
            self._without[key] = known, rows[:, :, absent]
        return self._without[key]


def _emphasis(guilt: Floats, deviations: Floats) -> Floats:
    """Turns a deviation into guilt and, once this step alone is telling, favours the guiltiest column."""
    guilt += _NOISE
    worst = guilt.max(axis=1, keepdims=True)
    telling = np.minimum(np.maximum(worst / (3 * _NOISE) - 1, 0.0), 1.0)
    emphasis: Floats = guilt / (np.abs(deviations) + _NOISE) * (1 - telling * (1 - (guilt / worst) ** 2)) ** 2
    return emphasis
