"""What --target and --label add to training: which steps are healthy, a predictor and fault modes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from kpcamon.training.dataset.gather import Steps
from kpcamon.training.diagnosis.clusters import cluster_modes
from kpcamon.training.diagnosis.countdown import healthy_rows, unit_seconds
from kpcamon.training.diagnosis.modes import fit_modes
from kpcamon.training.diagnosis.predictor import fit_predictor
from kpcamon.training.diagnosis.summaries import ModeSummary, PredictionSummary
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.diagnosis.modes import Modes
from kpcamon_agent.core.diagnosis.prediction import Predictor
from kpcamon_agent.errors import InputError


@dataclass
class Heads:
    predictor: Predictor | None = None
    prediction_summary: PredictionSummary | None = None
    modes: Modes | None = None
    mode_summary: ModeSummary | None = None


def healthy_steps(steps: Steps, settings: Settings) -> Bools:
    """The steps that limits may be learned from."""
    healthy: Bools = steps.labels == ""
    if settings.target:
        healthy &= np.concatenate(healthy_rows(steps.by_run(steps.target)))
    return healthy


def fit_heads(
    steps: Steps, abnormal: Bools, columns: list[str], settings: Settings, progress: Callable[[str], None]
) -> Heads:
    heads = Heads()
    runs = steps.by_run(steps.values)
    seed = settings.seed
    if settings.target:
        progress(f"Learning to predict {settings.target}")
        heads.predictor, heads.prediction_summary = fit_predictor(
            settings.target, runs, steps.by_run(steps.target), regressor=settings.regressor, seed=seed
        )
        if heads.prediction_summary.countdown:
            pace = unit_seconds(steps.times, steps.target)
            heads.prediction_summary = replace(heads.prediction_summary, unit_seconds=pace)
    if settings.label or (steps.labels != "").any():
        progress("Learning the fault modes")
        heads.modes, heads.mode_summary = fit_modes(runs, steps.by_run(steps.labels), columns=columns)
    elif clusters := cluster_modes(runs, steps.by_run(abnormal), columns=columns, seed=seed):
        heads.modes, heads.mode_summary = clusters
    if heads.modes and settings.mode_names:
        try:
            heads.modes = heads.modes.renamed(settings.mode_names)
        except ValueError as error:
            raise InputError(f"mode_names: {error}") from None
    if heads.mode_summary:
        named = [replace(m, name=settings.mode_names.get(m.name, m.name)) for m in heads.mode_summary.modes]
        heads.mode_summary = replace(heads.mode_summary, modes=named)
    return heads
