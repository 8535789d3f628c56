"""Columns that share their rows and their times: all of a wide table, or one tag of a long one."""

from dataclasses import dataclass, field

import numpy as np

from kpcamon.history.cells.table import CellTable, Column, Rows
from kpcamon.history.times.clock import Clock
from kpcamon_agent.core.arrays import Ints


@dataclass(eq=False)
class Series:
    table: CellTable
    rows: Ints | None  # of the table; None for all
    clock: Clock | None
    columns: dict[str, Column]  # by the name of the sensor, target or label
    others: list[Column] = field(default_factory=list)  # a long table's columns that have no role
    tags: list[str] = field(default_factory=list)  # and the names of those that gave the tag
    counted: bool = True  # False where the rows are those of other series over again

    @property
    def height(self) -> int:
        return self.table.height if self.rows is None else len(self.rows)

    def select(self, start: int, stop: int) -> Rows:
        return slice(start, stop) if self.rows is None else self.rows[start:stop]

    def timed_rows(self, start: int, stop: int) -> Rows:
        """Some rows, without those that have no time: a footer's words are no states."""
        rows = self.select(start, stop)
        if self.clock is None or (timed := np.isfinite(self.clock.times[rows])).all():
            return rows
        return np.flatnonzero(timed) + start if isinstance(rows, slice) else rows[timed]
