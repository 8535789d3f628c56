"""The scatter figures: a history's path through the components, its readings, and the prediction's errors."""

from collections import Counter
from typing import Any

import numpy as np

from kpcamon.reporting.figure import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    RED,
    SLATE,
    Figure,
    Json,
    axis,
    dots,
    numbers,
    plain,
    shortened,
    view,
)
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.learned import Map
from kpcamon.training.diagnosis.summaries import PredictionSummary
from kpcamon_agent.core.arrays import Floats

_MESH = 36
_LINES = 400, 120  # with no alarm, and with one: those lie on top


def paths(found: Findings, sample: np.ndarray, space: Map) -> list[Figure]:
    shares = space.shares
    healthy = space.healthy
    figures = []
    if len(shares) >= 2:
        x, y = (axis(f"Component {index + 1} ({shares[index]:.1%} of variance)") for index in range(2))
        coloured = _colourings(found, sample, sample["components"][:, :2])
        behind = dots("Healthy examples", GREY, healthy[:, :2], 9, 0.3, hoverinfo="skip")
        views = {name: view([behind, *data], xaxis=x, yaxis=y) for name, data in coloured.items()}
        caption = (
            "Each dot is one moment, placed so that like moments lie close. A healthy machine stays among "
            "the grey ones. A fault leaves them or bunches up, but may show only in other components."
        )
        figures.append(Figure("trajectory-2d", "Trajectory", caption, views, "Colour by", height=440))
    if len(shares) >= 3:
        scene = _scene(shares)
        coloured = _colourings(found, sample, sample["components"])
        views = {name: view(data, **scene) for name, data in coloured.items()}
        caption = (
            "The same moments with a third component, which can part what overlaps on the map. Each axis "
            "gives its share of the healthy variance. Drag it, or use the arrow keys, to turn it."
        )
        figures.append(
            Figure("trajectory-3d", "Trajectory in 3-D", caption, views, "Colour by", 440, webgl=True)
        )
    return figures


def surface(found: Findings, sample: np.ndarray, space: Map) -> list[Figure]:
    """The model's prediction, or else the given target, averaged over the first two components."""
    own = bool(found.model.target) and (found.predicts_target or not found.target)
    name = (found.model.target if own else found.target) or ""
    fitted = sample["prediction"][:, 0] if own else sample["target"]
    points = np.column_stack([sample["components"][:, :2], fitted])
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < 3 or not np.ptp(points[:, :2], axis=0).all():
        return []
    x, y, z = local_means(points)
    sheet: Json = {"type": "surface", "x": numbers(x), "y": numbers(y), "z": [numbers(row, 5) for row in z]}
    sheet |= {"colorscale": "Viridis", "opacity": 0.85, "showscale": False, "hoverinfo": "z"}
    true = np.column_stack([sample["components"][:, :2], sample["target"] if found.target else fitted])
    data = [sheet, dots("True" if found.target else "Predicted", INK, true, 3, 0.5, hoverinfo="z")]
    scene = _scene(space.shares, plain(name, 24))
    caption = (
        f"The sheet is the average {'prediction' if own else 'value'} of {name} at each spot of the map, and "
        f"the dots are the {'true' if found.target else 'single'} values. A steep sheet with the dots close "
        f"to it means that the map alone tells {name}."
    )
    return [
        Figure("surface", "Regression surface", caption, {"": view(data, **scene)}, height=440, webgl=True)
    ]


def local_means(points: Floats) -> tuple[Floats, Floats, Floats]:
    """A mesh over points (n, 3), with their Gaussian-weighted mean height. It is NaN far from all of them."""
    x, y = (np.linspace(column.min(), column.max(), _MESH) for column in points.T[:2])
    across, along = (
        np.exp(-0.5 * ((knots[:, None] - column) / (1.5 * (knots[1] - knots[0]))) ** 2)
        for knots, column in zip((x, y), points.T, strict=False)
    )
    weights = along @ across.T
    return x, y, (along * points[:, 2]) @ across.T / np.where(weights > 0.3, weights, np.nan)


def predicted_against_true(summary: PredictionSummary, found: Findings | None) -> Figure:
    chosen = next(each for each in summary.candidates if each.regressor == summary.regressor)
    clouds = [("Held out in training", BLUE, np.column_stack([summary.true, summary.predicted]))]
    caption = (
        f"The nearer the dots lie to the line, the better the estimate of {summary.target}. On data held "
        f"out in training it was typically off by {chosen.rmse:.3g} (RMSE; R² {chosen.r2:.2f}), against "
        f"{chosen.raw_rmse:.3g} from the raw sensors."
    )
    if found and found.predicts_target and found.errors[0]:
        sample = found.sample.table()
        (steps, squares, covered) = found.errors
        pairs = np.column_stack([sample["target"], sample["prediction"][:, 0]])
        clouds.append(("This history", ORANGE, pairs))
        caption += (
            f" In this history it was off by {np.sqrt(squares / steps):.3g}, and the 90% interval held the "
            f"truth {covered / steps:.0%} of the time."
        )
    every = np.concatenate([points for *_, points in clouds])
    ends = numbers([np.nanmin(every), np.nanmax(every)], 6)
    dashed = {"color": INK, "width": 1, "dash": "dash"}
    line = {"x": ends, "y": ends, "mode": "lines", "name": "Exact", "line": dashed}
    name = plain(summary.target)
    data = [*(dots(which, colour, points, 4, 0.45) for which, colour, points in reversed(clouds)), line]
    views = {"": view(data, xaxis=axis(f"True {name}"), yaxis=axis(f"Predicted {name}"))}
    return Figure("accuracy", "Predicted against true", caption, views, height=440)


def parallel(found: Findings, sample: np.ndarray, columns: list[int]) -> list[Figure]:
    if len(columns) < 2:
        return []
    # Each kind is thinned alone, so that a rare alarm keeps its line.
    kinds = [sample[sample["alarm"] == alarm] for alarm in (0, 1)]
    shown = np.concatenate([kind[:: 1 + len(kind) // most] for kind, most in zip(kinds, _LINES, strict=True)])
    values = np.where(np.isnan(shown["value"]), shown["expected"], shown["value"])
    labels = shortened([found.model.columns[column][1] for column in columns], 16)
    line = {
        "color": numbers(shown["alarm"]),
        "cmin": 0,
        "cmax": 1,
        "colorscale": [[0, "#6ea3d4"], [1, RED]],
    }
    views = {}
    for name, table, digits in (
        ("Read minus expected", values - shown["expected"], 3),
        ("Readings", values, 7),
    ):
        dimensions = [
            {
                "label": plain(label),
                "values": numbers(table[:, column], digits),
                "tickformat": _tick_format(table[:, column]),
            }
            for label, column in zip(labels, columns, strict=True)
        ]
        trace: Json = {"type": "parcoords", "dimensions": dimensions, "line": line, "labelangle": -15}
        trace |= {f"{part}font": {"size": 12, "color": INK} for part in ("label", "tick", "range")}
        views[name] = view([trace], margin={"t": 70, "l": 60, "r": 70, "b": 25})
    caption = (
        "Each line is one moment across the sensors, the most suspect first: red in alarm, blue otherwise. "
        "Where red parts from blue is what marks the fault, though one faulty sensor also shifts what is "
        "expected of the others. Drag along an axis to pick out a range."
    )
    return [Figure("parallel", "Parallel coordinates", caption, views, "Show", 400, wide=True, webgl=True)]


def _colourings(found: Findings, sample: np.ndarray, points: Floats) -> dict[str, list[Json]]:
    timeline = found.timeline
    at = sample["place"]

    def groups(members: list[tuple[str, str, np.ndarray]]) -> list[Json]:
        return [
            dots(name, colour, points[mask], places=at[mask].tolist(), hoverinfo="text", showlegend=True)
            for name, colour, mask in members
            if mask.any()
        ]

    def shades(values: Floats, title: str, **bar: Any) -> list[Json]:
        trace = dots("", "", points, places=at.tolist(), hoverinfo="text", showlegend=False)
        bar |= {"title": {"text": title, "side": "top"}, "thickness": 8, "outlinewidth": 0, "ypad": 2}
        bar |= {"orientation": "h", "len": 0.45, "x": 0.98, "xanchor": "right", "y": 1}
        trace["marker"] |= {"color": numbers(values, 6), "colorscale": "Viridis", "colorbar": bar}
        return [trace]

    runs = timeline.runs_at(at)
    elapsed = (at - timeline.starts[runs]) / timeline.lengths[runs] if timeline.side_by_side else at
    title = "Time within each run" if timeline.side_by_side else "Time"
    colourings = {}
    if found.label:
        colourings[f"Label: {found.label}"] = groups(_labelled(found.sample.labels, sample["label"]))
    if found.target:
        colourings[f"Target: {found.target}"] = shades(sample["target"], plain(found.target))
    colourings["Time"] = shades(
        elapsed, title, tickvals=numbers([elapsed.min(), elapsed.max()], 6), ticktext=["start", "end"]
    )
    if len(timeline.names) > 1:
        colourings["Run"] = groups(_commonest(timeline.names, runs, "other runs"))
    colourings["Alarm"] = groups(
        [("No alarm", BLUE, sample["alarm"] == 0), ("Alarm", RED, sample["alarm"] == 1)]
    )
    return colourings


def _labelled(names: list[str], labels: Floats) -> list[tuple[str, str, np.ndarray]]:
    healthy = np.isin(labels, [index for index, name in enumerate(names) if name.lower() in ("", "normal")])
    faults = _commonest(names, np.where(healthy, np.nan, labels), "other labels")
    return [
        ("normal", BLUE, healthy),
        *((name, colour, mask & ~healthy) for name, colour, mask in faults),
    ]


def _commonest(names: list[str], which: np.ndarray, rest: str) -> list[tuple[str, str, np.ndarray]]:
    """Each with a colour of its own, and then the rest together."""
    common = sorted(each for each, _ in Counter(which[which >= 0]).most_common(len(PALETTE)))
    own = [
        (plain(names[int(each)]), colour, which == each)
        for each, colour in zip(common, PALETTE, strict=False)
    ]
    return [*own, (rest, SLATE, ~np.isin(which, common))]


def _scene(shares: Floats, height: str = "") -> Json:
    """The axes are the leading components, with `height` in place of the third if it is given."""
    titles = [f"C{index + 1} ({share:.1%})" for index, share in enumerate(shares)]
    style = {"nticks": 4, "gridcolor": GREY, "zeroline": False}
    scene: Json = {
        f"{letter}axis": axis(title, **style)
        for letter, title in zip("xyz", [*titles[:2], height or titles[2]], strict=True)
    }
    scene |= {"aspectmode": "cube", "camera": {"eye": {"x": 1.5, "y": 1.5, "z": 0.8}, "center": {"z": -0.15}}}
    return {"scene": scene, "margin": {"l": 0, "r": 0, "t": 10, "b": 0}}


def _tick_format(values: Floats) -> str:
    """Places, not digits: a tick that should be 0 can be 1e-17, and digits would spell that out."""
    spread = np.ptp(values[np.isfinite(values)]) if np.isfinite(values).any() else 0.0
    return f".{int(np.clip(2 - np.floor(np.log10(spread or 1.0)), 0, 15))}~f"
