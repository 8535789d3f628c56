"""Training, from an open history to a model."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec.structs import replace

from kpcamon.history.reader import History
from kpcamon.kpca.fit import approximation_error
from kpcamon.kpca.width import diagnose, sample
from kpcamon.training import advice
from kpcamon.training.allowances import choose_smoothing, fit_trend, smallest_shifts
from kpcamon.training.cleaning import Cleaning, clean
from kpcamon.training.folds import time_folds
from kpcamon.training.gather import gather, off_condition
from kpcamon.training.heads import fit_heads, healthy_steps
from kpcamon.training.healthy import fit_reference
from kpcamon.training.limits import alarms, joint_limits
from kpcamon.training.regions import Recipe, completed, is_constant
from kpcamon.training.search import Search
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Sensitivity, SetAside, Summary
from kpcamon.training.survey import survey
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.windows import Window

WEEK = 7 * 86400


def fit_model(history: History, settings: Settings, name: str, progress: Callable[[str], None]) -> Model:
    """`name` stands for the history in messages."""
    progress("Surveying the history")
    found = survey(history, settings)
    advice.require_sensors(name, found)
    off = off_condition(found, settings)
    usable, counts = gather(history, found, off, settings)
    advice.require_steps(name, len(usable), counts, found.grid.period)
    usable.values = completed(usable, Recipe(settings.seed))
    columns = [(sensor.name, column) for sensor in found.sensors for column in sensor.columns]
    watched = np.array([sensor not in found.counters for sensor, _ in columns])

    progress("Setting aside spikes, stops and faults")
    known_healthy, notes = healthy_steps(usable, settings)
    unclean = usable.where(known_healthy)
    advice.require_steps(name, len(unclean), counts, found.grid.period)
    cleaning = Cleaning(np.zeros(len(unclean), dtype=bool), [])
    if settings.clean:
        cleaning = clean(unclean.values * watched, settings.seed)
    steps = unclean.where(cleaning.kept)
    advice.require_movement(name, steps, watched)

    progress("Learning the healthy reference")
    least_window = settings.window or Window(1 + (settings.lags or 0))
    advice.require_windows(name, steps, least_window)
    folds = time_folds(len(steps), least_gap=max(3, least_window.length))
    healthy = fit_reference(steps.values, folds, watched, settings)
    faulty = usable.where(usable.labels != "")
    search = Search(steps, healthy.offsets, healthy.spread, watched, folds, settings, faulty)
    candidate, trials = search.run(progress)

    progress("Setting the limits from held-out steps")
    final = search.finish(candidate)
    window, budget = candidate.window, settings.false_alarm_budget
    drift, smoothing_trials = choose_smoothing(steps, healthy.deviations, settings.smoothing, budget)
    held_out = np.column_stack([final.held_out, drift.held_out])
    held_out = held_out[~np.isnan(held_out[:, 0])][:: window.hop]
    limits = tuple(joint_limits(held_out, drift.limit, settings.alarm, window, budget).tolist())
    drift = drift._replace(limit=limits[2])
    in_alarm = alarms(held_out / limits, settings.alarm, window)

    abnormal = np.zeros(len(usable), dtype=bool)
    abnormal[known_healthy] = cleaning.lasting
    heads = fit_heads(usable, abnormal, [column for _, column in columns], settings, progress)

    rows = final.fitted.whitening(sample(final.features, 2000, settings.seed))
    notes += advice.notes(unclean, steps, found, settings, diagnose(final.fitted.projection.kernel, rows))
    shifts = smallest_shifts(drift) * healthy.reference.spread
    constant = is_constant(steps.values)
    summary = Summary(
        quality=replace(history.quality, dropped=[*history.quality.dropped, *found.dropped]),
        timed=history.timed,
        start=float(min(run.times[0] for run in history.runs)),
        end=float(max(run.times[-1] for run in history.runs)),
        steps=found.steps,
        learned_from=len(steps),
        off=counts.off,
        excluded=counts.excluded,
        stale=counts.stale,
        spikes=int(cleaning.spikes.sum()),
        set_aside=[
            SetAside(*unclean.times[span][[0, -1]].tolist(), span.stop - span.start, columns[column][0])
            for span, column, _ in cleaning.episodes
        ],
        trials=trials,
        label=settings.label,
        judged_by_labels=bool(len(faulty)),
        smoothing_trials=smoothing_trials,
        approximation_error=approximation_error(final.fitted.projection, rows),
        budget=budget,
        held_out_share=float(in_alarm.mean()),
        alarms_per_week=float(
            (np.diff(in_alarm * 1, prepend=0) > 0).mean() * WEEK / found.grid.period / window.hop
        ),
        sensitivities=[
            Sensitivity(columns[i][1], float(shifts[i]), bool(healthy.slow[i]), bool(constant[i]))
            for i in np.flatnonzero(watched)
        ],
        training_scores=final.training_scores.round(6).tolist(),
        held_out_scores=final.held_out_scores.round(6).tolist(),
        notes=notes,
        prediction=heads.prediction_summary,
        modes=heads.mode_summary,
    )
    firsts = np.cumsum([0, *(len(sensor.columns) for sensor in found.sensors)])
    lows, highs = healthy.reference.low.tolist(), healthy.reference.high.tolist()
    return Model(
        sensors=tuple(
            replace(s, low=lows[i], high=highs[i]) for s, i in zip(found.sensors, firsts, strict=False)
        ),
        grid=found.grid,
        patience=found.patience,
        off=off,
        reference=healthy.reference,
        window=window,
        whitening=final.fitted.whitening,
        projection=final.fitted.projection,
        drift=drift.drift,
        trend=fit_trend(drift),
        limits=limits,
        alarm=settings.alarm,
        predictor=heads.predictor,
        modes=heads.modes,
        summary=msgspec.to_builtins(summary),
    )
