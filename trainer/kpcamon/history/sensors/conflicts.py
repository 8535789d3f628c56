"""Rows of several machines or tags, merged as one, would give their average: a thing that never ran."""

import re

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.table import Column
from kpcamon.history.roles.series import Series
from kpcamon.text.wording import moment
from kpcamon_agent.core import units
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.errors import InputError

# Up to this share of a sensor's times may have two values, as where a reading was corrected or sent again.
CORRECTIONS = 0.05


def refuse_blends(run: list[Series], sensors: list[Sensor], roles: set[str]) -> None:
    """`roles` are the keys of the target and the label."""
    sources: dict[str, list[tuple[Series, Column]]] = {}
    for series in run:
        if series.counted:
            wide = [*series.columns.values()] if len(series.columns) > 1 else []
            _refuse_separator(series, [c for c in wide if names.key(c.name) not in roles])
        for name, column in series.columns.items():
            sources.setdefault(names.key(name), []).append((series, column))
    for sensor in sensors:
        some = sources.get(names.key(sensor.name), [])
        if len(some) > 1 or any(series.repeats > CORRECTIONS * len(series.times) / 2 for series, _ in some):
            _refuse_conflict(sensor, some)


def _refuse_separator(series: Series, suspects: list[Column]) -> None:
    """A column that tells rows of one time apart, or whose names take turns within one tag."""
    rows = series.select()
    size = len(series.times)
    shared = series.repeats >= 0.3 * size
    where = series.table.name
    for column in [*series.others, *(suspects if shared else ())]:
        if column.codes is None and not shared:
            continue
        if (column.numbers[rows] % 1).any() if column.codes is None else not column.codes[rows].all():
            continue
        texts, index = column.spelled(rows)
        if not 1 < len(texts) <= size / 2 or "" in texts:
            continue
        if series.tags and "unit" in column.name.lower() and all(map(units.is_unit, texts)):
            tag = next(iter(series.columns))
            raise InputError(f"{where}: {tag!r} is in {names.listing(texts)} by turns; export it in one unit")
        step = np.cumsum(np.diff(series.times, prepend=-np.inf) > 0)
        parts = len(texts) == np.bincount(step).max() and len(np.unique(step * size + index)) > 0.99 * size
        if parts or (
            series.tags and column.codes is not None and np.count_nonzero(np.diff(index)) > size / 4
        ):
            rest = [] if series.tags else [c for c in series.columns.values() if c is not column]
            options = [f"--tag {tag!r}" for tag in (column.name, *series.tags)]
            options += [f"--value {max(rest, key=_variety).name!r}"] if rest else []
            raise InputError(
                f"{where}: column {column.name!r} ({names.listing(texts, 3)}) separates several series; "
                f"give {' '.join(options)} if it names sensors, or --run {column.name!r} if it names machines"
                + ("" if parts else f", or --ignore {column.name!r} if it names neither")
            )


def _variety(column: Column) -> tuple[bool, int]:
    return bool(re.search("value|avg|average|mean", names.key(column.name))), len(
        np.unique(column.numbers[:1000])
    )


def _refuse_conflict(sensor: Sensor, sources: list[tuple[Series, Column]]) -> None:
    times = np.concatenate([series.times for series, _ in sources])
    values = np.concatenate([_readings(sensor, *source) for source in sources])
    origin = np.repeat(np.arange(len(sources)), [len(series.times) for series, _ in sources])
    order = np.flatnonzero(np.isfinite(values))
    order = order[np.argsort(times[order], kind="stable")]
    times, values, origin = times[order], values[order], origin[order]
    clash = np.flatnonzero((np.diff(times) == 0) & ~np.isclose(values[1:], values[:-1], rtol=1e-6, atol=0))
    if len(np.unique(times[clash])) <= max(CORRECTIONS * len(np.unique(times)), 2):
        return
    one, other = (sources[i][0] for i in origin[clash[0] : clash[0] + 2])
    where = one.table.name
    if one is not other:
        also = other.table.name
        cause = (
            f"{'another column' if also == where else also} has that name too; give each a name of its own"
        )
    else:
        # A column that was ignored still tells the cause, unless it holds the rest of the time.
        unused = [c for c in one.table.columns if c not in one.columns.values()]
        _refuse_separator(one, [c for c in unused if not re.search("sec|time|sample", names.key(c.name))])
        if len(sources) == 1 and _coarse_clock(one, times, values, bool(sensor.states)):
            return
        cause = (
            "the rows are those of several machines or tags, or a clock was set back; export the column that "
            "tells them apart and give it to --run or --tag, or save each part as a file of its own"
        )
    raise InputError(
        f"{where}: {sensor.name!r} has different values at the same time, first at {moment(times[clash[0]])} "
        f"and {len(clash):,} times in all: {cause}"
    )


def _readings(sensor: Sensor, series: Series, column: Column) -> Floats:
    """A state is the hash of its word."""
    rows = series.select()
    if not sensor.states or column.codes is None:
        return column.numbers[rows]
    hashes = np.where(column.words == "", np.nan, column.words.str.to_lowercase().hash().to_numpy())
    return np.asarray(np.fmax(column.numbers[rows], hashes[column.codes[rows]]))


def _coarse_clock(series: Series, times: Floats, values: Floats, states: bool) -> bool:
    """Times written to the second, minute or day repeat when readings come faster, and their mean is sound.

    Such rows are neighbours in the file, and differ no more than rows a whole tick apart.
    """
    same = np.diff(times) == 0
    tick = np.diff(times)[~same].min()
    in_file = series.times if series.rows is None else series.times[np.argsort(series.rows)]
    neighbours = np.count_nonzero(np.diff(in_file) == 0) >= 0.9 * series.repeats
    depth = max(2, round(len(times) / np.count_nonzero(~same)))
    smooth = np.abs(np.diff(values)[same]).mean() <= 2 * np.abs(values[depth:] - values[:-depth]).mean()
    return bool((tick <= 1 or tick in (60, 86_400)) and neighbours and (states or smooth))
