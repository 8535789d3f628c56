"""Series → blocks of arrays. Words go through `Sensor.encode`, so that a file reads as the wire does."""

from collections.abc import Sequence
from functools import partial

import msgspec
import numpy as np

from kpcamon.history import names
from kpcamon.history.arrays import Block, Readings, Rows, Words
from kpcamon.history.cells.frames import collect, damage_reported
from kpcamon.history.cells.table import Column
from kpcamon.history.layout import Layout
from kpcamon.history.roles.series import Series
from kpcamon_agent.core import units
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.diagnosis.waveform import MIN_SAMPLES
from kpcamon_agent.core.sensors import BAD, Sensor, first_columns
from kpcamon_agent.errors import InputError

BURSTS_AT_ONCE = 256


def blocks_of(runs: list[list[Series]], sensors: Sequence[Sensor], layout: Layout) -> list[list[Block]]:
    firsts = zip(first_columns(sensors).tolist(), sensors, strict=True)
    places = {names.key(sensor.name): (first, sensor) for first, sensor in firsts}

    def block(series: Series) -> Block:
        columns = {names.key(name): column for name, column in series.columns.items()}
        readings = [_readings(*places[key], series, columns[key]) for key in columns if key in places]
        readings.sort(key=lambda each: each.first)
        target = labels = None
        if column := columns.get(names.key(layout.target or "")):
            target = _readings(0, Sensor(column.name), series, column)
        if column := columns.get(names.key(layout.label or "")):
            texts, index = column.spelled(series.select())
            labels = np.array(texts, object)[index]
        return Block(series.times, series.rows, readings, target, labels, series.table.release)

    return [[block(series) for series in run] for run in runs]


def _readings(first: int, sensor: Sensor, series: Series, column: Column) -> Readings:
    """Each distinct word, and each waveform, is encoded once."""
    where = series.table.name
    numbers = column.trusted(where)
    samples = partial(_samples, where, sensor, column) if sensor.waveform else None
    if column.bursts is not None:
        return Readings(sensor, first, _features(sensor, series, column), samples=samples)
    if column.codes is None:
        return Readings(sensor, first, numbers)
    codes = column.codes[series.select()]
    known = np.unique(np.append(codes, 0))
    values = np.array([_encode_word(word, sensor) for word in column.words.gather(known)])
    factors = np.ones(len(known))
    for code in np.unique(codes[np.isfinite(numbers[series.select()]) & (codes > 0)]):
        unit = units.spelling(column.words[int(code)])
        factors[np.searchsorted(known, code)] = _factor(where, sensor, unit)
    return Readings(sensor, first, numbers, Words(column.codes, known, values, factors), samples)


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


def _features(sensor: Sensor, series: Series, column: Column) -> Floats:
    """A few waveforms at a time, since a file's samples may be far larger than memory."""
    assert column.bursts is not None
    table = series.table
    encoded = np.full((table.height, len(sensor.columns)), np.nan)
    wanted = np.zeros(table.height, bool)
    wanted[series.select()] = True
    with damage_reported(table.name):
        batches = column.bursts.collect_batches(chunk_size=BURSTS_AT_ONCE)
        for row, burst in enumerate(burst for batch in batches for burst in batch.to_series()):
            if wanted[row] and burst is not None:
                encoded[row] = sensor.encode(burst.to_numpy() if sensor.waveform else BAD)
    encoded[np.isinf(column.numbers[:])] = BAD  # marked by a quality column
    return encoded


def _samples(where: str, sensor: Sensor, column: Column, rows: Rows) -> list[object]:
    """A waveform's cells as they are: a list for each row that has one, else None."""
    cells = np.r_[rows]
    if column.bursts is not None and len(cells):
        first, last = int(cells.min()), int(cells.max())
        some = collect(where, column.bursts.slice(first, last + 1 - first)).to_series()
        return some.gather(cells - first).to_list()
    if column.codes is None:
        return [None] * len(cells)
    readings = (_reading(word, sensor) for word in column.words.gather(column.codes[cells]))
    return [reading if isinstance(reading, list) else None for reading in readings]
