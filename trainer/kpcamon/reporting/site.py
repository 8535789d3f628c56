"""One page for all the machines of a site, most urgent first, each linked to its own report."""

import math
from collections import Counter
from typing import NamedTuple

from kpcamon.reporting.findings import Findings
from kpcamon.reporting.machines import LEVELS, MOST_BLIND
from kpcamon.reporting.page import Page, Section, Table, Verdict
from kpcamon.text.wording import count, listed, percent

_UNKNOWN = "Condition unknown"


class SiteRow(NamedTuple):
    """What the site's page keeps of one machine, whose findings may be large."""

    name: str
    link: str  # to its report, if it has one
    reason: str
    state: str = _UNKNOWN  # one of LEVELS
    severity: float = 0.0
    cells: tuple[str, ...] = ("", "", "", "")
    current_until: float = math.inf  # by then its latest reading says too little of its condition
    end: float = -math.inf


def site_row(name: str, link: str, found: Findings) -> SiteRow:
    machine, state, reason, episode = found.standings[0]
    timeline = found.timeline
    since = timeline.at(episode.start) if episode else ""
    last = timeline.at(machine.end - timeline.period)
    cells = since, f"{len(found.alarms):,}", percent(found.watched_share), last
    row = SiteRow(name, link, reason, state, episode.severity if episode else 0.0, cells)
    grace = max(found.model.longest_gap, MOST_BLIND * (machine.end - machine.recent))
    return row._replace(current_until=machine.end + grace, end=machine.end) if timeline.timed else row


def site_page(rows: list[SiteRow], subject: str) -> Page:
    site_end = max(row.end for row in rows)
    rows = [_as_of(site_end, row) for row in rows]
    rows.sort(key=lambda row: ([*LEVELS].index(row.state), -row.severity))
    states = Counter(row.state for row in rows)
    worst = rows[0].state
    names = [row.name for row in rows if row.state == worst]
    headline = f"{worst}: {listed(names, 4)} ({len(names):,} of {count(len(rows), 'machine')})"
    facts = [(f"{number:,}", state.lower()) for state, number in states.items()]
    table = Table(
        "machines",
        "Machines",
        "The most urgent comes first. Choose one to open its report.",
        ["Machine", "State", "Why", "Since", "Alarms", "Watched", "Last reading"],
        [[row.name, row.state, row.reason, *row.cells] for row in rows],
        links=[row.link for row in rows],
        levels=[LEVELS[row.state] for row in rows],
        unfolded=len(rows),
    )
    verdict = Verdict(LEVELS[worst], headline, [], facts)
    return Page("Site report", subject, verdict, [Section("site", "The site", [table])], "Site report")


def _as_of(site_end: float, row: SiteRow) -> SiteRow:
    """A machine whose readings stop early must not pass for healthy."""
    if row.current_until >= site_end or row.state in ("In alarm", "Warning"):
        return row
    return row._replace(state=_UNKNOWN, reason="its readings end before those of other machines")
