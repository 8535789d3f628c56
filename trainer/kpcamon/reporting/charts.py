"""The charts that run along the timeline: readings, the prediction, residuals and the control charts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kpcamon.evaluation.episodes import ALARM, WARNING
from kpcamon.reporting.figure import (
    BLUE,
    GREY,
    ORANGE,
    PALE,
    RED,
    Figure,
    Json,
    axis,
    named_axis,
    numbers,
    plain,
    shortened,
    view,
)
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.thinning import GROUPS
from kpcamon.reporting.timeline import DAY, ChartTimeline
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model

ROWS = 55  # in one view of the heat map
_STIRRING = 0.5  # of the limit: a smaller residual is noise
FLOOR = 0.001  # of a limit: the foot of a logarithmic chart
_CHARTS = (  # the statistic, its name, and what it shows
    (2, "Drift", "a lasting move away"),
    (1, "SPE", "sensors that disagree"),
    (0, "T²", "an unusual operating point"),
)


def readings(
    timeline: ChartTimeline, sample: np.ndarray, model: Model, units: dict[str, str], names: Sequence[str]
) -> Figure:
    """A view for each of the sample's columns, which have these names."""
    track = _Track(timeline, sample["place"], sample["segment"])
    limits = [(model.column_names[limit.column], limit.value) for limit in model.fixed_limits]
    views = {}
    for column, (name, label) in enumerate(zip(names, shortened(names, 28), strict=True)):
        unit = units.get(name, "")
        data = [
            *track.line("Expected", BLUE, sample["expected"][:, column], unit),
            *track.line("Read", ORANGE, sample["value"][:, column], unit),
        ]
        shapes = [
            _limit_line(value) | {"name": f"Fixed limit {value:g}", "showlegend": True}
            for limited, value in limits
            if limited == name
        ]
        drawn = view(data, yaxis=axis(plain(unit)), shapes=shapes)
        views[name if label in views else label] = drawn | {"heading": f"{name} ({unit})" if unit else name}
    caption = "What the sensor read, against what a healthy machine would read given the other sensors."
    return Figure("readings", "Read against expected", caption, views, "Sensor", 290, wide=True, timed=True)


def lead_up(sample: np.ndarray, column: int, unit: str, end: float, lead: float | None) -> Json:
    """A view of one column up to the place `end`, with an alarm that began `lead` seconds before it."""
    time_unit, seconds = ("Days", DAY) if end - sample["place"][0] > 2 * DAY else ("Hours", 3600)
    before = numbers((end - sample["place"]) / seconds, 6)

    def line(name: str, colour: str, y: Floats) -> Json:
        return {"name": name, "x": before, "y": numbers(y, 7), "line": {"color": colour, "width": 1}}

    read, expected = sample["value"][:, column], sample["expected"][:, column]
    difference = line("Difference", RED, read - expected) | {
        "yaxis": "y2"
    }  # which swings of load cannot hide
    band: Json = {"type": "rect", "name": "Since the alarm", "showlegend": True, "layer": "below"}
    band |= {"yref": "paper", "y0": 0, "y1": 1, "fillcolor": RED, "opacity": 0.14, "line": {"width": 0}}
    return view(
        [line("Expected", BLUE, expected), line("Read", ORANGE, read), difference],
        xaxis=axis(f"{time_unit} before the failure", autorange="reversed", anchor="y2"),
        yaxis=axis(plain(unit), domain=[0.4, 1]),
        yaxis2={"domain": [0, 0.34]},
        shapes=[band | {"x0": lead / seconds, "x1": 0}] if lead else [],
    )


def prediction(found: Findings, sample: np.ndarray) -> Figure:
    name = found.model.target or ""
    (estimate, low, high) = sample["prediction"].T
    track = _Track(found.timeline, sample["place"], sample["segment"])
    data = [
        *track.line("90% interval", GREY, low),
        *track.line("90% interval", GREY, high, showlegend=False),
        *track.line("Predicted", BLUE, estimate),
        *(track.line("True", ORANGE, sample["target"]) if found.predicts_target else []),
    ]
    caption = (
        f"The model's estimate of {name}. The truth should lie between the grey lines nine times in ten."
    )
    views = {"": view(data, yaxis=axis(plain(name)))}
    return Figure("prediction", "Prediction over time", caption, views, height=320, wide=True, timed=True)


def control_charts(found: Findings) -> Figure:
    data: list[Json] = []
    layout: Json = {"annotations": [], "shapes": [], "showlegend": False, "xaxis": {"anchor": "y3"}}
    for row, (statistic, name, meaning) in enumerate(_CHARTS):
        top = 0.94 - 0.335 * row
        number = row + 1 if row else ""  # plotly's first axis has none
        points = np.unique(np.concatenate([peaks.rows for peaks in found.extremes[statistic]]), axis=0)
        ratios = np.maximum(points[:, 2], FLOOR)
        track = _Track(found.timeline, points[:, 0], points[:, 1])
        data += track.line(name, BLUE, ratios, "× the limit", 4, yaxis=f"y{number}")
        layout[f"yaxis{number}"] = _ratio_axis(ratios) | {"domain": [max(top - 0.27, 0), top]}
        at = {"xref": "paper", "yref": "paper", "x": 0, "y": top, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": f"<b>{name}</b> · {meaning}", "showarrow": False, **at})
        layout["shapes"].append(_limit_line(1) | {"yref": f"y{number}"})
    caption = "Three measures of how far the machine is from healthy, each against its dashed limit."
    if (stride := found.extremes[0][0].stride) > 2:
        caption += f" Of every {stride:,} steps, the highest and the lowest are drawn."
    views = {"": view(data, **layout)}
    return Figure("control", "Control charts", caption, views, height=500, wide=True, timed=True)


def heat_map(found: Findings) -> Figure:
    means = found.residuals.rows
    size = found.residuals.size
    order = _heat_map_rows(found)
    views = {}
    # Pale up to where noise reaches, so that the eye finds the moves.
    stops = [(0, BLUE), (0.25, "#6ea3d4"), (0.42, PALE), (0.58, PALE), (0.75, ORANGE), (1, RED)]
    bar = {"tickvals": [-1, 0, 1], "ticktext": ["low limit", "as expected", "high limit"], "outlinewidth": 0}
    bar |= {"orientation": "h", "thickness": 8, "lenmode": "pixels", "len": 290, "x": 1, "xanchor": "right"}
    bar |= {"yref": "container", "y": 1, "yanchor": "top", "ypad": 0, "xpad": 0, "tickangle": 0}
    for first in range(0, len(order), ROWS):
        columns = order[first : first + ROWS]
        names = [found.narrator.columns[column] for column in columns]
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


def _heat_map_rows(found: Findings) -> list[int]:
    """Blame comes first, since a large fault shifts what is expected of many other sensors."""
    raised = [episode for episode in found.episodes if episode.kind in (ALARM, WARNING)]
    rank = {turn.column: 1 for episode in raised for turn in episode.turns}
    rank |= {episode.culprit.column: 0 for episode in raised if episode.standing and episode.culprit}
    by_first_move = _first_to_move(found.residuals.rows, found.residuals.marked).tolist()
    return sorted(by_first_move, key=lambda column: rank.get(column, 2))


def _first_to_move(means: Floats, marked: Bools) -> Ints:
    """Columns (of cells, C) that met their limit in a marked cell, by when that move began; then the rest."""
    sizes = np.nan_to_num(np.abs(means))
    cells = np.arange(len(means))[:, None]
    last_calm = np.maximum.accumulate(np.where(np.abs(means) < _STIRRING, cells, -1))
    began = np.where((sizes >= 1) & marked[:, None], last_calm, len(means)).min(axis=0)
    return np.lexsort([-sizes.max(axis=0), began])


class _Track:
    """The places of some lines, which break between runs and at a hole wide enough to see."""

    def __init__(self, timeline: ChartTimeline, places: Floats, segments: Floats) -> None:
        hole = (np.diff(segments) != 0) & (np.diff(places) > timeline.span / GROUPS)
        breaks = hole | (np.diff(timeline.runs_at(places)) != 0)
        self._breaks = np.flatnonzero(breaks) + 1
        self._alone = (np.append(True, breaks) & np.append(breaks, True))[: len(places)]
        self._x = numbers(self._broken(places).round(3), 15)
        self._lone_x = numbers(places[self._alone].round(3), 15)

    def line(
        self, name: str, colour: str, y: Floats, unit: str = "", digits: int = 7, **more: Any
    ) -> list[Json]:
        """The line, and the points that its breaks isolate. The page's script says when each point was."""
        hover = f"%{{text}}<br><b>{name}</b> %{{y:,.{digits}~r}} %{{meta}}<extra></extra>"
        shared = {"name": name, "meta": plain(unit) or " ", "hovertemplate": hover, **more}
        line = {"x": self._x, "y": numbers(self._broken(y), digits), "line": {"color": colour, "width": 1.3}}
        traces = [shared | line | {"mode": "lines"}]
        if self._lone_x:
            dots = {"x": self._lone_x, "y": numbers(y[self._alone], digits), "showlegend": False}
            traces.append(shared | dots | {"mode": "markers", "marker": {"color": colour, "size": 3}})
        return traces

    def _broken(self, values: Floats) -> Floats:
        return np.insert(values, self._breaks, np.nan)


def _limit_line(y: float) -> Json:
    style = {"color": RED, "width": 1.2, "dash": "dash"}
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": style}


def _ratio_axis(ratios: Floats) -> Json:
    low, high = math.log10(ratios.min(initial=0.2) / 1.2), math.log10(ratios.max(initial=2) * 1.3)
    every = 1 + int((high - low) / 5)  # decades
    ticks = [10.0**power for power in range(-3 * every, math.ceil(high), every)]
    if high - low < 2.5:
        ticks += [0.3, 3]
    words = ["limit" if tick == 1 else f"{tick:,g}×" for tick in ticks]
    return {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": words}
