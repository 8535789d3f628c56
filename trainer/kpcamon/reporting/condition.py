"""The page of `kpcamon report`: what an operator needs first, and the model's own figures below."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.episodes import ALARM, WARNING
from kpcamon.history.quality import describe as quality_lines
from kpcamon.reporting import charts, entries, learned, trajectory, verdict
from kpcamon.reporting.findings import Findings, examine
from kpcamon.reporting.page import Card, EntryList, Page, Points, Printout, Section, Table, write
from kpcamon.text.wording import listed, percent
from kpcamon.training.describe import describe, history_lines
from kpcamon.training.diagnosis.summaries import ModeSummary
from kpcamon.training.settings import Settings
from kpcamon.training.summary import Summary
from kpcamon.training.trained import TrainedModel, load

MOST_RUNS = 500
_SIDE_BY_SIDE = 8  # columns


def write_report(
    model_file: Path,
    sources: Sequence[Any],
    settings: Settings,
    output: Path,
    progress: Callable[[str], None] = lambda _: None,
) -> tuple[Page, Findings | None]:
    model = load(model_file)
    found = examine(model.core, sources, settings, progress) if sources else None
    progress("Drawing the report")
    page = condition_page(model, found, [Path(str(each)).name for each in (model_file, *sources)])
    write(page, output)
    return page, found


def condition_page(model: TrainedModel, found: Findings | None, names: list[str]) -> Page:
    """`names` are those of the model's file and then the history's."""
    core, summary = model.core, model.summary
    own: list[Card] = [*learned.figures(core, summary)]
    if summary.modes:
        own.append(_modes(summary.modes))
    own.append(Printout("The trainer's full summary", describe(core, summary, details=True)))
    moved, predicted = _paths(found) if found and found.scored_steps else ([], [])
    if summary.prediction:
        predicted.append(trajectory.predicted_against_true(summary.prediction, found))
    quality: list[Card] = [Points("The training history", history_lines(core, summary))]
    if found:  # its gaps are among its episodes, by the model's own rule of what is a gap
        quality.insert(0, Points("This history", quality_lines(replace(found.history.quality, gaps=0))))
    sections = [
        Section("when", "What happened", _happened(found, summary) if found else []),
        Section("quality", "Data quality", quality),
        Section("path", "How the machine moved", moved),
        Section("prediction", "How well it predicts", predicted),
        Section("model", "What the model learned", own),
    ]
    footer = f"Model {names[0]} ({model.id})"
    if not found:
        return Page("Model report", names[0], verdict.of_model(core, summary), sections[::-1], footer)
    judged = verdict.of_history(found, summary)
    page = Page("Condition report", listed(names[1:], 3), judged, sections, footer)
    return page._replace(timeline=found.timeline, entries=found.entries, columns=core.column_names)


def _happened(found: Findings, summary: Summary) -> list[Card]:
    """The readings stand next to the timeline, so that both are in view when a row is chosen."""
    model = found.model
    sample = found.sample.table(close_ups=True)
    cards: list[Card] = [_runs(found, summary)] if len(found.machines) > 1 else []
    cards.append(entries.timeline_figure(found.timeline, found.entries))
    if found.scored_steps:
        readings = charts.readings(found.timeline, sample, model, found.history.units, model.column_names)
        readings.first = _suspects(found)[0]
        if found.sample.thinned:
            readings.caption += " The lines join a sample of the steps."
        cards.append(readings)
        if model.target:
            cards.append(charts.prediction(found, sample))
    if any(entry.listed for entry in found.entries):
        caption = (
            "Those that are still on come first. Choose one to see its sensor in the charts. Severity is 1 "
            "at the limit and grows with the fault. A sensor that reads as expected may be stuck or unsteady."
        )
        if any(entry.cells is None for entry in found.entries):
            caption += f" All are on the timeline, and the first {entries.MOST_LISTED:,} are listed."
        cards.append(EntryList(caption))
    if found.scored_steps:
        cards += [charts.heat_map(found), charts.control_charts(found)]
    return cards


def _paths(found: Findings) -> tuple[list[Card], list[Card]]:
    sample = found.sample.table()
    space = learned.component_map(found.model)
    parallel = trajectory.parallel(found, sample, _suspects(found)[:_SIDE_BY_SIDE])
    return [*trajectory.paths(found, sample, space), *parallel], [*trajectory.surface(found, sample, space)]


def _suspects(found: Findings) -> list[int]:
    """Every column: those at fault now, then those that were, and then the furthest from expected."""
    live = [standing.episode for standing in found.standings if standing.episode]
    past = [episode for episode in reversed(found.episodes) if episode.kind in (ALARM, WARNING)]
    past.sort(key=lambda episode: episode.kind != ALARM)
    turns = [turn for each in [*live, *past] for turn in (each.culprit, *each.turns) if turn]
    apart = np.nan_to_num(np.abs(found.residuals.rows)).max(axis=0)
    return [*dict.fromkeys([*(turn.column for turn in turns), *np.argsort(-apart, kind="stable").tolist()])]


def _runs(found: Findings, summary: Summary) -> Table:
    timeline = found.timeline
    target = found.model.target
    rows, links = [], []
    for machine, state, _, episode in verdict.ranked(found, summary)[:MOST_RUNS]:
        seconds = machine.end - machine.start
        sensor = found.narrator.sensor(episode) if episode else ""
        state = "No alarm" if state == "Healthy" else state
        row = [machine.name, f"{state}: {sensor}" if sensor else state, f"{len(machine.of_kind(ALARM)):,}"]
        if target:
            row.insert(1, verdict.estimate(machine, summary, timeline))
        rows.append([*row, timeline.length(seconds), percent(machine.watched() / seconds)])
        start = timeline.place(machine.runs[0], machine.start)
        links.append((start, start + seconds, sensor))
    by_life = verdict.counts_down(summary)
    headings = ["Run", "At its end", "Alarms", "Length", "Watched"]
    if target:
        headings.insert(1, f"Life left ({target})" if by_life else f"Latest estimate of {target}")
    caption = "The one with least life left comes first." if by_life else "The most urgent comes first."
    if len(found.machines) > MOST_RUNS:
        caption += f" These are the first {MOST_RUNS}."
    caption += " Choose one to see it alone."
    return Table("runs", f"The {len(found.machines):,} runs", caption, headings, rows, links)


def _modes(summary: ModeSummary) -> Table:
    rows = []
    for mode in summary.modes:
        accuracy = "" if mode.accuracy is None else percent(mode.accuracy)
        rows.append([mode.name, f"{mode.rows:,}", accuracy, ", ".join(mode.marks)])
    caption = "The kinds of fault that the model can name. An alarm that fits none of them is “unknown”."
    headings = ["Mode", "Steps learned from", "Named rightly when held out", "What marks it"]
    return Table("modes", "Fault modes", caption, headings, rows)
