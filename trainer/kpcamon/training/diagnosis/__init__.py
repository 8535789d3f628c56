"""From "something is wrong" to what it is and how long is left: predictors and fault modes."""

from kpcamon.training.diagnosis.clusters import cluster_modes
from kpcamon.training.diagnosis.countdown import healthy_rows
from kpcamon.training.diagnosis.modes import fit_modes
from kpcamon.training.diagnosis.predictor import fit_predictor
from kpcamon.training.diagnosis.summaries import ModeSummary, PredictionSummary, mode_lines, prediction_lines

__all__ = [
    "ModeSummary",
    "PredictionSummary",
    "cluster_modes",
    "fit_modes",
    "fit_predictor",
    "healthy_rows",
    "mode_lines",
    "prediction_lines",
]
