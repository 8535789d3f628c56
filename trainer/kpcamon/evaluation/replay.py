"""Score a history with the agent's own monitor."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import polars as pl
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from kpcamon.history.layout import Layout
from kpcamon.history.reader import Chunk, History, open_history
from kpcamon.text.wording import count, listed, name_of
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.monitor import Monitor
from kpcamon_agent.core.resample.holding import most_lost
from kpcamon_agent.core.scores import NO_LIMIT, NO_NOTICE, NOTICES, SCORING, STATES, STATISTICS, Scores
from kpcamon_agent.errors import InputError

_CELLS = 50_000  # scored at once: small enough to stay in cache
_ROWS = 16_384  # read at once
_PARTS = 32  # in one table
_NOTICE_SETS = [
    ";".join(kind for bit, kind in enumerate(NOTICES) if number >> bit & 1)
    for number in range(2 ** len(NOTICES))
]


def open_for(model: Model, sources: Sequence[Any], layout: Layout) -> History:
    """The history with the model's sensors and time unit. Rows with no times are one step apart."""
    unit = layout.time_unit or model.summary.get("quality", {}).get("time_unit")
    rename = layout.rename or model.summary.get("settings", {}).get("rename", {})  # a site's tags
    layout = replace(layout, period=model.grid.period, time_unit=unit, rename=rename)
    history = open_history(sources, layout, model.sensors)
    if len(history.absent) > most_lost(len(model.sensors)):
        raise InputError(
            f"{name_of(sources)} lacks too many of the model's sensors ({listed(history.absent)}): "
            "export them too, under the same names"
        )
    return history


def scored(model: Model, history: History) -> Iterator[tuple[Chunk, Scores]]:
    """Steps and their scores, a part at a time. Each run starts afresh."""
    holds = {sensor.name: sensor.hold for sensor in history.sensors}  # a recording has its source's
    monitor = Monitor(model, holds)
    run = -1
    size = max(64, _CELLS // len(model.columns))
    slot = monitor.open()
    # Freeing a large block raises glibc's thresholds (see mallopt(3)). Below them, each part's arrays go back
    # to the kernel and are faulted in again, which takes as long as the scoring.
    np.empty(30 << 20, dtype=np.uint8)
    # The products are small, so further BLAS threads would only spin.
    with threadpool_limits(1, "blas"):
        for chunk in history.steps(model.grid, _ROWS):
            if chunk.run != run:
                monitor.close(slot)
                run = chunk.run
                slot = monitor.open()
            for start in range(0, len(chunk.times), size):
                steps = chunk.part(slice(start, start + size))
                yield steps, monitor.advance(np.array([slot]), steps.times[:, None], steps.values[:, None])


def tables(
    model: Model, history: History, run_column: bool, expected: bool = False
) -> Iterator[pl.DataFrame]:
    """The rows of scores.csv."""
    parts = (_numbers(model, scores, chunk.run, expected) for chunk, scores in scored(model, history))
    words = {
        "state": STATES,
        "top_sensor": [sensor for sensor, _ in model.columns],
        "notice": _NOTICE_SETS,
        "mode": model.mode_names,
        "broken_limit": [limit.written(model.column_names) for limit in model.fixed_limits],
        "run": [run.name for run in history.runs],
    }
    while some := list(islice(parts, _PARTS)):
        rows = pl.DataFrame(
            {name: np.concatenate([each[name] for each in some]) for name in some[0]}, nan_to_null=True
        )
        rows = rows.with_columns(
            pl.col("time").cast(pl.Datetime("us", "UTC")),
            *(
                pl.Series(name, words[name]).gather(rows[name].cast(pl.Int64))
                for name in words
                if name in rows
            ),
        )
        yield rows if run_column else rows.drop("run")


def _numbers(model: Model, scores: Scores, run: int, expected: bool) -> dict[str, np.ndarray]:
    """One stream's columns, with an index for each word. What is not scored is NaN."""
    steps = len(scores.time)
    void = np.where(scores.state[:, 0] == SCORING, 0.0, np.nan)
    columns: dict[str, np.ndarray] = {
        "time": np.rint(scores.time[:, 0] * 1e6).astype(np.int64),
        "state": scores.state[:, 0],
    }
    for index, statistic in enumerate(STATISTICS):
        columns[statistic] = scores.statistics[:, 0, index] + void
        columns[f"{statistic}_limit"] = np.full(steps, model.limits[index])
    columns["alarm"] = scores.alarm[:, 0].astype(np.int64)
    columns["top_sensor"] = scores.blame[:, 0].argmax(axis=1) + void
    if scores.prediction is not None:
        for index, name in enumerate(("prediction", "prediction_low", "prediction_high")):
            columns[name] = scores.prediction[:, 0, index] + void
    if scores.mode is not None:
        columns["mode"] = scores.mode[:, 0] + void
    for name in "severity", "drift_rate", "time_to_limit":
        columns[name] = getattr(scores, name)[:, 0] + void
    columns["sensors_lost"] = scores.estimated[:, 0].sum(axis=1)
    columns["warning"] = scores.warning[:, 0].astype(np.int64)
    columns["notice"] = (scores.notices[:, 0] != NO_NOTICE) @ (1 << np.arange(len(NOTICES)))
    if model.fixed_limits:
        broken = scores.broken_limit[:, 0]
        columns["broken_limit"] = np.where(broken == NO_LIMIT, np.nan, broken)
    for index, name in enumerate(model.column_names if expected else ()):
        columns[f"expected:{name}"] = scores.expected[:, 0, index] + void
    return columns | {"run": np.full(steps, run)}


def write_csv(rows: pl.DataFrame, file: BinaryIO, header: bool) -> None:
    """A name that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    names = pl.col(pl.String).exclude("state", "notice").str.replace(r"^([=+@\t\r]|-\D|-.*[^\d.])", "'$1")
    # For speed, a limit is spelled once for all its rows, and times are known to be in UTC.
    limits = [pl.col(f"{statistic}_limit").first().cast(pl.String) for statistic in STATISTICS]
    rows = rows.with_columns(names, *limits, pl.col("time").dt.replace_time_zone(None))
    rows.write_csv(file, include_header=header, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")


class Totals:
    """Rows of scores, summed up in a sentence or two."""

    def __init__(self) -> None:
        self.steps = self.in_alarm = self.alarms = self.estimated = self._last = 0
        self.states: Counter[str] = Counter()
        self.blamed: Counter[str] = Counter()
        self.advisories: Counter[str] = Counter()

    def add(self, rows: pl.DataFrame) -> None:
        alarm = rows["alarm"].to_numpy()
        self.steps += len(rows)
        self.in_alarm += int(alarm.sum())
        self.alarms += int((np.diff(alarm, prepend=self._last) > 0).sum())
        self._last = int(alarm[-1])
        self.estimated += len(rows.filter(pl.col("sensors_lost") > 0, state=STATES[SCORING]))
        self.states.update(dict(rows["state"].value_counts().rows()))
        self.advisories["a warning"] += int(rows["warning"].sum())
        for kinds, steps in rows["notice"].value_counts().rows():
            self.advisories.update({f"the notice {kind}": steps for kind in kinds.split(";") if kind})
        self.blamed.update(dict(rows["top_sensor"].filter(alarm > 0).drop_nulls().value_counts().rows()))

    def __str__(self) -> str:
        states = ", ".join(f"{self.states[state]:,} {state}" for state in STATES if self.states[state])
        lines = [f"{count(self.steps, 'step')}: {states}"]
        if self.estimated:
            lines.append(
                f"{count(self.estimated, 'step')} scored with a lost sensor estimated, and so unwatched"
            )
        lines += [f"{count(steps, 'step')} with {what}" for what, steps in self.advisories.items() if steps]
        if not self.alarms:
            return "\n".join(
                [*lines, "No alarm" if self.states[STATES[SCORING]] else "Nothing could be scored"]
            )
        blamed = [f"{name} ({steps / self.in_alarm:.0%})" for name, steps in self.blamed.most_common(3)]
        share = f"{self.in_alarm / self.steps:.1%} of the steps"
        return "\n".join([*lines, f"{count(self.alarms, 'alarm')}, over {share}; blamed: {listed(blamed)}"])
