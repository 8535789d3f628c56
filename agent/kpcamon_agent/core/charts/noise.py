"""A sensor that has become noisy, or swings to and fro as a sticking valve makes it."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State
from kpcamon_agent.core.charts import Charted
from kpcamon_agent.core.smoothing import ewma


class NoiseChart(Part, frozen=True):
    """A moving-range chart. Such a fault has no mean, so the shift charts average it away."""

    limits: Floats  # (C,), in deviations
    weight: float  # of the newest step
    cut: float = 1.5  # times the limit: so that a spike or a lone step takes the chart under half way

    def start(self) -> Start:
        return {"move": np.zeros(self.limits.size)}

    def advance(self, state: State, series: Floats, judged: Bools) -> Charted:
        """The series is the size of each residual's change from its last step."""
        return Charted(ewma(np.minimum(series / self.limits, self.cut), self.weight, judged, state["move"]))
