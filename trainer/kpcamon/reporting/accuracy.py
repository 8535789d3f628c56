"""The figure of predicted against true values."""

import numpy as np

from kpcamon.reporting.figure import BLUE, INK, ORANGE, Figure, axis, dots, numbers, plain, view
from kpcamon.reporting.findings import Findings
from kpcamon.training.diagnosis.summaries import PredictionSummary


def predicted_against_true(summary: PredictionSummary, found: Findings | None) -> Figure:
    chosen = next(each for each in summary.candidates if each.regressor == summary.regressor)
    clouds = [("Held out in training", BLUE, np.column_stack([summary.true, summary.predicted]))]
    caption = (
        f"The nearer the dots lie to the line, the better the estimate of {summary.target}. On data held "
        f"out in training it was typically off by {chosen.rmse:.3g} (RMSE; R² {chosen.r2:.2f}), against "
        f"{chosen.raw_rmse:.3g} from the raw sensors."
    )
    if found and found.predicts_target and found.errors[0]:
        sample, (steps, squares, covered) = found.sample.table(), found.errors
        clouds.append(
            ("This history", ORANGE, np.column_stack([sample["target"], sample["prediction"][:, 0]]))
        )
        caption += (
            f" In this history it was off by {np.sqrt(squares / steps):.3g}, and the 90% interval held the "
            f"truth {covered / steps:.0%} of the time."
        )
    every = np.concatenate([points for *_, points in clouds])
    ends = numbers([np.nanmin(every), np.nanmax(every)], 6)
    line = {
        "x": ends,
        "y": ends,
        "mode": "lines",
        "name": "Exact",
        "line": {"color": INK, "width": 1, "dash": "dash"},
    }
    name = plain(summary.target)
    data = [*(dots(which, colour, points, 4, 0.45) for which, colour, points in reversed(clouds)), line]
    views = {"": view(data, xaxis=axis(f"True {name}"), yaxis=axis(f"Predicted {name}"))}
    return Figure("accuracy", "Predicted against true", caption, views, height=440)
