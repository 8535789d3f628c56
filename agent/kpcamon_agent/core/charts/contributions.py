"""Which column is to blame. One that is wrong also moves the residuals of all that it explains."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour, Residuals


class Contributions:
    """Reconstruction-based contributions (Alcala and Qin, 2009), on charts that are scaled by their limits.

    A column's contribution is how much of all the charts' excess would go if that column were mended.
    """

    def __init__(self, behaviour: NormalBehaviour, limits: Residuals) -> None:
        """`limits` are in scaled units."""
        self._behaviour = behaviour
        self._gains = Residuals(*(behaviour.watched / each for each in limits))
        lengths = np.square(behaviour.slopes) @ np.square(self._gains.given_others)
        lengths += np.square(self._gains.given_inputs)
        self._norms = behaviour.watched / np.sqrt(lengths + 1e-300)

    def of(self, charts: Residuals, scaled: Floats, expected: Floats, known: Bools) -> Floats:
        """(n, C), for signed charts over their limits, and the scaled rows and expected values behind them.

        Once the column with the largest contribution is mended, the others share only what is left.
        """
        rows = np.arange(len(scaled))
        # Of two columns that explain each other, the faulty one is not the one whose mending would take it
        # out of its trained range.
        strays = self._beyond_range(expected) - self._beyond_range(scaled)
        plausible = known / np.square(1 + strays.clip(0))
        along = self._along(charts)
        largest = (np.abs(along) * plausible).argmax(axis=1)
        size = along[rows, largest]
        mended_by = (size * self._norms[largest])[:, None]
        left = charts.given_others - mended_by * self._behaviour.slopes[largest] * self._gains.given_others
        found: Floats = np.abs(self._along(Residuals(left, charts.given_inputs))) * plausible
        found[rows, largest] = np.abs(size)
        return found

    def _beyond_range(self, scaled: Floats) -> Floats:
        low, high = self._behaviour.range
        return np.maximum(scaled - high, low - scaled).clip(0)

    def _along(self, charts: Residuals) -> Floats:
        along: Floats = (charts.given_others * self._gains.given_others) @ self._behaviour.slopes.T
        along += charts.given_inputs * self._gains.given_inputs
        along *= self._norms
        return along

    def directions(self, columns: Bools) -> Residuals:
        """Each is (columns, C): what a shift of each column by one scaled unit does to the charts."""
        return Residuals(
            self._behaviour.slopes[columns] * self._gains.given_others,
            np.diag(self._gains.given_inputs)[columns],
        )

    def smallest_shifts(self) -> Floats:
        """(C,): the least shift of each column that takes some chart to its limit, scaled."""
        of_others = np.abs(self._behaviour.slopes * self._gains.given_others).max(axis=1)
        reach = np.maximum(of_others, self._gains.given_inputs)
        shifts: Floats = 1 / np.where(reach > 0, reach, 1.0)
        return shifts
