"""The heat map of every sensor's residual over time."""

import numpy as np

from kpcamon.evaluation.episodes import ALARM, WARNING
from kpcamon.reporting.figure import BLUE, ORANGE, PALE, RED, Figure, named_axis, numbers, view
from kpcamon.reporting.findings import Findings
from kpcamon_agent.core.arrays import Bools, Floats, Ints

ROWS = 55  # in one view
_STIRRING = 0.5  # of the limit: paler than this is noise


def heat_map(found: Findings) -> Figure:
    means, size = found.residuals.rows, found.residuals.size
    # A large fault shifts what is expected of many sensors, which would bury the next one at fault.
    levels = sorted((e for e in found.episodes if e.kind in (ALARM, WARNING)), key=lambda e: e.standing)
    rank = {turn.column: -1 - episode.standing for episode in levels for turn in episode.turns}
    order = sorted(first_to_move(means, found.residuals.marked).tolist(), key=lambda each: rank.get(each, 0))
    views = {}
    # Pale up to where noise reaches, so that the eye finds the moves.
    stops = [(0, BLUE), (0.25, "#6ea3d4"), (0.42, PALE), (0.58, PALE), (0.75, ORANGE), (1, RED)]
    bar = {"tickvals": [-1, 0, 1], "ticktext": ["low limit", "as expected", "high limit"], "outlinewidth": 0}
    bar |= {"orientation": "h", "thickness": 8, "lenmode": "pixels", "len": 290, "x": 1, "xanchor": "right"}
    bar |= {"yref": "container", "y": 1, "yanchor": "top", "ypad": 0, "xpad": 0, "tickangle": 0}
    for first in range(0, len(order), ROWS):
        columns = order[first : first + ROWS]
        names = [found.model.columns[column][1] for column in columns]
        trace = {
            "type": "heatmap",
            "x0": size / 2,
            "dx": size,
            "z": [numbers(row.round(1)) for row in means.T[columns]],
            "columns": columns,
            "hovertemplate": "%{text}<br>%{z} × the limit<extra></extra>",
            "hoverongaps": False,
            "zmin": -2,
            "zmax": 2,
            "colorscale": stops,
            "colorbar": bar,
            "ygap": 1,
        }
        y = named_axis(names, 17, range=[len(names) - 0.5, -0.5], showgrid=False, ticks="")
        views[f"{first + 1} to {first + len(names)}"] = view([trace], yaxis=y, margin={"t": 48})
    caption = (
        "How far each sensor read above or below what was expected. Those blamed now are on top, then "
        "those blamed earlier, then the rest, each in the order in which they moved. What was not watched is "
        "blank. Choose a row to chart that sensor."
    )
    if size > found.timeline.period:
        caption += (
            f" A cell is the mean of {found.timeline.length(size)}, or of its time in alarm or warning."
        )
    height = 100 + int(np.clip(15 * len(order), 140, 15 * ROWS))
    return Figure("residuals", "What moved first", caption, views, "Rows", height, wide=True, timed=True)


def first_to_move(means: Floats, marked: Bools) -> Ints:
    """Columns (of cells, C) that met their limit in a marked cell, by when that move began; then the rest."""
    sizes, cells = np.nan_to_num(np.abs(means)), np.arange(len(means))[:, None]
    last_calm = np.maximum.accumulate(np.where(np.abs(means) < _STIRRING, cells, -1))
    began = np.where((sizes >= 1) & marked[:, None], last_calm, len(means)).min(axis=0)
    return np.lexsort([-sizes.max(axis=0), began])
