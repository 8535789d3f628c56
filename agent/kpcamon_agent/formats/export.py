"""An export: a folder for each asset with its history, its maintenance log and its model."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.formats.case_table import iso
from kpcamon_agent.formats.recordings import as_text

HISTORY_FILE, LOG_FILE, MODEL_FILE = "history.csv", "events.csv", "model.onnx"
UNJUDGED = "an alarm with no verdict"  # the note of such a row in the log
_CELLS_AT_ONCE = 100_000


class LogRow(NamedTuple):
    time: float
    end: float | None
    kind: str
    sensor: str = ""
    name: str = ""
    note: str = ""


def log_csv(rows: Iterable[LogRow]) -> bytes:
    lines = [
        (iso(row.time), "" if row.end is None else iso(row.end), *map(as_text, row[2:]))
        for row in sorted(rows, key=lambda row: row.time)
    ]
    return _csv([LogRow._fields, *lines])


def history_csv(sensors: Sequence[Sensor], times: Floats, readings: Floats) -> Iterator[bytes]:
    """The file in pieces. `readings` has the columns of `sensors`, and NaN where there is no value."""
    names = [as_text(sensor.name) for sensor in sensors]
    time_name = "timestamp" if "time" in map(str.casefold, names) else "time"
    yield _csv([[time_name, *names]])
    rows_at_once = max(_CELLS_AT_ONCE // readings.shape[1], 1)
    for start in range(0, len(times), rows_at_once):
        part = slice(start, start + rows_at_once)
        cells = [
            _cells(sensor, readings[part, first : first + len(sensor.columns)])
            for sensor, first in zip(sensors, first_columns(sensors), strict=True)
        ]
        microseconds = np.rint(times[part] * 1e6).astype("datetime64[us]")
        stamps = np.datetime_as_string(microseconds, timezone="UTC").tolist()
        yield _csv(zip(stamps, *cells, strict=True))


def _cells(sensor: Sensor, values: Floats) -> list[str]:
    """A state is its word again. Of a waveform only the features were kept, and a cell lists them."""
    if sensor.states:
        words = [*map(as_text, sensor.states), ""]  # the gateway does not keep the word of an unseen state
        shares = np.nan_to_num(values)
        return [words[each] for each in np.where(shares.any(axis=1), shares.argmax(axis=1), -1)]
    if sensor.waveform:
        return [repr(row) if math.isfinite(sum(row)) else "" for row in values.tolist()]
    return [repr(value) if math.isfinite(value) else "" for value in values[:, 0].tolist()]


def _csv(rows: Iterable[Sequence[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
