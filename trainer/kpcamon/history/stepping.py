"""A history's rows → the model's steps, for training and for replay alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kpcamon.history.arrays import Chunk, History
from kpcamon_agent.core.resample.steps import Grid


def stepped(history: History, grid: Grid, rows: int) -> Iterator[Chunk]:
    """Chunks with one row for each step. A step's target and label are those of its newest row."""
    open_step: Chunk | None = None
    for chunk in history.chunks(rows):
        if open_step is not None and open_step.run != chunk.run:
            yield _merged(open_step, grid)
        elif open_step is not None:
            chunk = _joined(open_step, chunk)
        # The last step may go on in the next chunk.
        index = grid.index(chunk.times)
        whole = int(np.searchsorted(index, index[-1]))
        if whole:
            yield _merged(part(chunk, slice(whole)), grid)
        open_step = part(chunk, slice(whole, None))
    if open_step is not None:
        yield _merged(open_step, grid)


def part(chunk: Chunk, rows: slice | np.ndarray) -> Chunk:
    arrays: list[Any] = [array if array is None else array[rows] for array in chunk[1:]]
    return Chunk(chunk.run, *arrays)


def _joined(first: Chunk, second: Chunk) -> Chunk:
    pairs = zip(first[1:], second[1:], strict=True)
    arrays: list[Any] = [b if b is None else np.concatenate([a, b]) for a, b in pairs]
    return Chunk(first.run, *arrays)


def _merged(chunk: Chunk, grid: Grid) -> Chunk:
    times, values = grid.steps(chunk.times, chunk.values)
    if len(times) == len(chunk.times):
        return chunk
    return part(chunk, np.searchsorted(chunk.times, times))._replace(values=values)
