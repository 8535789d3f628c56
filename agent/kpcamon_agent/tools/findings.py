"""A survey as lines for the terminal: a table for each asset, and the remedy beside each fault."""

from collections.abc import Sequence
from functools import cache

from kpcamon_agent.config.yamlfile import near_miss
from kpcamon_agent.core.model import Model
from kpcamon_agent.payloads.feed import Feed
from kpcamon_agent.payloads.frames import excerpt
from kpcamon_agent.service.pace import slow_feed_remedy
from kpcamon_agent.tools import verdicts
from kpcamon_agent.tools.survey import Heard, TrafficSurvey

MACHINES_SHOWN = 20  # for each entry
NAMES_SHOWN = 6


class ProbeReport:
    def __init__(self, survey: TrafficSurvey, now: float, models: Sequence[Model | None] = ()) -> None:
        self._models = dict(enumerate(models))
        self._survey, self._now, self._silent = survey, now, survey.silent_topics()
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
            *survey.drops.lines(),
            f"Messages: {survey.messages:,}. Sensors with no usable value: {self.lacking}. "
            f"With a suspect one: {self.suspect}.",
        ]

    def _table(self, feed: Feed, heard: dict[str, Heard]) -> list[str]:
        values = {name: reading.value for name, reading in heard.items()}
        rows = [("sensor", "topic", "value", "age", "")]
        for name in feed.sensors or sorted({*heard, *feed.asset.sensors}) or ["(any)"]:
            if reading := heard.get(name):
                age = self._now - (reading.arrival if reading.time is None else reading.time)
                note = self._judge(feed, name, reading, values)
                rows.append((name, reading.topic, verdicts.shown(reading.value), _span(age), note))
            else:
                self.lacking += 1
                rows.append((name, "-", "-", "-", f"MISSING: {self._absence(feed, name, heard)}"))
        cells = [[cell if cell.isprintable() else excerpt(cell) for cell in row] for row in rows]
        widths = [max(len(row[column]) for row in cells) for column in range(4)]
        return [f"  {'  '.join(map(str.ljust, row, [*widths, 0]))}".rstrip() for row in cells]

    def _judge(self, feed: Feed, name: str, reading: Heard, values: dict[str, object]) -> str:
        sensor = feed.sensors[name] if feed.sensors else None
        if sensor and (why := verdicts.why_unusable(sensor, reading.value)):
            self.lacking += 1
            return f"UNUSABLE: {why}"
        ahead = (reading.time or 0) - reading.arrival
        if ahead > self._survey.config.limits.max_clock_skew:
            self.suspect += 1
            return (
                f"CHECK: dated {_span(ahead)} ahead of this clock: set `timezone`, or the publisher's clock"
            )
        if sensor and (odd := verdicts.oddity(sensor, values, feed.sensors or {})):
            self.suspect += 1
            return f"CHECK: {odd}"
        if sensor and (model := self._models.get(feed.entry)):
            hold, interval = feed.asset.hold_of(name), reading.interval
            if interval is None:  # the silence around a lone value is the least that it can be
                interval = max(reading.arrival - self._survey.began, self._now - reading.arrival)
            if interval > max(model.patience, sensor.hold if hold is None else hold):
                self.suspect += 1
                return (
                    f"CHECK: {_span(interval)} between values is too long for a step of "
                    f"{model.grid.period:g} s: {slow_feed_remedy(interval)}"
                )
        return "ok"

    def _absence(self, feed: Feed, name: str, heard: dict[str, Heard]) -> str:
        if (feed.entry, name) not in self._absences:  # like machines lack a sensor for like reasons
            self._absences[feed.entry, name] = self._explain_absence(feed, name, heard)
        return self._absences[feed.entry, name]

    def _explain_absence(self, feed: Feed, name: str, heard: dict[str, Heard]) -> str:
        topic = feed.source(name).topic or feed.asset.topics[0]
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
        spare = sorted(field for field in offered if not {field, field.partition(".")[2]} & taken)
        if close := verdicts.likely_name(wanted, spare):
            return f"nothing is named {wanted!r}; is it {excerpt(close)}? Then set that as its `tag`"
        more = ", ..." if len(spare) > NAMES_SHOWN else ""
        unused = f"; unused names: {', '.join(map(excerpt, spare[:NAMES_SHOWN]))}{more}" if spare else ""
        return f"nothing named {wanted!r} came in this time{unused}"


def _span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s"
