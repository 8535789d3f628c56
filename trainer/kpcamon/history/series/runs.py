"""Series → runs: split by --run, sorted by time, and joined where they hold different tags of one time."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import Column, Rows
from kpcamon.history.layout import Layout
from kpcamon.history.roles.long import VALUE_NAMES, rows_by_name
from kpcamon.history.roles.series import Series
from kpcamon.history.times import zones
from kpcamon_agent.core import units
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.errors import InputError


@dataclass(eq=False)
class Strand:
    """The rows that one series gives to one run, in time order. Times may repeat."""

    series: Series
    rows: Ints | None  # of the table; None for all, as they stand
    times: Floats

    def select(self, start: int, stop: int) -> Rows:
        return slice(start, stop) if self.rows is None else self.rows[start:stop]


@dataclass(eq=False)
class Bundle:
    """The strands of one run."""

    files: list[str]
    value: str | None  # in the --run column
    strands: list[Strand]

    def keys(self) -> set[str]:
        return {
            names.key(name)
            for strand in self.strands
            if strand.series.counted
            for name in strand.series.columns
        }

    def span(self) -> tuple[float, float]:
        return min(s.times[0] for s in self.strands), max(s.times[-1] for s in self.strands)

    def name(self, several_files: bool) -> str:
        files = self.files[0] + (f" and {len(self.files) - 1} more" if len(self.files) > 1 else "")
        if self.value is None:
            return files
        return f"{files}: {self.value}" if several_files else self.value

    def times(self) -> Floats:
        times = self.strands[0].times
        if any(not np.array_equal(strand.times, times) for strand in self.strands[1:]):
            return np.unique(np.concatenate([strand.times for strand in self.strands]))
        new = np.diff(times, prepend=-np.inf) > 0
        return times if new.all() else times[new]


def bundle(series: list[Series], layout: Layout) -> list[Bundle]:
    """The runs of one table, in order of first appearance."""
    bundles: dict[str | None, Bundle] = {}
    for one in series:
        table = one.table
        timed = one.timed_rows(0, one.height)
        rows = None if isinstance(timed, slice) else timed
        if rows is not None and not len(rows):
            continue
        groups: dict[str | None, Ints | None] = {None: rows}
        if layout.run:
            groups = dict(rows_by_name([table.require("--run", layout.run)], rows).items())
        for value, some in groups.items():
            strand = _strand(one, some, layout)
            if one.counted:
                _refuse_mixed_machines(strand, layout)
            bundles.setdefault(value, Bundle([table.name], value, [])).strands.append(strand)
    return list(bundles.values())


def _strand(series: Series, rows: Ints | None, layout: Layout) -> Strand:
    table, clock = series.table, series.clock
    if clock is None:
        numbers = np.arange(table.height if rows is None else len(rows), dtype=np.float64)
        return Strand(series, rows, numbers * (layout.period or 1.0))
    which = slice(None) if rows is None else rows
    times = zones.to_utc(table.name, clock.times[which], clock.on_wall[which], layout.timezone)
    if (times[1:] >= times[:-1]).all():
        return Strand(series, rows, times)
    order = np.argsort(times, kind="stable")
    return Strand(series, order if rows is None else rows[order], times[order])


def _refuse_mixed_machines(strand: Strand, layout: Layout) -> None:
    """Rows of several machines, merged as one, would give the average of machines: a thing that never ran."""
    series, rows = strand.series, strand.select(0, len(strand.times))
    starts = np.flatnonzero(np.diff(strand.times, prepend=-np.inf))
    shared = len(starts) <= 0.7 * len(strand.times)
    deepest = np.diff(starts, append=len(strand.times)).max()
    roles = {names.key(name) for name in (layout.target, layout.label) if name}
    wide = [c for c in series.columns.values() if c in series.table.columns and len(series.columns) > 1]
    for column in [*series.others, *wide] if shared else series.others:
        if names.key(column.name) in roles or not _may_name_machines(column, rows, shared):
            continue
        texts, index = column.spelled(rows)
        if not 1 < len(texts) <= len(index) / 2 or "" in texts:
            continue
        steps = np.searchsorted(strand.times[starts], strand.times)
        parts_them = len(texts) == deepest and len(np.unique(steps * len(texts) + index)) > 0.99 * len(index)
        takes_turns = np.count_nonzero(np.diff(index)) > len(index) / 4
        if column in series.others and "unit" in column.name.lower() and all(map(units.is_unit, texts)):
            raise InputError(
                f"{series.table.name}: {next(iter(series.columns))!r} is in {names.listing(texts)} by turns; "
                "export it in one unit"
            )
        if parts_them or (column in series.others and column.codes is not None and takes_turns):
            tag = ", --tag for it and for the tag column if it is part of a sensor's name" * bool(
                series.others
            )
            raise InputError(
                f"{series.table.name}: column {column.name!r} ({names.listing(texts, 3)}) seems to separate "
                f"several series; give --run {column.name!r} if they are machines{tag}, or else --ignore it"
            )


def _may_name_machines(column: Column, rows: Rows, shared: bool) -> bool:
    if column.codes is not None:
        return bool(column.codes[rows].all())
    return shared and np.array_equal(np.floor(column.numbers[rows]), column.numbers[rows])


def join(tables: list[list[Bundle]]) -> list[Bundle]:
    """Files that cover the same time with different tags are one run. It takes the place of the first."""
    _name_values_after_files([bundle for bundles in tables for bundle in bundles])
    joined: list[Bundle] = []
    known: dict[str | None, list[tuple[Bundle, set[str], float, float]]] = {}
    for new in (bundle for bundles in tables for bundle in bundles):
        joined.append(new)
        if not new.strands[0].series.clock:
            continue
        keys, (start, end) = new.keys(), new.span()
        peers = known.setdefault(new.value, [])
        for peer in [peer for peer in peers if peer[2] <= end and start <= peer[3]]:
            if keys.isdisjoint(peer[1]):
                peers.remove(peer)
                new, later = sorted((new, peer[0]), key=joined.index)
                joined.remove(later)
                new.files += later.files
                new.strands += later.strands
                keys, start, end = keys | peer[1], min(start, peer[2]), max(end, peer[3])
        peers.append((new, keys, start, end))
    return joined


def _name_values_after_files(bundles: list[Bundle]) -> None:
    """Files of `time,value` that cover the same time are one tag each, and only their names say which."""
    bare = [
        b
        for b in bundles
        if b.strands[0].series.clock and len(b.keys()) == 1 and b.keys() <= set(VALUE_NAMES)
    ]
    spans = sorted(bundle.span() for bundle in bare)
    overlap = any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))
    if overlap and len({bundle.files[0] for bundle in bare}) > 1:
        for series in {strand.series for bundle in bare for strand in bundle.strands}:
            stem = Path(series.table.name.removesuffix(".gz")).stem
            series.columns = {names.tidy(stem): column for column in series.columns.values()}
