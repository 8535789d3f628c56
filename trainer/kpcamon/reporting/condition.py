"""The page of `kpcamon report`: what an operator needs first, and the model's own figures below."""

import numpy as np
from msgspec.structs import replace

from kpcamon.evaluation.episodes import ALARM, WARNING
from kpcamon.history.quality import describe as quality_lines
from kpcamon.reporting import charts, entries, learned, quality, residuals, tables, trajectory
from kpcamon.reporting.accuracy import predicted_against_true
from kpcamon.reporting.findings import Findings
from kpcamon.reporting.kinds import KINDS
from kpcamon.reporting.page import Card, EntryList, Page, Points, Printout, Section
from kpcamon.reporting.verdict import counts_down, of_history, of_model, standings
from kpcamon.text.wording import listed
from kpcamon.training.summary import Summary
from kpcamon.training.trained import TrainedModel

_SIDE_BY_SIDE = 8  # columns


def condition_page(model: TrainedModel, found: Findings | None, names: list[str]) -> Page:
    """`names` are those of the model's file and then the history's."""
    core, summary = model.core, model.summary
    own: list[Card] = [*learned.figures(core, summary)]
    own += [tables.modes(summary.modes)] if summary.modes else []
    own += [Printout("The trainer's full summary", str(model))]
    accuracy: list[Card] = [predicted_against_true(summary.prediction, found)] if summary.prediction else []
    moved, surface = _paths(found, summary) if found and found.scored_steps else ([], [])
    sections = [
        Section("when", "What happened", _happened(found, summary) if found else []),
        Section("quality", "Data quality", _quality(found, summary)),
        Section("path", "How the machine moved", moved),
        Section("prediction", "How well it predicts", surface + accuracy),
        Section("model", "What the model learned", own),
    ]
    footer = f"Model {names[0]} ({model.id})"
    if not found:
        return Page("Model report", names[0], of_model(core, summary), sections[::-1], footer)
    return Page(
        "Condition report",
        listed(names[1:], 3),
        of_history(found, summary),
        sections,
        footer,
        found.timeline,
        found.entries,
        [column for _, column in core.columns],
    )


def _happened(found: Findings, summary: Summary) -> list[Card]:
    cards: list[Card] = [entries.timeline_figure(found.timeline, found.entries)]
    if len(found.machines) > 1:
        cards.append(tables.runs(found, summary))
    if episodes := sum(KINDS[episode.kind].listed for episode in found.episodes):
        caption = (
            "Those that are still on come first. Choose one to see its sensor in the charts. Severity is 1 "
            "at the limit and grows with the fault. A sensor that reads as expected may be stuck or unsteady."
        )
        if episodes > entries.MOST_LISTED:
            caption += f" All {episodes:,} are on the timeline; the first {entries.MOST_LISTED:,} are listed."
        cards.append(EntryList("Episodes", caption))
    if found.scored_steps:
        sample = found.sample.table(close_ups=True)
        sensors = [charts.readings(found, sample, _suspects(found, summary)[0]), residuals.heat_map(found)]
        estimate = [charts.prediction(found, sample)] if found.model.target else []
        cards += estimate + sensors if counts_down(summary) else sensors + estimate
        cards.append(charts.control_charts(found))
    return cards


def _paths(found: Findings, summary: Summary) -> tuple[list[Card], list[Card]]:
    sample, space = found.sample.table(), learned.component_map(found.model)
    parallel = trajectory.parallel(found, sample, _suspects(found, summary)[:_SIDE_BY_SIDE])
    return [*trajectory.paths(found, sample, space), *parallel], [*trajectory.surface(found, sample, space)]


def _quality(found: Findings | None, summary: Summary) -> list[Card]:
    # A history's gaps are among its episodes, by the model's own rule of what is a gap.
    qualities = {"This history": replace(found.quality, gaps=0)} if found else {}
    qualities["Training"] = summary.quality
    lines = [Points(f"{name}, as read", quality_lines(each)) for name, each in qualities.items()]
    return [*lines, *quality.missing(qualities), quality.training_use(summary)]


def _suspects(found: Findings, summary: Summary) -> list[int]:
    """Every column: those at fault now, then those that were, and then the furthest from expected."""
    live = [one.episode for one in sorted(standings(found, summary), key=lambda one: one.urgency)]
    past = [episode for episode in reversed(found.episodes) if episode.kind in (ALARM, WARNING)]
    past.sort(key=lambda episode: episode.kind != ALARM)
    turns = [turn for each in [*live, *past] if each for turn in (each.culprit, *each.turns) if turn]
    apart = np.nan_to_num(np.abs(found.residuals.rows)).max(axis=0)
    return [*dict.fromkeys([*(turn.column for turn in turns), *np.argsort(-apart, kind="stable").tolist()])]
