"""When the machine counts as switched off, and when its other sensors say that it is not."""

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, Start, State
from kpcamon_agent.core.streaks import streak


class Threshold(Part, frozen=True):
    column: int
    value: float
    below: bool = True

    def holds(self, values: Floats, known: Bools) -> Bools:
        """For rows (..., C). A comparison with a value that is not known is false."""
        reading = values[..., self.column]
        passed = reading < self.value if self.below else reading > self.value
        return passed & np.broadcast_to(known, values.shape)[..., self.column] & np.isfinite(reading)


class OffCondition(Part, frozen=True):
    """The machine is off while all the thresholds of any one group hold."""

    any_of: tuple[tuple[Threshold, ...], ...]

    @property
    def columns(self) -> set[int]:
        return {each.column for group in self.any_of for each in group}

    def holds(self, values: Floats, known: Bools) -> Bools:
        groups = [
            np.logical_and.reduce([each.holds(values, known) for each in group]) for group in self.any_of
        ]
        holds: Bools = np.logical_or.reduce(groups)
        return holds

    def written(self, names: list[str]) -> str:
        """As `off_when` takes it."""
        return " or ".join(
            " and ".join(
                f"{names[each.column]} {'<' if each.below else '>'} {each.value:g}" for each in group
            )
            for group in self.any_of
        )


class RunIndicators(Part, frozen=True):
    """Sensors that read otherwise when the machine runs than when it stands.

    If most of them say that it runs while the off condition holds, that condition's sensor has failed.
    """

    running: tuple[Threshold, ...]
    steps: float  # for which they may say so, as the machine runs down

    def start(self) -> Start:
        return {"running_while_off": 0.0}

    def say_running(self, values: Floats, known: Bools) -> Bools:
        votes = np.sum([each.holds(values, known) for each in self.running], axis=0)
        most: Bools = votes > len(self.running) / 2
        return most

    def advance(self, state: State, values: Floats, known: Bools, off: Bools, live: Bools) -> Bools:
        """(T, B). A step that is neither `off` nor `live` changes nothing."""
        runs = np.zeros_like(off)
        if off.any():
            runs = off & self.say_running(values, known)
        return streak(runs, (off | live) ^ runs, state["running_while_off"][:, 0]) > self.steps
