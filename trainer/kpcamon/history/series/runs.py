"""Series → runs: split by --run, sorted by time, and joined where they hold different tags of one time."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import Rows
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles.long import rows_by_name
from kpcamon.history.roles.series import Series
from kpcamon.history.times import zones
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.errors import InputError


@dataclass(eq=False)
class Strand:
    """The rows that one series gives to one run, in time order. Times may repeat."""

    series: Series
    rows: Ints | None  # of the table; None for all, as they stand
    times: Floats

    @cached_property
    def repeats(self) -> int:
        return int(np.count_nonzero(self.times[1:] == self.times[:-1]))

    def select(self, start: int, stop: int) -> Rows:
        return slice(start, stop) if self.rows is None else self.rows[start:stop]


@dataclass(eq=False)
class Bundle:
    """The strands of one run."""

    files: list[str]
    value: str | None  # in the --run column
    strands: list[Strand]

    @cached_property
    def keys(self) -> set[str]:
        return {names.key(name) for s in self.strands if s.series.counted for name in s.series.columns}

    @cached_property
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
    """The runs of one file, in order of first appearance."""
    bundles: dict[str | None, Bundle] = {}
    for one in series:
        table = one.table
        if table is not series[0].table and not one.clock:
            raise InputError(f"{table.name}: a second table starts in it; save each as a file of its own")
        timed = one.timed_rows(0, one.height)
        rows = None if isinstance(timed, slice) else timed
        if rows is not None and not len(rows):
            continue
        groups: dict[str | None, Ints | None] = {None: rows}
        if layout.run:
            groups = dict(rows_by_name([table.require("--run", layout.run)], rows).items())
        for value, some in groups.items():
            strand = _strand(one, some, layout)
            bundles.setdefault(value, Bundle([table.name], value, [])).strands.append(strand)
    return list(bundles.values())


def _strand(series: Series, rows: Ints | None, layout: Layout) -> Strand:
    table, clock = series.table, series.clock
    if clock is None:
        numbers = np.arange(table.height if rows is None else len(rows), dtype=np.float64)
        return Strand(series, rows, numbers * (layout.period or 1.0))
    which = slice(None) if rows is None else rows
    times = zones.to_utc(table.name, clock.times[which], clock.on_wall[which], clock.zone)
    if (times[1:] >= times[:-1]).all():
        return Strand(series, rows, times)
    order = np.argsort(times, kind="stable")
    return Strand(series, order if rows is None else rows[order], times[order])


def join(bundles: list[Bundle], dropped: list[Dropped]) -> list[Bundle]:
    """Files that cover the same time with mostly other tags are one run. It takes the place of the first."""
    _name_points([bundle for bundle in bundles if bundle.strands[0].series.clock], dropped)
    runs: dict[int, list[Bundle]] = {}
    peers: dict[str | None, list[int]] = {}
    for place, new in enumerate(bundles):
        runs[place], home = [new], place
        for earlier in peers.setdefault(new.value, []) if new.strands[0].series.clock else ():
            pairs = [(a, b) for a in runs.get(earlier, ()) for b in runs[home] if _overlap(a, b) >= 0]
            rivals = (
                2 * len(a.keys & b.keys) > min(len(a.keys), len(b.keys)) for a, b in pairs if _overlap(a, b)
            )
            if any(a.keys.isdisjoint(b.keys) or _overlap(a, b) for a, b in pairs) and not any(rivals):
                home, later = sorted((home, earlier))
                runs[home] += runs.pop(later)
        peers.get(new.value, []).append(place)
    return [
        Bundle([file for b in run for file in b.files], run[0].value, [s for b in run for s in b.strands])
        for run in runs.values()
    ]


def _overlap(one: Bundle, other: Bundle) -> float:
    return min(one.span[1], other.span[1]) - max(one.span[0], other.span[0])


def _half(bundle: Bundle) -> float:
    return (bundle.span[1] - bundle.span[0]) / 2


def _name_points(bundles: list[Bundle], dropped: list[Dropped]) -> None:
    """Files of one value each that cover the same time are one tag each, and only their names say which.

    That takes a name like `Value`, or the same name in every file, and then dates rather than a count.
    """
    measured = {b: _measured(b.strands[0].series) for b in bundles if len(b.strands) == 1}
    one_name = len({names.key(name) for b in bundles for s in b.strands for name in s.series.columns}) == 1
    points = [b for b, some in measured.items() if some and all(map(names.names_value, some))]
    points = points or [b for b, some in measured.items() if some and one_name and b.span[0] > 3e8]
    points.sort(key=lambda bundle: bundle.span)
    beside = [(a, b) for a, b in itertools.pairwise(points) if _overlap(a, b) > min(map(_half, (a, b)))]
    pairs = [(Path(a.files[0]), Path(b.files[0])) for a, b in beside if a.files != b.files]
    alike = any(a.name == b.name for a, b in pairs)
    for series, values in {b.strands[0].series: measured[b] for b in points if pairs}.items():
        path, cells = Path(series.table.name.removesuffix(".gz")), series.columns
        point = f"{path.absolute().parent.name}.{path.stem}" if alike else path.stem
        dropped += [Dropped(name, "it stands beside a point's value") for name in cells if name not in values]
        series.columns = {names.tidy(f"{point} {name * (len(values) > 1)}"): cells[name] for name in values}


def _measured(series: Series) -> list[str]:
    """The columns that are called `Value` or hold numbers that change, where they are few."""
    columns = series.columns.items() if len(series.columns) < 9 and not series.tags else ()
    return [n for n, c in columns if names.names_value(n) or len(np.unique(c.numbers[:10_000])) > 2]
