"""What the commands do, for Python: on data frames as well as files."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from kpcamon.describe import describe
from kpcamon.training.settings import Settings, settings_from
from kpcamon.training.summary import Summary
from kpcamon.wording import name_of
from kpcamon_agent.atomic import replacing
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import STATISTICS
from kpcamon_agent.modelfile import FORMAT_VERSION, parse_model, read_model_file


class TrainedModel:
    """A model file in memory. Printing it gives the summary that `kpcamon inspect` shows."""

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
        core, projection = self.core, self.core.projection
        facts = {
            "id": core.id,
            "format": FORMAT_VERSION,
            "sensors": core.sensors,
            "period": core.grid.period,
            "off": core.off,
            "window": core.window,
            "kernel": projection.kernel,
            "method": projection.method,
            "anchors": len(projection.anchors),
            "components": projection.n_components,
            "explained_variance": projection.explained.tolist(),
            "regions": len(core.reference.weights),
            "smoothing": core.drift.weight,
            "limits": dict(zip(STATISTICS, core.limits, strict=True)),
            "alarm": core.alarm,
            "target": core.target,
            "modes": core.mode_names,
            "summary": core.summary,
        }
        return dict(msgspec.to_builtins(facts))

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(Path(path)) as file:
            file.write(self.content)

    def __str__(self) -> str:
        return describe(self.core, self.summary)


def train(
    history: Any,
    config: str | os.PathLike[str] | Settings | None = None,
    *,
    progress: Callable[[str], None] = lambda _: None,
    **settings: Any,
) -> TrainedModel:
    """Learn healthy behaviour from a pandas or polars frame, a path, or a list of them.

    `config` is the path of a train.yaml. Any of its keys can be given as a keyword, which wins.
    """
    from threadpoolctl import threadpool_limits

    from kpcamon.export import serialise
    from kpcamon.history.reader import open_history
    from kpcamon.training.trainer import fit_model

    chosen, sources = settings_from(config, settings), as_sources(history)
    progress("Reading the history")
    opened = open_history(sources, chosen)
    # The products here are small, so more threads only spin, and would tie the bits to the machine.
    with threadpool_limits(1, "blas"):
        return TrainedModel(serialise(fit_model(opened, chosen, name_of(sources), progress)))


def load(path: str | os.PathLike[str]) -> TrainedModel:
    return TrainedModel(read_model_file(Path(path)), str(path))


def replay(model: TrainedModel | str | os.PathLike[str], history: Any, **layout: Any) -> Any:
    """Score a history: the table of scores.csv, in pandas if the history was and else in polars.

    Keywords say how to read the history, such as `run="unit"`.
    """
    import polars as pl

    from kpcamon.replaying import open_for, tables

    core = (model if isinstance(model, TrainedModel) else load(model)).core
    sources, chosen = as_sources(history), settings_from(None, layout)
    opened = open_for(core, sources, chosen)
    scores = pl.concat(tables(core, opened, bool(chosen.run)), rechunk=True)
    return scores.to_pandas() if type(sources[0]).__module__.startswith("pandas") else scores


def as_sources(history: Any) -> list[Any]:
    return list(history) if isinstance(history, list | tuple) else [history]
