"""A survey as lines for the terminal: a table for each asset, and the remedy beside each fault."""

from collections.abc import Sequence
from functools import cache

from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.payloads.feed import Feed
from kpcamon_agent.payloads.frames import Refused, excerpt
from kpcamon_agent.service.pace import slow_feed_remedy
from kpcamon_agent.tools import diagnose
from kpcamon_agent.tools.survey import Heard, TrafficSurvey

MACHINES_SHOWN = 20  # for each entry


class ProbeReport:
    def __init__(self, survey: TrafficSurvey, now: float, models: Sequence[Model | None] = ()) -> None:
        self._models = dict(enumerate(models))
        self._survey = survey
        self._now = now
        self._silent = survey.silent_topics()
        self._absences: dict[tuple[int, str], str] = {}
        self._apparent_format = cache(survey.apparent_format)
        self.lacking = self.suspect = 0
        self.lines: list[str] = []
        for feed, machines in zip(survey.feeds, survey.latest, strict=True):
            tables = [[f"\n{name}", *self._table(feed, heard)] for name, heard in sorted(machines.items())]
            for table in tables[:MACHINES_SHOWN] or [[f"\n{feed.title}", *self._table(feed, {})]]:
                self.lines += table
            if len(tables) > MACHINES_SHOWN:
                self.lines.append(f"\n... and {len(tables) - MACHINES_SHOWN} more assets on {feed.title}")
        self.lines += [
            "",
            *self._unseen_qualities(),
            *survey.drops.lines(),
            f"Messages: {survey.messages:,}. Sensors with no usable value: {self.lacking}. "
            f"With a suspect one: {self.suspect}.",
        ]

    def _table(self, feed: Feed, heard: dict[str, Heard]) -> list[str]:
        values = {name: reading.value for name, reading in heard.items()}
        rows = [("sensor", "topic", "value", "trained on", "age", "")]
        for name in feed.sensors or sorted({*heard, *feed.asset.sensors}) or ["(any)"]:
            trained = diagnose.trained_range(feed.sensor(name)) if feed.sensors else "-"
            if reading := heard.get(name):
                age = self._now - (reading.arrival if reading.time is None else reading.time)
                note = self._judge(feed, name, reading, values)
                rows.append((name, reading.topic, _as_scored(feed, name, reading), trained, _span(age), note))
            else:
                self.lacking += 1
                rows.append((name, "-", "-", trained, "-", f"MISSING: {self._absence(feed, name, heard)}"))
        cells = [[cell if cell.isprintable() else excerpt(cell) for cell in row] for row in rows]
        widths = [max(len(row[column]) for row in cells) for column in range(5)]
        return [f"  {'  '.join(map(str.ljust, row, [*widths, 0]))}".rstrip() for row in cells]

    def _judge(self, feed: Feed, name: str, reading: Heard, values: dict[str, object]) -> str:
        hexadecimal = None
        if feed.sensors:
            offered = self._survey.offered[feed.entry, _topic_of(feed, name)]
            hexadecimal = diagnose.hexadecimal_hint(
                feed, name, offered.get(feed.field(name), [reading.value])
            )
            if why := diagnose.why_unusable(feed.sensor(name), reading.value):
                self.lacking += 1
                is_object = isinstance(reading.value, dict | list)
                part = is_object and diagnose.likely_field(feed, name, _parts(feed.field(name), offered))
                return f"UNUSABLE: {hexadecimal or why}" + (f"; {part}" if part else "")
        elif isinstance(reading.value, Refused):
            self.suspect += 1
            return f"CHECK: {reading.value.why}"
        doubt = hexadecimal or self._ahead(reading)
        if feed.sensors:
            doubt = doubt or diagnose.oddity(feed, name, values) or self._too_seldom(feed, name, reading)
        if not doubt and reading.last_refusal:
            doubt = f"an earlier value was not used, since {reading.last_refusal.why}"
        if not doubt:
            return "ok"
        self.suspect += 1
        return f"CHECK: {doubt}"

    def _ahead(self, reading: Heard) -> str | None:
        ahead = (reading.time or 0) - reading.arrival
        if ahead <= self._survey.config.limits.max_clock_skew:
            return None
        return f"dated {_span(ahead)} ahead of this clock: set `timezone`, or the publisher's clock"

    def _too_seldom(self, feed: Feed, name: str, reading: Heard) -> str | None:
        model = self._models.get(feed.entry)
        if model is None:
            return None
        interval = reading.interval
        if interval is None:  # the silence around a lone value is the least that it can be
            interval = max(reading.arrival - self._survey.began, self._now - reading.arrival)
        hold = feed.asset.hold_of(name)
        if interval <= max(model.longest_gap, feed.sensor(name).hold if hold is None else hold):
            return None
        return (
            f"{_span(interval)} between values is too long for a step of "
            f"{model.grid.period:g} s: {slow_feed_remedy(interval)}"
        )

    def _absence(self, feed: Feed, name: str, heard: dict[str, Heard]) -> str:
        if (feed.entry, name) not in self._absences:  # like machines lack a sensor for like reasons
            self._absences[feed.entry, name] = self._explain_absence(feed, name, heard)
        return self._absences[feed.entry, name]

    def _explain_absence(self, feed: Feed, name: str, heard: dict[str, Heard]) -> str:
        topic = _topic_of(feed, name)
        if (feed.entry, topic) in self._silent:
            own = topic.replace("{sensor}", feed.tag(name)) if feed.sensors else topic
            close = near_miss(own, self._survey.other_topics)
            return f"no message on {own}" + (f"; the broker has {excerpt(close)}" if close else "")
        looks_like = None if heard else self._apparent_format(feed.entry, topic)
        if looks_like and looks_like != feed.asset.format:
            return f"the messages look like `format: {looks_like}`"
        offered, wanted = self._survey.offered[feed.entry, topic], feed.field(name)
        if not offered or wanted in offered:
            return "its messages are not used (see below), or hold null for it"
        taken = {feed.field(other) for other in heard}
        unused = {
            field: offered[field] for field in sorted(offered) if not {field, field.partition(".")[2]} & taken
        }
        if likely := diagnose.likely_field(feed, name, unused):
            return f"nothing is named {wanted!r}; {likely}"
        line = f"nothing named {wanted!r} came in this time"
        if unused:
            line += f"; unused names: {', '.join(map(excerpt, list(unused)[: diagnose.NAMES_SHOWN]))}"
        return f"{line}, ..." if len(unused) > diagnose.NAMES_SHOWN else line

    def _unseen_qualities(self) -> list[str]:
        return [
            f"CHECK: no message for {feed.title} had the `quality` key {' or '.join(map(repr, keys))}, "
            "so no value was judged by it"
            for feed, keys in self._survey.unseen_qualities()
        ]


def _topic_of(feed: Feed, name: str) -> str:
    return feed.source(name).topic or feed.asset.topics[0]


def _parts(field: str, offered: diagnose.Offered) -> diagnose.Offered:
    return {name: sent for name, sent in offered.items() if name.startswith((f"{field}.", f"{field}["))}


def _as_scored(feed: Feed, name: str, reading: Heard) -> str:
    """A number that the model mends is shown as the model takes it."""
    if feed.sensors and feed.sensor(name).wrap and (number := feed.sensor(name).number(reading.value)) != BAD:
        return diagnose.shown(number)
    return diagnose.shown(reading.value)


def _span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
