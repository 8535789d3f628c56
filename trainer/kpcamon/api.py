"""What the commands do, for Python: on data frames as well as files."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from kpcamon.text.wording import name_of
from kpcamon.training.settings import Config, settings_from, stated
from kpcamon.training.trained import TrainedModel, load
from kpcamon_agent.errors import InputError

ModelOrPath = TrainedModel | str | os.PathLike[str]


def train(
    history: Any = None,
    config: Config = None,
    *,
    previous: ModelOrPath | None = None,
    events: Any = None,
    progress: Callable[[str], None] = lambda _: None,
    **settings: Any,
) -> TrainedModel:
    """Learn a machine's healthy behaviour from its history.

    Parameters
    ----------
    history : pandas or polars DataFrame, path, or a list of them
        The machine's readings. Leave it out to change only the `shifts` or `limits` of `previous`.
    config : path, optional
        A train.yaml.
    previous : TrainedModel or path, optional
        The machine's last model. Its sensors, settings, roles, limits and accepted changes are kept.
    events : DataFrame or path, optional
        The maintenance log.
    progress : callable, optional
        Is given a line of text as each stage begins.
    **settings
        Any key of train.yaml, such as ``off_when="speed < 100"``, ``shifts={"vib": 0.3}`` or
        ``limits=["vib < 4.5"]``. A keyword wins over `config`, and both win over `previous`.

    Returns
    -------
    TrainedModel
        Print it for the summary, and write it with its `save` method.

    Raises
    ------
    InputError
        If a file or a setting is at fault. The message names the place and the remedy.
    """
    given = stated(config, settings)
    configured = given.pop("previous", None)
    before = previous or configured
    if history is not None:
        return _fitted(as_sources(history), given, _loaded(before) if before else None, events, progress)
    only_shifts_and_limits = bool(given) and given.keys() <= {"shifts", "limits"} and events is None
    if not before or not only_shifts_and_limits:
        raise InputError(
            "no history was given: name at least one file. Without one, only --shift and --limit "
            "can be changed, on the model that --from names"
        )
    return _tuned(_loaded(before), given)


def _fitted(
    sources: list[Any],
    given: dict[str, Any],
    previous: TrainedModel | None,
    events: Any,
    progress: Callable[[str], None],
) -> TrainedModel:
    from threadpoolctl import threadpool_limits

    from kpcamon.history.events import read_events
    from kpcamon.history.reader import open_history
    from kpcamon.training.previous import carried_over, open_again, with_log
    from kpcamon.training.trainer import fit_model
    from kpcamon_agent.formats.model_writer import serialise

    progress("Reading the history")
    before = previous.core if previous else None
    if before:
        history, settings, log = open_again(before, sources, given, events)
    else:
        settings = settings_from(None, given)
        history = open_history(sources, settings)
        log = read_events(settings.events if events is None else events, history, settings, settings.asset)
    # The matrices are small, so more threads gain nothing. Their number would also change the rounding.
    with threadpool_limits(1, "blas"):
        model = fit_model(history, settings, name_of(sources), progress, events=log, previous=before)
    if before:
        model = carried_over(before, model)
    return TrainedModel(serialise(with_log(model, log)))


def _tuned(model: TrainedModel, given: dict[str, Any]) -> TrainedModel:
    from kpcamon.training.previous import kept_settings
    from kpcamon.training.tuning import with_shifts_and_limits
    from kpcamon_agent.formats.model_writer import serialise

    settings = settings_from(None, given, kept_settings(model.core))
    return TrainedModel(serialise(with_shifts_and_limits(model.core, settings.shifts, settings.limits)))


def replay(model: ModelOrPath, history: Any, *, expected: bool = False, **layout: Any) -> Any:
    """Score a history as the agent would have scored it live.

    Parameters
    ----------
    model : TrainedModel or path
        The model that scores.
    history : pandas or polars DataFrame, path, or a list of them
        Columns are matched to the model's sensors by name. Each file starts afresh.
    expected : bool, default False
        Add a column ``expected:NAME`` for each sensor, with what the others say that it should read.
    **layout
        How to read the history, such as ``run="unit"`` or ``timezone="Europe/Berlin"``.

    Returns
    -------
    DataFrame
        A row for each step, with the columns of scores.csv. It is a pandas frame if the history was,
        and otherwise a polars frame.
    """
    import polars as pl

    from kpcamon.evaluation.replay import open_for, tables

    core = _loaded(model).core
    sources = as_sources(history)
    chosen = settings_from(None, layout)
    opened = open_for(core, sources, chosen)
    scores = pl.concat(tables(core, opened, bool(chosen.run), expected), rechunk=True)
    return scores.to_pandas() if type(sources[0]).__module__.startswith("pandas") else scores


def rebaseline(
    model: ModelOrPath,
    history: Any,
    sensors: Sequence[str] | str | None = None,
    **layout: Any,
) -> TrainedModel:
    """Take a short, healthy stretch as the new normal, as after a recalibration or a repair.

    Parameters
    ----------
    model : TrainedModel or path
        The model to start from. It is left as it is.
    history : pandas or polars DataFrame, path, or a list of them
        Twenty rows or more, all of them healthy.
    sensors : str or list of str, optional
        The only sensors that may move. By default any may.
    **layout
        How to read the history, as for `replay`.

    Returns
    -------
    TrainedModel
        A new model. If no step of the stretch could be scored, a warning is given and the model is the same.
    """
    from kpcamon.evaluation.baseline import new_baseline
    from kpcamon_agent.fitting.rebaseline import TooFewSteps

    old = _loaded(model)
    named = [sensors] if isinstance(sensors, str) else sensors
    try:
        return new_baseline(old, as_sources(history), named, settings_from(None, layout))
    except TooFewSteps as error:
        warnings.warn(str(error), stacklevel=2)
        return TrainedModel(old.content)


def _loaded(model: ModelOrPath) -> TrainedModel:
    return model if isinstance(model, TrainedModel) else load(model)


def as_sources(history: Any) -> list[Any]:
    return list(history) if isinstance(history, list | tuple) else [history]
