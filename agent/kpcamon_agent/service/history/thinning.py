"""Which blocks of an asset's history to keep when there is no room for all."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.formats.history import ALARM, READINGS, TIME, Block

# Shares of the blocks that are kept. The rest are spread over all of the time.
NEWEST, RARE = 0.2, 0.2
PARTS = 8  # of a block, so that a short spell in it is not averaged away
# Training takes a way of running that it has seen only once or twice for an accident.
VISITS = 3
# Steps in alarm differ from the rest by this many standard deviations. A verdict may call them normal.
ALARM_DISTANCE = 4.0
FURTHEST = 10.0  # standard deviations, so that one wild reading does not outweigh all else


class Sketch(NamedTuple):
    """What thinning needs to know of a block."""

    time: float
    columns: tuple[str, ...]
    means: Floats  # (PARTS, C), NaN where a column had no reading
    alarm: Floats  # (PARTS,): 1 where any step was in alarm


def sketch(block: Block) -> Sketch:
    rows = block.rows
    starts = np.arange(PARTS) * len(rows) // PARTS
    known = np.isfinite(rows[:, READINGS:])
    sums = np.add.reduceat(np.where(known, rows[:, READINGS:], 0.0), starts)
    counts = np.add.reduceat(known, starts)
    means = np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)
    alarm = np.maximum.reduceat(rows[:, ALARM], starts)
    return Sketch(float(rows[0, TIME]), tuple(block.columns), means, alarm)


def blocks_to_keep(sketches: list[Sketch], count: int) -> set[int]:
    """`count` of the blocks, which are given in the order in which they were written."""
    if count >= len(sketches) or count <= 1:
        return set(range(max(len(sketches) - count, 0), len(sketches)))
    newest = max(1, int(NEWEST * count))
    rare = int(RARE * count)
    kept = _spread_over_time(np.array([each.time for each in sketches]), count - rare, newest)
    return _with_rare(_distances(sketches), kept, rare)


def _spread_over_time(times: Floats, count: int, newest: int) -> list[int]:
    """Drop one at a time the block that leaves the shortest gap for its age. The first block stays."""
    kept = list(range(len(times)))
    ages = np.abs(times[-1] - times) + 1.0
    while len(kept) > count:
        gaps = np.abs(times[kept[2:]] - times[kept[:-2]])
        losses = (gaps / np.sqrt(ages[kept[1:-1]]))[: len(kept) - 1 - newest]
        del kept[1 + int(losses.argmin())]
    return kept


def _with_rare(distances: Floats, kept: list[int], count: int) -> set[int]:
    """Add one at a time the block that the kept ones cover worst."""
    nearest = np.sort(distances[:, kept], axis=1)[:, :VISITS]
    chosen = [*kept]
    for _ in range(count):
        uncovered = nearest.sum(axis=1)
        uncovered[chosen] = -np.inf
        chosen.append(int(uncovered.argmax()))
        nearest = np.sort(np.column_stack([nearest, distances[:, chosen[-1]]]), axis=1)[:, :VISITS]
    return set(chosen)


def _distances(sketches: list[Sketch]) -> Floats:
    """[a, b]: the squared distance from the part of block a that is least like any part of block b."""
    columns = sketches[-1].columns
    means = np.concatenate([_means_of(each, columns) for each in sketches])
    readings = np.ma.masked_invalid(means, copy=False)
    scaled = ((readings - readings.mean(axis=0)) / readings.std(axis=0)).filled(0.0)
    alarm = ALARM_DISTANCE * np.concatenate([each.alarm for each in sketches])
    points = np.column_stack([scaled.clip(-FURTHEST, FURTHEST), alarm])
    lengths = (points**2).sum(axis=1)
    distances = np.empty((len(sketches), len(sketches)))
    for block in range(len(sketches)):
        own = slice(block * PARTS, (block + 1) * PARTS)
        to_each_part = lengths[own, None] + lengths - 2 * points[own] @ points.T
        distances[:, block] = to_each_part.min(axis=0).reshape(-1, PARTS).max(axis=1)
    return distances


def _means_of(one: Sketch, columns: tuple[str, ...]) -> Floats:
    """A block from before a change of model may have other columns."""
    if one.columns == columns:
        return one.means
    by_name = dict(zip(one.columns, one.means.T, strict=True))
    return np.column_stack([by_name.get(name, np.full(PARTS, np.nan)) for name in columns])
