"""The lines that run along the timeline: readings, the prediction and the control charts."""

import math
from typing import Any

import numpy as np

from kpcamon.reporting.figure import BLUE, GREY, ORANGE, RED, Figure, Json, axis, numbers, plain, view
from kpcamon.reporting.findings import GROUPS, Findings
from kpcamon.reporting.names import shortened
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon_agent.core.arrays import Floats

FLOOR = 0.001  # of a limit: the foot of a logarithmic chart
_CHARTS = (  # the statistic, its name, and what it shows
    (2, "Drift", "a lasting move away"),
    (1, "SPE", "sensors that disagree"),
    (0, "T²", "an unusual operating point"),
)


def readings(found: Findings, sample: np.ndarray, first: int) -> Figure:
    """A view for every column, in the model's order."""
    names, views = [column for _, column in found.model.columns], {}
    track = _Track(found.timeline, sample["place"], sample["segment"])
    for column, (name, label) in enumerate(zip(names, shortened(names, 28), strict=True)):
        unit = found.units[column]
        data = [
            *track.line("Expected", BLUE, sample["expected"][:, column], unit),
            *track.line("Read", ORANGE, sample["value"][:, column], unit),
        ]
        heading = f"{name} ({unit})" if unit else name
        views[name if label in views else label] = view(data, yaxis=axis(plain(unit))) | {"heading": heading}
    caption = (
        "What the sensor read, against what a healthy machine would read given all the other sensors. Where "
        "the two lines part, this sensor, or one that it depends on, has changed."
    )
    if found.sample.thinned:
        caption += " The lines join a sample of the steps, with every step near the latest episodes' ends."
    title = "Read against expected"
    return Figure("readings", title, caption, views, "Sensor", 320, wide=True, timed=True, first=first)


def prediction(found: Findings, sample: np.ndarray) -> Figure:
    name, (estimate, low, high) = found.model.target or "", sample["prediction"].T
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
        top, number = 0.94 - 0.335 * row, str(row + 1) * (row > 0)
        points = np.unique(np.concatenate([peaks.rows for peaks in found.extremes[statistic]]), axis=0)
        ratios, track = np.maximum(points[:, 2], FLOOR), _Track(found.timeline, points[:, 0], points[:, 1])
        data += track.line(name, BLUE, ratios, "× the limit", 4, yaxis=f"y{number}")
        layout[f"yaxis{number}"] = _ratio_axis(ratios) | {"domain": [max(top - 0.27, 0), top]}
        at = {"xref": "paper", "yref": "paper", "x": 0, "y": top, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": f"<b>{name}</b> · {meaning}", "showarrow": False, **at})
        across = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": f"y{number}", "y0": 1, "y1": 1}
        layout["shapes"].append(across | {"line": {"color": RED, "width": 1.2, "dash": "dash"}})
    caption = "Three measures of how far the machine is from healthy, each against its dashed limit."
    if (stride := found.extremes[0][0].stride) > 2:
        caption += f" Of every {stride:,} steps, the highest and the lowest are drawn."
    views = {"": view(data, **layout)}
    return Figure("control", "Control charts", caption, views, height=500, wide=True, timed=True)


class _Track:
    """The places of some lines, which break between runs and at a hole wide enough to see."""

    def __init__(self, timeline: ChartTimeline, places: Floats, segments: Floats) -> None:
        hole = (np.diff(segments) != 0) & (np.diff(places) > timeline.span / GROUPS)
        breaks = hole | (np.diff(timeline.runs_at(places)) != 0)
        self._breaks, self._alone = (
            np.flatnonzero(breaks) + 1,
            np.append(True, breaks) & np.append(breaks, True),
        )
        self._x, self._lone_x = (numbers(x.round(3), 15) for x in (self._broken(places), places[self._alone]))

    def line(
        self, name: str, colour: str, y: Floats, unit: str = "", digits: int = 7, **more: Any
    ) -> list[Json]:
        """The line, and the points that its breaks isolate. The page's script says when each point was."""
        hover = f"%{{text}}<br><b>{name}</b> %{{y:,.{digits}~r}} %{{meta}}<extra></extra>"
        shared = {"name": name, "meta": plain(unit) or " ", "hovertemplate": hover, **more}
        line = {"x": self._x, "y": numbers(self._broken(y), digits), "line": {"color": colour, "width": 1.3}}
        dots = {
            "x": self._lone_x,
            "y": numbers(y[self._alone], digits),
            "marker": {"color": colour, "size": 3},
        }
        lone = [shared | dots | {"mode": "markers", "showlegend": False}] * bool(self._lone_x)
        return [shared | line | {"mode": "lines"}, *lone]

    def _broken(self, values: Floats) -> Floats:
        return np.insert(values, self._breaks, np.nan)


def _ratio_axis(ratios: Floats) -> Json:
    low, high = math.log10(ratios.min(initial=0.2) / 1.2), math.log10(ratios.max(initial=2) * 1.3)
    every = 1 + int((high - low) / 5)  # decades
    ticks = [10.0**power for power in range(-3 * every, math.ceil(high), every)] + [0.3, 3] * (
        high - low < 2.5
    )
    words = ["limit" if tick == 1 else f"{tick:,g}×" for tick in ticks]
    return {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": words}
