"""Data and kernels that the kernel PCA tests share."""

import numpy as np

from kpcamon_agent.core.kpca.kernels import Kernel

KERNELS = [
    Kernel("rbf", 0.1),
    Kernel("linear"),
    Kernel("polynomial", 0.1, 3, 1.0),
    Kernel("sigmoid", 0.05, 3, 0.2),
]
MODELS = [(kernel, method) for kernel in KERNELS for method in ("exact", "nystroem")]
MODELS.append((KERNELS[0], "random_features"))


def bent(rows, width=6, seed=0):
    """Skewed columns of unlike spread, two of them related by a curve."""
    x = np.random.default_rng(seed).normal(size=(rows, width)) * np.linspace(1.2, 0.4, width)
    x[:, 1] += 0.4 * x[:, 0] ** 2
    return x
