"""Array types, and the base of everything that travels in a model file.

Shapes are named alike throughout the core: T steps, B streams scored together, S sensors, C columns
(a sensor has one or more), D features, K components.
"""

from typing import TYPE_CHECKING, TypeAlias

import msgspec
import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Floats: TypeAlias = NDArray[np.float64]
    Ints: TypeAlias = NDArray[np.int64]
    Bools: TypeAlias = NDArray[np.bool_]
else:  # msgspec checks fields against a plain class
    Floats = Ints = Bools = np.ndarray

# What one new stream remembers, by name. An array's last axis is C. The rest belongs to the whole stream.
Start: TypeAlias = dict[str, Floats | float | tuple[float, ...]]
# The same for B streams, with B as the first axis. A single number is (B, 1). It is updated in place.
State: TypeAlias = dict[str, Floats]


class Part(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    """A piece of a model. Whatever can be derived is a `functools.cached_property`, never a field."""


def some(flags: np.ndarray) -> bool:
    """`flags.any()`, in a fifth of the time on the small arrays of one live step."""
    return bool(np.count_nonzero(flags))


def every(flags: np.ndarray) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)


def by_stream(flags: Bools) -> list[bool]:
    """For each stream of an array (T, B, ...), whether any flag is set."""
    found: list[bool] = flags.swapaxes(0, 1).reshape(flags.shape[1], -1).any(axis=1).tolist()  # type: ignore[assignment]
    return found


def count(flags: Bools) -> Ints:
    """How many columns of each row are flagged, as (..., 1)."""
    counted: Ints = flags.sum(axis=-1, keepdims=True)
    return counted


def within(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """`np.clip`, in a third of the time on small arrays."""
    cut: Floats = np.maximum(values, low)
    return np.minimum(cut, high, out=cut)


def require_shape(name: str, array: Floats, *shape: int) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")


def one_stream(start: Start) -> State:
    """A part's `start()` as the state of a batch of one."""
    return {name: np.array(values, dtype=np.float64, ndmin=1)[None] for name, values in start.items()}


def stretches(flags: Bools) -> list[slice]:
    """Each run of set flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    return [slice(start, stop) for start, stop in edges.tolist()]
