"""Which column is to blame. One that is wrong also moves the residuals of all that it explains."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.behaviour import NormalBehaviour


class Contributions:
    """Reconstruction-based contributions (Alcala and Qin, 2009), on charts that are scaled by their limits.

    A column's contribution is how much of all the charts' excess would go if that column were mended.
    """

    def __init__(self, behaviour: NormalBehaviour, limits: Floats) -> None:
        """`limits` (2C,) are in deviations."""
        self._behaviour, count = behaviour, len(behaviour.roles)
        gains = np.tile(behaviour.watched * behaviour.scale, 2) / (behaviour.units * limits)
        self._given_others, self._level = gains[:count], gains[count:]
        lengths = np.square(behaviour.slopes) @ np.square(self._given_others) + np.square(self._level)
        self._norms = behaviour.watched / np.sqrt(lengths + 1e-300)

    def of(self, charts: Floats, scaled: Floats, errors: Floats, known: Bools) -> Floats:
        """(n, C), for signed charts (n, 2C) over their limits, and the rows and errors behind them.

        Once the column most to blame is mended, the others share only what is left.
        """
        count, rows, (low, high) = len(self._norms), np.arange(len(charts)), self._behaviour.range
        # Of two columns that explain each other, the guilty one is not the one whose mending would take it
        # out of all experience.
        mended = scaled - errors
        strays = np.maximum(mended - high, low - mended) - np.maximum(scaled - high, low - scaled).clip(0)
        plausible = known / np.square(1 + strays.clip(0))
        along = self._along(charts[:, :count], charts[:, count:])
        guiltiest = (np.abs(along) * plausible).argmax(axis=1)
        size = along[rows, guiltiest]
        explained = (
            self._behaviour.slopes[guiltiest] * self._given_others * (size * self._norms[guiltiest])[:, None]
        )
        found: Floats = np.abs(self._along(charts[:, :count] - explained, charts[:, count:])) * plausible
        found[rows, guiltiest] = np.abs(size)
        return found

    def _along(self, given_others: Floats, levels: Floats) -> Floats:
        along: Floats = (given_others * self._given_others) @ self._behaviour.slopes.T + levels * self._level
        along *= self._norms
        return along

    def directions(self, columns: Bools) -> Floats:
        """(columns, 2C): what a shift of each by one scaled unit does to the charts."""
        return np.hstack(
            [self._behaviour.slopes[columns] * self._given_others, np.diag(self._level)[columns]]
        )

    def smallest_shifts(self) -> Floats:
        """(C,): the least shift of each column that takes some chart to its limit, scaled."""
        reach = np.maximum(np.abs(self._behaviour.slopes * self._given_others).max(axis=1), self._level)
        shifts: Floats = 1 / np.where(reach > 0, reach, 1.0)
        return shifts
