"""Cells → a sensor's columns of numbers, by way of `Sensor.encode`, so that a file reads as the wire does."""

from collections.abc import Sequence

import msgspec
import numpy as np

from kpcamon.history.cells.frames import collect, damage_reported
from kpcamon.history.cells.table import Column, Rows
from kpcamon.history.roles.series import Series
from kpcamon_agent.core import units
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.waveform import MIN_SAMPLES
from kpcamon_agent.core.sensors import BAD, CODE_TOLERANCE, LARGEST, Sensor
from kpcamon_agent.errors import InputError

BURSTS_AT_ONCE = 256


class Encoder:
    """One sensor in one series. Each distinct word, and each waveform, is encoded once."""

    def __init__(self, sensor: Sensor, series: Series, column: Column) -> None:
        self.sensor, self.column, self.where = sensor, column, series.table.name
        self.width = len(sensor.columns)
        rows = series.select(0, series.height)
        self.numbers = column.trusted(self.where)
        self.bursts = None if column.bursts is None else _encode_bursts(sensor, series, column)
        if column.codes is not None:
            codes = column.codes[rows]
            self.codes = np.unique(np.append(codes, 0))
            words = column.words.gather(self.codes)
            self.by_word = np.array([_encode_word(word, sensor) for word in words])
            self.factors = np.ones(len(self.codes))
            for code in np.unique(codes[np.isfinite(self.numbers[rows]) & (codes > 0)]):
                unit = units.spelling(column.words[int(code)])
                self.factors[np.searchsorted(self.codes, code)] = _factor(self.where, sensor, unit)

    def __call__(self, rows: Rows) -> Floats:
        """(n, width)"""
        if self.bursts is not None:
            return self.bursts[rows]
        numbers = self.numbers[rows]
        if self.column.codes is None:
            return self._unwrapped(self._encode_numbers(numbers))
        index = np.searchsorted(self.codes, self.column.codes[rows])
        encoded = self._unwrapped(self._encode_numbers(numbers) * self.factors[index, None])
        return np.where(np.isnan(numbers)[:, None], self.by_word[index], encoded)

    def samples(self, rows: Rows) -> list[object]:
        """A waveform's cells as they are: a list for each row that has one, else None."""
        column, cells = self.column, np.r_[rows]
        if column.bursts is not None and len(cells):
            first, last = int(cells.min()), int(cells.max())
            some = collect(self.where, column.bursts.slice(first, last + 1 - first)).to_series()
            return some.gather(cells - first).to_list()
        if column.codes is None:
            return [None] * len(cells)
        readings = (_reading(word, self.sensor) for word in column.words.gather(column.codes[cells]))
        return [reading if isinstance(reading, list) else None for reading in readings]

    def _unwrapped(self, values: Floats) -> Floats:
        return self.sensor.wrap.mended(values) if self.sensor.wrap else values

    def _encode_numbers(self, numbers: Floats) -> Floats:
        if self.width == 1:
            bad = np.abs(numbers) > LARGEST
            for code in self.sensor.numeric_codes:
                bad |= np.abs(numbers - code) <= CODE_TOLERANCE * abs(code)
            return (np.where(bad, BAD, numbers) if bad.any() else numbers)[:, None]
        distinct, index = np.unique(numbers, return_inverse=True)
        return np.array([self.sensor.encode(n) for n in distinct.tolist()]).reshape(-1, self.width)[index]


def _encode_word(word: str, sensor: Sensor) -> Sequence[float]:
    reading = _reading(word, sensor)
    if isinstance(reading, list) and len(reading) == len(sensor.columns) < MIN_SAMPLES:
        return reading  # a gateway's export has a waveform's features, and not its samples
    return sensor.encode(reading)


def _reading(word: str, sensor: Sensor) -> object:
    if sensor.waveform and word.startswith("["):
        try:
            return msgspec.json.decode(word, type=list[float])
        except msgspec.DecodeError:
            return BAD
    return word


def _factor(where: str, sensor: Sensor, unit: str) -> float:
    factor = units.factor(unit, sensor.unit or unit)
    if factor is None:
        raise InputError(
            f"{where}: {sensor.name!r} is in {unit} here and in {sensor.unit} elsewhere; "
            "export it in one unit, or as plain numbers"
        )
    return factor


def _encode_bursts(sensor: Sensor, series: Series, column: Column) -> Floats:
    """A few at a time, since a file's samples may be far larger than memory."""
    assert column.bursts is not None
    table = series.table
    encoded = np.full((table.height, len(sensor.columns)), np.nan)
    wanted = np.zeros(table.height, bool)
    wanted[series.select(0, series.height)] = True
    with damage_reported(table.name):
        batches = column.bursts.collect_batches(chunk_size=BURSTS_AT_ONCE)
        for row, burst in enumerate(burst for batch in batches for burst in batch.to_series()):
            if wanted[row] and burst is not None:
                encoded[row] = sensor.encode(burst.to_numpy() if sensor.waveform else BAD)
    encoded[np.isinf(column.numbers[:])] = BAD  # marked by a quality column
    return encoded


def merge_equal_times(times: Floats, values: Floats) -> tuple[Floats, Floats]:
    """One row for each time: the mean of its good values, in which exact duplicates count once.

    The result does not depend on the order of the rows. BAD stays only where nothing good was said.
    """
    new = np.diff(times, prepend=-np.inf) > 0
    if new.all():
        return times, values
    slot = np.cumsum(new) - 1
    shared = np.bincount(slot)[slot] > 1
    rows = np.column_stack([slot[shared], values[shared]]) + 0.0
    rows[np.isnan(rows)] = np.nan  # one bit pattern, since rows are compared as bytes
    rows = rows[np.unique(rows.view(f"V{rows.shape[1] * 8}"), return_index=True)[1]]
    starts = np.flatnonzero(np.diff(rows[:, 0], prepend=-1))
    good = np.isfinite(rows[:, 1:])
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(np.where(good, rows[:, 1:], 0), starts) / np.add.reduceat(good, starts)
    means[np.isnan(means) & np.logical_or.reduceat(np.isinf(rows[:, 1:]), starts)] = BAD
    merged = values[new]
    merged[rows[starts, 0].astype(np.int64)] = means
    return times[new], merged
