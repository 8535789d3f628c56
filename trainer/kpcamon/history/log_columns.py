"""Which column of a maintenance log says what, and when each of its rows begins and ends."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from kpcamon.history import names
from kpcamon.history.cells.columns import TableReader
from kpcamon.history.cells.table import CellTable, Column
from kpcamon.history.layout import Layout
from kpcamon.history.times import dates, zones
from kpcamon.history.times.clock import EXCEL_DAYS, kind_of, read_clock
from kpcamon.history.times.dates import DAY
from kpcamon_agent.config.yamlfile import seconds
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.errors import InputError

# The usual names, as `names.words_of` spells them. Those of `time` and `end` may be a part of the name.
_TITLES = {
    "time": r"start|beginn?|\b(from|von|time on|raised|occurred)\b",
    "end": r"finish|\b(end(e|ed|date|time)?|fin|until|to|bis|stop|off|cleared|complete.?|restored)\b",
    "duration": "(event |breakdown )?(duration|dur|downtime|dauer)( .*)?",
    "kind": r"kind|event|(event |work ?|order |notif\w* |maint\w* |wo )?(type?|category|class)|art",
    "asset": r"(asset|unit|equip(ment)?|machine|device|(tech\w* )?object|turbine|pump|motor|compressor|line"
    r"|station|anlage|maschine|(func\w* )?loc(ation)?|tag)( ?(id|no|num\w*|name|tag|desc\w*))?",
    "note": "notes?|comments?|description|message|remarks?|(short )?text",
    "sensor": "sensor",
    "name": "name|fault( name)?|failure mode",
}
_NO_TIME = r"(?i)^(?:\W*|00\W00\W0000|0000\W00\W00[\W0]*|n/?a|null|none|na[nt])$"
_MACHINE = re.compile(r"[^\W\d]+[-_ .]?\d[\w.-]*")  # P-101
_NO_MACHINE = re.compile(
    r"order|auftrag|^wo|notif|ticket|ref|code|prio|status|shift|crew|cent(er|re)|by$|^id$"
)


class LogColumns:
    """Each role has the columns that --event-column gives it, or else those with one of its usual names."""

    def __init__(self, table: CellTable, options: Sequence[str]) -> None:
        self.table = table
        self.given = names.assignments("--event-column", options)
        self.roles: dict[str, list[Column]] = {role: [] for role in _TITLES}
        for role, titles in self.given.items():
            if role not in _TITLES:
                raise InputError(f"--event-column: {role!r} is no role; write one of {', '.join(_TITLES)}")
            several = [titles] if table.find(titles) else filter(None, titles.split(","))
            self.roles[role] = [table.require("--event-column", title) for title in several]
        self._parsed = {column: _as_times(column) for column in table.columns}
        self._spare_times = [c for c in self._unused() if _holds_times(c.name, self._parsed[c])]
        for role in (role for role in _TITLES if role not in (*self.given, "time", "end")):
            self.roles[role] = [
                c for c in self._unused() if re.fullmatch(_TITLES[role], names.words_of(c.name))
            ]
        self._find_times()

    def __str__(self) -> str:
        used = {
            role: columns if role in ("time", "end") else columns[:1] for role, columns in self.roles.items()
        }
        said = [f"{role} is {names.listing(c.name for c in used[role])}" for role in used if used[role]]
        if unused := self._unused():
            said.append(f"not used: {names.listing(column.name for column in unused)}")
        return "; ".join(said)

    def has(self, role: str) -> bool:
        return bool(self.roles[role])

    def cells(self, role: str) -> list[str]:
        return self.roles[role][0].texts().to_list() if self.has(role) else [""] * self.table.height

    def choose(self, role: str, fits: Callable[[str], bool]) -> None:
        """Among columns that have a name of this role, the one in which most cells fit."""
        self.roles[role].sort(key=lambda column: (names.key(column.name) != role, -_fitting(column, fits)))

    def choose_asset(self, is_ours: Callable[[str], bool], expected: bool) -> None:
        """Whatever its name, a column that names the history's machine tells machines apart.

        If such a column is `expected`, since the user named an asset, any column in doubt is asked about.
        """
        self.choose("asset", is_ours)
        if self.has("asset") or "asset" in self.given:
            return
        spare = [c for c in self._unused() if c not in self._spare_times]
        cells = {
            c: sorted(set(c.texts()) - {""}) for c in spare if not _NO_MACHINE.search(names.words_of(c.name))
        }
        for column, some in cells.items():
            if any(is_ours(cell) and (expected or len(cell) > 3 or not cell.isdigit()) for cell in some):
                self.roles["asset"] = [column]
                return
        for column, some in cells.items():
            if (expected and some) or (len(some) > 1 and all(map(_MACHINE.fullmatch, some))):
                raise self._ask(
                    f"{column.name!r} ({names.listing(some, 3)}) may name machines", "asset", column
                )

    def lacks(self, role: str, or_else: str = "") -> InputError:
        found = names.listing(column.name for column in self.table.columns)
        return InputError(
            f"{self.table.name}: a maintenance log needs the columns 'time' and 'kind', and has {found}; "
            f"name it with --event-column {role}=COLUMN{or_else}"
        )

    def times(self, layout: Layout) -> tuple[Floats, Floats]:
        """Each row's start and end in UTC, or NaN. An end that is a date takes in that whole day."""
        starts = self._times(self.roles["time"], layout, whole_day=False)
        ends = np.full(self.table.height, np.nan)
        if self.has("end") and not any(map(self._is_dated, self.roles["end"])):
            ends = self._times([self.roles["time"][0], *self.roles["end"]], layout, whole_day=False)
            ends[~self._parsed[self.roles["end"][0]].filled()] = np.nan
            ends[ends < starts] += DAY  # past midnight
        elif self.has("end"):
            ends = self._times(self.roles["end"], layout, whole_day=True)
        elif self.has("duration"):
            ends = starts + np.array([self._seconds(cell) for cell in self.cells("duration")])
        return starts, ends

    def _unused(self) -> list[Column]:
        return [c for c in self.table.columns if not any(c in columns for columns in self.roles.values())]

    def _is_dated(self, column: Column) -> bool:
        parsed = self._parsed[column]
        return kind_of(parsed) != "clock" and not (parsed.numbers[:] < 1).any()  # Excel's fraction of a day

    def _find_times(self) -> None:
        """A date takes the time of day that has its role's name, or that stands next to it."""
        for role in (role for role in ("end", "time") if role not in self.given):
            spare = [column for column in self._unused() if column in self._spare_times]
            named = [column for column in spare if re.search(_TITLES[role], names.words_of(column.name))]
            dated = [column for column in named if self._is_dated(column)]
            if role == "time" and not dated:
                dated = [column for column in spare if self._is_dated(column)]
                dated = [column for column in dated if names.names_time(column.name)] or dated
            plain = [column for column in dated if names.key(column.name) in ("time", "start", "end")]
            dated = plain[:1] or [c for c in dated if names.key(c.name).startswith("act")] or dated
            if len(dated) > 1:
                raise self._ask(f"{names.listing(c.name for c in dated)} all hold times", role, dated[0])
            following = self.table.columns[self.table.columns.index(dated[0]) + 1 :][:1] if dated else []
            clocks = [c for c in (*following, *named) if c in spare and not self._is_dated(c)]
            if dated and role == "time":
                clocks += [c for c in spare if names.names_time(c.name) and not self._is_dated(c)]
            self.roles[role] = [*dated, *clocks[:1]]
        if not any(map(self._is_dated, self.roles["time"])):
            raise self.lacks("time")
        spare = [c for c in self._unused() if c in self._spare_times and self._parsed[c].filled().any()]
        if spare and not (self.has("end") or self.has("duration") or "end" in self.given):
            raise self._ask(f"{spare[0].name!r} holds times too", "end", spare[0])

    def _ask(self, doubt: str, role: str, column: Column) -> InputError:
        none = "" if role == "time" else f", or --event-column {role}= if no column is"
        option = f"--event-column '{role}={column.name}'"
        return InputError(f"{self.table.name}: {doubt}; give {option} if that is the {role}{none}")

    def _times(self, columns: list[Column], layout: Layout, whole_day: bool) -> Floats:
        date, *more = columns
        clock = read_clock(self.table, [self._parsed[date]], layout)
        times = clock.times
        has_hour = date.texts().str.contains(":").to_numpy() & (not self.table.typed)
        self._require_times(date, times)
        for column in more[:1]:
            text = self._parsed[column].texts()
            of_day = dates.parse(self.table.name, text, layout.date_order, True).clock
            of_day = np.where(text.str.contains(":"), of_day, np.round(self._parsed[column].numbers[:] * DAY))
            self._require_times(column, of_day)
            has_hour = np.isfinite(of_day)
            times = np.where(has_hour, times - times % DAY + of_day, times)
        if whole_day:
            times[clock.on_wall & (times % DAY == 0) & ~has_hour] += DAY
        timed = np.isfinite(times)
        times[timed] = zones.to_utc(self.table.name, times[timed], clock.on_wall[timed], clock.zone)
        return times

    def _require_times(self, column: Column, times: Floats) -> None:
        """But in a footer, which has no kind."""
        misspelt = np.isnan(times) & self._parsed[column].filled()
        is_event = np.array(self.cells("kind")) != ""
        misspelt &= is_event | column.texts().str.contains(r"^\d").to_numpy()
        if misspelt.any():
            raise InputError(
                f"{self.table.name}: column {column.name!r} has {column.texts().filter(misspelt)[0][:60]!r}, "
                "which is no time; write it like 2026-01-31 23:59, or leave the cell empty"
            )

    def _seconds(self, cell: str) -> float:
        """From `03:30:00`, `3.5h`, or `3.5` under a title that has the unit."""
        column = self.roles["duration"][0]
        if not re.search("[1-9]", cell):
            return np.nan
        if clock := re.fullmatch(r"(?:1899-12-3\d )?(\d+):(\d\d)(?::(\d\d))?", cell):
            return seconds("{}h{}min{}s".format(*clock.groups("0")))
        unit = re.search(r"\b(h|min|s|d)(?:ours|rs|utes|ec|econds|ays)?$", names.words_of(column.name))
        text = cell.replace(",", ".") + (unit[1] if unit and cell[-1].isdigit() else "")
        if not re.fullmatch(r"([\d.]+ ?(h|min|m|s|d) ?)+", text):
            raise InputError(
                f"{self.table.name}: column {column.name!r} has {cell[:60]!r}, which is no duration; put the "
                "unit in its title, as in 'Duration (h)', or give --event-column duration= to do without it"
            )
        return seconds(text)


def _as_times(column: Column) -> Column:
    """A column of text as a history's would be read, with `-` and its like for empty cells."""
    reader = TableReader([column.name], lambda _: False, None, "point")
    reader.add(column.texts().str.replace(_NO_TIME, "").replace("", None).to_frame())
    return reader.columns()[0]


def _holds_times(title: str, parsed: Column) -> bool:
    titled = names.names_time(title) or re.search(
        f"{_TITLES['time']}|{_TITLES['end']}", names.words_of(title)
    )
    numbers = parsed.numbers[:]
    if np.isfinite(numbers).any():
        return bool(titled and (np.nanmin(numbers) > EXCEL_DAYS[0] or 0 < np.nanmax(numbers) < 1))
    return bool(kind_of(parsed) or names.key(title) in ("time", "start", "from", "end", "until", "to"))


def _fitting(column: Column, fits: Callable[[str], bool]) -> int:
    return sum(map(fits, set(column.texts()) - {""}))
