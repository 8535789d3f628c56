"""Training, from an open history to a model."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon.history.events import Event
from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.training_set import TrainingSet, prepare
from kpcamon.training.detector import fit_detector
from kpcamon.training.diagnosis.heads import Heads, fit_heads
from kpcamon.training.phases import fit_phases
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Sensitivity, SetAside, Summary, accepted_changes, first_baseline
from kpcamon.training.tuning import with_shifts_and_limits
from kpcamon_agent.core.arrays import Floats, one_stream
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.fitting.detector import Calibrated
from kpcamon_agent.fitting.findings import false_alarm_range, sensitivities
from kpcamon_agent.fitting.stops import find_witnesses

# Paths would make the model's bytes depend on where it was trained. Shifts and limits are fields of it.
_NOT_STORED = "previous", "events", "shifts", "limits"


def fit_model(
    history: History,
    settings: Settings,
    name: str,
    progress: Callable[[str], None],
    constants: Constants | None = None,
    events: Sequence[Event] = (),
    previous: Model | None = None,
) -> Model:
    """Prepare, fit, calibrate, describe. `name` stands for the history in messages."""
    constants = constants or Constants()
    constants = replace(constants, slow_weight=settings.smoothing or constants.slow_weight)
    data = prepare(history, [*events], settings, constants, name, progress, previous)
    calibrated = fit_detector(data, settings, constants, progress)
    heads = fit_heads(data.usable, data.abnormal, data.survey.column_names, settings, progress)

    found, behaviour = data.survey, calibrated.detector.behaviour
    sensors = tuple(
        replace(sensor, low=float(behaviour.low[column]), high=float(behaviour.high[column]))
        for sensor, column in zip(found.sensors, first_columns(found.sensors), strict=True)
    )
    witnesses = phases = None
    if data.visits:
        phases = fit_phases(data.visits, behaviour.watched, found.grid.period, constants.margin)
    if data.off:
        witnesses = find_witnesses(
            data.off, data.steps.values, data.stopped, behaviour.watched, constants.margin
        )
    model = Model(
        sensors=sensors,
        grid=replace(found.grid, angles=behaviour.angles),
        patience=found.patience,
        off=data.off,
        witnesses=witnesses,
        detector=calibrated.detector,
        trend=calibrated.trend,
        alarm=settings.alarm,
        predictor=heads.predictor,
        modes=heads.modes,
        phases=phases,
        unit_widening=_unit_widening(calibrated.detector, data.units),
    )
    summary = _summary(model, history, settings, data, calibrated, heads)
    if previous:
        summary = replace(
            summary,
            previous=previous.id,
            accepted=accepted_changes(previous),
            first_baseline=min(summary.start, first_baseline(previous)),
        )
    model = replace(model, summary=msgspec.to_builtins(summary))
    return with_shifts_and_limits(model, settings.shifts, settings.limits)


def _unit_widening(detector: Detector, units: list[Floats]) -> Floats | None:
    """Room for a unit that is as far out as any of these, and as far again."""
    if not units:
        return None
    behaviour = detector.behaviour
    compared = (behaviour.compare(behaviour.scaled(rows).clip(*behaviour.bounds)) for rows in units)
    furthest = np.abs([np.median(each.residuals, axis=0) for each in compared]).max(axis=0)
    widening: Floats = 1 + detector.constants.margin * furthest / detector.charts.tighter_limits
    return widening


def _summary(
    model: Model,
    history: History,
    settings: Settings,
    data: TrainingSet,
    calibrated: Calibrated,
    heads: Heads,
) -> Summary:
    found, times, names = data.survey, data.unclean.times, data.survey.column_names
    state = one_stream(settings.alarm.start(levels=1))
    drift = calibrated.drift[:, None, None]
    alarm = settings.alarm.advance(state, drift, np.ones(drift.shape[:2], dtype=bool)).ravel()
    share = float(alarm.mean())
    tested_days = len(alarm) * found.grid.period / 86400
    start = float(min(run.times[0] for run in history.runs))
    return Summary(
        quality=replace(history.quality, dropped=[*history.quality.dropped, *found.dropped]),
        timed=history.timed,
        start=start,
        end=float(max(run.times[-1] for run in history.runs)),
        steps=found.steps,
        learned_from=len(data.steps),
        off=data.counts.off,
        excluded=data.counts.excluded,
        stale=data.counts.stale,
        spikes=int(data.cleaning.spikes.sum()),
        set_aside=[
            SetAside(float(times[span][0]), float(times[span][-1]), span.stop - span.start, names[column])
            for span, column in data.cleaning.excursions
        ]
        + data.lives.set_aside,
        overhauls=data.lives.overhauls,
        lasting_steps=data.lives.lasting_steps,
        drifts=data.lives.drifts,
        machines=len(data.lives.machines),
        sisters=data.lives.sisters.tolist(),
        label=settings.label,
        settings={name: value for name, value in settings.changed().items() if name not in _NOT_STORED},
        budget=settings.false_alarm_budget,
        held_out_share=share,
        alarms_a_month=30 * int((np.diff(alarm * 1, prepend=0) > 0).sum()) / tested_days,
        tested_days=tested_days,
        false_alarms=false_alarm_range(share),
        sensitivities=msgspec.convert(sensitivities(calibrated.detector, names), list[Sensitivity]),
        notes=[*data.notes, *advice.notes(data.steps, found, data.roles, data.starts.stopped, settings)],
        prediction=heads.prediction_summary,
        modes=heads.mode_summary,
    )
