"""The report's tables: episodes for the page's script to page through, and runs and modes as text."""

from typing import NamedTuple

import numpy as np

from kpcamon.reporting.episodes import ENDINGS
from kpcamon.reporting.figure import Json, numbers
from kpcamon.reporting.findings import GROUPS, Findings, Outcome
from kpcamon.reporting.phrases import interval, percent, rounded
from kpcamon.training.diagnosis.summaries import ModeSummary
from kpcamon_agent.core.scores import OFF, SCORING

# At about 50 bytes each, this many keep the file under its size. The charts mark every one, listed or not.
MOST_EPISODES = 100_000
MOST_RUNS = 500


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def episodes(found: Findings) -> Json:
    """Column by column, in time order. A start is in milliseconds after the one before."""
    timeline, table, model = found.timeline, found.episodes.table, found.model
    table = table[np.argsort(-table["severity"], kind="stable")[:MOST_EPISODES]]
    table = table[np.argsort(table["start"])]
    starts, ends = (np.rint(1000 * table[edge]).astype(np.int64) for edge in ("start", "end"))
    whole = {name: table[name].astype(int).tolist() for name in ("ending", "mode", "column")}
    return whole | {
        "start": np.diff(starts, prepend=0).tolist(),
        "length": (ends - starts).tolist(),
        "run": timeline.locate(table["start"])[0].tolist(),
        "severity": numbers(table["severity"], 3),
        "readings": [*map(rounded, table["value"].tolist(), table["expected"].tolist())],
        "sensors": table["sensors"].T.astype(int).tolist(),
        "shares": np.rint(100 * table["shares"].T).astype(int).tolist(),
        "names": {
            "runs": timeline.names,
            "sensors": [sensor.name for sensor in model.sensors],
            "columns": [column for _, column in model.columns],
            "modes": model.mode_names,
            "endings": ENDINGS,
        },
        "timeline": {
            "calendar": timeline.calendar,
            "timed": timeline.timed,
            "period": 1000 * timeline.period,
            "grain": 1000 * max(timeline.period, timeline.span / GROUPS),
            "shifts": (1000 * (timeline.firsts - timeline.starts)).tolist(),
        },
    }


def runs(found: Findings) -> Table:
    """Those that end in alarm come first, and then those that cannot be vouched for."""
    target, rows = found.model.target, []
    for run in sorted(found.outcomes, key=lambda run: (not run.alarm, run.state == SCORING))[:MOST_RUNS]:
        seconds = run.seconds.sum()
        watched = percent(run.seconds[SCORING] / seconds)
        rows.append([run.name, found.timeline.length(seconds), watched, f"{run.alarms:,}", _standing(run)])
        if target:
            rows[-1].append("" if run.prediction is None else interval(*run.prediction))
    return Table(
        ["Run", "Length", "Watched", "Alarms", "At its end", *[f"Latest {target}"] * bool(target)], rows
    )


def _standing(run: Outcome) -> str:
    if run.alarm:
        return "In alarm"
    if run.state != SCORING:
        return "Switched off" if run.state == OFF else "Not watched"
    return "Drifting" if run.time_to_limit >= 0 else "No alarm"


def modes(summary: ModeSummary) -> Table:
    rows = [
        [
            mode.name,
            f"{mode.rows:,}",
            "" if mode.accuracy is None else percent(mode.accuracy),
            ", ".join(mode.marks),
        ]
        for mode in summary.modes
    ]
    return Table(["Mode", "Steps learned from", "Named rightly when held out", "What marks it"], rows)
