"""A verdict and sections of cards → one page, with all that it needs inside it."""

import base64
import gzip
import hashlib
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from kpcamon.reporting.entries import TimelineEntry, for_script
from kpcamon.reporting.figure import Figure, Json
from kpcamon.reporting.timeline import ChartTimeline
from kpcamon_agent import __version__
from kpcamon_agent.atomic import replacing

_ASSETS = files(__package__) / "assets"
_SCRIPTS = ("timeline.js", "bands.js", "figures.js", "list.js", "main.js")

Level = Literal["alarm", "caution", "blind", "healthy", "model"]


class Verdict(NamedTuple):
    level: Level
    headline: str
    sentences: list[str]
    facts: list[tuple[str, str]]  # a figure, and what it is


class Table(NamedTuple):
    id: str
    title: str
    caption: str
    headings: list[str]
    rows: list[list[str]]
    # Where each row's first cell leads: to another page, or to two places on the timeline and a column.
    links: Sequence[str | tuple[float, float, str]] = ()
    levels: Sequence[Level] = ()  # which colour the rows
    unfolded: int = 12  # rows; the rest open on request


class Points(NamedTuple):
    title: str
    lines: list[str]


class Printout(NamedTuple):
    """A command's text, folded away under its title."""

    title: str
    text: str


class EntryList(NamedTuple):
    """Where the page's listed entries stand, a few at a time."""

    caption: str


Card = Figure | Table | Points | Printout | EntryList


class Section(NamedTuple):
    id: str
    title: str
    cards: list[Card]  # with none, the section is left out


class Page(NamedTuple):
    kind: str
    subject: str
    verdict: Verdict
    sections: list[Section]
    footer: str
    timeline: ChartTimeline | None = None  # for timed figures and entries
    entries: Sequence[TimelineEntry] = ()
    columns: Sequence[str] = ()  # the names of those that can be charted


def write(page: Page, path: Path) -> None:
    sections = [section for section in page.sections if section.cards]
    figures = [card for section in sections for card in section.cards if isinstance(card, Figure)]
    data = _pooled({figure.id: [*figure.views.values()] for figure in figures})
    data["timeline"] = page.timeline and page.timeline.for_script()
    data["entries"] = for_script(page.entries, page.columns)
    packed = gzip.compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), 4, mtime=0)
    scripts = [get_plotlyjs(), "\n".join(map(_asset, _SCRIPTS))] if figures else []
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"kind": lambda card: type(card).__name__, "breakable": _breakable}
    text = environment.from_string(_asset("page.html")).render(
        page=page,
        sections=sections,
        period=_period(page.timeline),
        version=__version__,
        style=_asset("page.css"),
        data=base64.b64encode(packed).decode(),
        scripts=scripts,
        hashes=[base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts],
    )
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))  # a file's name need not be Unicode


def _pooled(figures: Json) -> Json:
    """The figures with each long list written once, in `pool`, and {"pooled": its index} in its places.

    Views of a figure, and figures along the timeline, share most of their numbers.
    """
    pool: dict[tuple[Any, ...], int] = {}

    def packed(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: packed(value) for key, value in item.items()}
        if isinstance(item, list) and item and isinstance(item[0], dict | list):
            return [packed(each) for each in item]
        if isinstance(item, list) and len(item) > 20:
            return {"pooled": pool.setdefault(tuple(item), len(pool))}
        return item

    return {"figures": packed(figures), "pool": [*pool]}


def _breakable(text: str) -> Markup:
    """A tag name too long for a line breaks after a separator, and not within a word or a number."""
    marked = re.sub(r"\S{25,}", lambda name: re.sub(r"([._/])(?=\w)", "\\1\0", name[0]), text)
    return Markup("<wbr>").join(marked.split("\0"))


def _period(timeline: ChartTimeline | None) -> str:
    if not timeline or not timeline.timed:
        return ""
    last = (timeline.firsts + timeline.lengths).max() - timeline.period
    return f"{timeline.when(timeline.firsts.min())} to {timeline.when(last)}, {timeline.zone}"


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
