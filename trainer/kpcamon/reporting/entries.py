"""What stands on the timeline and in the list: episodes, rows of the log, or anything else with a time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kpcamon.evaluation.episodes import ALARM, Episode
from kpcamon.history.events import CHANGE, FAILURE, IGNORE, NORMAL, OVERHAUL, Event
from kpcamon.reporting.figure import BLUE, GREEN, INK, SLATE, Figure, Json, named_axis, shortened, view
from kpcamon.reporting.narrator import KINDS, NOTICE, NUISANCE, WATCHED, Narrator
from kpcamon.reporting.timeline import DAY, ChartTimeline
from kpcamon.text.wording import listed

# At about 40 bytes each, this many keep the file under its size. The timeline marks every one, listed or not.
MOST_LISTED = 100_000
_LOG_KINDS = {
    FAILURE: ("Failure", INK),
    OVERHAUL: ("Overhaul", BLUE),
    NORMAL: ("Judged normal", GREEN),
    CHANGE: ("Known change", BLUE),
    IGNORE: ("Ignored", SLATE),
}


class Cells(NamedTuple):
    """An entry's row in the list."""

    run: str
    start: str
    end: str
    length: str
    sensor: str
    details: str


class TimelineEntry(NamedTuple):
    """`start` and `end` are places on the timeline, and all text is plain."""

    title: str
    lane: str  # with none, it is in the list alone
    colour: str
    start: float
    end: float
    cells: Cells | None = None
    column: str = ""  # to chart when it is chosen
    live: bool = False
    listed: bool = True
    severity: float = 0.0
    first_column: str = ""  # at fault, if that was another
    worst: tuple[float, float] | None = None  # the place and the value of the column's worst moment
    lead_in: float = 0.0  # seconds before its start that are shown with it


def entry(
    timeline: ChartTimeline, title: str, colour: str, run: int, span: Sequence[float], sensor: str, words: str
) -> TimelineEntry:
    """In a lane of its own name. `span` has two times of the run, which are the same for an instant."""
    start, end = span
    until = timeline.when(timeline.until(end)) if end > start else ""
    length = timeline.length(end - start) if end > start else ""
    cells = Cells(timeline.names[run], timeline.when(start), until, length, sensor, words)
    first, last = timeline.reach(run)
    places = [round(min(max(timeline.place(run, time), first), last), 3) for time in span]
    return TimelineEntry(title, title, colour, places[0], places[1], cells, sensor)


def arranged(entries: list[TimelineEntry], leading: list[str]) -> list[TimelineEntry]:
    """What is still on, the `leading` titles, the log, and then the rest, with past notices folded."""
    notices: defaultdict[str, list[TimelineEntry]] = defaultdict(list)
    rows = []
    for each in entries:
        if each.lane == NOTICE and not each.live:
            notices[each.title].append(each._replace(listed=False))
        else:
            rows.append(each)
    rows += map(_folded, notices.values())
    rank = {kind.title: number for number, kind in enumerate(KINDS.values(), 1)}
    rank |= {title: number - len(leading) for number, title in enumerate(leading)}
    rows.sort(key=lambda each: (not each.live, rank.get(each.title, 0)))
    beyond = [each._replace(cells=None, listed=False) for each in rows[MOST_LISTED:]]
    return rows[:MOST_LISTED] + beyond + [each for some in notices.values() for each in some]


def _folded(notices: list[TimelineEntry]) -> TimelineEntry:
    """One row for all the notices of a kind. Their own bands stand for it on the timeline."""
    first = min(notices, key=lambda each: each.start)
    last = max(notices, key=lambda each: each.end)
    assert first.cells and last.cells
    cells = first.cells
    if len(notices) > 1:
        sensors = listed(list(dict.fromkeys(each.column for each in notices if each.column)), 3)
        cells = Cells("", cells.start, last.cells.end, f"{len(notices):,} times", sensors, cells.details)
    return first._replace(lane="", end=last.end, cells=cells, listed=True)


def episode_entry(episode: Episode, narrator: Narrator) -> TimelineEntry:
    timeline = narrator.timeline
    kind = KINDS[episode.kind]
    culprit = episode.culprit
    sensor = narrator.sensor(episode) if culprit else ""
    span = episode.start, episode.end
    made = entry(timeline, kind.title, kind.colour, episode.run, span, sensor, narrator.details(episode))
    made = made._replace(lane=kind.lane, live=episode.standing, listed=kind.listed)
    if made.cells and episode.standing:
        made = made._replace(cells=made.cells._replace(end="still on"))
    if not culprit:
        return made
    made = made._replace(column=narrator.columns[culprit.column])
    if episode.turns[0].column != culprit.column:
        made = made._replace(first_column=narrator.columns[episode.turns[0].column])
    if worst := culprit.worst:
        # A warning's greatest severity may belong to the first steps of the alarm that follows it.
        severity = episode.severity if episode.kind == ALARM else worst.severity
        place = round(timeline.place(episode.run, worst.time), 3)
        made = made._replace(severity=round(severity, 2), worst=(place, float(f"{worst.value:.7g}")))
    return made


def log_entries(log: Iterable[Event], timeline: ChartTimeline) -> list[TimelineEntry]:
    """The rows that fall in the history. A failure often ends the data, so a day after it counts too."""
    entries = []
    for event in log:
        title, colour = _LOG_KINDS[event.kind]
        if event.kind == IGNORE and event.sensor:
            title = "Muted"
        details = ": ".join(filter(None, [event.name, event.note]))
        for run in event.runs[:1] if timeline.calendar else event.runs:
            first, last = timeline.reach(run)
            if timeline.place(run, event.end) >= first and timeline.place(run, event.time) < last + DAY:
                span = event.time, event.end
                entries.append(entry(timeline, title, colour, run, span, event.sensor, details))
    return entries


def timeline_figure(timeline: ChartTimeline, entries: list[TimelineEntry]) -> Figure:
    """The page's script draws the entries into its lanes, as finely as the zoom allows."""
    used = {"Alarm", *(each.lane for each in entries)} - {"", WATCHED}
    usual = ["Failure", "Alarm", NUISANCE, *(kind.lane for kind in KINDS.values())]
    lanes = [lane for lane in dict.fromkeys([*usual, *sorted(used)]) if lane in used] + [WATCHED]
    watched: Json = {"type": "bar", "orientation": "h", "name": WATCHED, "showlegend": True, "width": 0.8}
    watched |= {"base": timeline.starts.tolist(), "x": timeline.lengths.tolist(), "hoverinfo": "skip"}
    watched |= {"y": [len(lanes) - 1] * len(timeline.names), "marker": {"color": GREEN}}
    y = named_axis(lanes, range=[len(lanes) - 0.5, -0.5], showgrid=False)
    legend = {"itemclick": False, "itemdoubleclick": False}
    views = {"": view([watched], yaxis=y, barmode="overlay", meta=lanes, legend=legend)}
    caption = "Choose a band, by mouse or arrow keys, to see it close up. A hatched one holds several."
    return Figure("timeline", "Timeline", caption, views, height=100 + 26 * len(lanes), wide=True, timed=True)


def for_script(entries: Sequence[TimelineEntry], columns: Sequence[str]) -> Json:
    labels = shortened(columns, 24)
    return {"fields": TimelineEntry._fields, "rows": entries, "columns": columns, "labels": labels}
