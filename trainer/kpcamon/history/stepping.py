"""A history's rows → the model's steps, for training and for replay alike."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kpcamon.history.arrays import Chunk, History
from kpcamon_agent.core.resample.steps import Grid


def stepped(history: History, grid: Grid, rows: int) -> Iterator[Chunk]:
    """Chunks with one row for each step. A step's target and label are those of its newest row."""
    for chunk in history.chunks(rows, grid):
        times, values = grid.steps(chunk.times, chunk.values)
        if len(times) == len(chunk.times):
            yield chunk
        else:
            yield part(chunk, np.searchsorted(chunk.times, times))._replace(values=values)


def part(chunk: Chunk, rows: slice | np.ndarray) -> Chunk:
    arrays: list[Any] = [array if array is None else array[rows] for array in chunk[1:]]
    return Chunk(chunk.run, *arrays)
