"""Training, from an open history to a model."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from kpcamon.history.events import Event
from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.training_set import TrainingSet, prepare
from kpcamon.training.detector import constants_for, train_detector
from kpcamon.training.diagnosis.heads import Heads, fit_heads
from kpcamon.training.forward_test import ForwardTest
from kpcamon.training.phases import fit_phases
from kpcamon.training.settings import Settings
from kpcamon.training.summary import SetAside, Summary, accepted_changes, first_baseline
from kpcamon.training.tuning import with_shifts_and_limits
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.stops import find_run_indicators

# Paths would make the model's bytes depend on where it was trained. Shifts and limits are left out
# because the model has fields of its own for them.
_NOT_STORED = "previous", "events", "event_columns", "event_kinds", "events_optional", "shifts", "limits"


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
    constants = constants_for(settings, constants or Constants())
    data = prepare(history, [*events], settings, constants, name, progress, previous)
    known_starts = previous.detector.starts if previous else None
    detector, tested = train_detector(data, settings, constants, progress, known_starts)
    heads = fit_heads(data.usable, data.abnormal, data.survey.column_names, settings, progress)

    found = data.survey
    behaviour = detector.behaviour
    sensors = tuple(
        replace(sensor, low=float(behaviour.low[column]), high=float(behaviour.high[column]))
        for sensor, column in zip(found.sensors, first_columns(found.sensors), strict=True)
    )
    indicators = phases = None
    if data.visits:
        phases = fit_phases(data.visits, behaviour.watched, found.grid.period, constants.margin)
    if data.off:
        indicators = find_run_indicators(
            data.off, data.steps.values, data.stopped, behaviour.watched, constants.margin
        )
    model = Model(
        sensors=sensors,
        grid=replace(found.grid, angles=behaviour.angles),
        longest_gap=found.longest_gap,
        off=data.off,
        run_indicators=indicators,
        detector=detector,
        alarm=settings.alarm,
        predictor=heads.predictor,
        modes=heads.modes,
        phases=phases,
    )
    summary = _summary(history, settings, data, tested, heads)
    if previous:
        summary = replace(
            summary,
            previous=previous.id,
            accepted=accepted_changes(previous),
            first_baseline=min(summary.start, first_baseline(previous)),
        )
    model = model.with_summary(msgspec.to_builtins(summary))
    return with_shifts_and_limits(model, settings.shifts, settings.limits)


def _summary(
    history: History, settings: Settings, data: TrainingSet, tested: ForwardTest, heads: Heads
) -> Summary:
    found = data.survey
    times = data.unclean.times
    names = data.survey.column_names
    start = float(min(run.times[0] for run in history.runs))
    excursions = [
        SetAside(float(times[span][0]), float(times[span][-1]), span.stop - span.start, names[column])
        for span, column in data.cleaning.excursions
    ]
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
        set_aside=excursions + data.lives.set_aside,
        overhauls=data.lives.overhauls,
        lasting_steps=data.lives.lasting_steps,
        possible_steps=data.lives.possible_steps,
        drifts=data.lives.drifts,
        machines=len(data.lives.machines),
        sisters=data.lives.sisters.tolist(),
        label=settings.label,
        settings={name: value for name, value in settings.changed().items() if name not in _NOT_STORED},
        budget=settings.false_alarm_budget,
        held_out_share=tested.share_in_alarm,
        alarms_a_month=tested.alarms_a_month,
        tested_days=tested.days,
        slow_noise=dict(zip(names, tested.slow_noise, strict=True)),
        sensitivities=[],  # they follow from the shifts, which are set last
        notes=advice.notes(data.steps, found, data.roles, data.stops, settings, history.timed),
        prediction=heads.prediction_summary,
        modes=heads.mode_summary,
    )
