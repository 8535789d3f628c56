"""A back-test as text, as JSON and as a page."""

from datetime import UTC, datetime
from typing import Any

from kpcamon.evaluation.backtest import Backtest, Outcome, Pause
from kpcamon.evaluation.episodes import Episode
from kpcamon.reporting.entries import TimelineEntry, timeline_figure
from kpcamon.reporting.figure import BLUE, RED, SLATE
from kpcamon.reporting.kinds import KINDS, WATCHED
from kpcamon.reporting.page import Card, EntryList, Page, Section, Table
from kpcamon.reporting.standing import Level
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon.reporting.verdict import Verdict
from kpcamon.text.tables import aligned
from kpcamon.text.wording import count, duration, listed, percent

_HEADINGS = ["Failure", "Alarm ahead", "Warning ahead", "Sensor"]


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
            when(each.run, each.start) | {"seconds": each.seconds, "sensor": _sensor(each) or None}
            for each in result.nuisances
        ],
        "watched_share": min(1.0, result.watched / result.due),
        "baselines": [
            when(each.machine, each.end) | {"trained": each.trained, "moved": each.moved}
            for each in result.pauses
        ],
    }


def text(result: Backtest) -> str:
    timeline, verdict = _timeline(result), _verdict(result)
    rows = [_row(each, timeline) for each in result.outcomes]
    pauses = [f"{_at(timeline, each.machine, each.end)}: {_done(each)}" for each in result.pauses]
    parts = [[verdict.headline], aligned([_HEADINGS, *rows]) if rows else [], verdict.sentences, pauses]
    return "\n\n".join("\n".join(part) for part in parts if part)


def page(result: Backtest, subject: str) -> Page:
    timeline, nuisances = _timeline(result), {(each.run, each.start, each.kind) for each in result.nuisances}

    def entry(
        title: str, lane: str, colour: str, run: int, start: float, end: float, *words: str
    ) -> TimelineEntry:
        cells = timeline.names[run], timeline.when(start), timeline.when(end), duration(end - start), *words
        return TimelineEntry(
            title, lane, colour, timeline.place(run, start), timeline.place(run, end), cells=cells
        )

    entries = [
        entry(
            "Failure",
            "Failure",
            RED,
            each.machine,
            each.time,
            each.time + result.period,
            each.sensor or "",
            "",
        )
        for each in result.outcomes
    ]
    for each in result.episodes:
        kind = KINDS[each.kind]
        title = "Nuisance alarm" if (each.run, each.start, each.kind) in nuisances else kind.title
        band = entry(
            title, kind.lane, kind.colour, each.run, each.start, each.end, _sensor(each), kind.meaning
        )
        entries.append(band._replace(listed=kind.listed))
    for pause in result.pauses:
        title, colour = ("Training", SLATE) if pause.trained else ("New baseline", BLUE)
        entries.append(entry(title, WATCHED, colour, pause.machine, pause.start, pause.end, "", _done(pause)))

    rows = [_row(each, timeline) for each in result.outcomes]
    ends = [timeline.place(each.machine, each.time) for each in result.outcomes]
    leads = [each.warning_lead or 20 * result.period for each in result.outcomes]
    places = [(end - 1.5 * lead, end + lead / 2) for end, lead in zip(ends, leads, strict=True)]
    failures = Table("failures", "Failures", "Choose one to see what led up to it.", _HEADINGS, rows, places)
    caption = "All that the monitor would have said, with only the past to go by."
    cards: list[Card] = [
        timeline_figure(timeline, entries),
        *[failures] * bool(rows),
        EntryList("Episodes", caption),
    ]
    return Page(
        "Back-test",
        subject,
        _verdict(result),
        [Section("when", "What happened", cards)],
        "",
        timeline,
        entries,
    )


def _timeline(result: Backtest) -> ChartTimeline:
    return ChartTimeline(
        [each.runs[0] for each in result.machines], True, result.period, result.machines[0].zone
    )


def _verdict(result: Backtest) -> Verdict:
    watched = [each for each in result.outcomes if each.watched]
    leads = [each.lead for each in watched if each.lead]
    headline = f"An alarm came before {len(leads)} of {count(len(watched), 'failure')}"
    headline += f", at least {duration(min(leads))} ahead" if leads else ""
    rate, share = f"{result.nuisances_per_month:.2g}", percent(min(1.0, result.watched / result.due))
    sentences = [
        f"Nuisance alarms: {len(result.nuisances):,}, which is {rate} a month and "
        f"{percent(result.nuisance_share)} of the time.",
        f"Watched: {duration(result.watched)}, which is {share} of the time after the first training in "
        "which the machine was not off.",
    ]
    if not all(each.logged for each in result.outcomes):
        sentences.append(
            "With no --events, wear that ended in a stop was taken for a failure and an overhaul."
        )
    figures = [
        (f"{len(leads)} of {len(watched)}", "failures foreseen"),
        (rate, "nuisance alarms a month"),
        (share, "watched"),
    ]
    level: Level = "caution" if len(leads) < len(watched) else "model"
    return Verdict(
        level, headline if watched else "No failure fell in the time that was watched", sentences, figures
    )


def _row(outcome: Outcome, timeline: ChartTimeline) -> list[str]:
    nothing = "none" if outcome.watched else "in training"
    leads = [duration(lead) if lead else nothing for lead in (outcome.lead, outcome.warning_lead)]
    return [_at(timeline, outcome.machine, outcome.time), *leads, outcome.sensor or ""]


def _at(timeline: ChartTimeline, machine: int, time: float) -> str:
    return timeline.at(time) + f" ({timeline.names[machine]})" * (len(timeline.names) > 1)


def _done(pause: Pause) -> str:
    moves = listed([f"{name} {amount:+.3g}" for name, amount in pause.moved.items()])
    done = "Trained on all before" if pause.trained else "Took a new baseline"
    return done + f"; the overhaul moved {moves}" * bool(moves)


def _sensor(episode: Episode) -> str:
    return episode.shares[0][0] if episode.shares else episode.culprit.sensor if episode.culprit else ""
