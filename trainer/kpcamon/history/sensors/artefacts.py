"""Numbers that do not mean what they say: codes for no reading, and readings that wrap round a register.

A code such as -9999 must be told from a stop's 0, a valve's 100 and a set point. A wrap logs -0.1 as 6553.5.
"""

import re
from collections.abc import Iterator

import numpy as np

from kpcamon.history.arrays import History
from kpcamon.history.sensors.discovery import Census
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Wrap, first_columns

# A row of nines, or the end of an integer's range, perhaps scaled by a power of ten.
_CUSTOMARY = re.compile(r"-(99+|888+)|9999+|-?(3276[78]|6553[45]|214748364[78]|4294967295)")
_ENDS_OF_A_SCALE = (0, 1, 100)
_MANY = 20  # distinct values, which a setting does not have
_DECIMAL_SCALES = [digit / 10**power for power in range(5) for digit in (1, 2, 5)]
_BINARY_SCALES = [2.0**-power for power in range(9)]
# The ranges of registers of 16 and 32 bits, under the scales that devices use. That of a byte is among them.
_SPANS = np.unique([scale * 2**bits for bits in (16, 32) for scale in _DECIMAL_SCALES + _BINARY_SCALES])
_ORDINARY_MOVES = 3  # a mended leap may be this many times the sensor's mean move
_LARGEST_MOVE = 0.04  # and this share of the register's range


def find_codes(history: History, counts: dict[str, Census]) -> dict[str, list[float]]:
    """By sensor's name: exact values that lie far off, with next to nothing on the way there.

    A value that is no customary code must also repeat, and no other sensor may answer it: if one does, the
    machine really was in that state.
    """
    suspects = [
        (name, column, code, gap)
        for name, column, sample in _samples(history, counts)
        for code, gap in _far_off(sample)
    ]
    hits, near = np.zeros((2, len(suspects)), int)
    during: list[list[Floats]] = [[] for _ in suspects]
    usual = []
    for chunk in history.chunks() if suspects else ():
        usual.append(chunk.values[:: 1 + history.rows // 1000].copy())
        for k, (_, column, code, gap) in enumerate(suspects):
            values = chunk.values[:, column]
            rows = np.flatnonzero(values == code)
            hits[k] += len(rows)
            others = [other for _, place, other, _ in suspects if place == column and _is_customary(other)]
            near[k] += np.count_nonzero((np.abs(values - code) < gap / 2) & ~np.isin(values, [code, *others]))
            during[k].append(chunk.values[rows[:: 1 + len(rows) // 16]])
    found: dict[str, list[float]] = {}
    for k, (name, column, code, _) in enumerate(suspects):
        if not hits[k] or near[k] > hits[k] / 10:
            continue
        if not _is_customary(code):
            inside = np.concatenate(during[k])
            outside = np.concatenate(usual)
            outside = outside[outside[:, column] != code]
            for _, place, other, _ in suspects:
                inside[inside[:, place] == other, place] = np.nan
            if not 3 <= hits[k] < history.rows / 2 or _answers(inside, outside):
                continue
        found.setdefault(name, []).append(code)
    return found


def _samples(history: History, counts: dict[str, Census]) -> Iterator[tuple[str, int, Floats]]:
    """Each numeric sensor's name and column, and some of its distinct values in rising order."""
    for sensor, column in zip(history.sensors, first_columns(history.sensors).tolist(), strict=True):
        if len(sensor.columns) == 1 and (sample := counts[sensor.name].sample):
            yield sensor.name, column, np.unique(np.concatenate(sample))


def _is_customary(value: float) -> bool:
    return abs(value) >= 99 and bool(_CUSTOMARY.fullmatch(f"{value:.12g}".replace(".", "")))


def _far_off(values: Floats) -> list[tuple[float, float]]:
    """Of distinct values in rising order, those that could be codes, each with its distance from the rest."""
    if len(values) > _MANY and np.diff(values).max() < (values[-3] - values[2]) / 4:
        return []
    ends = sorted({*values[:3].tolist(), *values[-3:].tolist()})
    codes = [value for value in ends if _is_customary(value)]
    rest = values[~np.isin(values, codes)] if codes else values
    if not len(rest):
        return [(code, 0.0) for code in codes if code < 0]
    low, high = rest[[2, -3] if len(rest) > _MANY else [0, -1]].tolist()
    found = []
    for value in ends:
        gap = max(low - value, value - high)
        if value in codes:
            far = gap > abs(value) / 2 and (value < 0 or len(rest) > 2)
        else:
            apart = value < 0 <= low or gap > 5 * max(-low, high)
            far = apart and gap > 3 * (high - low) and len(rest) > _MANY and value not in _ENDS_OF_A_SCALE
        if far:
            found.append((value, gap))
    return found


def _answers(inside: Floats, outside: Floats) -> bool:
    """Whether most of the rows `inside` have some column beyond all that it reads `outside`."""
    known = np.isfinite(outside)
    low, high = outside.min(0, where=known, initial=np.inf), outside.max(0, where=known, initial=-np.inf)
    beyond = np.isfinite(inside) & ((inside < low) | (inside > high))
    return bool((2 * beyond.sum(axis=0) > np.isfinite(inside).sum(axis=0)).any())


def find_wraps(history: History, counts: dict[str, Census]) -> dict[str, Wrap]:
    """By sensor's name: the wrap that turns its leaps into ordinary moves."""
    suspects = {}
    for name, column, sample in _samples(history, counts):
        if wrap := _suspected_wrap(sample):
            suspects[column] = name, wrap
    if not suspects:
        return {}
    readings = np.concatenate([chunk.values[:, list(suspects)] for chunk in history.chunks()])
    return {
        name: wrap
        for (name, wrap), values in zip(suspects.values(), readings.T, strict=True)
        if _mends(wrap, values[np.isfinite(values)])
    }


def _suspected_wrap(values: Floats) -> Wrap | None:
    """For distinct values in rising order that reach both ends of a register, and leave a wide gap."""
    extent = values[-1] - values[0]
    spans = _SPANS[(extent < _SPANS) & (extent > 0.9 * _SPANS)]
    if not len(spans) or np.diff(values).max() < extent / 8:
        return None
    span = float(spans[0])
    if values[0] < -span / 4:
        # An unsigned register was read as signed. The edge is below zero, which a stopped machine reads.
        return Wrap(edge=-span / 64, shift=span)
    return Wrap(edge=float(values[0]) + span / 2, shift=-span)


def _mends(wrap: Wrap, values: Floats) -> bool:
    """Whether these readings, in time order, pass the end of the register as smoothly as they move elsewhere.

    A machine that goes from 0 V to 650 V does not, and a counter passes the middle of the register too.
    """
    span = abs(wrap.shift)
    wrapped = wrap.applies_to(values)
    moves = np.abs(np.diff(wrap.mended(values)))
    is_leap = np.abs(np.diff(values)) > span / 2
    ordinary_moves = moves[(moves > 0) & ~wrapped[:-1] & ~wrapped[1:]]
    # One exact value at the register's end is a switch or a code.
    if not is_leap.any() or not len(ordinary_moves) or len(np.unique(values[wrapped])) < 2:
        return False
    makes_new_leaps = np.count_nonzero(moves > 0.75 * span) > np.count_nonzero(is_leap) / 10
    largest_smooth = min(_ORDINARY_MOVES * ordinary_moves.mean(), _LARGEST_MOVE * span)
    return not makes_new_leaps and bool(np.median(moves[is_leap]) <= largest_smooth)
