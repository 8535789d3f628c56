"""A model file in memory, with its summary."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from kpcamon.training.describe import describe
from kpcamon.training.summary import Summary
from kpcamon_agent.atomic import replacing
from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import STATISTICS
from kpcamon_agent.formats.model import FORMAT_VERSION, parse_model, read_model_file


class TrainedModel:
    """A model file in memory. Printing it gives the summary that `kpcamon inspect` shows.

    `train`, `rebaseline` and `load` each return one.

    Parameters
    ----------
    content : bytes
        The whole of a model file.
    name : str, optional
        What to call it in an error message.
    """

    def __init__(self, content: bytes, name: str = "the model") -> None:
        self.content = content
        self.core: Model = parse_model(content, name)

    @property
    def id(self) -> str:
        return self.core.id

    @property
    def sensors(self) -> list[str]:
        return [sensor.name for sensor in self.core.sensors]

    @cached_property
    def summary(self) -> Summary:
        return msgspec.convert(self.core.summary, Summary)

    def facts(self) -> dict[str, Any]:
        """What `kpcamon inspect --json` prints."""
        core = self.core
        detector = self.core.detector
        behaviour = detector.behaviour
        names = core.column_names
        projection = detector.kernel.projection
        facts = {
            "id": core.id,
            "format": FORMAT_VERSION,
            "sensors": core.sensors,
            "period": core.grid.period,
            "off": core.off.written(names) if core.off else None,
            "roles": dict(zip(names, behaviour.roles, strict=True)),
            "angles": [names[column] for column in behaviour.angles],
            "curved": [names[column] for column in behaviour.regression.curved],
            "settle": detector.starts.settle if detector.starts.reach.any() else None,
            "kernel": projection.kernel,
            "method": projection.method,
            "anchors": len(projection.anchors),
            "components": projection.n_components,
            "explained_variance": projection.explained.tolist(),
            "smoothing": detector.given_others.slow_weight,
            "limits": dict(zip(STATISTICS, core.limits, strict=True)),
            "alarm": core.alarm,
            "target": core.target,
            "modes": core.mode_names,
            "parent": core.changes[-1].parent if core.changes else None,
            "changes": core.changes,
            "moved_since_training": total_moved(core.changes),
            "summary": core.summary,
        }
        return dict(msgspec.to_builtins(facts))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file.

        Parameters
        ----------
        path : path
            Such as ``pump.onnx``. A file that is there is replaced only once the new one is whole.
        """
        with replacing(Path(path)) as file:
            file.write(self.content)

    def __str__(self) -> str:
        return describe(self.core, self.summary)


def load(path: str | os.PathLike[str]) -> TrainedModel:
    """Read a model file.

    Parameters
    ----------
    path : path
        A file that `kpcamon train` or `TrainedModel.save` wrote, in this version or an earlier one.

    Returns
    -------
    TrainedModel

    Raises
    ------
    InputError
        If there is no such file, or it is not a model.
    """
    return TrainedModel(read_model_file(Path(path)), str(path))
