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


class Part(msgspec.Struct, frozen=True, eq=False, dict=True, forbid_unknown_fields=True):
    """A piece of a model. Its float64 arrays are saved as tensors and its other fields as JSON.

    `__post_init__` runs on load too, so that is where a part checks its shapes. Whatever can be derived
    is a `functools.cached_property`, never a field.
    """


def some(flags: np.ndarray) -> bool:
    """`flags.any()`, in a fifth of the time on the small arrays of one live step."""
    return bool(np.count_nonzero(flags))


def every(flags: np.ndarray) -> bool:
    return bool(np.count_nonzero(flags) == flags.size)


def require_shape(name: str, array: Floats, *shape: int) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, not {shape}")


def one_stream(start: dict[str, Floats]) -> dict[str, Floats]:
    """A part's `start()` as the state of a batch of one."""
    return {name: values[None] for name, values in start.items()}
