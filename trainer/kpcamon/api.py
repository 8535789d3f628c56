"""What the commands do, for Python: on data frames as well as files."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from kpcamon.text.wording import name_of
from kpcamon.training.settings import Settings, settings_from
from kpcamon.training.trained import TrainedModel, load


def train(
    history: Any,
    config: str | os.PathLike[str] | Settings | None = None,
    *,
    events: Any = None,
    progress: Callable[[str], None] = lambda _: None,
    **settings: Any,
) -> TrainedModel:
    """Learn healthy behaviour from a pandas or polars frame, a path, or a list of them.

    `config` is the path of a train.yaml. Any of its keys can be given as a keyword, which wins.
    `events` is the maintenance log, as a path or a frame.
    """
    from threadpoolctl import threadpool_limits

    from kpcamon.history.events import read_events
    from kpcamon.history.reader import open_history
    from kpcamon.training.trainer import fit_model
    from kpcamon_agent.formats.model_writer import serialise

    chosen, sources = settings_from(config, settings), as_sources(history)
    progress("Reading the history")
    opened = open_history(sources, chosen)
    log = read_events(chosen.events if events is None else events, opened, chosen, chosen.asset)
    # The products here are small, so more threads only spin, and would tie the bits to the machine.
    with threadpool_limits(1, "blas"):
        return TrainedModel(serialise(fit_model(opened, chosen, name_of(sources), progress, events=log)))


def replay(
    model: TrainedModel | str | os.PathLike[str], history: Any, *, expected: bool = False, **layout: Any
) -> Any:
    """Score a history: the table of scores.csv, in pandas if the history was and else in polars.

    Keywords say how to read the history, such as `run="unit"`. `expected` adds what each sensor should read.
    """
    import polars as pl

    from kpcamon.evaluation.replay import open_for, tables

    core = (model if isinstance(model, TrainedModel) else load(model)).core
    sources, chosen = as_sources(history), settings_from(None, layout)
    opened = open_for(core, sources, chosen)
    scores = pl.concat(tables(core, opened, bool(chosen.run), expected), rechunk=True)
    return scores.to_pandas() if type(sources[0]).__module__.startswith("pandas") else scores


def rebaseline(
    model: TrainedModel | str | os.PathLike[str],
    history: Any,
    sensors: Sequence[str] | str | None = None,
    **layout: Any,
) -> TrainedModel:
    """A new model that takes a short, healthy stretch as normal. `sensors` names the only ones that may move.

    A stretch in which nothing could be scored shows nothing, so it gives a warning and the same model.
    """
    from kpcamon.evaluation.baseline import new_baseline
    from kpcamon_agent.fitting.rebaseline import TooFewSteps

    old, named = (
        model if isinstance(model, TrainedModel) else load(model),
        [sensors] if isinstance(sensors, str) else sensors,
    )
    try:
        return new_baseline(old, as_sources(history), named, settings_from(None, layout))
    except TooFewSteps as error:
        warnings.warn(str(error), stacklevel=2)
        return TrainedModel(old.content)


def as_sources(history: Any) -> list[Any]:
    return list(history) if isinstance(history, list | tuple) else [history]
