"""What each column holds, and from that, what kind of sensor it is."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from kpcamon.history import names
from kpcamon.history.arrays import Rows, Run
from kpcamon.history.cells.table import Column
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Dropped, Quality
from kpcamon.history.roles.series import Series
from kpcamon_agent.core import units
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import CODE_TOLERANCE, LARGEST, SWITCH_WORDS, Sensor, to_state
from kpcamon_agent.errors import InputError

CENSUS_ROWS = 65536
MAX_STATES = 32
MAX_WORDS = 1000  # that are counted for a column

# Any word in a column of numbers is a status. This list only helps where there are no numbers to go by.
_STATUS = re.compile(
    r"#.*|[-?*.]+|n/?a|null|none|bad.*|.*time ?out|no (data|sample|result)|shutdown|comm fail|not connect.*"
    r"|pt created|scan off|intf shut|calc failed|configure|error|invalid|undefined"
)
_REMARKS = re.compile(r"(comment|remark|note|annotation|description|kommentar|bemerkung)(s|e|en)?", re.I)


@dataclass
class Census:
    """Counts over all the cells of one sensor."""

    codes: tuple[float | str, ...] = ()  # for no reading
    cells: int = 0
    numbers: int = 0
    bare: bool = False  # there are numbers other than 0 with no unit
    bursts: int = 0
    huge: int = 0  # a device's marker for "no value"
    few: set[float] = field(default_factory=set)  # distinct numbers, until there are too many for states
    words: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    flagged: int = 0
    coded: Counter[str] = field(default_factory=Counter)
    sample: list[np.ndarray] = field(default_factory=list)  # of the numbers, with the least and the greatest

    def add(self, column: Column, rows: Rows) -> None:
        numbers = sound = column.numbers[rows]
        self.cells += len(numbers)
        if column.bursts is not None:
            self.bursts += len(numbers)
        if column.codes is not None or self.codes or not _all_sound(numbers):
            sound = self._add_odd_cells(column, rows, numbers)
        elif not self.bare:
            self.bare = bool(numbers.any())
        self.numbers += len(sound)
        if len(sound):
            self.sample.append(np.append(sound[:: 1 + len(sound) // 128], (sound.min(), sound.max())))
        for some in (sound[:100], sound):
            if len(self.few) <= MAX_STATES:
                self.few.update(np.unique(some)[: MAX_STATES + 1].tolist())

    def _add_odd_cells(self, column: Column, rows: Rows, numbers: Floats) -> Floats:
        """Count words, units and codes, and give back the numbers that are readings."""
        good = np.abs(numbers) <= LARGEST
        codes = np.zeros(len(numbers), np.uint8) if column.codes is None else column.codes[rows]
        plain = codes == 0
        huge = ~good & ~np.isnan(numbers)
        self.huge += int(np.count_nonzero(huge & plain))
        self.flagged += int(np.count_nonzero(huge & ~plain))
        for code in (code for code in self.codes if not isinstance(code, str)):
            hits = np.abs(numbers - code) <= CODE_TOLERANCE * abs(code)
            self.coded[f"{code:.12g}"] += int(np.count_nonzero(hits))
            good &= ~hits
        self.bare |= bool((good & plain & (numbers != 0)).any())
        if not plain.all():
            for unit, times in _count(column, codes[good & ~plain]):
                self.units[unit] += times
            for word, times in _count(column, codes[np.isnan(numbers) & ~plain]):
                if word.startswith("[") and word.endswith("]") and "," in word:
                    self.bursts += times
                elif self.codes and to_state(word) in self.codes:
                    self.coded[word] += times
                else:
                    self.words[word if len(self.words) < MAX_WORDS or word in self.words else "…"] += times
        return numbers[good]

    def states(self) -> Counter[str]:
        states: Counter[str] = Counter()
        for word, count in self.words.items():
            states[to_state(word)] += count
        del states["nan"]
        return states

    def _status_words(self, sensor: Sensor) -> dict[str, int]:
        """The cells that say they have no value, by word. Words that differ in letter case count as one."""
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for word, count in () if sensor.states else self.words.most_common():
            if to_state(word) not in (*SWITCH_WORDS, "nan"):
                counts[spellings.setdefault(to_state(word), word[:40])] += count
        counts.update({"bad quality": self.flagged, "beyond 1e30": self.huge, **self.coded})
        return dict((+counts).most_common(20))

    def report(self, where: str, sensor: Sensor, quality: Quality) -> None:
        written = sorted({*map(units.spelling, self.units)})
        if written and len(sensor.columns) == 1:
            if self.bare or (len(written) > 1 and not sensor.unit):
                plain = " and with no unit" if self.bare else ""
                raise InputError(
                    f"{where}: {sensor.name!r} has readings in {', '.join(written)}{plain}, and the unit to "
                    "use is not clear; export it as plain numbers"
                )
            quality.notes.append(f"{sensor.name} is read in {sensor.unit or written[0]}")
        if share := 1 - self.filled(sensor) / max(self.cells, 1):
            quality.missing[sensor.name] = share
        if words := self._status_words(sensor):
            quality.status_words[sensor.name] = words

    def filled(self, sensor: Sensor) -> int:
        if sensor.waveform:
            return self.bursts
        words = self.states()
        return self.numbers + sum(words[word] for word in words if sensor.states or word in SWITCH_WORDS)


def take_census(series: list[Series], codes: dict[str, tuple[float | str, ...]]) -> dict[str, Census]:
    """`codes` has the name of each sensor to count, with its codes for no reading."""
    counts = {name: Census(tuple(dict.fromkeys(some))) for name, some in codes.items()}
    by_key = {names.key(name): census for name, census in counts.items()}
    for one, following in itertools.pairwise([*series, *series[:1]]):
        for start in range(0, len(one.times), CENSUS_ROWS):
            for name, column in one.columns.items():
                if census := by_key.get(names.key(name)):
                    census.add(column, one.select(start, start + CENSUS_ROWS))
        if following.table is not one.table:
            one.table.release()
    return counts


def _all_sound(numbers: Floats) -> bool:
    return bool(numbers.min(initial=0) >= -LARGEST and numbers.max(initial=0) <= LARGEST)  # so, no NaN


def _count(column: Column, codes: np.ndarray) -> list[tuple[str, int]]:
    distinct, counts = np.unique(codes, return_counts=True)
    return list(zip(column.words.gather(distinct).to_list(), counts.tolist(), strict=True))


def discover_all(
    where: str, counts: dict[str, Census], runs: list[Run], layout: Layout, dropped: list[Dropped]
) -> list[Sensor]:
    waveforms = {names.key(name): waveform for name, waveform in layout.waveforms.items()}
    long_runs = sum(len(run.times) for run in runs) > 10 * len(runs)
    sensors = []
    for name, census in counts.items():
        found = _discover(name, census, waveforms.get(names.key(name)))
        if names.key(name) == names.key(layout.phase or ""):
            found = _discover_phases(where, name, census)
        if isinstance(found, str):
            dropped.append(Dropped(name, found))
        elif long_runs and 1 < census.filled(found) <= len(runs):
            dropped.append(Dropped(name, "it has no more readings than there are runs"))
        else:
            sensors.append(found)
    if not sensors:
        why = "".join(f"; {each.name!r}: {each.reason}" for each in dropped[:3])
        raise InputError(f"{where}: no column holds a sensor's readings{why}")
    return sensors


def _discover(name: str, census: Census, waveform: Waveform | None) -> Sensor | str:
    """The sensor, or the reason why the column is none."""
    if census.bursts > census.numbers:
        return Sensor(name, waveform=waveform or Waveform())
    words = census.states()
    switches = sum(words[word] for word in SWITCH_WORDS)
    states = [word for word in words if word not in SWITCH_WORDS and not _STATUS.fullmatch(word)]
    in_states = sum(words[word] for word in states)
    # Gears N, R, 1 and 2 are states. Many or fractional numbers are readings, however rare among words.
    countable = len(census.few) <= min(len(states), MAX_STATES) and all(n.is_integer() for n in census.few)
    if not states and not census.numbers and not switches:
        return f"it has no values, only {', '.join(list(census.words)[:3])}" if words else "it is empty"
    if len(states) > MAX_STATES and len(states) > len(census.few) and in_states > census.numbers:
        return f"free text: it has over {MAX_STATES} different words"
    if not states or not countable or in_states <= census.numbers:
        written = [*map(units.spelling, census.units)]
        return Sensor(name, unit=units.plainest(written) if written else "")
    if census.units:
        return f"it mixes words with numbers such as {min(census.few):g}{next(iter(census.units))}"
    if _REMARKS.fullmatch(name):
        return "free text, to judge by its name"
    if len(states) > 4 and 2 * len(states) > in_states:
        return "free text: its words hardly repeat"
    return Sensor(name, states=tuple(sorted({*words, *map(to_state, census.few)})))


def _discover_phases(where: str, name: str, census: Census) -> Sensor:
    """Words or whole numbers, each of which names a phase."""
    states = {word for word in census.states() if word == "shutdown" or not _STATUS.fullmatch(word)}
    states |= {*map(to_state, census.few)}
    if not 1 < len(states) <= MAX_STATES or not all(number.is_integer() for number in census.few):
        raise InputError(
            f"{where}: --phase names {name!r}, which does not hold phases; name a column with 2 to "
            f"{MAX_STATES} different words or whole numbers"
        )
    return Sensor(name, states=tuple(sorted(states)))
