"""The maintenance log: what people know of the history, each row with the runs that it is about."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from kpcamon.history import names
from kpcamon.history.arrays import History
from kpcamon.history.cells.sources import NoRows, read_source
from kpcamon.history.layout import Layout
from kpcamon.history.log_columns import LogColumns
from kpcamon.history.times.dates import DAY
from kpcamon.text.wording import listed, moment
from kpcamon_agent.core.sensors import to_state
from kpcamon_agent.errors import InputError

FAILURE, OVERHAUL, IGNORE, NORMAL, CHANGE = KINDS = "failure", "overhaul", "ignore", "normal", "change"
SKIP = "skip"  # for --event-kind: rows that say nothing of the machine's health
MOST_EVENTS = 100_000
_STRETCHES = IGNORE, NORMAL  # these last a day if the log gives no end
_USUAL_KINDS = {
    FAILURE: "fail(ure|ed)|fault|break.?down|malfunction( report)?|trip(ped)?|forced outage|störung|ausfall"
    "|(corrective|emergency)( maintenance)?|cm|em",
    OVERHAUL: "overhaul(ed)?|rebuil[dt]|refurbish(ed|ment)|repair(ed)?|replace(d|ment)|überholung|reparatur",
    IGNORE: "ignored?|excluded?|(planned )?(outage|shutdown|downtime|stop)|test|inspection|service|wartung"
    "|((planned|preventive|preventative|scheduled) )?maintenance|preventive|pm",
    NORMAL: "normal|healthy",
    CHANGE: "changed?|(re)?calibration",
}


class Event(NamedTuple):
    time: float
    kind: str
    end: float  # its time, if the log gives none
    runs: tuple[int, ...]  # of the history
    note: str = ""
    sensor: str = ""  # the one that a change moved or that is to be ignored, if the log says
    name: str = ""  # of a failure, which then becomes a fault mode


def read_events(source: Any, history: History, layout: Layout, asset: str | None = None) -> list[Event]:
    """The rows about the history's assets, in time order. Its notes gain a line on which rows apply."""
    if source is None:
        return []
    if not history.timed:
        raise InputError("--events needs a history with times: export it with its time column")
    own = Layout(timezone=history.zone, date_order=layout.date_order, encoding=layout.encoding)
    try:
        tables = read_source(source, 0, own, as_text=True)  # so that an asset 007 is not 7
    except NoRows:
        if layout.events_optional:
            return []
        raise
    where = tables[0].name
    runs = [run.name for run in history.runs]
    if sum(table.height for table in tables) > MOST_EVENTS:
        raise InputError(f"{where}: over {MOST_EVENTS:,} rows is no maintenance log; check --events")

    events: list[Event] = []
    passed_over: Counter[str] = Counter()
    for table in tables:
        log = LogColumns(table, layout.event_columns)
        log.choose_asset(
            lambda cell: bool(_runs_of(cell, runs, asset)), bool(asset) and not layout.events_optional
        )
        events += _events(log, own, layout.event_kinds, _runs_by_asset(log, runs, asset), passed_over)
        history.quality.notes.append(f"The log's columns: {log}")
    events.sort()

    applied = [event for event in events if _reaches(event, history)]
    if far := [event for event in events if not _reaches(event, history)]:
        passed_over[f"outside the history's dates, as on {moment(far[0].time)[:10]}"] = len(far)
    rest = listed([f"{rows:,} {why}" for why, rows in passed_over.items()])
    if not applied and not layout.events_optional:
        raise InputError(
            f"{where}: none of its rows applies to {asset or 'the history'} ({rest}); "
            "check --asset and the log's dates, or leave out --events"
        )
    shown = listed([f"{event.kind} at {moment(event.time)} UTC" for event in applied])
    note = f"Rows of the log that apply: {len(applied):,}" + (f" ({shown})" if applied else "")
    history.quality.notes.append(f"{note}. Not used: {rest}" if passed_over else note)
    return events


def _events(
    log: LogColumns,
    layout: Layout,
    own_kinds: Sequence[str],
    runs: dict[str, tuple[int, ...]],
    passed_over: Counter[str],
) -> list[Event]:
    kinds = _kinds(log, own_kinds)
    starts, ends = log.times(layout)
    cells = (log.cells(role) for role in ("kind", "asset", "note", "sensor", "name"))
    events = []
    for time, end, written, asset, *remarks in zip(starts.tolist(), ends.tolist(), *cells, strict=True):
        kind = kinds[written]
        where = log.table.name
        if np.isnan(time) and not (kind and written):  # an empty row or a footer
            continue
        if not runs[asset] or kind == SKIP:
            passed_over[f"of kind {written!r}" if runs[asset] else f"about {asset!r}"] += 1
            continue
        if np.isnan(time):
            raise InputError(f"{where}: a row of kind {written} has no time; fill it in or delete the row")
        if not kind:
            raise InputError(
                f"{where}: the row of {moment(time)} UTC is of kind {written[:60]!r}; write one of "
                f"{', '.join(KINDS)}, or say which it is, as in --event-kind '{written[:60]}={IGNORE}' "
                f"or '*={SKIP}'. Unknown kinds: {names.listing(each for each in kinds if not kinds[each])}"
            )
        if end < time:
            raise InputError(f"{where}: the row of {moment(time)} UTC ends before it begins; correct its end")
        if np.isnan(end):
            end = time + DAY if kind in _STRETCHES else time
        events.append(Event(time, kind, end, runs[asset], *remarks))
    return events


def _kinds(log: LogColumns, own: Sequence[str]) -> dict[str, str | None]:
    """For each word: what --event-kind calls it, else its usual meaning, else what a pattern says."""
    given = names.assignments("--event-kind", own)
    if unknown := [kind for kind in given.values() if kind.lower() not in (*KINDS, SKIP)]:
        raise InputError(
            f"--event-kind: {unknown[0]!r} is no kind; write one of {', '.join(KINDS)} or {SKIP}"
        )

    def meaning(word: str) -> str | None:
        exact = [given[name] for name in given if name == names.key(word)]
        usual = [kind for kind, pattern in _USUAL_KINDS.items() if re.fullmatch(pattern, to_state(word))]
        matched = [given[name] for name in given if names.matching(name, [names.key(word)])]
        return next((kind.lower() for kind in (*exact, *usual, *matched)), None)

    log.choose("kind", lambda word: bool(word and meaning(word)))
    if not (log.has("kind") or meaning("")):
        raise log.lacks("kind", f", or give all rows one kind, as in --event-kind '*={IGNORE}'")
    return {word: meaning(word) for word in dict.fromkeys(log.cells("kind"))}


def _reaches(event: Event, history: History) -> bool:
    """A stretch must overlap the history. A failure soon after it, or an overhaul before, bears on it too."""
    first = min(history.runs[run].times[0] for run in event.runs)
    last = max(history.runs[run].times[-1] for run in event.runs)
    margin = 0 if event.kind in _STRETCHES else last - first
    return bool(event.end >= first - margin and event.time <= last + margin)


def _runs_by_asset(log: LogColumns, runs: list[str], only: str | None) -> dict[str, tuple[int, ...]]:
    """A log that names one asset alone is taken to be about this history, whatever its files are called."""
    every = tuple(range(len(runs)))
    named = {asset: _runs_of(asset, runs, only) for asset in sorted(set(log.cells("asset")) - {""})}
    if not only and not any(named.values()):
        if len(set(map(_plain, named))) > 1:
            raise InputError(
                f"{log.table.name}: none of its assets ({names.listing(named)}) is in the history "
                f"({names.listing(runs)}); say which it is with --asset, or give --event-column asset= "
                "if they are parts of one machine"
            )
        named = dict.fromkeys(named, every)
    return named | {"": every}


def _runs_of(asset: str, runs: list[str], only: str | None) -> tuple[int, ...]:
    """The runs whose --run value is the asset or, failing that, whose file has it as a word in its name."""
    if only:
        return tuple(range(len(runs))) if _plain(asset) == _plain(only) else ()
    for same in names.key, _plain:
        if found := [i for i, name in enumerate(runs) if same(name.rpartition(": ")[2]) == same(asset)]:
            return tuple(found)
    word = re.compile(rf"(?<![^\W_]){re.escape(names.key(asset))}(?![^\W_])")
    files = {i: PurePath(name).name for i, name in enumerate(runs) if not name.startswith("data frame ")}
    return tuple(i for i, name in files.items() if word.search(names.key(name)))


def _plain(asset: str) -> tuple[str, ...]:
    """`P-0101` and `p101` are one machine, since maintenance systems pad and punctuate as they like."""
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", names.key(asset)))
