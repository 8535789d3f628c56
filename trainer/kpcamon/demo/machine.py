"""A simulated centrifugal pump on a variable-speed drive, with a bearing that can wear out."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from kpcamon_agent.core.arrays import Floats

# Each sensor, with the standard deviation of its noise.
NOISE = {
    "speed_rpm": 4.0,
    "flow_m3h": 0.7,
    "suction_bar": 0.008,
    "discharge_bar": 0.025,
    "power_kw": 0.12,
    "vibration_mm_s": 0.04,
    "bearing_temp_c": 0.25,
}
SENSORS = tuple(NOISE)
FAULT_SENSOR = "vibration_mm_s"
# After this many rows the fault has added about 1 mm/s: plain to a model that knows the load, and
# for most of the time still inside the range that a healthy pump covers.
FAULT_ROWS = 300
START = datetime(2026, 1, 1, tzinfo=UTC)

_SWING_ROWS = 31  # demand forgets its past within this many rows, so a few thousand cover every load


def simulate(
    rows: int, *, seed: int, period: float = 1.0, start: datetime = START, fault_from: int | None = None
) -> pl.DataFrame:
    """A UTC "time" column and one column for each of SENSORS, a row every `period` seconds.

    From row `fault_from` the bearing wears, which shows most in FAULT_SENSOR. For one seed, the
    rows before that are those of the healthy pump, and a shorter run is the start of a longer one.
    """
    demand_rng, noise_rng = np.random.default_rng(seed).spawn(2)
    drive, throttle = _demand(rows, demand_rng)
    age = np.maximum(np.arange(rows) - (rows if fault_from is None else fault_from), 0)
    wear = 8 * np.tanh(age / (8 * FAULT_ROWS))  # steady at first, and bounded however long the run
    readings = true_readings(speed=0.8 + 0.2 * drive, valve=0.8 + 0.2 * throttle, wear=wear)
    noise = noise_rng.standard_normal((rows, len(NOISE)))

    first = (start.astimezone(UTC) - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
    micros = first + np.rint(np.arange(rows) * period * 1e6).astype(np.int64)
    columns = {name: readings[name] + NOISE[name] * noise[:, i] for i, name in enumerate(SENSORS)}
    return pl.DataFrame({"time": pl.Series(micros).cast(pl.Datetime("us", "UTC")), **columns})


def _demand(rows: int, rng: np.random.Generator) -> list[Floats]:
    """Two smooth, independent signals that spread about evenly over -1 to 1."""
    window = np.hanning(_SWING_ROWS + 2)[1:-1]
    white = rng.standard_normal((rows + _SWING_ROWS, 2))
    smooth = (np.convolve(column, window / np.linalg.norm(window), "valid")[:rows] for column in white.T)
    return [np.tanh(0.9 * column) for column in smooth]


def true_readings(speed: Floats, valve: Floats, wear: Floats) -> dict[str, Floats]:
    """True values at a speed and valve opening, both as shares of the most that they can be."""
    # Per unit, the pump curve is head = 1.25 speed² − 0.25 flow² (the affinity laws), and the pipework
    # asks for head = 0.25 + 0.6 (flow / valve)². The pump runs where the two cross.
    flow = np.sqrt((1.25 * speed**2 - 0.25) / (0.25 + 0.6 / valve**2))
    head = 1.25 * speed**2 - 0.25 * flow**2
    off_best = flow / speed - 1  # away from its best-efficiency point a pump wastes power and shakes
    power = flow * head / (0.8 * (1 - 1.2 * off_best**2))
    suction = 1.6 - 0.45 * flow**2
    return {
        "speed_rpm": 2950 * speed,
        "flow_m3h": 120 * flow,
        "suction_bar": suction,
        "discharge_bar": suction + 5 * head,
        "power_kw": 16.7 * power + 0.8 * speed + 0.05 * wear,
        "vibration_mm_s": 0.6 + 2.2 * speed**2 + 4 * off_best**2 + wear,
        "bearing_temp_c": 38 + 14 * speed**1.5 + 6 * power + 1.2 * wear,
    }
