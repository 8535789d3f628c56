"""Files → an export: their series, grouped into runs, before any tag is known as a sensor."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.sources import read_source
from kpcamon.history.cells.table import CellTable
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped
from kpcamon.history.roles.series import Series
from kpcamon.history.roles.split import split_table
from kpcamon.history.times import zones
from kpcamon.history.times.dates import AmbiguousDates
from kpcamon.text.wording import name_of
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.errors import InputError


@dataclass(eq=False)
class Bundle:
    """The series of one run."""

    series: list[Series]

    @cached_property
    def keys(self) -> set[str]:
        return {names.key(name) for one in self.series if one.counted for name in one.columns}

    @cached_property
    def span(self) -> tuple[float, float]:
        return min(one.times[0] for one in self.series), max(one.times[-1] for one in self.series)

    def name(self, several_files: bool) -> str:
        first, *more = dict.fromkeys(one.table.name for one in self.series)
        files = f"{first} and {len(more)} more" if more else first
        value = self.series[0].run
        if value is None:
            return files
        return f"{files}: {value}" if several_files else value

    def times(self) -> Floats:
        first, *others = self.series
        if first.repeats or any(not np.array_equal(one.times, first.times) for one in others):
            return np.unique(np.concatenate([one.times for one in self.series]))
        return first.times


@dataclass
class Export:
    """`open_history` takes one in place of the files, so that a site's export is parsed only once."""

    name: str
    runs: list[Bundle]
    titles: dict[str, str]  # every column and tag that an option may name, by its key
    dropped: list[Dropped]
    span: tuple[float, float] | None = None  # of a part: the first and last time at which a tag has a number

    def __str__(self) -> str:
        return self.name

    @property
    def series(self) -> list[Series]:
        return [one for run in self.runs for one in run.series]

    @property
    def tags(self) -> list[str]:
        """Each sensor, target and label once, as it is first spelled."""
        spelling: dict[str, str] = {}
        for name in (name for one in self.series for name in one.columns):
            spelling.setdefault(names.key(name), name)
        return list(spelling.values())

    def chosen(self, layout: Layout) -> "Export":
        """Without the tags that --only and --ignore rule out. A name need be in only one of the files."""
        asked = [("--target", layout.target), ("--label", layout.label), ("--phase", layout.phase)]
        roles = {names.key(name) for _, name in asked if name}
        asked += [("waveforms", name) for name in layout.waveforms]
        for option, patterns in ("--only", layout.only), ("--ignore", layout.ignore):
            asked += [(option, pattern) for pattern in patterns if not names.matching(pattern, self.titles)]
        for option, name in asked:
            if name and names.key(name) not in self.titles:
                raise names.no_such_column(self.name, option, name, self.titles.values())
        left_out = names.left_out(layout.only, layout.ignore, self.titles) - roles
        runs = self._renamed({tag: tag for tag in self.tags if names.key(tag) not in left_out})
        dropped = [each for each in self.dropped if names.key(each.name) not in left_out]
        return replace(self, runs=[Bundle(run) for run in runs], dropped=dropped)

    def part(self, name: str, own: Mapping[str, str], shared: Mapping[str, str] = {}) -> "Export":
        """One machine's tags under their new names, copied so that the part is small when it is pickled.

        It runs from the first number among its `own` tags to the last, since a historian writes `No Data`
        for the time before a machine was installed. Within that it has the rows in which one of them has a
        cell, and the `shared` tags over the same span.
        """
        sensors = set(own.values())
        renamed = self._renamed({**shared, **own})
        filled = {}
        ends = []
        for one in (one for run in renamed for one in run):
            if cells := [column for sensor, column in one.columns.items() if sensor in sensors]:
                filled[one] = np.any([column.filled(one.select()) for column in cells], axis=0)
                read = np.any([np.isfinite(column.numbers[one.select()]) for column in cells], axis=0)
                ends += [*one.times[read][:1], *one.times[read][-1:]]
        span = (float(min(ends)), float(max(ends))) if ends else None
        first, last = span or (-np.inf, np.inf)
        for one in filled:
            filled[one] &= (one.times >= first) & (one.times <= last)
        runs = []
        for run in renamed:
            times = np.concatenate([np.empty(0), *(one.times[filled[one]] for one in run if one in filled)])
            if len(times):
                kept = {one: (one.times >= times.min()) & (one.times <= times.max()) for one in run}
                kept |= {one: filled[one] for one in run if one in filled}
                runs.append(Bundle([one.copied(name, rows) for one, rows in kept.items() if rows.any()]))
        titles = self.titles | {names.key(sensor): sensor for sensor in (*own.values(), *shared.values())}
        return Export(name, runs, titles, [], span)

    def _renamed(self, new_names: Mapping[str, str]) -> list[list[Series]]:
        """Each run's series with just these tags. A series or a run that has none of them is left out."""
        new = {names.key(tag): name for tag, name in new_names.items()}

        def renamed(one: Series) -> Series:
            columns = {
                new[key]: cells for tag, cells in one.columns.items() if (key := names.key(tag)) in new
            }
            units = {names.key(new[key]): unit for key, unit in one.units.items() if key in new}
            return replace(one, columns=columns, units=units)

        runs = [[one for one in map(renamed, run.series) if one.columns] for run in self.runs]
        return [run for run in runs if any(one.counted for one in run)]


def read_export(sources: Sequence[Any], layout: Layout, sensors: Sequence[str] = ()) -> Export:
    """From paths, data frames and other exports, whose runs come last. `sensors` are a model's."""
    if not sources:
        raise InputError("no history was given; name at least one file")
    zones.fixed_offset(layout.timezone)  # a misspelt zone is refused before the files are read
    files = [read_source(each, i, layout) for i, each in enumerate(sources) if not isinstance(each, Export)]
    tables = [table for file in files for table in file]
    export = Export(name_of(sources), [], {}, [])
    series = _split(tables, partial(split_table, keep=sensors, dropped=export.dropped), layout)
    bundles = [bundle for file in files for bundle in _bundles([one for t in file for one in series[t]])]
    _name_points([bundle for bundle in bundles if bundle.series[0].zone], export.dropped)
    export.runs = _joined(bundles)
    for part in (each for each in sources if isinstance(each, Export)):
        export.runs += part.runs
        export.titles |= part.titles
        export.dropped += part.dropped
    titles = [*export.tags, *(column.name for table in tables for column in table.columns)]
    export.titles |= {names.key(title): title for title in titles}
    example = {bool(one.zone): one.table.name for one in export.series}
    if len(example) == 2:
        raise InputError(f"{example[False]}: it has no time column, and {example[True]} has; add one")
    return export


def _split(
    tables: list[CellTable], split: Callable[[CellTable, Layout], list[Series]], layout: Layout
) -> dict[CellTable, list[Series]]:
    """Files of one history write dates one way, so the file for the 13th settles that for the 12th."""
    series: dict[CellTable, list[Series]] = {}
    unsettled: dict[CellTable, AmbiguousDates] = {}
    for table in tables:
        try:
            series[table] = split(table, layout)
        except AmbiguousDates as error:
            unsettled[table] = error
        if len(tables) > 1:
            table.release()
    orders = {table.date_order for table in tables if table.date_order}
    for table, refusal in unsettled.items():
        if len(orders) != 1:
            raise refusal
        series[table] = split(table, msgspec.structs.replace(layout, date_order=min(orders)))
    return series


def _bundles(series: list[Series]) -> list[Bundle]:
    """The runs of one file, in order of first appearance."""
    bundles: dict[str | None, Bundle] = {}
    for one in series:
        if one.table is not series[0].table and not one.zone:
            raise InputError(f"{one.table.name}: a second table starts in it; save each as a file of its own")
        bundles.setdefault(one.run, Bundle([])).series.append(one)
    return list(bundles.values())


def _joined(bundles: list[Bundle]) -> list[Bundle]:
    """Files that cover the same time with mostly other tags are one run. It takes the place of the first."""
    runs: dict[int, list[Bundle]] = {}
    peers: dict[str | None, list[int]] = {}  # the places of timed bundles, by their value of --run
    for place, new in enumerate(bundles):
        runs[place] = [new]
        if not new.series[0].zone:
            continue
        home = place
        for earlier in peers.setdefault(new.series[0].run, []):
            if _complement(runs.get(earlier, []), runs[home]):
                home, later = sorted((home, earlier))
                runs[home] += runs.pop(later)
        peers[new.series[0].run].append(place)
    return [Bundle([one for bundle in run for one in bundle.series]) for run in runs.values()]


def _complement(some: list[Bundle], others: list[Bundle]) -> bool:
    """Whether they meet in time, and no two that overlap have mostly the same tags."""
    meeting = [(a, b) for a in some for b in others if _overlap(a, b) >= 0]
    overlapping = [(a, b) for a, b in meeting if _overlap(a, b)]
    if any(2 * len(a.keys & b.keys) > min(len(a.keys), len(b.keys)) for a, b in overlapping):
        return False
    return bool(overlapping) or any(a.keys.isdisjoint(b.keys) for a, b in meeting)


def _overlap(one: Bundle, other: Bundle) -> float:
    return min(one.span[1], other.span[1]) - max(one.span[0], other.span[0])


def _name_points(bundles: list[Bundle], dropped: list[Dropped]) -> None:
    """Files of one value each that cover the same time are one tag each, and only their names say which.

    That takes a name like `Value`, or the same name in every file, and then dates rather than a count.
    """
    measured = {b: _measured(b.series[0]) for b in bundles if len(b.series) == 1}
    one_name = len({names.key(name) for b in bundles for one in b.series for name in one.columns}) == 1
    points = [b for b, some in measured.items() if some and all(map(names.names_value, some))]
    points = points or [b for b, some in measured.items() if some and one_name and b.span[0] > 3e8]
    points.sort(key=lambda bundle: bundle.span)
    pairs = [
        (Path(a.series[0].table.name), Path(b.series[0].table.name))
        for a, b in itertools.pairwise(points)
        if 2 * _overlap(a, b) > min(np.ptp(a.span), np.ptp(b.span))
    ]
    pairs = [(a, b) for a, b in pairs if a != b]
    alike = any(a.name == b.name for a, b in pairs)
    for bundle in points if pairs else ():
        series = bundle.series[0]
        values = measured[bundle]
        path = Path(series.table.name.removesuffix(".gz"))
        cells = series.columns
        point = names.tidy(f"{path.absolute().parent.name}.{path.stem}" if alike else path.stem)
        dropped += [Dropped(name, "it stands beside a point's value") for name in cells if name not in values]
        series.columns = {f"{point} {name}" if len(values) > 1 else point: cells[name] for name in values}


def _measured(series: Series) -> list[str]:
    """The columns that are called `Value` or hold numbers that change, where they are few."""
    columns = series.columns.items() if len(series.columns) < 9 and not series.tags else ()
    return [n for n, c in columns if names.names_value(n) or len(np.unique(c.numbers[:10_000])) > 2]
