"""The normal-behaviour model: what each column should read given the others, and how sure that is."""

from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, require_shape
from kpcamon_agent.core.kpca.kernel import LOWEST_EXPONENT, chunks

# A sensor is watched. An input explains the sensors and is never blamed, and so is a setting, which has
# one or two values. A counter is there for the predictor alone.
Role = Literal["sensor", "input", "setting", "counter"]

# Readings are cut off this many deviations from the mean, so that their squares keep some precision.
FURTHEST = 1e6
# Extrapolation widens a spread by no more than this, so that a huge fault goes on looking huge.
MOST_DOUBT = 10.0
_CACHED_PATTERNS = 8


class Comparison(NamedTuple):
    errors: Floats  # (n, C): each scaled reading less its expected value
    residuals: Floats  # (n, 2C): standardised, given all other columns and then given the inputs alone
    weights: Floats  # (n, M): the normalised kernel vector


class Anchors(Part, frozen=True):
    """An RBF kernel on M operating points. A row's kernel vector is scaled to sum to 1, so it never vanishes.

    For each of the J `curved` columns the vector is taken with that column left out. A reading therefore
    has no say in its own expected value, and its residual grows with the fault without bound.
    """

    metric: Floats  # (C,): each scaled column's factor in the distance, with the kernel's width in it
    points: Floats  # (M, C), after the metric
    curved: tuple[int, ...]
    preimage: Floats  # (J, M): through the kernel components, back to what the slopes leave of a reading
    local_spread: Floats  # (J, M): over the column's usual spread

    def __post_init__(self) -> None:
        require_shape("anchors", self.points, *self.points.shape[:1], self.metric.size)
        for name in "preimage", "local_spread":
            require_shape(name, getattr(self, name), len(self.curved), len(self.points))
        if not len(self.points) or not all(0 <= column < self.metric.size for column in self.curved):
            raise ValueError("the kernel needs an anchor, and its curved columns must exist")

    @cached_property
    def columns(self) -> Ints:
        return np.array(self.curved, dtype=np.int64)

    @cached_property
    def _terms(self) -> tuple[Floats, Floats, Floats, Floats]:
        own = self.points.T[self.columns, :, None]
        return np.vecdot(self.points, self.points)[:, None], -2 * own, own**2, self._maps()

    def _maps(self) -> Floats:
        return np.stack([self.preimage, self.local_spread, np.ones_like(self.preimage)], axis=1)

    def kernel_values(self, scaled: Floats) -> Floats:
        """(1 + J, M, n): with every column, and then without each curved one. The largest of M is 1.

        -|x - a|² is 2x·a - |a|² but for a term that all anchors share, and which normalising removes.
        """
        lengths, doubled, squares, _ = self._terms
        x = (scaled * self.metric).T
        logs = np.empty((1 + len(doubled), len(lengths), len(scaled)))
        np.subtract(self.points @ (2 * x), lengths, out=logs[0])
        np.multiply(doubled, x[self.columns, None], out=logs[1:])
        logs[1:] += squares
        logs[1:] += logs[0]
        logs -= logs.max(axis=1, keepdims=True)
        return np.exp(np.maximum(logs, LOWEST_EXPONENT, out=logs), out=logs)

    def read(self, scaled: Floats) -> tuple[Floats, Floats, Floats]:
        """The kernel vectors (n, M), and the curved columns' pre-images and local spreads (n, J)."""
        weights = np.empty((len(scaled), len(self.points)))
        read = np.empty((2, len(scaled), len(self.curved)))
        for rows in chunks(len(scaled), self.preimage.size + len(self.points)):
            values = self.kernel_values(scaled[rows])
            weights[rows] = (values[0] / values[0].sum(axis=0)).T
            sums = self._terms[3] @ values[1:]
            read[:, rows] = (sums[:, :2] / sums[:, 2:]).transpose(1, 2, 0)
        return weights, read[0], read[1]


class Ways(Part, frozen=True):
    """Ways of running that were added after training. Each is a known way, moved.

    A row belongs to the nearest centre. The trained anchors are among the centres, with no move.
    """

    centres: Floats  # (P, C), scaled
    moves: Floats

    def __post_init__(self) -> None:
        require_shape("moves", self.moves, *self.centres.shape)

    def undone(self, scaled: Floats) -> Floats:
        nearest = (2 * scaled @ self.centres.T - np.vecdot(self.centres, self.centres)).argmax(axis=1)
        undone: Floats = scaled - self.moves[nearest]
        return undone


class NormalBehaviour(Part, frozen=True):
    """The kernel is a sum: a linear part, which carries on beyond the history, and the anchors' RBF part.

    With the linear part alone, squared residuals are the reconstruction-based contributions of Alcala and
    Qin (2009). Sensors that go wrong together explain each other, so each also has a second residual, its
    level, which the inputs alone may explain.
    """

    roles: tuple[Role, ...]
    angles: tuple[int, ...]  # columns that wrap at 360
    mean: Floats  # (C,)
    scale: Floats
    low: Floats  # the training range
    high: Floats
    slopes: Floats  # (C, C): scaled rows times this are each column less its linear estimate
    input_slopes: Floats  # (I, C): the estimates from the inputs and settings alone
    anchors: Anchors
    spread: Floats  # (2C,): of each residual, scaled
    rounding: Floats  # (C,): the variance that the readings' resolution adds, scaled
    slope_error: float
    ways: Ways | None = None

    def __post_init__(self) -> None:
        count = len(self.roles)
        for name in "mean", "scale", "low", "high", "rounding":
            require_shape(name, getattr(self, name), count)
        require_shape("slopes", self.slopes, count, count)
        require_shape("input_slopes", self.input_slopes, len(self.explaining), count)
        require_shape("metric", self.anchors.metric, count)
        if self.ways:
            require_shape("centres", self.ways.centres, len(self.ways.moves), count)
        require_shape("spread", self.spread, 2 * count)
        if not ((self.scale > 0).all() and (self.spread > 0).all() and (self.rounding > 0).all()):
            raise ValueError("scales and spreads must be positive")
        if not set(self.roles) <= set(get_args(Role)) or not set(self.angles) <= set(range(count)):
            raise ValueError("a role or an angle is unknown")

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

    @cached_property
    def doubts(self) -> Floats:
        """(C, C): the variance that a unit of extrapolation in one column adds to each other's residual."""
        doubts = np.where(self.watched[:, None], self.slope_error, self.input_error) * self.slopes
        np.fill_diagonal(doubts, 0.0)
        return np.square(doubts, out=doubts)

    @property
    def input_error(self) -> float:
        """An input acts on a sensor, whereas two sensors may only have moved together, so it errs less."""
        return self.slope_error**2 / 2

    @cached_property
    def _variances(self) -> Floats:
        return np.square(self.spread) + np.tile(self.rounding, 2)

    @cached_property
    def _gains(self) -> Floats:
        return np.tile(self.watched, 2) / np.sqrt(self._variances)

    @cached_property
    def units(self) -> Floats:
        """(2C,): one standard deviation of each residual at a usual load, in its column's own unit."""
        units: Floats = np.sqrt(self._variances) * np.tile(self.scale, 2)
        return units

    @cached_property
    def _solvers(self) -> dict[bytes, Floats]:
        return {}

    def scaled(self, values: Floats) -> Floats:
        """Finite rows (n, C) in deviations from the mean. An angle takes the short way round."""
        moved = values - self.mean
        if self.angles:
            moved[:, self.angles] = wrapped(moved[:, self.angles])
        moved /= self.scale
        return self.ways.undone(moved) if self.ways else moved

    def compare(self, scaled: Floats) -> Comparison:
        """Set scaled rows (n, C), within `bounds`, against normal behaviour."""
        curved = self.anchors.columns
        inside, excess = self._brought_inside(scaled)
        weights, preimage, local = self.anchors.read(inside)
        errors = scaled @ self.slopes
        errors[:, curved] -= preimage
        levels = scaled - scaled[:, self.explaining] @ self.input_slopes if len(self.explaining) else scaled
        residuals = np.concatenate([errors, levels], axis=1)
        residuals *= self._gains

        own = np.square(local * self.spread[curved]) + self.rounding[curved]
        residuals[:, curved] *= np.sqrt(self._variances[curved] / own)
        if len(beyond := np.flatnonzero(excess.any(axis=1))):
            variances, squares = np.tile(self._variances, (len(beyond), 1)), np.square(excess[beyond])
            variances[:, curved] = own[beyond]
            on_levels = squares[:, self.explaining] @ np.square(self.input_slopes * self.input_error)
            added = np.concatenate([squares @ self.doubts, on_levels], axis=1)
            residuals[beyond] /= np.minimum(np.sqrt(1 + added / variances), MOST_DOUBT)
        return Comparison(errors, residuals, weights)

    def _brought_inside(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Rows cut back to the training range, and by how much. Sensors come back with their inputs first."""
        (low, high), inputs = self.range, self.explaining
        inside = np.minimum(np.maximum(scaled, low), high)
        excess = scaled - inside
        if (of_inputs := excess[:, inputs]).any():
            moved = scaled - of_inputs @ self.input_slopes * self.watched
            inside = np.minimum(np.maximum(moved, low), high)
            excess = moved - inside
        return inside, excess

    def complete(self, scaled: Floats, lost: Bools) -> Floats:
        """Scaled rows (n, C) in which each lost column reads what the rest lead one to expect."""
        scaled = np.where(lost, 0.0, scaled)
        holed = np.flatnonzero(lost.any(axis=1) & ~lost.all(axis=1))
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in holed.tolist():
            rows_by_pattern.setdefault(lost[row].tobytes(), []).append(row)
        for rows in rows_by_pattern.values():
            scaled[np.ix_(rows, lost[rows[0]])] = scaled[rows] @ self._solver(lost[rows[0]])
        if len(bent := holed[lost[holed][:, self.anchors.columns].any(axis=1)]):
            for _ in range(2):  # once is exact for one lost column; several refine each other
                scaled[bent] -= self.compare(scaled[bent]).errors * lost[bent]
        return scaled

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
