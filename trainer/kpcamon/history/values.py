"""Cells → a sensor's columns of numbers, by way of `Sensor.encode`, so that a file reads as the wire does."""

import msgspec
import numpy as np

from kpcamon.history import units
from kpcamon.history.frames import collect
from kpcamon.history.series import Series
from kpcamon.history.table import Column, Rows
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import BAD, LARGEST, Sensor
from kpcamon_agent.errors import InputError

BURSTS_AT_ONCE = 256


class Encoder:
    """One sensor in one series. Each distinct word, and each waveform, is encoded once."""

    def __init__(self, sensor: Sensor, series: Series, column: Column) -> None:
        self.sensor, self.column = sensor, column
        self.width = len(sensor.columns)
        where, rows = series.table.name, series.select(0, series.height)
        self.numbers = column.trusted(where)
        self.bursts = None if column.bursts is None else _encode_bursts(sensor, series, column)
        if column.codes is not None:
            codes = column.codes[rows]
            self.codes = np.unique(np.append(codes, 0))
            words = column.words.gather(self.codes)
            self.by_word = np.array([sensor.encode(_reading(word, sensor)) for word in words])
            self.factors = np.ones(len(self.codes))
            for code in np.unique(codes[np.isfinite(self.numbers[rows]) & (codes > 0)]):
                unit = units.spelling(column.words[int(code)])
                self.factors[np.searchsorted(self.codes, code)] = _factor(where, sensor, unit)

    def __call__(self, rows: Rows) -> Floats:
        """(n, width)"""
        if self.bursts is not None:
            return self.bursts[rows]
        numbers = self.numbers[rows]
        if self.column.codes is None:
            return self._encode_numbers(numbers)
        index = np.searchsorted(self.codes, self.column.codes[rows])
        encoded = self._encode_numbers(numbers * self.factors[index])
        return np.where(np.isnan(numbers)[:, None], self.by_word[index], encoded)

    def _encode_numbers(self, numbers: Floats) -> Floats:
        if self.width == 1:
            huge = np.abs(numbers) > LARGEST
            return (np.where(huge, BAD, numbers) if huge.any() else numbers)[:, None]
        distinct, index = np.unique(numbers, return_inverse=True)
        return np.array([self.sensor.encode(n) for n in distinct.tolist()]).reshape(-1, self.width)[index]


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
    rows = np.arange(table.height) if series.rows is None else series.rows
    for some in np.split(rows, np.flatnonzero(np.diff(rows // BURSTS_AT_ONCE)) + 1):
        bursts = collect(table.name, column.bursts.slice(int(some[0]), BURSTS_AT_ONCE)).to_series()
        for row, burst in zip(some, bursts.gather(some - some[0]), strict=True):
            if burst is not None:
                encoded[row] = sensor.encode(burst.to_numpy() if sensor.waveform else BAD)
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
