"""Tell whether a new asset differs from the model that it shares as a sister machine would.

A sister has small offsets, which are there from its first steps and stay the same. A fault comes later,
grows, or is large. Nothing here changes a score: it only tells a person which assets to look at.
"""

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.cases import READINGS, SEVERITY
from kpcamon_agent.formats.state import SavedSister

NEEDS_BASELINE = "needs_baseline"
BLOCK_WINDOWS = 10  # over which an offset is measured
NEW_WINDOWS = 200  # an asset that has had no alarm or warning by then fits its model
# These are in units of a column's smallest shift that alarms.
LEAST_OFFSET = 0.5
MOST_CHANGE = 1.5  # a sister's offsets vary with its load by about 1
GROSS_SHIFTS = 10.0
CHANGE_SHARE = 0.4  # of large offsets, which vary more
GROSS_DEVIATIONS = 2.0  # of the readings in training, which is about half of their range


def gross_moves(model: Model) -> Floats:
    """(C,): the move of each column that is too large to take for a sister's offset or a recalibration."""
    detector = model.detector
    return np.maximum(GROSS_SHIFTS * detector.smallest_shifts, GROSS_DEVIATIONS * detector.behaviour.scale)


class Sister:
    """A new asset's offsets from its model: those of its first steps, and whether they are still the same."""

    def __init__(self, model: Model, saved: SavedSister) -> None:
        self._model = model
        self._first = None if saved.first is None else np.array(saved.first)
        self._windows = saved.windows
        self.steady = saved.steady
        self._flagged = saved.flagged
        self._block = np.empty((0, len(model.columns)))

    def save(self) -> SavedSister:
        first = None if self._first is None else self._first.tolist()
        return SavedSister(first, self._windows, self.steady, self._flagged)

    @property
    def differs(self) -> bool:
        return self._flagged and self.steady

    @property
    def fits_its_model(self) -> bool:
        return self._windows >= NEW_WINDOWS and not self._flagged and not self._model.detector.pooled

    def add(self, rows: Floats) -> None:
        """Take the rows of a case."""
        count = len(self._model.columns)
        scored = rows[~np.isnan(rows[:, SEVERITY])]
        residuals = scored[:, READINGS : READINGS + count] - scored[:, -count:]
        self._windows += len(scored)
        self._block = np.concatenate([self._block, residuals])
        if len(self._block) < BLOCK_WINDOWS:
            return
        if self._first is None:
            self._first = self._offsets(self._block[:BLOCK_WINDOWS])
        change = self._offsets(self._block[-BLOCK_WINDOWS:]) - self._first
        self.steady = self._in_shifts(change) <= max(MOST_CHANGE, CHANGE_SHARE * self._in_shifts(self._first))
        self._block = np.empty((0, count))

    def note_trouble(self) -> None:
        """It has an alarm or a warning, which its first offsets may explain."""
        if self._first is not None and self.steady and not self._flagged:
            gross = (np.abs(self._first) > gross_moves(self._model)).any()
            self._flagged = self._in_shifts(self._first) >= LEAST_OFFSET and not gross

    def _offsets(self, residuals: Floats) -> Floats:
        offsets: Floats = np.median(np.nan_to_num(residuals), axis=0)
        return np.where(self._model.detector.behaviour.watched, offsets, 0.0)

    def _in_shifts(self, offsets: Floats) -> float:
        detector = self._model.detector
        watched = detector.behaviour.watched
        return float(np.max(np.abs(offsets[watched]) / detector.smallest_shifts[watched]))
