"""History rows → what the sensors said, as a device would send it: the reverse of `Sensor.encode`."""

import math
from collections.abc import Iterator

import numpy as np

from kpcamon.history.reader import Chunk, History
from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import BAD, Sensor, first_columns

CHUNK_ROWS = 512  # few, since each may hold waveforms
NO_VALUE = "Bad"


def rows(history: History) -> Iterator[tuple[float, dict[str, object]]]:
    """Each row's time, and its readings by sensor. A sensor that said nothing is left out."""
    edges = first_columns(history.sensors)[1:]
    for chunk in history.chunks(CHUNK_ROWS):
        parts = zip(history.sensors, np.split(chunk.values, edges, axis=1), strict=True)
        columns = {sensor.name: _column(history, chunk, sensor, values) for sensor, values in parts}
        for row, time in enumerate(chunk.times.tolist()):
            yield time, {name: said[row] for name, said in columns.items() if said[row] is not None}


def _column(history: History, chunk: Chunk, sensor: Sensor, values: Floats) -> list[object]:
    firsts = values[:, 0].tolist()
    said: list[object] = firsts
    if sensor.waveform:
        said = history.bursts(chunk, sensor)
    elif sensor.states:
        words = (*sensor.states, NO_VALUE)
        said = [words[hot] for hot in values.argmax(axis=1).tolist()]
    return [
        None if math.isnan(first) else NO_VALUE if first == BAD else reading
        for first, reading in zip(firsts, said, strict=True)
    ]
