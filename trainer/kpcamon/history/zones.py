"""Times on a wall clock → UTC, through the hour that autumn repeats."""

import numpy as np
import polars as pl

from kpcamon.wording import moment
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.errors import InputError
from kpcamon_agent.payloads.times import zone as named_zone


def fixed_offset(zone: str) -> float | None:
    """Seconds ahead of UTC, or None if that changes. A zone is spelled as in the agent's config."""
    try:
        offset = named_zone(zone).utcoffset(None)
    except ValueError as error:
        raise InputError(str(error)) from None
    return None if offset is None else offset.total_seconds()


def to_utc(where: str, times: Floats, on_wall: Bools, zone: str) -> Floats:
    """`times` are one series in the order of the file, which is all that tells two autumn hours apart."""
    offset = fixed_offset(zone)
    if offset == 0 or not on_wall.any():
        return times
    if offset:
        return times - offset * on_wall
    wall = times[on_wall]
    micros = pl.Series(np.round(wall * 1e6).astype(np.int64)).cast(pl.Datetime("us"))
    first, second = (
        micros.dt.replace_time_zone(zone, ambiguous=which, non_existent="null").dt.epoch("us").to_numpy()
        / 1e6
        for which in ("earliest", "latest")
    )
    if np.isnan(first).any():
        raise InputError(
            f"{where}: the clocks of {zone} skipped {moment(wall[np.isnan(first)][0])}, so the file was "
            "written in another zone; for winter time all year, give an offset, as in --timezone +01:00"
        )
    twice = np.flatnonzero(first != second)[:: -1 if wall[0] > wall[-1] else 1]
    for night in np.split(twice, np.flatnonzero(np.abs(np.diff(wall[twice])) > 7200) + 1):
        steps = np.diff(wall[night], prepend=-np.inf)
        later = np.logical_or.accumulate(steps < 0)
        if not later.any() and np.array_equal(wall[night[::2]], wall[night[1::2]]):
            later = steps == 0  # sorted by the wall clock, so that each time stands twice
        first[night[later]] = second[night[later]]
    times = times.copy()
    times[on_wall] = first
    return times


def repeated_hour(times: Floats) -> float | None:
    """Where a series that otherwise runs one way steps back by up to an hour in the night."""
    rising = times if times[0] <= times[-1] else times[::-1]
    steps = np.diff(rising)
    back = np.flatnonzero(steps < 0)
    if not 0 < len(back) <= 1 + (times.max() - times.min()) / 3e7:  # once a year
        return None
    time = float(rising[back[0] + 1])
    return time if -3600 <= steps[back[0]] <= -1800 and time % 86_400 < 4 * 3600 else None
