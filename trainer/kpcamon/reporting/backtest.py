"""A back-test as text, as JSON and as a page."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from kpcamon.evaluation.backtest import Backtest, Outcome, Pause, Watch
from kpcamon.evaluation.episodes import Episode
from kpcamon.evaluation.replay import scored
from kpcamon.history.events import FAILURE
from kpcamon.reporting import charts, entries
from kpcamon.reporting.entries import TimelineEntry, entry, timeline_figure
from kpcamon.reporting.figure import BLUE, INK, PURPLE, SLATE, Figure
from kpcamon.reporting.narrator import NUISANCE, WATCHED, Narrator
from kpcamon.reporting.page import Card, EntryList, Level, Page, Section, Table, Verdict
from kpcamon.reporting.thinning import Placer, Sample, count_steps
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, duration, percent
from kpcamon.training.describe import moves

_HEADINGS = ["Failure", "Alarm ahead", "Warning ahead", "Sensor", "Note"]
_MOST_TRACES = 12  # failures that get a figure of their own


def facts(result: Backtest) -> dict[str, Any]:
    def when(machine: int, time: float) -> dict[str, str]:
        written = datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")
        return {"time": written, "asset": result.machines[machine].runs[0].name}

    return {
        "failures": [
            when(each.machine, each.time)
            | {"lead_seconds": each.lead, "warning_lead_seconds": each.warning_lead, "sensor": each.sensor}
            | {"logged": each.logged, "watched": each.watched}
            for each in result.outcomes
        ],
        "nuisance_alarms_per_month": result.nuisances_per_month,
        "nuisance_share": result.nuisance_share,
        "nuisance_alarms": [
            when(each.run, each.start) | {"seconds": each.seconds, "sensor": _sensor(each)}
            for each in result.nuisances
        ],
        "watched_share": min(1.0, result.watched / result.due),
        "baselines": [
            when(each.machine, each.end) | {"trained": each.trained, "moved": each.moved}
            for each in result.pauses
        ],
    }


def text(result: Backtest) -> str:
    timeline = _timeline(result)
    verdict = _verdict(result)
    rows = [_row(result, each, timeline) for each in result.outcomes]
    pauses = [f"{_at(timeline, each.machine, each.end)}: {_done(each)}" for each in result.pauses]
    parts = [[verdict.headline], aligned([_HEADINGS, *rows]) if rows else [], verdict.sentences, pauses]
    return "\n\n".join("\n".join(part) for part in parts if part)


def page(result: Backtest, subject: str) -> Page:
    timeline = _timeline(result)
    names = list(dict.fromkeys(name for watch in result.watches for name in watch.model.column_names))
    units = result.watches[-1].readings.units
    sample = _sample(result.watches, timeline, names)
    failures, traces = [], list[Card]()
    for outcome in result.outcomes:
        column = outcome.sensor or ""
        if len(traces) < _MOST_TRACES and len(before := _before(result, outcome, timeline, names)):
            column = column if column in names else names[_furthest_off(before)]
            end = timeline.place(outcome.machine, outcome.time)
            trace = charts.lead_up(before, names.index(column), units.get(column, ""), end, outcome.lead)
            title = f"{column}, up to {_at(timeline, outcome.machine, outcome.time)}"
            caption = f"{_seen(outcome)} {'' if outcome.lead else 'This sensor ended furthest off.'}"
            traces.append(Figure(f"failure-{len(traces)}", title, caption, {"": trace}, height=340))
        note = _note(result, outcome)
        details = f"{_seen(outcome)} The log says: {note}" if note else _seen(outcome)
        failure = entry(timeline, "Failure", INK, outcome.machine, [outcome.time] * 2, column, details)
        failures.append(failure._replace(lead_in=_lead_in(result, outcome)))

    marks = failures + _other_entries(result, timeline)
    readings = charts.readings(timeline, sample, result.watches[-1].model, units, names)
    readings.first = next((names.index(each.column) for each in marks if each.column in names), 0)
    links = [(each.start - each.lead_in, each.start + each.lead_in / 10, each.column) for each in failures]
    rows = [_row(result, outcome, timeline) for outcome in result.outcomes]
    table = Table("failures", "Failures", "Choose one to see it on the timeline.", _HEADINGS, rows, links)
    caption = "All that the monitor would have said, with only the past to go by. Choose a row to see it."
    happened: list[Card] = [timeline_figure(timeline, marks), readings, EntryList(caption)]
    sections = [
        Section("failures", "How early each failure was seen", [table, *traces] if rows else []),
        Section("when", "What happened", happened),
    ]
    return Page("Back-test", subject, _verdict(result), sections, "Back-test", timeline, marks, names)


def _other_entries(result: Backtest, timeline: ChartTimeline) -> list[TimelineEntry]:
    """Alarms, nuisance alarms, the log, the trainings, and then the other episodes."""
    nuisances = {(each.run, each.start, each.kind) for each in result.nuisances}
    marks = entries.log_entries((event for event in result.log if event.kind != FAILURE), timeline)
    marks += [_pause_entry(result, pause, timeline) for pause in result.pauses]
    for watch in result.watches:
        narrator = Narrator(watch.model, timeline, watch.readings.units, several=False)
        for episode in watch.episodes:
            # The end of a watch is not the end of the history, so nothing is "still on".
            made = entries.episode_entry(episode._replace(standing=False), narrator)
            if (episode.run, episode.start, episode.kind) in nuisances:
                made = made._replace(title=NUISANCE, lane=NUISANCE, colour=PURPLE)
            marks.append(made)
    return entries.arranged(marks, ["Alarm", NUISANCE])


def _pause_entry(result: Backtest, pause: Pause, timeline: ChartTimeline) -> TimelineEntry:
    if pause.start == result.machines[pause.machine].runs[0].times[0]:
        title, colour = "First training", SLATE
    elif pause.end > pause.start:
        title, colour = "New baseline", BLUE
    else:
        title, colour = "Trained again", INK
    made = entry(timeline, title, colour, pause.machine, (pause.start, pause.end), "", f"{_done(pause)}.")
    return made._replace(lane=WATCHED)


def _sample(watches: Sequence[Watch], timeline: ChartTimeline, names: list[str]) -> np.ndarray:
    """Each stretch is scored again by the model that watched it."""
    sample = Sample(sum(count_steps(watch.readings, watch.model) for watch in watches), names)
    for number, watch in enumerate(watches):
        placer = Placer(watch.model, timeline)
        for chunk, scores in scored(watch.model, watch.readings):
            part = placer.place(chunk._replace(run=watch.machine), scores)
            sample.add(part._replace(segments=part.segments + number / len(watches)))  # none joins the next
    return sample.table(close_ups=True)


def _before(result: Backtest, failure: Outcome, timeline: ChartTimeline, names: list[str]) -> np.ndarray:
    """A sample of what was watched shortly before a failure, which may be nothing."""
    start = failure.time - _lead_in(result, failure)
    own = [watch for watch in result.watches if watch.machine == failure.machine]
    cut = [watch._replace(readings=watch.readings.joined([0], start, failure.time)) for watch in own]
    watches = [watch for watch in cut if watch.readings.rows]
    return _sample(watches, timeline, names) if watches else np.empty(0)


def _lead_in(result: Backtest, failure: Outcome) -> float:
    """Seconds before it that are shown: enough to see the machine healthy first."""
    times = result.machines[failure.machine].runs[0].times
    return max(1.5 * (failure.warning_lead or 0), float(times[-1] - times[0]) / 20)


def _furthest_off(sample: np.ndarray) -> int:
    """The column that ends furthest from its expected value, for its scatter."""
    residuals = np.nan_to_num(sample["value"] - sample["expected"])
    late = residuals[-1 - len(residuals) // 10 :].mean(axis=0)
    return int((np.abs(late) / (residuals.std(axis=0) + 1e-30)).argmax())


def _seen(failure: Outcome) -> str:
    if failure.lead:
        return f"The alarm came {duration(failure.lead)} before the failure."
    return "No alarm foresaw the failure." if failure.watched else "It came during the first training."


def _note(result: Backtest, failure: Outcome) -> str:
    for event in result.log:
        if (event.kind, event.time, event.runs) == (FAILURE, failure.time, (failure.machine,)):
            return ": ".join(filter(None, [event.name, event.note]))
    return ""


def _timeline(result: Backtest) -> ChartTimeline:
    runs = [machine.runs[0] for machine in result.machines]
    return ChartTimeline(runs, True, result.period, result.machines[0].zone)


def _verdict(result: Backtest) -> Verdict:
    watched = [each for each in result.outcomes if each.watched]
    leads = [each.lead for each in watched if each.lead]
    headline = f"An alarm came before {len(leads)} of {count(len(watched), 'failure')}"
    if leads:
        headline += f", at least {duration(min(leads))} ahead"
    if not watched:
        headline = "No failure fell in the time that was watched"
    rate = f"{result.nuisances_per_month:.2g}"
    share = percent(min(1.0, result.watched / result.due))
    sentences = [
        f"Nuisance alarms: {len(result.nuisances):,}, which is {rate} a month and "
        f"{percent(result.nuisance_share)} of the time.",
        f"Watched: {duration(result.watched)}, which is {share} of the time after the first training in "
        "which the machine was not off.",
    ]
    if not all(each.logged for each in result.outcomes):
        sentences.append(
            "With no --events, wear that ended in a repair was taken for a failure and an overhaul."
        )
    figures = [
        (f"{len(leads)} of {len(watched)}", "failures foreseen"),
        (rate, "nuisance alarms a month"),
        (share, "watched"),
    ]
    level: Level = "caution" if len(leads) < len(watched) else "model"
    return Verdict(level, headline, sentences, figures)


def _row(result: Backtest, outcome: Outcome, timeline: ChartTimeline) -> list[str]:
    nothing = "none" if outcome.watched else "in training"
    leads = [duration(lead) if lead else nothing for lead in (outcome.lead, outcome.warning_lead)]
    when = _at(timeline, outcome.machine, outcome.time)
    return [when, *leads, outcome.sensor or "", _note(result, outcome)]


def _at(timeline: ChartTimeline, machine: int, time: float) -> str:
    return timeline.at(time) + (f" ({timeline.names[machine]})" if len(timeline.names) > 1 else "")


def _done(pause: Pause) -> str:
    done = "Trained on all before" if pause.trained else "Took a new baseline"
    return f"{done}; the overhaul moved {moves(pause.moved)}" if pause.moved else done


def _sensor(episode: Episode) -> str | None:
    return episode.shares[0][0] if episode.shares else None
