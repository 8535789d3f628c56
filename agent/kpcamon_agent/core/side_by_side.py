"""The numbers of many streams in one array, so that NumPy's cost per call is paid once for all of them.

A stage's fields, and its state, are each either an array with one entry for each column, or numbers of the
whole stream. Side by side, the first become (B, C) and the second (B, 1). A stream with fewer columns
than the widest is filled up with blank ones, in which every number is 1 and every flag is false.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats

Named = Mapping[str, Mapping[str, Any]]  # by stage, and then by name


class Packed(NamedTuple):
    numbers: Floats  # (B, N): those of the whole stream
    columns: Floats  # (B, R, C)


class _Place(NamedTuple):
    stage: str
    name: str
    at: int | slice
    kind: str  # as `dtype.kind`, or empty for numbers of the whole stream


class Packing:
    """Where each named value stands in a `Packed`. It is the same for all models."""

    def __init__(self, example: Named) -> None:
        self.stages = list(example)
        self.places: list[_Place] = []
        self.numbers = self.rows = 0
        for stage, values in example.items():
            for name, value in values.items():
                if isinstance(value, np.ndarray):
                    height = len(value) if value.ndim > 1 else 1
                    at = slice(self.rows, self.rows + height) if value.ndim > 1 else self.rows
                    self.places.append(_Place(stage, name, at, value.dtype.kind))
                    self.rows += height
                else:
                    size = np.size(value)
                    self.places.append(_Place(stage, name, slice(self.numbers, self.numbers + size), ""))
                    self.numbers += size

    def pack(self, named: Named, width: int) -> Packed:
        """Of one stream."""
        packed = Packed(np.empty((1, self.numbers)), np.empty((1, self.rows, width)))
        for stage, name, at, kind in self.places:
            value = named[stage][name]
            if kind:
                packed.columns[0, at] = ~value if kind == "b" else value  # so that a blank 1 is false
            else:
                packed.numbers[0, at] = value
        return packed

    def unpack(self, packed: Packed) -> dict[str, dict[str, Any]]:
        """Floats are views, so a state is updated in place."""
        named: dict[str, dict[str, Any]] = {stage: {} for stage in self.stages}
        for stage, name, at, kind in self.places:
            values: np.ndarray = packed.columns[:, at] if kind else packed.numbers[:, at]
            if kind == "b":
                values = values == 0
            elif kind == "i":
                values = values.astype(np.int64)
            named[stage][name] = values
        return named


def joined(parts: Sequence[Packed], places: Sequence[slice], width: int, blank: float) -> Packed:
    """Each part at its streams. A part of one stream stands for all of them."""
    streams = places[-1].stop
    numbers = np.empty((streams, parts[0].numbers.shape[1]))
    columns = np.full((streams, parts[0].columns.shape[1], width), blank)
    for part, place in zip(parts, places, strict=True):
        numbers[place] = part.numbers
        columns[place, :, : part.columns.shape[2]] = part.columns
    return Packed(numbers, columns)
