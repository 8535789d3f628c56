"""Columns that share their rows and times in one run: those of a wide table, or one tag of a long one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kpcamon.history.arrays import Rows
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.times import zones
from kpcamon.history.times.clock import Clock
from kpcamon_agent.core.arrays import Bools, Floats, Ints

_SORTED_AT_ONCE = 1 << 21  # rows, since sorting takes 16 bytes for each


@dataclass(eq=False)
class Series:
    table: CellTable
    rows: Ints | None  # of the table; None for all, as they stand
    columns: dict[str, Column]  # by the name of the sensor, target or label
    others: list[Column] = field(default_factory=list)  # a long table's columns that have no role
    tags: list[str] = field(default_factory=list)  # and the names of those that gave the tag
    counted: bool = True  # False where the rows are those of other series over again
    units: dict[str, str] = field(default_factory=dict)  # that the file states, by each sensor's key
    # `in_runs` fills these in.
    times: Floats = field(default_factory=lambda: np.empty(0))  # of each row: rising, but they may repeat
    run: str | None = None  # its value in the --run column
    zone: str | None = None  # of the file's times; None if it has none
    time_unit: float | None = None

    @cached_property
    def repeats(self) -> int:
        return int(np.count_nonzero(self.times[1:] == self.times[:-1]))

    def select(self, start: int = 0, stop: int | None = None) -> Rows:
        return slice(start, stop) if self.rows is None else self.rows[start:stop]

    def in_runs(self, clock: Clock | None, run_column: str | None, period: float) -> Iterator["Series"]:
        """Split by --run and sorted by time. Rows with no time, such as a footer, are left out."""
        table = self.table
        rows = self.rows
        if clock and not (timed := np.isfinite(clock.times[self.select()])).all():
            rows = np.flatnonzero(timed) if rows is None else rows[timed]
        if rows is not None and not len(rows):
            return
        runs: dict[str | None, Ints | None] = {None: rows}
        if run_column:
            runs = dict(rows_by_name([table.require("--run", run_column)], rows).items())
        for run, rows in runs.items():
            if clock is None:
                numbers = np.arange(table.height if rows is None else len(rows), dtype=np.float64)
                yield replace(self, run=run, rows=rows, times=numbers * period)
                continue
            which = slice(None) if rows is None else rows
            times = zones.to_utc(table.name, clock.times[which], clock.on_wall[which], clock.zone)
            one = replace(self, run=run, rows=rows, times=times, zone=clock.zone, time_unit=clock.unit)
            if (times[1:] < times[:-1]).any():
                order = np.argsort(times, kind="stable")
                one.rows = order if rows is None else rows[order]
                one.times = times[order]
            yield one

    def copied(self, where: str, kept: Bools) -> "Series":
        """Some of its rows, in a small table of their own."""
        rows = np.flatnonzero(kept) if self.rows is None else self.rows[kept]
        columns = {name: column.copied(rows) for name, column in self.columns.items()}
        others = [column.copied(rows) for column in self.others]
        table = CellTable(where, len(rows), [*columns.values(), *others], self.table.notes)
        return replace(self, table=table, rows=None, columns=columns, others=others, times=self.times[kept])


def rows_by_name(
    columns: list[Column], rows: Ints | None, same: Callable[[str], str] = str
) -> dict[str, Ints]:
    """Rows for each name in a column, in order of first appearance. Names in several are joined by dots."""
    texts, index = columns[0].spelled(slice(None) if rows is None else rows)
    for column in columns[1:]:
        more, inner = column.spelled(slice(None) if rows is None else rows)
        pairs, index = np.unique(index.astype(np.int64) * len(more) + inner, return_inverse=True)
        texts = [f"{texts[pair // len(more)]}.{more[pair % len(more)]}".strip(".") for pair in pairs]
    first: dict[str, int] = {}
    merged = np.array([first.setdefault(same(text), i) for i, text in enumerate(texts)])
    index = merged.astype(np.min_scalar_type(len(texts)))[index]  # narrow integers sort by radix
    pieces: list[list[Ints]] = [[] for _ in texts]
    for start in range(0, len(index), _SORTED_AT_ONCE):
        some = index[start : start + _SORTED_AT_ONCE]
        order = np.argsort(some, kind="stable") + start
        order = (order if rows is None else rows[order]).astype(np.int32)
        for group, piece in zip(pieces, np.split(order, np.cumsum(np.bincount(some))[:-1]), strict=False):
            group.append(piece)
    return {texts[i]: np.concatenate(pieces[i]) for i in first.values()}
