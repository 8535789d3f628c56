"""What the monitor says about each step."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints

STATES = ("warming_up", "scoring", "stale", "off")
WARMING_UP, SCORING, STALE, OFF = range(4)
STATISTICS = ("t2", "spe", "drift")
NOTICES = (
    "setting_changed",
    "outside_experience",
    "running_while_off",
    "frozen",
    "feed_differs",
    "appears_off",
    "retrain_due",
)
SETTING_CHANGED, OUTSIDE_EXPERIENCE, RUNNING_WHILE_OFF, FROZEN, FEED_DIFFERS = range(5)
APPEARS_OFF, RETRAIN_DUE = range(5, 7)
NO_LIMIT = -1
NO_NOTICE, WHOLE_ASSET = -2, -1  # else a notice holds the column that it is about
UNKNOWN_MODE = "unknown"


class Blame(NamedTuple):
    sensor: str
    column: str  # the sensor's name, with the state or waveform feature where it has several
    ratio: float
    value: float
    expected: float


@dataclass(frozen=True, slots=True)
class Scores:
    """Arrays whose first two axes are (T, B). Numbers are finite while SCORING, and void elsewhere.

    The levels, `state`, `time` and `window` hold everywhere: going stale is not a recovery. Where the
    streams have different models, each array is as wide as the widest needs, and the rest is void.
    """

    time: Floats
    state: Ints
    window: Bools  # the step was scored
    statistics: Floats  # (T, B, 3), in the order of STATISTICS
    over: Bools  # (T, B, 3): a window that is over that statistic's limit
    alarm: Bools
    warning: Bools
    notices: Ints  # (T, B, kinds), in the order of NOTICES
    broken_limit: Ints  # index into the model's `fixed_limits`, or NO_LIMIT
    widening: Floats  # the largest factor by which a noisy feed has widened a limit, else 1
    severity: Floats  # distance from healthy, 1 at the limit; it keeps rising with the fault
    drift_rate: Floats  # change of drift per second
    time_to_limit: Floats  # seconds until drift meets its limit; NaN unless it is rising steadily
    components: Floats  # (T, B, 3): the leading kernel components, and 0 for one that the model lacks
    estimated: Bools  # (T, B, S): sensors that are lost; while scoring, estimated from the others
    blame: Floats  # (T, B, C): each column's contribution, summing to 1
    value: Floats  # (T, B, C)
    expected: Floats  # (T, B, C): what the other columns say that this one should read
    residuals: Floats  # (T, B, C): each column's worst chart over its limit, signed; 0 for inputs
    prediction: Floats | None  # (T, B, 3): estimate, low, high; NaN for a model without a predictor
    mode: Ints | None  # index into the model's `mode_names`, or -1 for a model without any
    columns: Sequence[tuple[tuple[str, str], ...]]  # for each stream, the (sensor, column) names

    def blamed(self, step: int, stream: int, most: int = 3) -> list[Blame]:
        """The sensors most to blame, worst first, each by its worst column."""
        columns = self.columns[stream]
        ratios = self.blame[step, stream, : len(columns)]
        found: dict[str, Blame] = {}
        for column in np.argsort(-ratios, kind="stable").tolist():
            sensor, name = columns[column]
            if sensor not in found:
                if len(found) == most or not ratios[column] > 0:
                    break
                at = step, stream, column
                numbers = float(ratios[column]), float(self.value[at]), float(self.expected[at])
                found[sensor] = Blame(sensor, name, *numbers)
        return list(found.values())
