"""What each column holds, and from that, what kind of sensor it is."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from kpcamon.history.cells.table import Column, Rows
from kpcamon_agent.core import units
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import LARGEST, SWITCH_WORDS, Sensor, to_state

MAX_STATES = 32
MAX_WORDS = 1000  # that are counted for a column

# Any word in a column of numbers is a status. This list only helps where there are no numbers to go by.
_STATUS = re.compile(
    r"#.*|[-?*.]+|n/?a|null|none|bad.*|.*time ?out|no (data|sample|result)|shutdown|comm fail|not connect.*"
    r"|pt created|scan off|intf shut|calc failed|configure|error|invalid|undefined"
)
_REMARKS = re.compile(r"(comment|remark|note|annotation|description|kommentar|bemerkung)(s|e|en)?", re.I)


@dataclass
class Tally:
    """Counts over all the cells of one sensor."""

    cells: int = 0
    numbers: int = 0
    bare: int = 0  # numbers other than 0 with no unit
    bursts: int = 0
    huge: int = 0  # a device's marker for "no value"
    few: set[float] = field(default_factory=set)  # distinct numbers, until there are too many for states
    words: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    flagged: int = 0

    def add(self, column: Column, rows: Rows) -> None:
        numbers = column.numbers[rows]
        good = np.abs(numbers) <= LARGEST
        count = int(np.count_nonzero(good))
        self.cells += len(numbers)
        self.numbers += count
        self.bursts += len(numbers) * (column.bursts is not None)
        for some in (numbers[:100], numbers):
            if len(self.few) <= MAX_STATES:
                self.few.update(np.unique(some[np.abs(some) <= LARGEST])[: MAX_STATES + 1].tolist())
        codes = np.zeros(len(numbers), np.uint8) if column.codes is None else column.codes[rows]
        plain = codes == 0
        self.bare += int(np.count_nonzero(good & plain & (numbers != 0)))
        if count < len(numbers):
            huge = ~good & ~np.isnan(numbers)
            self.huge += int(np.count_nonzero(huge & plain))
            self.flagged += int(np.count_nonzero(huge & ~plain))
        if not plain.all():
            for unit, times in _count(column, codes[good & ~plain]):
                self.units[unit] += times
            for word, times in _count(column, codes[np.isnan(numbers) & ~plain]):
                if word.startswith("[") and word.endswith("]") and "," in word:
                    self.bursts += times
                else:
                    self.words[word if len(self.words) < MAX_WORDS or word in self.words else "…"] += times

    def states(self) -> Counter[str]:
        states: Counter[str] = Counter()
        for word, count in self.words.items():
            states[to_state(word)] += count
        del states["nan"]
        return states

    def status_words(self, sensor: Sensor) -> dict[str, int]:
        """The cells that say they have no value, by word. Words that differ in letter case count as one."""
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for word, count in () if sensor.states else self.words.most_common():
            if to_state(word) not in (*SWITCH_WORDS, "nan"):
                counts[spellings.setdefault(to_state(word), word[:40])] += count
        counts.update({"bad quality": self.flagged, "beyond 1e30": self.huge})
        return dict((+counts).most_common(20))

    def filled(self, sensor: Sensor) -> int:
        if sensor.waveform:
            return self.bursts
        words = self.states()
        return self.numbers + sum(words[word] for word in words if sensor.states or word in SWITCH_WORDS)


def _count(column: Column, codes: np.ndarray) -> list[tuple[str, int]]:
    distinct, counts = np.unique(codes, return_counts=True)
    return list(zip(column.words.gather(distinct).to_list(), counts.tolist(), strict=True))


def discover(name: str, tally: Tally, waveform: Waveform | None) -> Sensor | str:
    """The sensor, or the reason why the column is none."""
    if tally.bursts > tally.numbers:
        return Sensor(name, waveform=waveform or Waveform())
    words = tally.states()
    switches = sum(words[word] for word in SWITCH_WORDS)
    states = [word for word in words if word not in SWITCH_WORDS and not _STATUS.fullmatch(word)]
    in_states = sum(words[word] for word in states)
    # Gears N, R, 1 and 2 are states. Many or fractional numbers are readings, however rare among words.
    countable = len(tally.few) <= min(len(states), MAX_STATES) and all(n.is_integer() for n in tally.few)
    if not states and not tally.numbers and not switches:
        return f"it has no values, only {', '.join(list(tally.words)[:3])}" if words else "it is empty"
    if len(states) > MAX_STATES and len(states) > len(tally.few) and in_states > tally.numbers:
        return f"free text: it has over {MAX_STATES} different words"
    if not states or not countable or in_states <= tally.numbers:
        written = [*map(units.spelling, tally.units)]
        return Sensor(name, unit=units.plainest(written) if written else "")
    if tally.units:
        return f"it mixes words with numbers such as {min(tally.few):g}{next(iter(tally.units))}"
    if _REMARKS.fullmatch(name):
        return "free text, to judge by its name"
    if len(states) > 4 and 2 * len(states) > in_states:
        return "free text: its words hardly repeat"
    return Sensor(name, states=tuple(sorted({*words, *map(to_state, tally.few)})))
