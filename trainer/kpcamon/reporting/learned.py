"""All that the report says of the model itself. No other part of it looks inside the detector."""

from typing import NamedTuple

import numpy as np

from kpcamon.reporting.figure import (
    BLUE,
    ORANGE,
    PALE,
    RED,
    Figure,
    axis,
    named_axis,
    numbers,
    plain,
    view,
)
from kpcamon.text.wording import count, percent
from kpcamon.training.summary import Summary
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.model import Model

_DRAWS, _COMPONENTS, _COLUMNS = 2000, 10, 60


class Map(NamedTuple):
    """The leading components, in which a history's trajectory is drawn."""

    shares: Floats  # (K,), up to 3: of the healthy variance
    healthy: Floats  # (n, K): where examples of health lie


def component_map(model: Model) -> Map:
    return Map(model.detector.kernel.projection.explained[:3], healthy_draws(model)[1][:1000, :3])


def figures(model: Model, summary: Summary) -> list[Figure]:
    return [spectrum(model.detector.kernel.projection), loadings(model, *healthy_draws(model))]


def healthy_draws(model: Model) -> tuple[Floats, Floats]:
    """Scaled readings (n, C) and their components (n, K).

    A model holds no readings from its training, so these are drawn about its operating points.
    """
    behaviour, rng = model.detector.behaviour, np.random.default_rng(0)
    centres = behaviour.operating_points
    noise = rng.standard_normal((_DRAWS, centres.shape[1])) * model.detector.spread.given_others
    scaled = centres[rng.integers(len(centres), size=_DRAWS)] + noise * behaviour.watched
    return scaled, model.detector.kernel.project(scaled)[0]


def spectrum(projection: Projection) -> Figure:
    x, shares = [*range(1, len(projection.explained) + 1)], projection.explained
    each = {"type": "bar", "name": "Each", "x": x, "y": numbers(shares), "marker": {"color": BLUE}}
    each["hovertemplate"] = "Component %{x}: %{y:.2%}<extra></extra>"
    total = {"name": "Running total", "x": x, "y": numbers(np.cumsum(shares)), "line": {"color": ORANGE}}
    total |= {"yaxis": "y2", "hovertemplate": "The first %{x}: %{y:.1%}<extra></extra>"}
    right = axis(
        "Running total",
        overlaying="y",
        side="right",
        range=[0, 1.02],
        tickformat=".0%",
        showgrid=False,
        tickmode="auto",
    )
    left = axis("Share of variance", tickformat="~%")
    caption = (
        f"The model describes healthy behaviour with {count(len(x), 'pattern')}, its components, which hold "
        f"{percent(min(shares.sum(), 1))} of how the machine varies. T² watches them."
    )
    views = {
        "": view(
            [each, total], xaxis=axis("Component", dtick=1 if len(x) < 13 else None), yaxis=left, yaxis2=right
        )
    }
    return Figure("spectrum", "Eigenvalue spectrum", caption, views)


def correlations(readings: Floats, components: Floats) -> Floats:
    """Of each column with each component, (C, K)."""
    a, b = (
        (each - each.mean(axis=0)) / np.maximum(each.std(axis=0), 1e-300) for each in (readings, components)
    )
    return np.array(a.T @ b / len(a))


def loadings(model: Model, readings: Floats, components: Floats) -> Figure:
    columns = np.flatnonzero(model.detector.behaviour.watched)
    links = correlations(readings[:, columns], components[:, :_COMPONENTS])
    shown = np.sort(np.argsort(-np.abs(links).max(axis=1))[:_COLUMNS])
    names = [model.columns[column][1] for column in columns[shown]]
    trace = {
        "type": "heatmap",
        "x": [*range(1, links.shape[1] + 1)],
        "z": [numbers(row, 2) for row in links[shown]],
        "text": [[plain(name, 80)] * links.shape[1] for name in names],
        "hovertemplate": "%{text}<br>component %{x}: %{z}<extra></extra>",
        "zmin": -1,
        "zmax": 1,
        "colorscale": [[0, BLUE], [0.5, PALE], [1, RED]],
        "colorbar": {"thickness": 10, "outlinewidth": 0, "title": {"text": "Correlation", "side": "right"}},
        "xgap": 1,
        "ygap": 1,
    }
    caption = (
        "Which sensors make up each of the leading components in healthy running. Red ones rise with it, "
        "blue ones fall, and pale ones have no straight link to it."
    )
    if len(shown) < len(columns):
        caption += f" These are the {len(shown)} of {len(columns):,} with the strongest links."
    y = named_axis(names, showgrid=False, autorange="reversed")
    views = {"": view([trace], xaxis=axis("Component", dtick=1, showgrid=False), yaxis=y)}
    return Figure(
        "loadings", "Sensors against components", caption, views, height=max(360, 80 + 15 * len(names))
    )
