"""Codes for no reading, such as -9999, told from a stop's 0, a valve's 100 and a set point."""

import re

import numpy as np

from kpcamon.history.arrays import History
from kpcamon.history.sensors.discovery import Census
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import first_columns

# A row of nines, or the end of an integer's range, perhaps scaled by a power of ten.
_CUSTOMARY = re.compile(r"-(99+|888+)|9999+|-?(3276[78]|6553[45]|214748364[78]|4294967295)")
_ENDS_OF_A_SCALE = (0, 1, 100)
_MANY = 20  # distinct values, which a setting does not have


def find_codes(history: History, counts: dict[str, Census]) -> dict[str, list[float]]:
    """By sensor's name: exact values that lie far off, with next to nothing on the way there.

    A value that is no customary code must also repeat, and no other sensor may answer it: if one does, the
    machine really was in that state.
    """
    starts = first_columns(history.sensors)
    suspects = []
    for i, sensor in enumerate(history.sensors):
        if len(sensor.columns) == 1 and (sample := counts[sensor.name].sample):
            suspects += [(i, code, gap) for code, gap in _far_off(np.unique(np.concatenate(sample)))]
    hits, near = np.zeros((2, len(suspects)), int)
    during: list[list[Floats]] = [[] for _ in suspects]
    usual = []
    for chunk in history.chunks() if suspects else ():
        usual.append(chunk.values[:: 1 + history.rows // 1000].copy())
        for k, (i, code, gap) in enumerate(suspects):
            values = chunk.values[:, starts[i]]
            rows = np.flatnonzero(values == code)
            hits[k] += len(rows)
            others = [other for j, other, _ in suspects if j == i and _is_customary(other)]
            near[k] += np.count_nonzero((np.abs(values - code) < gap / 2) & ~np.isin(values, [code, *others]))
            during[k].append(chunk.values[rows[:: 1 + len(rows) // 16]])
    found: dict[str, list[float]] = {}
    for k, (i, code, _) in enumerate(suspects):
        if not hits[k] or near[k] > hits[k] / 10:
            continue
        if not _is_customary(code):
            inside, outside = np.concatenate(during[k]), np.concatenate(usual)
            outside = outside[outside[:, starts[i]] != code]
            for j, other, _ in suspects:
                inside[inside[:, starts[j]] == other, starts[j]] = np.nan
            if not 3 <= hits[k] < history.rows / 2 or _answers(inside, outside):
                continue
        found.setdefault(history.sensors[i].name, []).append(code)
    return found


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
