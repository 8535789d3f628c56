"""One asset's steps → the blocks of its history."""

from pathlib import Path

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.formats.history import (
    ALARM,
    READINGS,
    TIME,
    BlockLayout,
    BlockSensor,
    encode_start,
    encode_steps,
)
from kpcamon_agent.service.history.archive import Archive
from kpcamon_agent.service.store import asset_key

PAGE_BYTES = 4096  # flash is written a page at a time, however little is added
LONGEST_WAIT = 3600.0  # seconds of steps that wait in memory, and so the most that a power cut loses
FEWEST_STEPS = 64  # in a block of a wide machine, since training needs steps that follow one another
DAY = 86_400.0
MOST_AHEAD = DAY / 4  # of its ration that an asset may write early, for steps that are out of the ordinary
NEW_BEYOND = 0.5  # standard deviations outside all that was written before


class HistoryWriter:
    """Steps wait in memory until they fill a page.

    Once an asset holds half of its share of the archive, it is rationed to one share a day, which spares
    the disk. A faster asset then skips the steps between blocks.
    """

    def __init__(self, name: str, model: Model, archive: Archive) -> None:
        self._name = name
        self._key = asset_key(name)
        self._model = model
        self._archive = archive
        self._waiting = bytearray()
        self._waiting_since = 0.0
        self._path: Path | None = None  # of the open block
        self._size = 0
        self._next_block_at = -np.inf  # in the data's time
        self._start_on(model)

    def use(self, model: Model) -> None:
        if model.columns != self._model.columns:
            self.flush()
            self._start_on(model)
        self._model = model

    def _start_on(self, model: Model) -> None:
        self._path = None
        self._width = READINGS + len(model.columns)
        self._low = self._high = model.detector.behaviour.mean

    def add(self, rows: Floats) -> None:
        """The rows of a case, which begin as those of a block do."""
        if not (self._archive.max_bytes and len(rows)):
            return
        time = rows.item(-1, TIME)
        if not self._waiting:
            self._waiting_since = time
        self._waiting += rows[:, : self._width].tobytes()
        if len(self._waiting) >= PAGE_BYTES or time - self._waiting_since >= LONGEST_WAIT:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        rows = np.frombuffer(self._waiting).reshape(-1, self._width)
        self._waiting = bytearray()
        row_bytes = 8 * self._width
        block_bytes = max(self._archive.block_bytes, FEWEST_STEPS * row_bytes)
        while len(rows) and self._archive.max_bytes:
            if not self._path:
                self._size = 0
            fitting = max((block_bytes - self._size) // row_bytes, 1)
            self._write(rows[:fitting], block_bytes)
            rows = rows[fitting:]
            if self._size >= block_bytes:
                self._path = None

    def _write(self, rows: Floats, block_bytes: int) -> None:
        if not self._path and not self._take_ration(rows, block_bytes):
            return
        data = encode_steps(rows.astype("<f8", copy=False).tobytes())
        if self._path and self._archive.append(self._key, self._path, self._size, data):
            self._size += len(data)
            return
        sensors = [BlockSensor(each.name, [*each.columns], [*each.states]) for each in self._model.sensors]
        data = encode_start(BlockLayout(self._name, sensors)) + data
        self._path = self._archive.begin(self._key, data)
        self._size = len(data)

    def _take_ration(self, rows: Floats, block_bytes: int) -> bool:
        """Whether a block may begin with these rows. If so, it is counted against the ration."""
        time = rows.item(0, TIME)
        share = self._archive.share
        if self._archive.size_of(self._key) <= share // 2:
            return True
        cost = DAY * block_bytes / share
        ahead = self._next_block_at - time
        if not 0 < ahead <= MOST_AHEAD + cost:  # it is due, or the clock has been set back
            ahead = 0.0
        mean = rows.sum(axis=0) / len(rows)
        readings = mean[READINGS:]
        if ahead:
            margin = NEW_BEYOND * self._model.detector.behaviour.scale
            is_new = ((readings < self._low - margin) | (readings > self._high + margin)).any()
            if ahead > MOST_AHEAD or not (is_new or mean[ALARM]):
                return False
        self._low, self._high = np.fmin(self._low, readings), np.fmax(self._high, readings)
        self._next_block_at = time + ahead + cost
        return True
