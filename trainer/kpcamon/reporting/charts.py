"""The figures that run along the timeline: control charts, readings and the prediction."""

import math
from typing import Any

import numpy as np

from kpcamon.reporting.figure import BLUE, GREY, ORANGE, PURPLE, RED, Figure, Json, axis, numbers, plain, view
from kpcamon.reporting.findings import GROUPS, SILENT, Findings
from kpcamon.reporting.thinning import Stretches
from kpcamon.reporting.timeline import Timeline
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.scores import OFF, SCORING, STALE, WARMING_UP

FLOOR = 0.001  # of a limit: the foot of a logarithmic chart
_CHARTS = (  # the statistic, and its heading
    (2, "<b>Drift</b> · a lasting move away"),
    (1, "<b>SPE</b> · sensors that disagree"),
    (0, "<b>T²</b> · an unusual operating point"),
)
_NAMED_RUNS = 20
_BEHIND = {"range": [0, 1], "visible": False, "fixedrange": True}


def control_charts(found: Findings) -> Figure:
    """Three charts, in front of an axis as high as the figure that carries the strip and the shading."""
    timeline, data = found.timeline, _shading(found, 0.935)
    layout: Json = {"annotations": [], "shapes": [], "yaxis": _BEHIND, "plot_bgcolor": "rgba(0,0,0,0)"}
    for name, colour, stretches in _kinds(found):
        # Alarms have a lane of their own, so that they hide no time in which the monitor was blind.
        lane = (0.935, 0.965) if stretches is found.alarms else (0.97, 1)
        data += _band(timeline, stretches, lane, colour, name=name, legendgroup=name)
    for row, (statistic, heading) in enumerate(_CHARTS):
        top, y = 0.885 - 0.315 * row, f"y{row + 2}"
        points = np.unique(np.concatenate([peaks.rows for peaks in found.extremes[statistic]]), axis=0)
        ratios = np.maximum(points[:, 2], FLOOR)
        style = {"yaxis": y, "showlegend": False}
        data += _line(timeline, points[:, 0], points[:, 1], numbers(ratios), BLUE, " × the limit", **style)
        layout[f"yaxis{row + 2}"] = _ratio_axis(ratios) | {"domain": [max(top - 0.255, 0), top]}
        at = {"xref": "paper", "yref": "paper", "x": 0, "y": top, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": heading, "showarrow": False, **at})
        limit = {"color": RED, "width": 1.2, "dash": "dash"}
        layout["shapes"].append(
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": y, "y0": 1, "y1": 1, "line": limit}
        )
    caption = (
        "Three measures of how far the machine is from healthy. One that stays above its dashed limit raises "
        "the alarm. The strip on top shows when the machine was watched. Drag across a chart to zoom in, "
        "and double-click to zoom out."
    )
    if (stride := found.extremes[0][0].stride) > 2:
        caption += f" Of every {stride:,} steps, the highest and the lowest are drawn."
        caption += " No stretch is too short to be marked, so many brief ones can look like one long one."
    views = {"": view(data, xaxis=_time_axis(timeline), **layout)}
    return Figure("control", "Control charts", caption, views, height=560, wide=True)


def readings(found: Findings, sample: np.ndarray, columns: list[int]) -> Figure:
    views = {}
    for column in columns:
        name = found.model.columns[column][1]
        lines = [
            ("Expected", BLUE, sample["expected"][:, column]),
            ("Read", ORANGE, sample["value"][:, column]),
        ]
        views[name] = _over_time(found, sample, name, lines)
    caption = (
        "What the sensor read, against what a healthy machine would read given all the other sensors. Where "
        "the two lines part, this sensor, or one that it depends on, has changed."
    )
    return Figure("readings", "Read against expected", caption, views, "Sensor", height=320, wide=True)


def prediction(found: Findings, sample: np.ndarray) -> Figure:
    name, (estimate, low, high) = found.model.target or "", sample["prediction"].T
    lines = [("90% interval", GREY, low), ("", GREY, high), ("Predicted", BLUE, estimate)]
    lines += [("True", ORANGE, sample["target"])] * found.predicts_target
    caption = (
        f"The model's estimate of {name}. The truth should lie between the grey lines nine times in ten."
    )
    views = {"": _over_time(found, sample, name, lines)}
    return Figure("prediction", "Prediction over time", caption, views, height=320, wide=True)


def positions(timeline: Timeline, places: Floats) -> list[Any]:
    """Places on the axis. Dates go as text, since plotly reads a number in the browser's own time zone."""
    if timeline.calendar:
        return list(np.datetime_as_string(np.rint(places * 1000).astype("datetime64[ms]")).tolist())
    return numbers(places / timeline.period + 1, 10)


def moments(timeline: Timeline, places: Floats) -> list[str]:
    names = [f"{plain(name)}: " * timeline.side_by_side for name in timeline.names]
    return [names[run] + timeline.when(time) for run, time in zip(*timeline.locate(places), strict=True)]


def _over_time(found: Findings, sample: np.ndarray, name: str, lines: list[tuple[str, str, Floats]]) -> Json:
    data = _shading(found, 1)
    for label, colour, values in lines:
        style: Json = {"name": label, "legendgroup": colour, "showlegend": bool(label), "yaxis": "y2"}
        data += _line(
            found.timeline, sample["place"], sample["segment"], numbers(values, 7), colour, "", **style
        )
    front = axis(plain(name), overlaying="y", fixedrange=True, tickmode="auto")
    return view(data, xaxis=_time_axis(found.timeline), yaxis=_BEHIND, yaxis2=front)


def _kinds(found: Findings) -> list[tuple[str, str, Stretches]]:
    """In the order of drawing, so that what matters more is never hidden by what matters less."""
    return [
        ("Watched", "#7cc49a", found.states[SCORING]),
        ("Sensor missing", "#f2d16b", found.estimates),
        ("Warming up", "#a9cdec", found.states[WARMING_UP]),
        ("Switched off", "#c3cad2", found.states[OFF]),
        ("No data", "#616e7c", found.states[SILENT]),
        ("Too few sensors", PURPLE, found.states[STALE]),
        ("Alarm", RED, found.alarms),
    ]


def _shading(found: Findings, top: float) -> list[Json]:
    faint = {"opacity": 0.13, "showlegend": False}
    return [
        trace
        for name, colour, stretches in _kinds(found)[3:]
        for trace in _band(found.timeline, stretches, (0, top), colour, legendgroup=name, **faint)
    ]


def _band(
    timeline: Timeline, stretches: Stretches, heights: tuple[float, float], colour: str, **more: Any
) -> list[Json]:
    """Rectangles as one trace, if there are any. Their outline keeps the shortest a pixel wide."""
    low, high = heights
    edges = zip(positions(timeline, stretches.starts), positions(timeline, stretches.ends), strict=True)
    trace = {
        "x": [x for start, end in edges for x in (start, start, end, end, None)],
        "y": [low, high, high, low, None] * len(stretches.starts),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": colour,
        "line": {"color": colour, "width": 1, "simplify": False},
        "hoverinfo": "skip",
        **more,
    }
    return [trace] if len(stretches.starts) else []


def _line(
    timeline: Timeline, places: Floats, segments: Floats, y: list[Any], colour: str, unit: str, **more: Any
) -> list[Json]:
    """A line that breaks between runs and at a hole wide enough to see, and the points that this isolates."""
    runs = timeline.locate(places)[0]
    hole = (np.diff(segments) != 0) & (np.diff(places) > timeline.span / GROUPS)
    breaks = hole | (np.diff(runs) != 0)
    columns = {"x": positions(timeline, places), "y": y}
    if timeline.side_by_side:
        columns["text"] = moments(timeline, places)
    when = "%{text}" if timeline.side_by_side else "%{x}"
    shared = {"hovertemplate": f"{when}<br>%{{y}}{unit}<extra></extra>", **more}
    arrays = {key: np.array(column, dtype=object) for key, column in columns.items()}
    line = {
        key: np.insert(array, np.flatnonzero(breaks) + 1, np.array(None)).tolist()
        for key, array in arrays.items()
    }
    traces = [{**line, "mode": "lines", "line": {"color": colour, "width": 1.2}, **shared}]
    if len(places) and (alone := np.append(True, breaks) & np.append(breaks, True)).any():
        points = {key: array[alone].tolist() for key, array in arrays.items()}
        traces.append(
            {
                **points,
                "mode": "markers",
                "marker": {"color": colour, "size": 3},
                **shared,
                "showlegend": False,
            }
        )
    return traces


def _ratio_axis(ratios: Floats) -> Json:
    low, high = math.log10(ratios.min(initial=0.2) / 1.2), math.log10(ratios.max(initial=2) * 1.3)
    every = 1 + int((high - low) / 5)  # decades
    ticks = [10.0**power for power in range(-3 * every, math.ceil(high), every)] + [0.3, 3] * (
        high - low < 2.5
    )
    words = ["limit" if tick == 1 else f"{tick:,g}×" for tick in ticks]
    return {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": words, "fixedrange": True}


def _time_axis(timeline: Timeline) -> Json:
    ends = positions(timeline, np.array([timeline.starts.min() - timeline.period, timeline.ends.max()]))
    if timeline.calendar:
        return axis("Time (UTC)", type="date", range=ends, hoverformat="%Y-%m-%d %H:%M:%S")
    if not timeline.side_by_side:
        return axis("Row", type="linear", range=ends, hoverformat=",d")
    shown = slice(None, None, -(-len(timeline.names) // _NAMED_RUNS))
    return axis(
        "Runs, side by side",
        type="linear",
        range=ends,
        tickvals=positions(timeline, (timeline.starts + timeline.ends)[shown] / 2),
        ticktext=[plain(name, 20) for name in timeline.names[shown]],
        showgrid=False,
    )
