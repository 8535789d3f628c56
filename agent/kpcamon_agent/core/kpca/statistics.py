"""A machine's kernel PCA: its trajectory, T² and SPE, and when those are an alarm or a warning."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.smoothing import ewma


class KernelModel(Part, frozen=True):
    """Kernel PCA of the scaled readings times `weights`. It has no memory, so the ONNX graph gives it too."""

    weights: Floats  # (C,)
    projection: Projection

    def project(self, scaled: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores (n, K), T² (n,) and SPE (n,)."""
        return self.projection.project(scaled * self.weights)


class KernelLimits(Part, frozen=True):
    """T² divides by each component's variance, so the faintest rule it. That is too noisy for an alarm."""

    control: tuple[float, float]  # of T² and SPE: being over one for most of the time is a warning
    action: float  # of SPE: being over it is an alarm
    weight: float  # of the newest step in the share of time that is over the control limit

    def start(self) -> Start:
        return {"share_over": (0.0, 0.0)}

    def advance(self, state: State, statistics: Floats, live: Bools) -> tuple[Floats, Floats]:
        """From statistics (T, B, 2), the evidence (T, B, 1) for an alarm and for a warning: 1 at the limit.

        SPE is a squared distance, and the evidence for an alarm is a distance.
        """
        over = (statistics > self.control).astype(np.float64)
        share_over = ewma(over, self.weight, live, state["share_over"])
        alarm = np.sqrt(statistics[..., 1:] / self.action)
        return alarm, 2 * share_over.max(axis=-1, keepdims=True)
