"""Readings that wrap round the range of their register, as when -0.1 °C is logged as 6553.5."""

import numpy as np

from kpcamon.history.arrays import History
from kpcamon.history.sensors.discovery import Census
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Wrap, first_columns

_DECIMAL_SCALES = [digit / 10**power for power in range(5) for digit in (1, 2, 5)]
_BINARY_SCALES = [2.0**-power for power in range(9)]
# The ranges of registers of 16 and 32 bits, under the scales that devices use. That of a byte is among them.
_SPANS = np.unique([scale * 2**bits for bits in (16, 32) for scale in _DECIMAL_SCALES + _BINARY_SCALES])
_ORDINARY_MOVES = 3  # a mended leap may be this many times the sensor's mean move
_LARGEST_MOVE = 0.04  # and this share of the register's range


def find_wraps(history: History, counts: dict[str, Census]) -> dict[str, Wrap]:
    """By sensor's name: the wrap that turns its leaps into ordinary moves."""
    suspects = {}
    for sensor, column in zip(history.sensors, first_columns(history.sensors), strict=True):
        census = counts[sensor.name]
        is_number = len(sensor.columns) == 1 and census.sample
        if is_number and (wrap := _suspected_wrap(np.unique(np.concatenate(census.sample)))):
            suspects[column] = sensor.name, wrap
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
    span, wrapped = abs(wrap.shift), wrap.applies_to(values)
    moves = np.abs(np.diff(wrap.mended(values)))
    is_leap = np.abs(np.diff(values)) > span / 2
    ordinary_moves = moves[(moves > 0) & ~wrapped[:-1] & ~wrapped[1:]]
    # One exact value at the register's end is a switch or a code.
    if not is_leap.any() or not len(ordinary_moves) or len(np.unique(values[wrapped])) < 2:
        return False
    makes_new_leaps = np.count_nonzero(moves > 0.75 * span) > np.count_nonzero(is_leap) / 10
    largest_smooth = min(_ORDINARY_MOVES * ordinary_moves.mean(), _LARGEST_MOVE * span)
    return not makes_new_leaps and bool(np.median(moves[is_leap]) <= largest_smooth)
