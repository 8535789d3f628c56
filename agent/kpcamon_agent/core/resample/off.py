"""When the machine counts as switched off."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part


class OffCondition(Part, frozen=True):
    """The machine is off while a column is below, or above, a value."""

    column: int
    value: float
    below: bool = True

    def holds(self, values: Floats, known: Bools) -> Bools:
        """For rows (..., C). A comparison with a value that is not known is false."""
        reading = values[..., self.column]
        stopped = reading < self.value if self.below else reading > self.value
        return stopped & known[..., self.column] & np.isfinite(reading)
