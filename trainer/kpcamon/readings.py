"""History rows → what the sensors said, as a device would send it: the reverse of `Sensor.encode`."""

import math
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from kpcamon.history.chunks import Chunk, History
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import BAD, Sensor

CHUNK_ROWS = 512  # few, since each may hold waveforms
NO_VALUE = "Bad"


def rows(history: History) -> Iterator[tuple[float, dict[str, object]]]:
    """Each row's time, and its readings by sensor. A sensor that said nothing is left out."""
    edges = np.cumsum([len(sensor.columns) for sensor in history.sensors])[:-1]
    for chunk in history.chunks(CHUNK_ROWS):
        parts = zip(history.sensors, np.split(chunk.values, edges, axis=1), strict=True)
        columns = {sensor.name: _column(history, chunk, sensor, values) for sensor, values in parts}
        for row, time in enumerate(chunk.times.tolist()):
            yield time, {name: said[row] for name, said in columns.items() if said[row] is not None}


def _column(history: History, chunk: Chunk, sensor: Sensor, values: Floats) -> list[object]:
    firsts = values[:, 0].tolist()
    said: list[object] = firsts
    if sensor.waveform:
        said = _bursts(history, chunk, sensor)
    elif sensor.states:
        words = (*sensor.states, NO_VALUE)
        said = [words[hot] for hot in values.argmax(axis=1).tolist()]
    return [
        None if math.isnan(first) else NO_VALUE if first == BAD else reading
        for first, reading in zip(firsts, said, strict=True)
    ]


def _bursts(history: History, chunk: Chunk, sensor: Sensor) -> list[object]:
    """A chunk holds a waveform's features. The samples are read again from the cells."""
    found: list[object] = [None] * len(chunk.times)
    for strand in history._strands[chunk.run]:
        start = int(np.searchsorted(strand.times, chunk.times[0]))
        stop = int(np.searchsorted(strand.times, chunk.times[-1], side="right"))
        cells = np.r_[strand.select(start, stop)]
        for column in (e.column for _, e in history._plans[strand.series].encoders if e.sensor is sensor):
            bursts: list[object] = [None] * len(cells)
            if column.bursts is not None and len(cells):
                first, last = int(cells.min()), int(cells.max())
                some = column.bursts.slice(first, last + 1 - first).collect().to_series()
                bursts = some.gather(cells - first).to_list()
            elif column.codes is not None:
                for cell, word in enumerate(column.words.gather(column.codes[cells])):
                    with suppress(msgspec.DecodeError):
                        bursts[cell] = msgspec.json.decode(word, type=list[float])
            for row, burst in zip(
                np.searchsorted(chunk.times, strand.times[start:stop]), bursts, strict=True
            ):
                found[row] = burst or found[row]
    return found
