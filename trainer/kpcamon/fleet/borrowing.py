"""A model for a machine with too little history: its sisters' behaviour, at its own baseline."""

import numpy as np
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from kpcamon.evaluation.replay import open_for
from kpcamon.fleet.jobs import Lender
from kpcamon.history.events import IGNORE, NORMAL, Event, read_events
from kpcamon.history.export import Export
from kpcamon.history.reader import History, open_history
from kpcamon.text.wording import listed
from kpcamon.training.dataset.gather import time_range
from kpcamon.training.settings import Settings
from kpcamon.training.trained import TrainedModel
from kpcamon.training.trainer import fit_model
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.lineage import total_moved
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.errors import InputError
from kpcamon_agent.fitting.rebaseline import TooFewSteps, rebaseline
from kpcamon_agent.formats.model_writer import serialise

_MOST_IN_ALARM = 0.1  # of its own history, at its own baseline
_MOST_WIDENED = 3.0  # times the sisters' limits
_USUAL_SPREADS = 4.0  # standard deviations of the sisters' own offsets


def borrow(own: Export, lenders: list[Lender], settings: Settings) -> TrainedModel:
    """Raises InputError if the machine has the sisters' sensors but does not behave as they do."""
    with threadpool_limits(1, "blas"):
        model = _pooled(lenders, settings).core
        times, values = _healthy_steps(model, own, settings)
        roles = zip(model.columns, model.detector.behaviour.watched, strict=True)
        watched = [sensor for (sensor, _), is_watched in roles if is_watched]
        try:
            model = rebaseline(model, times, values, watched)
            _require_fit(model, times, values)
            baseline = "with a baseline of its own"
        except TooFewSteps:
            baseline = "with no baseline of its own: `kpcamon-agent accept` it once it has run"
    sisters = listed([str(lender.part) for lender in lenders], 3)
    notes = [f"Borrows from {sisters}, {baseline}. Train it again once it has more history."]
    if unlike := _unlike_sisters(model):
        notes.append(
            f"It reads far from its sisters, which was taken as healthy: {listed(unlike, 3)}. "
            "Check that this is no fault."
        )
    summary = {"own_steps": len(times), "notes": notes + model.summary["notes"]}
    return TrainedModel(serialise(model.with_summary(summary)))


def _pooled(lenders: list[Lender], settings: Settings) -> TrainedModel:
    """Under the borrower's settings, but for what each sister's own settings and log say of its health."""
    history = open_history([lender.part for lender in lenders], settings)
    events = []
    for lender in lenders:
        runs = tuple(number for number, run in enumerate(history.runs) if run.name == str(lender.part))
        said = _events(history, replace(lender.settings, events=lender.log.path if lender.log else None))
        events += [event._replace(runs=runs) for event in said]
    model = fit_model(
        history, replace(settings, exclude=[]), "its sisters", lambda _: None, events=sorted(events)
    )
    return TrainedModel(serialise(model))


def _events(history: History, settings: Settings) -> list[Event]:
    excluded = [time_range(text, settings.timezone) for text in settings.exclude]
    logged = read_events(settings.events, history, settings, settings.asset)
    return logged + [Event(start, IGNORE, end, ()) for start, end in excluded]


def _healthy_steps(model: Model, own: Export, settings: Settings) -> tuple[Floats, Floats]:
    """Those since its last logged failure, overhaul or change, that are not to be ignored."""
    if own.span is None:
        return np.empty(0), np.empty((0, len(model.columns)))
    history = open_for(model, [own], settings)
    chunks = list(history.steps(model.grid, 65_536))
    times = np.concatenate([chunk.times for chunk in chunks])
    values = np.concatenate([chunk.values for chunk in chunks])
    healthy = np.ones(len(times), dtype=bool)
    for event in _events(history, settings):
        if event.kind == IGNORE:
            healthy &= (times < event.time) | (times >= event.end)
        elif event.kind != NORMAL:
            healthy &= times >= event.end
    return times[healthy], values[healthy]


def _unlike_sisters(model: Model) -> list[str]:
    """The offsets of its baseline that the differences among the sisters do not account for."""
    columns = model.column_names
    spreads = dict(zip(columns, model.summary["sisters"], strict=False))
    smallest = dict(zip(columns, model.detector.smallest_shifts, strict=True))
    return [
        f"{column} {offset:+.3g}"
        for column, offset in total_moved(model.changes).items()
        if abs(offset) > smallest[column] + _USUAL_SPREADS * spreads.get(column, 0.0)
    ]


def _require_fit(model: Model, times: Floats, values: Floats) -> None:
    monitor = Monitor(model)
    scores = monitor.advance(np.array([monitor.open()]), times[:, None], values[:, None])
    in_alarm = scores.alarm[scores.state == SCORING].mean()
    widened = model.changes[-1].widened
    if in_alarm > _MOST_IN_ALARM or max(widened.values(), default=1.0) > _MOST_WIDENED:
        raise InputError("it does not behave as they do")
