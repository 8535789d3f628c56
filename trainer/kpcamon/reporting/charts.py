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

FLOOR = 0.01  # of a limit: the foot of a logarithmic chart
_CHARTS = (  # the statistic, and its heading
    (2, "<b>Drift</b> · a lasting move away from healthy"),
    (1, "<b>SPE</b> · sensors that disagree with each other"),
    (0, "<b>T²</b> · an unusual operating point"),
)
_NAMED_RUNS = 20


def control_charts(found: Findings) -> Figure:
    timeline = found.timeline
    layout: Json = {"annotations": [], "shapes": []}
    layout["yaxis"] = {"domain": [0.955, 1], "range": [0, 1], "visible": False, "fixedrange": True}
    data = [
        _band(timeline, stretches, (0, 1), colour, name=name, legendgroup=name, legendrank=rank)
        for rank, (name, colour, stretches) in enumerate(_strip(found))
        if len(stretches.starts)
    ]
    for row, (statistic, heading) in enumerate(_CHARTS):
        top, y = 0.895 - 0.318 * row, f"y{row + 2}"
        points = np.unique(np.concatenate([peaks.rows for peaks in found.extremes[statistic]]), axis=0)
        ratios = np.maximum(points[:, 2], FLOOR)
        low, high = min(ratios.min(initial=1), 0.2) / 1.2, max(ratios.max(initial=1), 2) * 1.3
        data += _shading(found, (low, high), yaxis=y)
        data += _line(
            timeline,
            points[:, 0],
            points[:, 1],
            numbers(ratios),
            BLUE,
            " × the limit",
            yaxis=y,
            showlegend=False,
        )
        ticks = 10.0 ** np.arange(-2, math.log10(high), 1 + int(math.log10(high / low) / 6))
        ticks = np.union1d(ticks, [1, *([0.03, 0.3, 3] if high / low < 300 else [])])
        layout[f"yaxis{row + 2}"] = {
            "type": "log",
            "domain": [top - 0.255, top],
            "range": [math.log10(low), math.log10(high)],
            "tickvals": ticks.tolist(),
            "ticktext": ["limit" if tick == 1 else f"{tick:g}×" for tick in ticks],
            "fixedrange": True,
        }
        at = {"xref": "paper", "yref": "paper", "x": 0, "y": top, "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": heading, "showarrow": False, **at})
        limit = {"color": RED, "width": 1.2, "dash": "dash"}
        layout["shapes"].append(
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": y, "y0": 1, "y1": 1, "line": limit}
        )
    caption = (
        "Three measures of how far the machine is from healthy. One that stays above its dashed limit raises "
        "the alarm. The strip on top shows when the machine was watched. Drag across a chart to zoom in."
    )
    if found.steps > GROUPS:
        caption += f" Of every {found.extremes[0][0].stride:,} steps, the highest and the lowest are drawn."
    layout["xaxis"] = _time_axis(timeline) | {"anchor": "y4"}
    return Figure("control", "Control charts", caption, {"": view(data, **layout)}, height=560, wide=True)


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
    return Figure("prediction", f"{name} over time", caption, views, height=320, wide=True)


def positions(timeline: Timeline, places: Floats) -> list[Any]:
    """Places on the axis. Dates go as text, since plotly reads a number in the browser's own time zone."""
    if timeline.calendar:
        return list(np.datetime_as_string(np.rint(places * 1000).astype("datetime64[ms]")).tolist())
    return numbers(places / timeline.period + 1, 10)


def moments(timeline: Timeline, places: Floats) -> list[str]:
    names = [f"{plain(name)}: " * timeline.side_by_side for name in timeline.names]
    return [names[run] + timeline.when(time) for run, time in zip(*timeline.locate(places), strict=True)]


def _over_time(found: Findings, sample: np.ndarray, name: str, lines: list[tuple[str, str, Floats]]) -> Json:
    data = _shading(found, (0, 1), yaxis="y")
    for label, colour, values in lines:
        where = found.timeline, sample["place"], sample["segment"]
        style = {"name": label, "legendgroup": colour, "showlegend": bool(label), "yaxis": "y2"}
        data += _line(*where, numbers(values, 7), colour, "", **style)
    behind = {"range": [0, 1], "visible": False, "fixedrange": True}
    front = axis(plain(name), overlaying="y", fixedrange=True, tickmode="auto")
    return view(data, xaxis=_time_axis(found.timeline), yaxis=behind, yaxis2=front)


def _strip(found: Findings) -> list[tuple[str, str, Stretches]]:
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


def _shading(found: Findings, heights: tuple[float, float], **more: Any) -> list[Json]:
    return [
        _band(
            found.timeline,
            stretches,
            heights,
            colour,
            opacity=0.14,
            legendgroup=name,
            showlegend=False,
            **more,
        )
        for name, colour, stretches in _strip(found)[3:]
        if len(stretches.starts)
    ]


def _band(
    timeline: Timeline, stretches: Stretches, heights: tuple[float, float], colour: str, **more: Any
) -> Json:
    """Rectangles as one trace. Their outline keeps the shortest stretch a pixel wide."""
    low, high = numbers(heights)
    edges = zip(positions(timeline, stretches.starts), positions(timeline, stretches.ends), strict=True)
    return {
        "x": [x for start, end in edges for x in (start, start, end, end, None)],
        "y": [low, high, high, low, None] * len(stretches.starts),
        "mode": "lines",
        "fill": "toself",
        "fillcolor": colour,
        "line": {"color": colour, "width": 1, "simplify": False},
        "hoverinfo": "skip",
        **more,
    }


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
    line = {key: np.insert(array, np.flatnonzero(breaks) + 1, None).tolist() for key, array in arrays.items()}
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
