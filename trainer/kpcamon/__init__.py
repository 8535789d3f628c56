"""The workstation half of kpcamon: learn a machine from its history."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kpcamon_agent import __version__
from kpcamon_agent.errors import InputError

if TYPE_CHECKING:
    from kpcamon.api import rebaseline, replay, train
    from kpcamon.training.kpca.transformer import KernelPCA
    from kpcamon.training.trained import TrainedModel, load

__all__ = ["InputError", "KernelPCA", "TrainedModel", "__version__", "load", "rebaseline", "replay", "train"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that `kpcamon --help` does not wait for scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module 'kpcamon' has no attribute {name!r}")
    module = "kpcamon.training.kpca.transformer" if name == "KernelPCA" else "kpcamon.api"
    return getattr(import_module(module), name)
