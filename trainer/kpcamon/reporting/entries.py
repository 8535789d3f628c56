"""What stands on the timeline and in the list below it: episodes, or anything else with a time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kpcamon.evaluation.episodes import Episode
from kpcamon.reporting.figure import GREEN, Figure, Json, named_axis, plain, view
from kpcamon.reporting.kinds import KINDS, URGENCY, WATCHED
from kpcamon.reporting.names import shortened
from kpcamon.reporting.narrator import Narrator
from kpcamon.reporting.timeline import ChartTimeline

# At about 40 bytes each, this many keep the file under its size. The timeline marks every one, listed or not.
MOST_LISTED = 100_000


class Segment(NamedTuple):
    """A piece of an entry's band, which lasts until the next."""

    start: float
    column: int | None = None  # to chart when it is chosen
    worst: tuple[float, float] | None = None  # the place and value of its worst reading


class TimelineEntry(NamedTuple):
    """`start` and `end` are places on the timeline, and all text is plain."""

    title: str
    lane: str
    colour: str
    start: float
    end: float
    live: bool = False
    listed: bool = True
    severity: float = 0.0
    cells: tuple[str, ...] = ()  # the run, from, to, how long, the sensor, and the details
    parts: tuple[Segment, ...] = ()
    lead: int = 0  # the part to show when the entry is chosen


def entries_of(episodes: list[Episode], narrator: Narrator) -> list[TimelineEntry]:
    """Those that are still on come first, then the more urgent kinds, and then the latest."""
    timeline = narrator.timeline
    ordered = sorted(
        episodes, key=lambda e: (not e.standing, URGENCY[e.kind], -timeline.place(e.run, e.start))
    )
    return [_entry(episode, narrator, rank < MOST_LISTED) for rank, episode in enumerate(ordered)]


def _entry(episode: Episode, narrator: Narrator, told: bool) -> TimelineEntry:
    timeline, kind, culprit = narrator.timeline, KINDS[episode.kind], episode.culprit

    def place(time: float) -> float:
        return round(timeline.place(episode.run, time), 3)

    band = TimelineEntry(
        kind.title, kind.lane, kind.colour, place(episode.start), place(episode.end), episode.standing
    )
    if not told:
        return band._replace(listed=False)
    return band._replace(
        listed=kind.listed,
        severity=0.0 if math.isnan(episode.severity) else round(episode.severity, 2),
        cells=(
            timeline.names[episode.run],
            timeline.when(episode.start),
            "still on" if episode.standing else timeline.when(timeline.until(episode.end)),
            timeline.length(episode.seconds),
            narrator.sensor(episode) if culprit else "",
            narrator.details(episode),
        ),
        parts=tuple(
            Segment(
                place(t.start),
                t.column,
                None if math.isnan(t.value) else (place(t.time), float(f"{t.value:.7g}")),
            )
            for t in episode.turns
        ),
        lead=episode.turns.index(culprit) if culprit else 0,
    )


def timeline_figure(timeline: ChartTimeline, entries: list[TimelineEntry]) -> Figure:
    """The page's script draws the entries into its lanes, as finely as the zoom allows."""
    used = dict.fromkeys(entry.lane for entry in entries)
    usual = dict.fromkeys(kind.lane for kind in KINDS.values())
    lanes = [lane for lane in usual | used if lane != WATCHED and (lane in used or lane == "Alarm")] + [
        WATCHED
    ]
    watched = {
        "type": "bar",
        "orientation": "h",
        "name": WATCHED,
        "base": timeline.starts.tolist(),
        "x": timeline.lengths.tolist(),
        "y": [len(lanes) - 1] * len(timeline.names),
        "width": 0.8,
        "marker": {"color": GREEN},
        "hoverinfo": "skip",
        "showlegend": True,
    }
    y = named_axis(lanes, range=[len(lanes) - 0.5, -0.5], showgrid=False)
    caption = (
        "All that happened, and when the machine was watched. Choose a band to see it close up; a hatched "
        "one holds several. Every chart in this section zooms with this one."
    )
    views = {
        "": view(
            [watched],
            yaxis=y,
            barmode="overlay",
            meta=lanes,
            legend={"itemclick": False, "itemdoubleclick": False},
        )
    }
    return Figure("timeline", "Timeline", caption, views, height=100 + 30 * len(lanes), wide=True, timed=True)


def for_script(entries: Sequence[TimelineEntry], columns: Sequence[str]) -> Json:
    return {
        "fields": TimelineEntry._fields,
        "rows": entries,
        "columns": [plain(name, 200) for name in columns],
        "labels": [*map(plain, shortened(columns, 24))],
    }
