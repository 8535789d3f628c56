"""Step-to-step noise: a fault in one sensor, or a live feed that is noisier than the history in all."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, require_shape, some
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour
from kpcamon_agent.core.smoothing import ewma, running_weights, smooth
from kpcamon_agent.core.streaks import after, carry, streak

SPAN = 10  # steps over which noise is averaged
LARGE_SHARE = 0.1  # of healthy moves, which count as large
_ECHO = 0.35  # of one sensor's move, which the kernel may pass on to the others' residuals
_MEAN_RANGE = 1.128  # of two normal values, in deviations


class Noise(NamedTuple):
    ratios: Floats  # (T, B, C): the moving range over its limit; 0 while the whole feed is noisy
    widening: Floats | None  # (T, B, 2C): by how much each residual's spread has grown; None if none has
    lasting: Bools  # (T, B): the feed has been noisy for a while


class MovingRange(Part, frozen=True):
    """A history of averages or of interpolated points is smoother than the raw readings that come live.

    That shows as large moves in many residuals at once, and a deadband as many readings that stand still.
    Each residual's spread is then widened by the noise
    that is measured in it. Noise in one sensor alone is a fault, and has a chart.
    """

    usual: Floats  # (2C,): the mean healthy move
    large: Floats  # (C,): what LARGE_SHARE of them pass
    limits: Floats  # (C,)
    restless: Floats  # (C,): 1 for a column that changed in nearly every step, else 0

    def __post_init__(self) -> None:
        require_shape("large moves", self.large, self.limits.size)
        require_shape("restless", self.restless, self.limits.size)
        require_shape("usual moves", self.usual, 2 * self.limits.size)

    def start(self) -> dict[str, Floats]:
        counts = {name: np.zeros(1) for name in ("moves", "noisy", "noisy_for")}
        return counts | {
            "odd_shares": np.zeros(2),
            "last_residuals": np.full(self.usual.size, np.inf),
            "ranges": np.zeros(self.usual.size),
        }

    def advance(
        self,
        state: dict[str, Floats],
        residuals: Floats,
        valid: Bools | None,
        unchanged: Bools | None,
        behaviour: NormalBehaviour,
        constants: Constants,
    ) -> Noise:
        count = self.limits.size
        moves, valid = moves_of(residuals, valid, state["last_residuals"])
        live = np.ones(moves.shape[:2], dtype=bool) if valid is None else np.asarray(valid.any(axis=2))
        # The averages start as plain means, so that a noisy feed is known before it can raise an alarm.
        seen, weight = running_weights(live, state["moves"][:, 0], np.array([2 * SPAN]))
        shares = np.zeros((*live.shape, 2))
        shares[..., :1] = self._large_share(moves[..., :count], behaviour)
        if unchanged is not None:  # one sensor alone is stuck, and no sign of a deadband
            shares[..., 1] = np.maximum(unchanged @ self.restless - 1, 0) / np.count_nonzero(
                behaviour.watched
            )
        shares = smooth(shares, weight, state["odd_shares"])
        share, held = shares.sum(axis=2, keepdims=True), shares[..., 1:]
        high, low = constants.noisy_share, constants.noisy_share / 2
        noisy = carry((share > high).astype(float), (share > high) | (share < low), state["noisy"]) > 0
        lasting = streak(noisy & live[..., None], ~noisy, state["noisy_for"]) * constants.slow_weight >= 1

        sizes = np.abs(moves, out=moves)
        # Cut off, a lone step or spike cannot take the chart over its limit.
        own = sizes[..., :count]
        np.minimum(own, 2 * self.limits, out=own, where=~noisy if some(noisy) else True)
        ranges = ewma(sizes, 1 / SPAN, valid, state["ranges"])
        ratios = ranges[..., :count] / self.limits
        if not some(noisy):
            return Noise(ratios, None, lasting[..., 0])
        ranges /= 1 - (1 - 1 / SPAN) ** np.maximum(seen, 1)
        # A held value's error lasts, and so shows less in the moves than it is.
        ranges /= np.maximum(1 - held, 0.3) ** 2
        added = np.maximum(np.square(ranges) - np.square(self.usual), 0.0) * (noisy / _MEAN_RANGE**2)
        return Noise(ratios * ~noisy, np.sqrt(1 + added), lasting[..., 0])

    def _large_share(self, moves: Floats, behaviour: NormalBehaviour) -> Floats:
        """(T, B, 1). One noisy sensor shakes the residuals of all that it explains, so it is taken out."""
        watched, large = np.count_nonzero(behaviour.watched), self.large
        if watched > 2:
            worst, units = np.abs(moves).argmax(axis=2), behaviour.units[: self.limits.size] / behaviour.scale
            largest = moves.reshape(worst.size, -1)[np.arange(worst.size), worst.ravel()].reshape(
                *worst.shape, 1
            )
            moves = moves - largest * units[worst, None] * behaviour.slopes[worst] * (
                behaviour.watched / units
            )
            watched, large = watched - 1, np.maximum(large, _ECHO * np.abs(largest))
        share: Floats = (np.abs(moves) > large).sum(axis=2, keepdims=True) / watched
        return share


def moves_of(residuals: Floats, valid: Bools | None, last: Floats) -> tuple[Floats, Bools | None]:
    """Each residual's change since it was last valid, and where there is one. `last` is infinite at first."""
    if valid is None and np.isfinite(last).all():
        return residuals - after(last[:, None], residuals)[:-1], None
    valid = np.ones(residuals.shape, dtype=bool) if valid is None else valid
    before = after(last[:, None], carry(residuals, valid, last.copy()))[:-1]
    valid = valid & np.isfinite(before)
    return np.where(valid, residuals - before, 0.0), valid
