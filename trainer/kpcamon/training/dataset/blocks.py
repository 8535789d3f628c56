"""One machine's running steps, averaged in blocks, and each sensor's residual given the others.

Averaging takes out the noise, and the regression takes out loads and seasons. What is left is the sensor's
baseline, which is flat in a healthy machine.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import median_filter

from kpcamon.training.dataset.cleaning import FEW_SENSORS, ROUTINE_SHARE
from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.offsets import FEWEST_STEPS
from kpcamon.training.dataset.shapes import NEAR, scatter, split, wander
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.fitting.behaviour import Columns

FEWEST_BLOCKS = 16
SHORTEST_BLOCK = 3  # steps
_BLOCKS = 400
# A regression with more terms would explain anything by chance.
_BLOCKS_PER_TERM = 5
_MOST_TERMS = 40
_LOADS = 4  # leading directions, whose products let straight lines follow the machine's curves
_MOST_SUSPECTS = 12
_SLOW = 1e-3  # of a term's variance: if its moves between blocks have less, it is slow
# Two stretches differ if their means are this many spreads apart, or their spreads differ by this factor.
_APART = 3.0


class Blocks:
    """`steps` are in time order, and `normal` marks those that a person has called healthy."""

    def __init__(self, steps: Steps, columns: Columns, normal: Bools) -> None:
        self.times = steps.times
        self.scale = columns.scale
        self._columns = columns
        self.scaled = (steps.values - steps.values.mean(axis=0)) / columns.scale
        count = min(_BLOCKS, len(steps) // SHORTEST_BLOCK)
        self.firsts: Ints = np.arange(count) * len(steps) // count
        self.counts: Ints = np.diff(self.firsts, append=len(steps))
        # A sensor that is lost, held or stuck says nothing of its baseline.
        highest = np.maximum.reduceat(steps.values, self.firsts)
        lowest = np.minimum.reduceat(steps.values, self.firsts)
        self.alive: Bools = (highest > lowest) & (self.average(steps.lost) < 0.5)
        # Nor does a false alarm that has passed, which was an operating mode of its own.
        last_unjudged = np.flatnonzero(~normal)[-FEWEST_STEPS:].min(initial=len(steps))
        passed = (self.average(normal) > 0) & (self.firsts < last_unjudged)
        if passed.mean() < 1 / 3:
            self.alive[passed] = False
        self.means = self.average(self.scaled)
        # The columns' leading courses over time, which keep a wide history cheap.
        self._courses = np.linalg.svd(self.means, full_matrices=False)[0][:, : _MOST_TERMS + _MOST_SUSPECTS].T

    def average(self, rows: Floats | Bools) -> Floats:
        """From (n, ...) to (blocks, ...)."""
        means: Floats = (np.add.reduceat(rows, self.firsts, dtype=float).T / self.counts).T
        return means

    def correct(self, column: int, baseline: Floats) -> None:
        """Take a baseline (n,) off a column, so that it can explain the others again."""
        self.scaled[:, column] -= baseline / self.scale[column]
        self.means[:, column] = self.average(self.scaled[:, column])

    def suspects(self, named: Sequence[int] = ()) -> list[int]:
        """The watched columns that are `named`, and those whose baselines move furthest for their noise."""
        moves = np.diff(self.means, axis=0)
        moves = moves.clip(*np.quantile(moves, [0.02, 0.98], axis=0))
        covariance = moves.T @ moves / len(moves)
        ridge = 0.01 * covariance.diagonal() + self._columns.rounding / self.counts.mean()
        precision = np.linalg.inv(covariance + np.diag(ridge))
        residuals = self.means @ precision / np.sqrt(precision.diagonal())
        reach = np.ptp(median_filter(residuals, (5, 1), mode="nearest"), axis=0)
        reach[list(named)] = np.inf
        lively = self.alive.sum(axis=0) >= max(FEWEST_BLOCKS, len(self.firsts) / 2)
        order = np.argsort(-reach)
        return list(order[(self._columns.watched & lively)[order]][:_MOST_SUSPECTS].tolist())

    def many_moved(self, before: slice, after: slice) -> bool:
        """Whether the readings of these steps differ as those of two operating modes do."""
        first, second = self.scaled[before], self.scaled[after]
        spreads = np.sqrt(np.array([first.var(axis=0), second.var(axis=0)]) + self._columns.rounding)
        shifted = np.abs(second.mean(axis=0) - first.mean(axis=0)) > _APART * spreads.mean(axis=0)
        moved = shifted | (spreads.max(axis=0) > _APART * spreads.min(axis=0))
        settings = np.array(self._columns.roles) == "setting"
        watched = self._columns.watched
        few = max(FEW_SENSORS, watched.sum() / 5)  # in a large plant, some always differ by chance
        return bool((moved & watched).sum() > few or (moved & settings).any())

    def terms(self, left_out: Sequence[int], curved: bool) -> Floats:
        """(n, terms): leading directions of the other columns, and if `curved` products of the first few."""
        used = np.array(self._columns.roles) != "counter"
        used[list(left_out)] = False
        most = min(_MOST_TERMS, len(self.firsts) // _BLOCKS_PER_TERM)
        _, sizes, axes = np.linalg.svd(self._courses @ self.means * used, full_matrices=False)
        linear = self.scaled @ axes[sizes > 1e-6][:most].T
        first, second = np.tril_indices(min(_LOADS, linear.shape[1]) if curved else 0)
        return np.hstack([linear, linear[:, first] * linear[:, second]])[:, :most]


class Residual:
    """Of one column, given all but those `left_out`, in its own unit, over the blocks where it is alive."""

    def __init__(
        self, blocks: Blocks, column: int, left_out: Sequence[int] = (), curved: bool = True
    ) -> None:
        self.blocks = blocks
        self.column = column
        self._alive = blocks.alive[:, column]
        self.firsts = blocks.firsts[self._alive]
        self._step_terms = blocks.terms([column, *left_out], curved)
        self._terms = self.average(self._step_terms)
        self._step_readings = blocks.scaled[:, column] * blocks.scale[column]
        self._readings = self.average(self._step_readings)
        self.times = self.average(blocks.times)
        # The first slopes come from the moves between blocks, in which steps and wear have little part.
        moves = np.diff(self._terms, axis=0)
        leverages = np.vecdot(moves, np.linalg.pinv(moves).T)
        usual = leverages <= np.quantile(leverages, 1 - ROUTINE_SHARE)
        # The slope on a term that only moves slowly is not to be had from them, so it is held near zero.
        ridge = _SLOW * len(moves) * self._terms.var(axis=0)
        self._slopes = _robust_fit(moves[usual], np.diff(self._readings)[usual], ridge)
        self._rough = self.series

    def average(self, rows: Floats | Bools) -> Floats:
        return self.blocks.average(rows)[self._alive]

    @property
    def series(self) -> Floats:
        return self._readings - self._terms @ self._slopes

    def first_after(self, block: int) -> int:
        """The first step after a jump that lies in this block or the one before."""
        around = slice(int(self.firsts[block - 1]), int(self.firsts[min(block + 1, len(self.firsts) - 1)]))
        return int(around.start) + split(self._of_steps()[around])

    def agreement(self, baseline: Floats) -> float:
        """Over 1 if the reading itself moved with this baseline, and under 1 if another sensor caused it."""
        return float(self._readings.std() / (np.std(self._readings - baseline) + 1e-30))

    def wandering(self, shapes: Sequence[Floats], left: Floats) -> tuple[float, bool]:
        """How far the baseline wanders beside these shapes, and whether that is little beside the noise.

        A sensor that is not so steady follows something unmeasured, such as the season. Others that wander
        would explain much of that by chance, so it is then measured with the first slopes.
        """
        if wander(left, 3 * NEAR) < self.noise() / 2:
            return wander(left), True
        design = np.column_stack([*shapes, np.ones(len(left))])
        return max(wander(left), wander(self._rough - design @ _robust_fit(design, self._rough))), False

    def noise(self) -> float:
        """The scatter of single steps about their block's mean, less what the other columns explain."""
        blocks = self.blocks
        both = self._of_steps(), self._step_readings
        return min(scatter(steps - blocks.average(steps).repeat(blocks.counts)) for steps in both)

    def _of_steps(self) -> Floats:
        residuals: Floats = self._step_readings - self._step_terms @ self._slopes
        return residuals

    def unexplained(self, shapes: Sequence[Floats]) -> Floats:
        """The share of each shape for which the other columns cannot stand in."""
        centred = np.column_stack(shapes) - np.mean(shapes, axis=1)
        terms = self._terms - self._terms.mean(axis=0)
        left = centred - terms @ np.linalg.lstsq(terms, centred)[0]
        shares: Floats = np.linalg.norm(left, axis=0) / (np.linalg.norm(centred, axis=0) + 1e-12)
        return shares

    def refit(self, shapes: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Fit the slopes again, together with these shapes over time. Gives their sizes, and what is left."""
        design = np.column_stack([*shapes, np.ones(len(self.firsts)), self._terms])
        fitted = _robust_fit(design, self._readings)
        self._slopes = fitted[len(shapes) + 1 :]
        return fitted[: len(shapes)], self._readings - design @ fitted


def _robust_fit(design: Floats, target: Floats, ridge: Floats | float = 0.0) -> Floats:
    """Least squares, in which rows that fit badly count for less (Huber's weights)."""
    weights = np.ones(len(target))
    for _ in range(4):
        weighted = design.T * weights
        squares = weighted @ design
        squares += np.diag(ridge + 1e-9 * squares.diagonal() + 1e-30)
        fitted: Floats = np.linalg.solve(squares, weighted @ target).astype(float)
        errors = np.abs(target - design @ fitted)
        usual = 3 * np.median(errors) + 1e-30
        weights = usual / np.maximum(errors, usual)
    return fitted
