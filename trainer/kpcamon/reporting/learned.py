"""All that the report says of the model itself. No other part of it looks inside the detector."""

from typing import NamedTuple

import numpy as np

from kpcamon.reporting.figure import (
    BLUE,
    INK,
    ORANGE,
    PALE,
    PALETTE,
    RED,
    Figure,
    Json,
    axis,
    dots,
    named_axis,
    numbers,
    plain,
    view,
)
from kpcamon.reporting.phrases import percent
from kpcamon.text.wording import count, listed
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
    projection = model.projection
    # Anchors are rows of the training; random frequencies are not.
    anchored = projection.method != "random_features"
    healthy = projection.transform(projection.anchors) if anchored else healthy_draws(model)[1]
    return Map(projection.explained[:3], healthy[:: 1 + len(healthy) // 1000, :3])


def figures(model: Model, summary: Summary) -> list[Figure]:
    found = [search(summary), *held_out(model.projection, summary)]
    if model.projection.n_components:
        found += [spectrum(model.projection), loadings(model, summary, *healthy_draws(model))]
    return found


def false_alarms(summary: Summary) -> tuple[str, list[tuple[str, str]]]:
    """What to expect of a healthy machine: a sentence, and figures with their meanings."""
    sentence = (
        f"On healthy data that was kept back from it, it was in alarm {percent(summary.held_out_share)} of "
        f"the time; it is allowed {percent(summary.budget)}."
    )
    facts = [(percent(summary.held_out_share), "of healthy time in alarm")]
    if summary.timed:
        facts.append((f"{summary.alarms_per_week:.2g}", "false alarms a week in the test"))
    return sentence, facts


def caveats(summary: Summary) -> list[str]:
    """What a reader should know before trusting a quiet history."""
    slow = [each.column for each in summary.sensitivities if each.slow]
    sentence = (
        f"Training was too short to show the range of {listed(slow, 4)}, so a slow change there is seen late."
    )
    return [sentence] * bool(slow) + summary.notes


def healthy_draws(model: Model) -> tuple[Floats, Floats]:
    """Steady readings (n, C) drawn from the healthy reference, in its scale, and their components (n, K).

    A model holds no readings from its training, but its reference has their distribution.
    """
    reference, window, rng = model.reference, model.window, np.random.default_rng(0)
    counts = rng.multinomial(_DRAWS, reference.weights / reference.weights.sum())
    regions = zip(reference.centres, reference.covariances, counts, strict=True)
    scaled = np.concatenate([rng.multivariate_normal(*region, method="cholesky") for region in regions])
    rows = [
        model.whitening(window.rows(np.repeat(some[:, None], window.length, axis=1)))
        for some in np.array_split(reference.mean + reference.scale * scaled, 20)
    ]
    return scaled, model.projection.transform(np.concatenate(rows))


def spectrum(projection: Projection) -> Figure:
    x, shares = [*range(1, projection.n_components + 1)], projection.explained
    each = {"type": "bar", "name": "Each", "x": x, "y": numbers(shares), "marker": {"color": BLUE}}
    each |= {"customdata": numbers(projection.variances)}
    each["hovertemplate"] = "Component %{x}: %{y:.2%}<br>eigenvalue %{customdata}<extra></extra>"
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
        f"{percent(min(shares.sum(), 1))} of how the machine varies. What they leave over is watched by SPE."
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


def loadings(model: Model, summary: Summary, readings: Floats, components: Floats) -> Figure:
    moving = {each.column for each in summary.sensitivities if not each.constant}
    columns = np.flatnonzero([name in moving for _, name in model.columns])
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


def held_out(projection: Projection, summary: Summary) -> list[Figure]:
    seen, unseen = np.array(summary.training_scores), np.array(summary.held_out_scores)
    if min(seen.shape[-1], unseen.shape[-1], projection.n_components) < 2:
        return []
    data = [dots("Training", BLUE, seen[:, :2]), dots("Held out", ORANGE, unseen[:, :2])]
    caption = (
        "A trial fit learned from the blue moments and never saw the orange ones. If orange lies among blue, "
        "the model carries over to new data. If not, the history is too short to show all healthy running."
    )
    views = {"": view(data, xaxis=axis("Component 1"), yaxis=axis("Component 2"))}
    return [Figure("held-out", "Training against held-out data", caption, views)]


def search(summary: Summary) -> Figure:
    data: list[Json] = []
    kinds = dict.fromkeys((trial.whiten, trial.window) for trial in summary.trials)
    for (whiten, window), colour in zip(kinds, (BLUE, *PALETTE), strict=False):
        trials = [trial for trial in summary.trials if (trial.whiten, trial.window) == (whiten, window)]
        name = ("Whitened" if whiten else "Scaled") + f", {window} steps" * (window > 1)
        points = np.array([(trial.width, trial.found) for trial in trials])
        hover = {"text": [count(trial.components, "component") for trial in trials]}
        data.append(dots(name, colour, points, 8, 1, mode="lines+markers", line={"color": colour}, **hover))
    ring = {"symbol": "circle-open", "size": 18, "color": INK, "line": {"width": 2}}
    chosen = np.array([(trial.width, trial.found) for trial in summary.trials if trial.chosen])
    data.append(dots("Chosen", INK, chosen, marker=ring, hoverinfo="skip"))
    faults = "labelled faults" if summary.judged_by_labels else "small test faults"
    caption = (
        "The trainer tried these settings, from a narrow kernel to a wide one, and counted the "
        f"{faults} that each found at equal false alarms. A near tie goes to the simpler, and a window of "
        "several steps must gain much, since it delays the alarm."
    )
    x = axis(
        "Kernel width σ, over the median distance",
        type="log",
        tickvals=sorted({t.width for t in summary.trials}),
    )
    views = {"": view(data, xaxis=x, yaxis=axis("Faults found", tickformat=".0%", rangemode="tozero"))}
    return Figure("search", "The search for σ", caption, views)
