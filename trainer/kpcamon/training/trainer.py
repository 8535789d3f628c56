"""Training, from an open history to a model."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.training_set import TrainingSet, prepare
from kpcamon.training.detector import fit_detector
from kpcamon.training.diagnosis.heads import Heads, fit_heads
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Sensitivity, SetAside, Summary
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.fitting.detector import Calibrated
from kpcamon_agent.fitting.findings import false_alarm_range, sensitivities
from kpcamon_agent.fitting.limits import fit_trend
from kpcamon_agent.fitting.stops import find_witnesses


def fit_model(
    history: History,
    settings: Settings,
    name: str,
    progress: Callable[[str], None],
    constants: Constants | None = None,
) -> Model:
    """Prepare, fit, calibrate, describe. `name` stands for the history in messages."""
    constants = constants or Constants()
    constants = replace(constants, slow_weight=settings.smoothing or constants.slow_weight)
    data = prepare(history, settings, constants, name, progress)
    calibrated = fit_detector(data, settings, constants, progress)
    heads = fit_heads(data.usable, data.abnormal, data.survey.column_names, settings, progress)

    found, behaviour = data.survey, calibrated.detector.behaviour
    sensors = tuple(
        replace(sensor, low=float(behaviour.low[column]), high=float(behaviour.high[column]))
        for sensor, column in zip(found.sensors, first_columns(found.sensors), strict=True)
    )
    witnesses = None
    if data.off:
        witnesses = find_witnesses(
            data.off, data.steps.values, data.stopped, behaviour.watched, constants.margin
        )
    return Model(
        sensors=sensors,
        grid=found.grid,
        patience=found.patience,
        off=data.off,
        witnesses=witnesses,
        detector=calibrated.detector,
        trend=fit_trend(calibrated.drift),
        alarm=settings.alarm,
        predictor=heads.predictor,
        modes=heads.modes,
        summary=msgspec.to_builtins(_summary(history, settings, data, calibrated, heads)),
    )


def _summary(
    history: History, settings: Settings, data: TrainingSet, calibrated: Calibrated, heads: Heads
) -> Summary:
    found, times, names = data.survey, data.unclean.times, data.survey.column_names
    state = {name: start[None] for name, start in settings.alarm.start(levels=1).items()}
    drift = calibrated.drift[:, None, None]
    share = float(settings.alarm.advance(state, drift, np.ones(drift.shape[:2], dtype=bool)).mean())
    return Summary(
        quality=replace(history.quality, dropped=[*history.quality.dropped, *found.dropped]),
        timed=history.timed,
        start=float(min(run.times[0] for run in history.runs)),
        end=float(max(run.times[-1] for run in history.runs)),
        steps=found.steps,
        learned_from=len(data.steps),
        off=data.counts.off,
        excluded=data.counts.excluded,
        stale=data.counts.stale,
        spikes=int(data.cleaning.spikes.sum()),
        set_aside=[
            SetAside(float(times[span][0]), float(times[span][-1]), span.stop - span.start, names[column])
            for span, column in data.cleaning.accidents
        ],
        label=settings.label,
        budget=settings.false_alarm_budget,
        held_out_share=share,
        false_alarms=false_alarm_range(calibrated.detector, share),
        sensitivities=msgspec.convert(sensitivities(calibrated.detector, names), list[Sensitivity]),
        notes=[*data.notes, *advice.notes(data.steps, found, data.starts.stopped, settings)],
        prediction=heads.prediction_summary,
        modes=heads.mode_summary,
    )
