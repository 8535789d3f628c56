"""An asset's latest steps, in memory, as the rows of a case."""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import Scores
from kpcamon_agent.formats.cases import ALARM, READINGS, SEVERITY, TIME

FLEET_BYTES = 8 << 20
ASSET_BYTES = 256 << 10
FEWEST_ROWS, MOST_ROWS = 20, 1000  # the fewest are enough for a baseline


def rows_for(columns: int, assets: int) -> int:
    """An asset's share of the memory. It changes only when the fleet doubles."""
    share = min(FLEET_BYTES >> (assets - 1).bit_length(), ASSET_BYTES)
    return min(max(share // (8 * (READINGS + 2 * columns)), FEWEST_ROWS), MOST_ROWS)


def case_rows(scores: Scores, times: Floats, values: Floats, model: Model) -> Floats:
    """(B, T, ·). A value that is being held counts as read, and one that is estimated does not."""
    steps, streams, count = values.shape
    if not (fresh := np.isfinite(values)).all():
        widths = [len(sensor.columns) for sensor in model.sensors]
        held = np.where(scores.estimated.repeat(widths, axis=2), np.nan, scores.value)
        values = np.where(fresh, values, held)
    rows = np.empty((streams, steps, READINGS + 2 * count))
    view = rows.swapaxes(0, 1)
    view[..., TIME] = times
    view[..., SEVERITY] = scores.severity
    view[..., ALARM] = scores.alarm
    view[..., READINGS:-count] = values
    view[..., -count:] = scores.expected
    if not scores.window.all():
        view[~scores.window, SEVERITY] = view[~scores.window, -count:] = np.nan
    return rows


class Recent:
    """A ring."""

    def __init__(self, columns: int, size: int) -> None:
        self.size = size
        self._rows = np.empty((size, READINGS + 2 * columns))
        self._added = 0

    @property
    def count(self) -> int:
        return min(self._added, self.size)

    def add(self, rows: Floats) -> None:
        rows = rows[-self.size :]
        at = self._added % self.size
        if (over := at + len(rows) - self.size) > 0:
            self._rows[at:] = rows[:-over]
            self._rows[:over] = rows[-over:]
        else:
            self._rows[at : at + len(rows)] = rows
        self._added += len(rows)

    def last(self, count: int) -> Floats:
        """As many as it has, oldest first."""
        places = np.arange(self._added - min(count, self.count), self._added)
        return self._rows[places % self.size]
