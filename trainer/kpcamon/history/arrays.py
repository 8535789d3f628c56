"""A history as it has been read: plain arrays, handed out run by run in chunks of rows.

Nothing here knows of files or text. A table's columns stay where they were parsed, and are put side by side
only a chunk at a time, so that no history is held twice and a long table is never spread out in full.
"""

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from kpcamon.history.quality import Quality
from kpcamon_agent.core.arrays import Floats, Ints
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD, CODE_TOLERANCE, LARGEST, Sensor

TILE_ROWS = 1024

Rows: TypeAlias = Ints | slice


class Numbers(Protocol):
    """An array, or a column of a Parquet file that is read as it is needed."""

    def __getitem__(self, rows: Rows, /) -> Floats: ...


class Run(NamedTuple):
    name: str
    times: Floats  # of every row, rising


class Chunk(NamedTuple):
    run: int
    times: Floats  # (n,)
    values: Floats  # (n, C): NaN for an empty cell, BAD for a status word or bad quality
    target: Floats | None  # (n,): NaN where there is none
    labels: NDArray[np.object_] | None  # (n,) of str: "" where there is none

    def part(self, rows: Rows) -> "Chunk":
        arrays: list[Any] = [array if array is None else array[rows] for array in self[1:]]
        return Chunk(self.run, *arrays)


class Words(NamedTuple):
    """What the words in a sensor's cells stand for."""

    codes: NDArray[np.integer]  # of each cell's word
    known: NDArray[np.integer]  # (W,): the codes that occur, rising
    values: Floats  # (W, width): of a cell that holds just that word
    factors: Floats  # (W,): for a number that has that word as its unit


class Readings(NamedTuple):
    """One sensor's cells in one table."""

    sensor: Sensor
    first: int  # of its columns in a chunk
    numbers: Numbers  # one for each row of the table, or a row of them for a waveform's features
    words: Words | None = None
    samples: Callable[[Rows], list[object]] | None = None  # behind a waveform's features

    def at(self, rows: Rows) -> Floats:
        """(n, width), just as `Sensor.encode` gives them for live readings."""
        numbers = self.numbers[rows]
        if numbers.ndim == 2:
            return numbers
        values = _encoded(self.sensor, numbers)
        if self.words is None:
            return self._unwrapped(values)
        word = np.searchsorted(self.words.known, self.words.codes[rows])
        values = self._unwrapped(values * self.words.factors[word, None])
        return np.where(np.isnan(numbers)[:, None], self.words.values[word], values)

    def _unwrapped(self, values: Floats) -> Floats:
        return self.sensor.wrap.mended(values) if self.sensor.wrap else values


class Block(NamedTuple):
    """Sensors that share their times in one run: all of a wide table, or one tag of a long one."""

    times: Floats  # rising, but they may repeat
    rows: Ints | None  # of the table, for each time; None for all, as they stand
    readings: list[Readings]
    target: Readings | None
    labels: NDArray[np.object_] | None  # for each time
    release: Callable[[], None]  # lets go of what was loaded of a Parquet file

    def within(self, chunk: Chunk) -> tuple[slice, Rows]:
        """Which of `times` fall in the chunk, and their rows of the table."""
        start = int(np.searchsorted(self.times, chunk.times[0]))
        stop = int(np.searchsorted(self.times, chunk.times[-1], side="right"))
        span = slice(start, stop)
        return span, span if self.rows is None else self.rows[span]


@dataclass
class History:
    sensors: tuple[Sensor, ...]
    timed: bool  # if not, a row's time is its number in its run × the period
    runs: list[Run]
    absent: tuple[str, ...]  # sensors that were asked for and that no file has
    quality: Quality
    blocks: list[list[Block]]  # of each run
    zone: str = "UTC"  # in which to show its times: the one that was given, or else the last file's own
    units: dict[str, str] = field(default_factory=dict)  # by sensor, where it or the files have one
    warnings: list[str] = field(default_factory=list)  # of why a given model would misread it

    @property
    def rows(self) -> int:
        return self.quality.rows

    def joined(self, runs: Sequence[int], start: float = -np.inf, end: float = np.inf) -> "History":
        """Those runs as one, from `start` until just before `end`."""
        times = np.unique(np.concatenate([self.runs[run].times for run in runs]))
        one = Run(self.runs[runs[0]].name, times[(times >= start) & (times < end)])
        blocks = [block for run in runs for block in self.blocks[run]]
        quality = msgspec.structs.replace(self.quality, rows=len(one.times))
        return replace(self, runs=[one], quality=quality, blocks=[blocks])

    def chunks(self, rows: int = 65536, grid: Grid | None = None) -> Iterator[Chunk]:
        """Run by run, in time order. Every call starts again, and every chunk has arrays of its own.

        With a grid, a chunk goes on to the end of its last step.
        """
        width = sum(len(sensor.columns) for sensor in self.sensors)
        targeted = any(block.target for blocks in self.blocks for block in blocks)
        labelled = any(block.labels is not None for blocks in self.blocks for block in blocks)
        for number, (run, blocks) in enumerate(zip(self.runs, self.blocks, strict=True)):
            stop = 0
            while (start := stop) < len(run.times):
                stop = min(start + rows, len(run.times))
                if grid:
                    stop = bisect.bisect_right(
                        run.times, grid.index(run.times[stop - 1]), stop, key=grid.index
                    )
                times = run.times[start:stop].copy()
                target = np.full(len(times), np.nan) if targeted else None
                labels = np.full(len(times), "", object) if labelled else None
                chunk = Chunk(number, times, np.full((len(times), width), np.nan), target, labels)
                for block in blocks:
                    _fill(chunk, block, alone=len(blocks) == 1)
                yield chunk
            needed_next = {block.release for later in self.blocks[number + 1 : number + 2] for block in later}
            for release in {block.release for block in blocks} - needed_next:
                release()

    def steps(self, grid: Grid, rows: int) -> Iterator[Chunk]:
        """Chunks with one row for each step. A step's target and label are those of its newest row."""
        for chunk in self.chunks(rows, grid):
            times, values = grid.steps(chunk.times, chunk.values)
            if len(times) == len(chunk.times):
                yield chunk
            else:
                yield chunk.part(np.searchsorted(chunk.times, times))._replace(values=values)

    def bursts(self, chunk: Chunk, sensor: Sensor) -> list[object]:
        """The samples behind a waveform's features: a list for each row that has one, else None."""
        found: list[object] = [None] * len(chunk.times)
        for block in self.blocks[chunk.run]:
            span, rows = block.within(chunk)
            for readings in block.readings:
                if readings.sensor is sensor and readings.samples:
                    places = np.searchsorted(chunk.times, block.times[span])
                    for place, burst in zip(places, readings.samples(rows), strict=True):
                        found[place] = burst or found[place]
        return found


def _encoded(sensor: Sensor, numbers: Floats) -> Floats:
    width = len(sensor.columns)
    if width > 1:
        distinct, index = np.unique(numbers, return_inverse=True)
        return np.array([sensor.encode(number) for number in distinct.tolist()]).reshape(-1, width)[index]
    bad = np.abs(numbers) > LARGEST
    for code in sensor.numeric_codes:
        bad |= np.abs(numbers - code) <= CODE_TOLERANCE * abs(code)
    return (np.where(bad, BAD, numbers) if bad.any() else numbers)[:, None]


def _fill(chunk: Chunk, block: Block, alone: bool) -> None:
    span, rows = block.within(chunk)
    times = block.times[span]
    if not len(times):
        return
    if block.readings:
        columns = [each.first + i for each in block.readings for i in range(len(each.sensor.columns))]
        pieces = [each.at(rows) for each in block.readings]
        if alone and (len(times), len(columns)) == chunk.values.shape:
            _side_by_side(pieces, chunk.values)
        else:
            at, values = _merged(times, _side_by_side(pieces, np.empty((len(times), len(columns)))))
            cells = np.searchsorted(chunk.times, at)[:, None], columns
            chunk.values[cells] = np.where(np.isnan(values), chunk.values[cells], values)
    if block.target and chunk.target is not None:
        at, values = _merged(times, block.target.at(rows))
        known = np.isfinite(values[:, 0])
        chunk.target[np.searchsorted(chunk.times, at[known])] = values[known, 0]
    if block.labels is not None and chunk.labels is not None:
        labels = block.labels[span]
        chunk.labels[np.searchsorted(chunk.times, times[labels != ""])] = labels[labels != ""]


def _side_by_side(pieces: list[Floats], out: Floats) -> Floats:
    """Columns → rows, a tile at a time, which keeps the writes in the cache."""
    for start in range(0, len(out), TILE_ROWS):
        tile = slice(start, start + TILE_ROWS)
        np.concatenate([piece[tile] for piece in pieces], axis=1, out=out[tile])
    return out


def _merged(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """One row for each time: the mean of its good values, in which exact duplicates count once.

    The result does not depend on the order of the rows. BAD stays only where nothing good was said.
    """
    new = np.diff(times, prepend=-np.inf) > 0
    if new.all():
        return times, values
    slot = np.cumsum(new) - 1
    shared = np.bincount(slot)[slot] > 1
    rows = np.column_stack([slot[shared], values[shared]]) + 0.0
    rows[np.isnan(rows)] = np.nan  # one bit pattern, since rows are compared as bytes
    rows = rows[np.unique(rows.view(f"V{rows.shape[1] * 8}"), return_index=True)[1]]
    starts = np.flatnonzero(np.diff(rows[:, 0], prepend=-1))
    good = np.isfinite(rows[:, 1:])
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(good, rows[:, 1:], 0), starts) / np.add.reduceat(good, starts)
    means[np.isnan(means) & np.logical_or.reduceat(np.isinf(rows[:, 1:]), starts)] = BAD
    merged = values[new]
    merged[rows[starts, 0].astype(np.int64)] = means
    return times[new], merged
