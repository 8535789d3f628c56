"""Steps → windows → the feature rows that the kernel sees."""

from functools import cached_property
from typing import Literal

import numpy as np

from kpcamon_agent.core.arrays import Floats, Ints, Part, require_shape

Feature = Literal["lags", "mean", "spread", "slope"]
LONGEST_WINDOW = 1000


class Window(Part, frozen=True):
    """The last `length` steps, taken every `hop` steps."""

    length: int = 1
    hop: int = 1
    features: tuple[Feature, ...] = ("lags",)

    def __post_init__(self) -> None:
        if not (1 <= self.length <= LONGEST_WINDOW and self.hop >= 1 and self.features):
            raise ValueError(f"a window needs a length of 1 to {LONGEST_WINDOW}, a hop and a feature")
        if self.length == 1 and {"spread", "slope"} & set(self.features):
            raise ValueError("spread and slope need a window length of 2 or more")

    @property
    def blocks(self) -> int:
        """Features for each column."""
        return sum(self.length if feature == "lags" else 1 for feature in self.features)

    @cached_property
    def newest_first(self) -> Ints:
        """The places of a window's steps, counted from its oldest."""
        return np.arange(self.length)[::-1]

    @cached_property
    def echoes(self) -> Ints:
        """For T², SPE and drift: how many further windows a step is in. Drift does not use windows."""
        further = (self.length - 1) // self.hop
        return np.array([further, further, 0])

    def rows(self, windows: Floats) -> Floats:
        """Windows (n, length, C), newest step first, to features (n, blocks·C), one block after another."""
        if self.features == ("lags",):
            return windows.reshape(len(windows), -1)
        return np.concatenate([self._block(name, windows) for name in self.features], axis=1)

    def _block(self, feature: Feature, windows: Floats) -> Floats:
        block: Floats
        if feature == "lags":
            block = windows.reshape(len(windows), -1)
        elif feature == "mean":
            block = windows.mean(axis=1)
        elif feature == "spread":
            block = windows.std(axis=1)
        else:
            step = (self.length - 1) / 2 - np.arange(self.length)
            block = step / (step @ step) @ windows
        return block


class Whitening(Part, frozen=True):
    """Scaling, decorrelation and any linear PCA step, as one matrix."""

    mean: Floats  # (D,)
    matrix: Floats  # (D, R)

    def __post_init__(self) -> None:
        require_shape("whitening matrix", self.matrix, self.mean.size, *self.matrix.shape[-1:])

    def __call__(self, features: Floats) -> Floats:
        return (features - self.mean) @ self.matrix
