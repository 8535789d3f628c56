"""A history → a new baseline for a model, through the code that the gateway uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kpcamon.evaluation.replay import open_for
from kpcamon.history.layout import Layout
from kpcamon.history.quality import SCORES_SKIPPED
from kpcamon.text.wording import name_of
from kpcamon.training.trained import TrainedModel
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.rebaseline import MOST_STEPS, rebaseline
from kpcamon_agent.fitting.settled import settled_from
from kpcamon_agent.formats.model_writer import serialise


def new_baseline(
    model: TrainedModel, sources: Sequence[Any], sensors: Sequence[str] | None, layout: Layout
) -> TrainedModel:
    times, values = np.empty(0), np.empty((0, len(model.core.columns)))
    history = open_for(model.core, sources, layout)
    for chunk in history.steps(model.core.grid, MOST_STEPS):
        times, values = (
            np.concatenate(pair)[-MOST_STEPS:] for pair in ((times, chunk.times), (values, chunk.values))
        )
    if SCORES_SKIPPED in history.quality.notes:  # a case begins before its fault
        first = settled_from(model.core, values)
        times, values = times[first:], values[first:]
    try:
        return TrainedModel(serialise(rebaseline(model.core, times, values, sensors)))
    except InputError as error:
        raise type(error)(f"{name_of(sources)}: {error}") from None
