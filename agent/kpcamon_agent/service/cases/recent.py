"""An asset's latest steps, in memory, as the rows of a case."""

from collections.abc import Sequence

import numpy as np

from kpcamon_agent.core.arrays import Floats, by_stream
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


def case_rows(scores: Scores, times: Floats, values: Floats, models: Sequence[Model]) -> list[Floats]:
    """(T, ·) for each stream. A value that is being held counts as read, and an estimated one does not."""
    steps, streams, width = values.shape
    rows = np.empty((streams, steps, READINGS + 2 * width))
    view = rows.swapaxes(0, 1)
    view[..., TIME] = times
    view[..., SEVERITY] = scores.severity
    view[..., ALARM] = scores.alarm
    view[..., READINGS:-width] = np.where(np.isfinite(values), values, scores.value)
    view[..., -width:] = scores.expected
    if not scores.window.all():
        view[~scores.window, SEVERITY] = view[~scores.window, -width:] = np.nan

    found = []
    any_lost = by_stream(scores.estimated)
    for stream, (own, model) in enumerate(zip(rows, models, strict=True)):
        count = len(model.columns)
        if count < width:
            own = np.concatenate([own[:, : READINGS + count], own[:, -width : count - width]], axis=1)
        if any_lost[stream]:
            widths = [len(sensor.columns) for sensor in model.sensors]
            lost = scores.estimated[:, stream, : len(widths)].repeat(widths, axis=1)
            own[:, READINGS:-count][lost & ~np.isfinite(values[:, stream, :count])] = np.nan
        found.append(own)
    return found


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
