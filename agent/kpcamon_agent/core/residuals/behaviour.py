"""The normal-behaviour model: what each column should read, given the others and given the inputs."""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, some, within
from kpcamon_agent.core.residuals.regression import KernelRegression

# A sensor is watched. An input explains the sensors and is never blamed, and so is a setting, which has
# one or two values. A counter is there for the predictor alone.
Role = Literal["sensor", "input", "setting", "counter"]

# Readings are cut off this many deviations from the mean, so that their squares keep some precision.
FURTHEST = 1e6
_CACHED_PATTERNS = 8


class Residuals(NamedTuple):
    """Two numbers for each column.

    The residual given the others finds one sensor that disagrees. Sensors that go wrong together explain
    each other, and are found by the residual given the inputs alone.
    """

    given_others: Floats
    given_inputs: Floats


class Comparison(NamedTuple):
    """Each array is (..., C), in scaled units."""

    given_others: Floats  # the reading less its expected value
    given_inputs: Floats
    local_spread: Floats  # of `given_others` at this operating point, over its usual spread
    inside: Floats  # the nearest row within the trained range
    excess: Floats  # how far beyond that range each column is. Sensors count for what the inputs leave over


class AddedModes(Part, frozen=True):
    """Operating modes that were accepted after training. Each is a trained mode, moved.

    A row belongs to the nearest centre. The trained operating points are among the centres, with no move.
    """

    centres: Floats  # (P, C), scaled
    moves: Floats

    def undone(self, scaled: Floats) -> Floats:
        nearest = (2 * scaled @ self.centres.T - np.vecdot(self.centres, self.centres)).argmax(axis=1)
        undone: Floats = scaled - self.moves[nearest]
        return undone


class NormalBehaviour(Part, frozen=True):
    """Straight lines, which carry on beyond the history, plus a kernel regression for the curves in it."""

    roles: tuple[Role, ...]
    angles: tuple[int, ...]  # columns that wrap at 360
    mean: Floats  # (C,)
    scale: Floats
    low: Floats  # the training range
    high: Floats
    slopes: Floats  # (C, C): scaled rows times this are each column less its linear estimate
    input_slopes: Floats  # (I, C): the estimates from the inputs and settings alone
    regression: KernelRegression
    added_modes: AddedModes | None = None

    def having(self, *roles: Role) -> Bools:
        return np.array([role in roles for role in self.roles], dtype=bool)

    @cached_property
    def watched(self) -> Bools:
        return self.having("sensor")

    @cached_property
    def explaining(self) -> Ints:
        return np.flatnonzero(self.having("input", "setting"))

    @cached_property
    def range(self) -> tuple[Floats, Floats]:
        """The training range, scaled."""
        return (self.low - self.mean) / self.scale, (self.high - self.mean) / self.scale

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Where scaled readings are cut off. A third value of a two-valued setting says nothing more."""
        low, high = self.range
        cut = self.having("counter") | (self.having("setting") & (low < high))
        return np.where(cut, low, -FURTHEST), np.where(cut, high, FURTHEST)

    @property
    def operating_points(self) -> Floats:
        """(M, C): typical healthy rows, scaled."""
        return self.regression.points / self.regression.metric

    def scaled(self, values: Floats) -> Floats:
        """Finite rows (n, C) in deviations from the mean. An angle takes the short way round."""
        moved = values - self.mean
        if self.angles:
            moved[:, self.angles] = wrapped(moved[:, self.angles])
        moved /= self.scale
        return self.added_modes.undone(moved) if self.added_modes else moved

    def bounded(self, values: Floats) -> Floats:
        """`scaled`, within `bounds`."""
        return within(self.scaled(values), *self.bounds)

    def compare(self, scaled: Floats) -> Comparison:
        """Set scaled rows (n, C), within `bounds`, against normal behaviour."""
        inside, excess = self.brought_inside(scaled)
        given_others = scaled.dot(self.slopes)
        local_spread = np.empty(scaled.shape)
        local_spread.fill(1.0)
        if self.regression.curved:
            curved = self.regression.columns
            corrections, local_spread[:, curved] = self.regression.predict(inside)
            given_others[:, curved] -= corrections
        given_inputs = scaled
        if len(self.explaining):
            given_inputs = scaled - scaled[:, self.explaining] @ self.input_slopes
        return Comparison(given_others, given_inputs, local_spread, inside, excess)

    def brought_inside(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Rows cut back to the training range, and by how much. Sensors come back with their inputs first."""
        inside = within(scaled, *self.range)
        excess = scaled - inside
        if len(self.explaining) and some(of_inputs := excess[:, self.explaining]):
            moved = scaled - of_inputs @ self.input_slopes * self.watched
            inside = within(moved, *self.range)
            excess = moved - inside
        return inside, excess

    def passed_on(self, variances: Floats) -> Residuals:
        """What an uncertainty (n, C) in each column adds to the variance of the other columns' residuals."""
        columns = np.flatnonzero(variances.any(axis=0))
        squares = np.square(self.slopes.take(columns, axis=0))
        squares[np.arange(len(columns)), columns] = 0.0
        others = variances.take(columns, axis=1).dot(squares)
        return Residuals(others, variances.take(self.explaining, axis=1).dot(np.square(self.input_slopes)))

    def complete(self, scaled: Floats, lost: Bools) -> Floats:
        """Scaled rows (n, C) in which each lost column reads what the rest lead one to expect."""
        scaled = np.where(lost, 0.0, scaled)
        holed = np.flatnonzero(lost.any(axis=1) & ~lost.all(axis=1))
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in holed.tolist():
            rows_by_pattern.setdefault(lost[row].tobytes(), []).append(row)
        for rows in rows_by_pattern.values():
            scaled[np.ix_(rows, lost[rows[0]])] = scaled[rows] @ self._solver(lost[rows[0]])
        if len(bent := holed[lost[holed][:, self.regression.columns].any(axis=1)]):
            for _ in range(2):  # once is exact for one lost column; several refine each other
                scaled[bent] -= self.compare(scaled[bent]).given_others * lost[bent]
        return scaled

    @cached_property
    def _solvers(self) -> dict[bytes, Floats]:
        return {}

    def _solver(self, lost: Bools) -> Floats:
        """(C, lost): the values at which the lost columns' linear residuals are zero."""
        key = lost.tobytes()
        if key not in self._solvers:
            if len(self._solvers) >= _CACHED_PATTERNS:
                self._solvers.clear()
            self._solvers[key] = -self.slopes[:, lost] @ np.linalg.pinv(self.slopes[np.ix_(lost, lost)])
        return self._solvers[key]


def wrapped(degrees: Floats) -> Floats:
    """Between -180 and 180."""
    return (degrees + 180) % 360 - 180
