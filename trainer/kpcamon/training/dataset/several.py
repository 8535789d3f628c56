"""Notice a history that holds several unrelated machines, and find the --tags that parts them.

Names alone do not show it, since `Motor.amps` and `Gearbox.temp` may be one machine's. The tags must fall
into groups by name, and each group must move together and without the others.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from kpcamon.history.names import words_of
from kpcamon.text.wording import listed
from kpcamon.training.tags import ASSET, SENSOR, TagPattern
from kpcamon_agent.core.arrays import Floats

_SEPARATORS = "./\\:|_- "
_FEWEST_SENSORS = 3  # of a machine
_MOST = 0.7  # of the tags, or of the groups
_CHANGES = 1000  # that are compared
_TIED = 0.2  # the r² with its closest partner, from which a sensor moves with its group
_APART = 0.4  # the most that its r² with any other group may be, as a share of that
# Sisters may share much of their demand. Like parts of one machine, such as its cylinders, share all of it.
_SISTERS_APART = 0.8
# `Temp.inlet` and `Vibration.x` are grouped by what they measure.
_QUANTITY = re.compile(r"\b(temp|press|vib|accel|flow|level|current|volt|power|speed)")


class _Group(NamedTuple):
    columns: list[int]
    sensors: set[str]  # without the machine's name


def several_machines(values: Floats, sensors: list[str]) -> str | None:
    """The caution, if it is due. `values` (n, C) are steps in order, and `sensors` names each column's."""
    groupings = {pattern: groups for pattern in _patterns(sensors) if (groups := _groups(pattern, sensors))}
    if not groupings:
        return None
    related = _related(values, sensors)
    parting = [pattern for pattern, groups in groupings.items() if _unrelated(groups, related)]
    if not parting:
        return None
    pattern = max(parting, key=lambda each: len(groupings[each]))
    machines = list(groupings[pattern])
    return (
        f"This history seems to hold {len(machines)} unrelated machines: {listed(machines, 5)}. One model of "
        "them all raises false alarms, and an alarm does not say which machine it is. To train a model for "
        f"each, run: kpcamon fleet FILE --tags {shlex.quote(pattern)} -o models"
    )


def _patterns(sensors: list[str]) -> Iterator[str]:
    """Those that might fit, the plainest first."""
    starts = Counter(
        name[: at + 1] for name in sensors for at, letter in enumerate(name) if letter in _SEPARATORS
    )
    usual = [start for start, count in starts.items() if count >= _MOST * len(sensors)]
    prefixes = [start for start in sorted(usual, key=len, reverse=True) if not re.search("[*{}]", start)]
    marks = [mark for mark in _SEPARATORS if sum(mark in name for name in sensors) >= _MOST * len(sensors)]
    for pieces in 1, 2, 3:
        for mark in marks:
            asset = mark.join([ASSET] * pieces)
            for prefix in *prefixes[:3], "":
                yield f"{prefix}{asset}{mark}{SENSOR}"
                yield f"{prefix}{SENSOR}{mark}{asset}"


def _groups(pattern: str, sensors: list[str]) -> dict[str, _Group] | None:
    """By machine, if the pattern puts most tags into two machines or more."""
    tags = TagPattern(pattern)
    groups: dict[str, _Group] = {}
    for column, name in enumerate(sensors):
        if found := tags.split(name):
            group = groups.setdefault(found[0], _Group([], set()))
            group.columns.append(column)
            group.sensors.add(found[1])
    machines = {
        machine: group
        for machine, group in groups.items()
        if len(group.sensors) >= _FEWEST_SENSORS and not _QUANTITY.match(words_of(machine))
    }
    covered = sum(len(group.columns) for group in machines.values())
    return machines if len(machines) >= 2 and covered >= _MOST * len(sensors) else None


def _related(values: Floats, sensors: list[str]) -> Floats:
    """The r² (C, C) of changes, since levels share the seasons, and by rank, since all share shutdowns."""
    lag = max(1, len(values) // 500)
    rows = np.unique(np.linspace(0, len(values) - lag - 1, _CHANGES).astype(int))
    ranks = rankdata(values[rows + lag] - values[rows], axis=0) - (len(rows) + 1) / 2
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-9)
    related: Floats = np.square(ranks.T @ ranks)
    owner = np.unique(sensors, return_inverse=True)[1]
    related[owner[:, None] == owner] = 0
    return related


def _unrelated(groups: dict[str, _Group], related: Floats) -> bool:
    grouped = np.concatenate([group.columns for group in groups.values()])
    kinds = Counter(frozenset(group.sensors) for group in groups.values())
    apart = 0
    for group in groups.values():
        own = np.array(group.columns)
        most = _SISTERS_APART if kinds[frozenset(group.sensors)] >= 3 else _APART
        inside = related[np.ix_(own, own)].max(axis=1).mean()
        outside = related[np.ix_(own, np.setdiff1d(grouped, own))].max(axis=1).mean()
        if inside > _TIED and outside < most * inside:
            apart += 1
    return apart >= _MOST * len(groups)
