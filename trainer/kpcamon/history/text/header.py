"""Where the data starts in a sheet of text, and what the rows above it call each column."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from kpcamon.history import names
from kpcamon_agent.core import units
from kpcamon_agent.errors import InputError

HEAD_ROWS = 200
ANNOTATION = r"^#(\s|group$|datatype$|default$)"  # comments, and InfluxDB's rows about its columns

_NUMBER = re.compile(r"([-+−(] *)?(\d+|\d{1,3}([,.'\s]\d{3})+)?([.,]\d+|\.)?(?<=[\d.])([eE][-+]?\d+)?\)?")
_WORD = r"[^\W\d]{1,9}"
_TIME = re.compile(rf"({_WORD},? ?){{0,2}}\d+(?>[-/.:, ]*(?:\d++|{_WORD})){{2,16}}\.?\s?[-+\w:.]{{0,9}}")
_SURELY_TIME = re.compile(
    r"\d:\d\d|\d([-/.])\d\d?\1\d|\d\d \d\d \d{4}$|\d{8}[T ]\d{6}|\d[年년]"
    r"|^\d\d?\W+[^\W\d]{3,}\W+\d\d|^[^\W\d]{3,}\W+\d\d?,? \d{4}"
)

Row: TypeAlias = Sequence[str]  # its cells are stripped of blanks


class Header(NamedTuple):
    names: list[str]  # blank where there is none
    written: Row  # the row that most of them come from, which may stand again further down
    above: Sequence[Row]  # every row above the data
    notes: list[str]


def is_number(cell: str) -> bool:
    return len(cell) < 40 and bool(_NUMBER.fullmatch(cell)) and cell != "."


def is_time(cell: str) -> bool:
    return bool(
        len(cell) < 60 and _SURELY_TIME.search(cell) and _TIME.fullmatch(cell) and not is_number(cell)
    )


def has_values(row: Row) -> bool:
    return any(is_number(cell) or is_time(cell) for cell in row[:50])


def find_header(where: str, rows: Sequence[Row]) -> Header:
    """Find the block of data first, and then its names in the rows above it."""
    titled = [index for index, row in enumerate(rows) if not has_values(row[:3]) and _names_time(row)]
    ends = (end for start, end in itertools.pairwise(titled) if sum(map(has_values, rows[start:end])) > 2)
    rows = rows[: next(ends, None)]  # a second table may have another shape
    body = [row for row in rows if has_values(row)]
    if not body:
        first = next((i for i, row in enumerate(rows) if any(row)), None)
        if first is None:
            raise InputError(f"{where}: the file is empty; export it again")
        return Header(list(rows[first]), rows[first], rows[: first + 1], [])
    timed = [row for row in body if any(map(is_time, row[:12]))]
    body = timed if len(timed) > max(len(body) / 5, 2) and timed[-1] in body[-12:] else body
    sample = body[len(body) // 2 :][:20]
    width = max(map(len, sample))
    heads, first_data = _headings(rows, sample)
    if not heads:
        note = f"no header, so the columns are named column_1 to column_{width}"
        return Header([""] * width, [], [], [note])

    clocks = {i for row in (first_data, sample[0]) for i, cell in enumerate(row) if is_time(cell)}
    moved = {index: _over_values(rows[index], clocks, width) for index in heads}

    def merit(index: int) -> tuple[float, int, int]:
        return _merit(moved[index], clocks, width), sum(not any(row) for row in rows[:index]), -index

    top = last = best = max(heads, key=merit)
    while last + 1 in heads:
        last += 1
    while top - 1 in heads:
        top -= 1
    found, used = _names({index: moved[index] for index in range(top, last + 1)}, best, clocks)
    skipped = [" ".join(filter(None, rows[index])) for index in heads if index not in used and index <= last]
    notes = [f"skipped around the header: {names.listing(skipped, 3)}"] if skipped else []
    return Header(found, rows[best], rows[: last + 1], notes)


def _headings(rows: Sequence[Row], sample: Sequence[Row]) -> tuple[list[int], Row]:
    """The rows above the block of data that could name its columns, and the block's first row."""
    anchors, timed = _anchors(sample)
    fullest = min(sum(map(bool, row)) for row in sample)
    labelled = any(row[0][:1].isalpha() for row in sample)

    def is_detail(row: Row) -> bool:
        """A line such as `Start time,2026-01-01,08:00`, which has a label or few cells unlike the data."""
        few = sum(map(bool, row)) < max(min(3, fullest), fullest // 2)
        return few or (row[0][:1].isalpha() and not labelled)

    heads: list[int] = []
    data: list[Row] = []
    for index, row in enumerate(rows):
        lead = "".join(row[anchors[0] : anchors[0] + 1])
        if _is_data(row, anchors, timed) and not names.names_time(lead):
            if not is_detail(row) and (timed or not lead[:1].isalpha()):
                data.append(row)
        elif data and _names_time(row):  # so the rows like data were details of the export
            heads.append(index)
            data = []
        elif not data and any(row) and not re.match(ANNOTATION, row[0]):
            heads.append(index)
        if len(data) > 2 or (data and any(_names_time(rows[head]) for head in heads)):
            break
    return heads, [*data, sample[0]][0]


def _names_time(row: Row) -> bool:
    words = (cell for cell in row[:50] if not cell[:1].isdigit())
    return any(map(names.names_time, words)) and sum(map(bool, row)) > 1 and not any(map(is_time, row[:50]))


def _anchors(sample: Sequence[Row]) -> tuple[list[int], bool]:
    """The columns that tell data from headings: one of times, else those of numbers."""
    for test in (is_time, is_number):
        counts = Counter(i for row in sample for i, cell in enumerate(row[:200]) if test(cell))
        if common := sorted(i for i, count in counts.items() if 2 * count >= max(counts.values())):
            if test is is_number:
                return common, False
            if 2 * counts[common[0]] >= len(sample):
                return common[:1], True
    return [0], True


def _is_data(row: Row, anchors: list[int], timed: bool) -> bool:
    cells = [row[i] for i in anchors if i < len(row) and row[i]]
    if timed:
        return any(is_time(cell) or is_number(cell) for cell in cells)
    numbers = [cell for cell in row if is_number(cell)]
    if len(numbers) > 1 and numbers == [str(i) for i in range(len(numbers))]:  # pandas's 0, 1, 2, ...
        return False
    return 2 * sum(is_number(cell) or _is_measure(cell) for cell in cells) > len(cells)


def _is_measure(cell: str) -> bool:
    """A number with a unit, or a waveform."""
    match = re.fullmatch(r"-?\d[\d.,]*(\D.*)", cell)
    return cell == "[]" or bool(match and units.is_unit(match[1]))


def _is_unit(cell: str) -> bool:
    return cell.startswith(("[", "(", "-")) or units.is_unit(cell)


def _over_values(row: Row, clocks: set[int], width: int) -> list[str]:
    """A tag's name often stands over its times, with nothing over its values."""
    cells = list(row)
    if len(row) == width - 1 and len(row) - 1 in clocks:  # the empty cell over the last values is missing
        cells.append("")
    for i in clocks:
        if i + 1 < len(cells) and i + 1 not in clocks and not cells[i + 1] and not names.names_time(cells[i]):
            cells[i : i + 2] = "", cells[i]
    return cells


def _merit(row: Row, clocks: set[int], width: int) -> float:
    """A header gives the values distinct names, which titles, groups, counts and units do not."""
    cells = [cell for i, cell in enumerate(row[:width]) if cell and i not in clocks]
    words = [cell for cell in cells if not is_number(cell) and not is_time(cell)]
    naming = len(words) + len(set(words)) + 0.6 * (len(cells) - len(words)) - sum(map(_is_unit, words))
    return naming - sum(map(bool, row[width:])) + 3 * _names_time(row)


def _names(block: dict[int, list[str]], best: int, clocks: set[int]) -> tuple[list[str], list[int]]:
    """The best row's names, completed from the rows around it, and the rows that were used.

    If names repeat, they are joined with the rows that tell them apart, where a cell spans blanks after it.
    """
    found = list(block[best])
    used = [best]
    rows = {index: [*row, *[""] * len(found)] for index, row in block.items()}
    for i, name in enumerate(found):
        if i in clocks and not names.names_time(name):
            found[i] = next((row[i] for row in rows.values() if names.names_time(row[i])), name)
        elif not name and i and best - 1 in rows and not _is_unit(rows[best - 1][i]):
            found[i] = rows[best - 1][i]
    values = [i for i, name in enumerate(found) if name and i not in clocks and not names.names_time(name)]
    values = [i for i in values if not names.names_flag(found[i])]
    if len({found[i] for i in values}) == len(values):
        return found, used
    spans = {index: list(itertools.accumulate(row, _spanning)) for index, row in rows.items()}

    def joined(indexes: list[int]) -> list[str]:
        parts = ([spans[index][i] for index in sorted(indexes) if spans[index][i]] for i in values)
        own = (([p for p in some if not names.names_value(p)], some) for some in parts)
        return [" ".join(some if all(map(is_number, kept)) else kept).strip() for kept, some in own]

    def gain(index: int) -> tuple[int, bool]:
        return len(set(joined([*used, index]))), not has_values(rows[index])

    while gain(other := max(rows, key=gain))[0] > len(set(joined(used))):
        used.append(other)
    for i, name in zip(values, joined(used), strict=True):
        found[i] = name
    return found, used


def _spanning(left: str, cell: str) -> str:
    return cell or left
