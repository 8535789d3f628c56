"""What the summary says of how a history was read."""

import numpy as np

from kpcamon.history import names
from kpcamon.history.layout import Layout
from kpcamon.history.quality import Quality
from kpcamon.history.roles.series import Series
from kpcamon.history.series.chunks import History
from kpcamon.history.series.discovery import Census
from kpcamon.text.wording import moment
from kpcamon_agent.core import units
from kpcamon_agent.core.sensors import Sensor, first_columns
from kpcamon_agent.errors import InputError

ROWS_SHOWN, SENSORS_SHOWN = 3, 5


def first_rows(history: History) -> list[str]:
    chunk = next(history.chunks(ROWS_SHOWN))
    shown = list(zip(history.sensors[:SENSORS_SHOWN], first_columns(history.sensors), strict=False))
    return [
        f"{moment(time)} UTC, " * history.timed
        + ", ".join(f"{s.name} = {_cell(s, row[first : first + len(s.columns)])}" for s, first in shown)
        + ", …" * (len(history.sensors) > SENSORS_SHOWN)
        for time, row in zip(chunk.times, chunk.values, strict=True)
    ]


def _cell(sensor: Sensor, values: np.ndarray) -> str:
    if not np.isfinite(values[0]):
        return "(empty)" if np.isnan(values[0]) else "(bad)"
    if sensor.states:
        return (*sensor.states, "(unseen)")[values.argmax()]
    return "(a waveform)" if sensor.waveform else f"{values[0]:.8g} {sensor.unit}".strip()


def review(where: str, sensor: Sensor, census: Census, quality: Quality) -> None:
    written = sorted({*map(units.spelling, census.units)})
    if written and len(sensor.columns) == 1:
        if census.bare or (len(written) > 1 and not sensor.unit):
            plain = " and with no unit" * census.bare
            raise InputError(
                f"{where}: {sensor.name!r} has readings in {', '.join(written)}{plain}, and the unit to "
                "use is not clear; export it as plain numbers"
            )
        quality.notes.append(f"{sensor.name} is read in {sensor.unit or written[0]}")
    if share := 1 - census.filled(sensor) / max(census.cells, 1):
        quality.missing[sensor.name] = share
    if words := census.status_words(sensor):
        quality.status_words[sensor.name] = words


def notes_on(by_table: list[list[Series]], layout: Layout) -> list[str]:
    """What holds for many files is said once."""
    notes = []
    for series in filter(None, by_table):
        if clock := series[0].clock:
            zone = f"in {clock.zone}" * bool(clock.on_wall.any())
            how = ", ".join(filter(None, [clock.meaning, clock.order, zone]))
            notes.append(f"time is {names.listing(c.name for c in clock.columns)}" + f" ({how})" * bool(how))
        else:
            notes.append(f"no time column, so rows are {layout.period or 1:g} s apart")
        notes += series[0].table.notes
    return [note[0].upper() + note[1:] for note in dict.fromkeys(notes)][:20]
