"""What the user can say about history files, where the files do not say it themselves."""

import argparse
import math
from functools import partial
from typing import Literal, get_args

import msgspec

from kpcamon_agent.config.yamlfile import Duration
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import to_number, to_state

DateOrder = Literal["day-first", "month-first", "year-first"]


class Layout(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Every field is optional. Letter case and outer blanks in a column's name make no difference."""

    time: str | list[str] | None = None
    time_format: str | None = None
    only: list[str] = []  # names, or patterns with * and ?
    ignore: list[str] = []  # likewise
    rename: dict[str, str] = {}  # tag → sensor; of files that have any of these tags, no other is read
    run: str | None = None
    target: str | None = None
    label: str | None = None
    phase: str | None = None  # its numbers, if it has any, are names too
    timezone: str = "UTC"
    date_order: DateOrder | None = None
    period: Duration | None = None  # between the rows of a file with no time column; 1 s if not given
    time_unit: float | None = None  # seconds for each 1 in a time column of bare numbers
    missing: list[float | str] | float | str = []  # codes for no reading
    waveforms: dict[str, Waveform] = {}
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    sheet: str | None = None
    tag: list[str] = []
    value: str | None = None
    quality: str | None = None
    event_columns: list[str] = []  # of the maintenance log, as in "end=Finish"
    event_kinds: list[str] = []  # as in "PM02=overhaul"
    events_optional: bool = False  # a log that many machines share may have no row for this one

    @property
    def roles(self) -> list[str]:
        """The columns that are read beside the sensors."""
        return [name for name in (self.target, self.label) if name]

    @property
    def time_columns(self) -> list[str]:
        return [self.time] if isinstance(self.time, str) else self.time or []

    @property
    def codes(self) -> tuple[float | str, ...]:
        """`missing`, as a `Sensor` keeps it."""
        given = self.missing if isinstance(self.missing, list) else [self.missing]
        return tuple(to_number(code) if math.isfinite(to_number(code)) else to_state(code) for code in given)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of every command that reads history. Each is None unless given.

    A command that has a use for --period, --target or --label adds them itself.
    """
    add = parser.add_argument_group("reading history").add_argument
    add("--time", metavar="COL", action="append", help="the time column, or each part of it (default: found)")
    add("--time-format", metavar="FORMAT", help="how times are written, such as '%%d.%%m.%%y %%H:%%M'")
    add("--only", metavar="PATTERN", action="append", help="columns or tags to use, as in 'P1.*'; repeatable")
    add("--ignore", metavar="PATTERN", action="append", help="columns or tags to leave out; repeatable")
    add("--run", metavar="COL", help="a column that separates independent runs or units")
    add("--missing", metavar="CODE", action="append", help="a code for no reading, such as -9999; repeatable")
    add("--timezone", metavar="ZONE", help="of times that name none, such as Europe/Berlin (default: UTC)")
    add("--date-order", choices=get_args(DateOrder), help="settles dates such as 01/02/2026")
    add("--decimal", choices=["point", "comma"], help="settles numbers such as 1,234")
    add("--encoding", metavar="NAME", help="of text files, such as cp1251 (default: detected)")
    add("--sheet", metavar="NAME", help="the sheet to read in a workbook")
    add("--tag", metavar="COL", action="append", help="long files: the column of sensor names; repeatable")
    add("--value", metavar="COL", help="long files: the column of readings")
    add("--quality", metavar="COL", help="the column that says whether a reading is good")


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that take --events."""
    add = partial(parser.add_argument_group("reading the maintenance log").add_argument, action="append")
    add("--event-column", dest="event_columns", metavar="ROLE=COL", help="as in end=Finish; repeatable")
    add("--event-kind", dest="event_kinds", metavar="WORD=KIND", help="as in PM02=overhaul; repeatable")
