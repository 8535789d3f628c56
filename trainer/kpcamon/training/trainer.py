"""Training, from an open history to a model."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon.history.reader import History
from kpcamon.training.dataset import advice
from kpcamon.training.dataset.training_set import Material, prepare
from kpcamon.training.detector import Detector, fit_detector
from kpcamon.training.diagnosis.heads import Heads, fit_heads
from kpcamon.training.drift.allowances import fit_trend, smallest_shifts
from kpcamon.training.kpca.fit import approximation_error
from kpcamon.training.kpca.regions import is_constant
from kpcamon.training.kpca.width import diagnose, sample
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Sensitivity, SetAside, Summary
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.sensors import first_columns

WEEK = 7 * 86400


def fit_model(history: History, settings: Settings, name: str, progress: Callable[[str], None]) -> Model:
    """`name` stands for the history in messages."""
    material = prepare(history, settings, name, progress)
    detector = fit_detector(material, settings, progress)
    heads = fit_heads(material.usable, material.abnormal, material.survey.column_names, settings, progress)

    found, reference = material.survey, detector.healthy.reference
    sensors = tuple(
        replace(sensor, low=float(reference.low[column]), high=float(reference.high[column]))
        for sensor, column in zip(found.sensors, first_columns(found.sensors), strict=True)
    )
    return Model(
        sensors=sensors,
        grid=found.grid,
        patience=found.patience,
        off=material.off,
        reference=reference,
        window=detector.window,
        whitening=detector.kernel.fitted.whitening,
        projection=detector.kernel.fitted.projection,
        drift=detector.drift.drift,
        trend=fit_trend(detector.drift),
        limits=detector.limits,
        alarm=settings.alarm,
        predictor=heads.predictor,
        modes=heads.modes,
        summary=msgspec.to_builtins(_summary(history, settings, material, detector, heads)),
    )


def _summary(
    history: History, settings: Settings, material: Material, detector: Detector, heads: Heads
) -> Summary:
    found, times, names = material.survey, material.unclean.times, material.survey.column_names
    whitening, projection = detector.kernel.fitted
    rows = whitening(sample(detector.kernel.features, 2000, settings.seed))
    shifts = smallest_shifts(detector.drift) * detector.healthy.reference.spread
    constant = is_constant(material.steps.values)
    raised = np.diff(detector.in_alarm.astype(int), prepend=0) > 0
    return Summary(
        quality=replace(history.quality, dropped=[*history.quality.dropped, *found.dropped]),
        timed=history.timed,
        start=float(min(run.times[0] for run in history.runs)),
        end=float(max(run.times[-1] for run in history.runs)),
        steps=found.steps,
        learned_from=len(material.steps),
        off=material.counts.off,
        excluded=material.counts.excluded,
        stale=material.counts.stale,
        spikes=int(material.cleaning.spikes.sum()),
        set_aside=[
            SetAside(float(times[span][0]), float(times[span][-1]), span.stop - span.start, names[column])
            for span, column, _ in material.cleaning.episodes
        ],
        trials=detector.trials,
        label=settings.label,
        judged_by_labels=bool((material.usable.labels != "").any()),
        smoothing_trials=detector.smoothing_trials,
        approximation_error=approximation_error(projection, rows),
        budget=settings.false_alarm_budget,
        held_out_share=float(detector.in_alarm.mean()),
        alarms_per_week=float(raised.mean() * WEEK / found.grid.period / detector.window.hop),
        sensitivities=[
            Sensitivity(names[i], float(shifts[i]), bool(detector.healthy.slow[i]), bool(constant[i]))
            for i in np.flatnonzero(material.watched)
        ],
        training_scores=detector.kernel.training_scores.round(6).tolist(),
        held_out_scores=detector.kernel.held_out_scores.round(6).tolist(),
        notes=[
            *material.notes,
            *advice.notes(
                material.unclean, material.steps, found, settings, diagnose(projection.kernel, rows)
            ),
        ],
        prediction=heads.prediction_summary,
        modes=heads.mode_summary,
    )
