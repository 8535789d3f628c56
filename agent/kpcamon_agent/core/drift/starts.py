"""A machine takes time to settle after it starts or stops, and that is no fault."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part
from kpcamon_agent.core.kpca.behaviour import Comparison, NormalBehaviour
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.streaks import after, carry


class Starts(Part, frozen=True):
    """While they settle, the columns that starts move explain nothing, and have wider limits themselves.

    All other sensors are watched in full from the first step of every run.
    """

    settle: float  # seconds
    pause: float  # seconds without a step after which the machine may have stood
    stopped: OffCondition | None  # what the history shows of stops, where the model has no off condition
    reach: Floats  # (C,): how much a start adds to each column's scaled spread, at first. Most have none
    rarely_stopped: bool = False  # too rarely for the history to show how its sensors go together at rest

    def start(self) -> dict[str, Floats]:
        return {"last_running": np.full(1, -np.inf), "was_stopped": np.zeros(1), "started": np.zeros(1)}

    def ages(
        self, state: dict[str, Floats], times: Floats, values: Floats, live: Bools, off: Bools
    ) -> Floats:
        """Seconds (T, B) since the machine last started or stopped."""
        stopped = off | (self.stopped.holds(values, live[..., None]) if self.stopped else False)
        known = (live | off)[..., None]
        was, last = state["was_stopped"], state["last_running"]
        stands = carry(stopped[..., None].astype(float), known, was.copy())
        switched = stands != after(was[:, None], stands)[:-1]
        now = times[..., None]
        switched |= known & (now - after(last[:, None], carry(now, known, last.copy()))[:-1] > self.pause)
        return times - carry(now, switched, state["started"])[..., 0]

    def allowed(self, ages: Floats) -> Floats:
        """(..., C): what is left of the reach, which falls evenly to nothing."""
        allowed: Floats = (1 - ages[..., None] / self.settle).clip(0, 1) * self.reach
        return allowed


def compare_settling(behaviour: NormalBehaviour, scaled: Floats, lost: Bools, allowed: Floats) -> Comparison:
    """`behaviour.compare` of rows (n, C), with each column that is `allowed` anything set aside."""
    aside, count = (allowed > 0) & ~lost, scaled.shape[1]
    completed = behaviour.complete(scaled, aside | lost)
    compared = behaviour.compare(completed)
    compared.errors[aside] += (scaled - completed)[aside]
    spreads = np.hypot(behaviour.units[:count] / behaviour.scale, allowed)
    compared.residuals[:, :count][aside] = (compared.errors / spreads)[aside]
    return compared
