"""Two years of the simulated pump: loads, seasons, stops, two failures, their overhauls, and its sisters."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.signal import lfilter

from kpcamon.demo.machine import NOISE, true_readings
from kpcamon_agent.core.arrays import Bools, Floats

DAY, PERIOD = 86_400, 600
START = datetime(2024, 1, 1, tzinfo=UTC)
OFF_WHEN = "speed_rpm < 290"
Shape = Literal["linear", "quadratic", "exponential"]

_ROWS_A_DAY = DAY // PERIOD
_NOISE = {**NOISE, "ambient_c": 0.2}
_REPAIR_DAYS = 4
_LAG = 2700  # seconds: the bearing's thermal time constant
# The standard deviation of each offset among sisters.
_SISTERS = {
    "flow_m3h": 1.5,
    "suction_bar": 0.02,
    "discharge_bar": 0.06,
    "power_kw": 0.3,
    "vibration_mm_s": 0.25,
    "bearing_temp_c": 2.0,
}


class SimulatedFailure(NamedTuple):
    """Times are in seconds since 1970."""

    name: str
    sensor: str  # where it shows most
    onset: float
    trip: float
    restart: float


class Life(NamedTuple):
    history: pl.DataFrame  # a UTC "time" column, the sensors of `machine.SENSORS` and "ambient_c"
    log: pl.DataFrame  # the maintenance log: time, kind and note
    failures: tuple[SimulatedFailure, ...]

    def days(self, first: float, last: float) -> pl.DataFrame:
        """The history between two days, counted from START."""
        return self.history[round(first * _ROWS_A_DAY) : round(last * _ROWS_A_DAY)]


def simulate_life(
    days: float = 730,
    *,
    seed: int,
    sister: int = 0,
    failing: bool = True,
    stopping: bool = True,
    shape: Shape = "quadratic",
) -> Life:
    """A row every ten minutes. For one seed, a shorter life is the start of a longer one.

    If it is `failing`, a bearing wears for 45 days (+4 mm/s, +18 °C) and trips the pump near day 300. The
    overhaul leaves 0.2 mm/s and 2% of power more than before. A wear ring then goes over 60 days (+12%
    power), until near day 600. Each `sister` from 1 has loads, stops and offsets of its own.
    """
    rows = round(days * _ROWS_A_DAY)
    plan, offsets, loads, pauses, noise = np.random.default_rng([seed, sister]).spawn(5)
    day = np.arange(rows) / _ROWS_A_DAY
    trips = np.array([300, 600]) + plan.integers(-20, 21, 2) + (0.25 if failing else np.inf)
    bearing, ring = (_wear(day, trip, span, shape) for trip, span in zip(trips, (45, 60), strict=True))
    running = ~_stops(day, pauses) if stopping else np.ones(rows, dtype=bool)
    for trip in trips:
        running &= (day < trip) | (day >= trip + _REPAIR_DAYS)

    demand, throttle, weather = (
        _wander(rows, *each) for each in zip(loads.spawn(3), (4, 9, 72), strict=True)
    )
    daily = np.sin(2 * np.pi * (day - 0.375))
    ambient = 12 - 10 * np.cos(2 * np.pi * (day - 20) / 365.25) + 4 * daily + 2.5 * weather
    speed, valve = 0.8 + 0.2 * np.tanh(0.7 * demand + 0.6 * daily), 0.8 + 0.2 * np.tanh(0.9 * throttle)
    true = true_readings(speed, valve, np.zeros(rows))
    overhauled = day >= trips[0]
    true["vibration_mm_s"] += 4 * bearing + 0.2 * overhauled
    true["power_kw"] *= 1 + 0.12 * ring + 0.02 * overhauled
    true["bearing_temp_c"] += 18 * bearing + 0.6 * (ambient - 15)
    for name, spread in _SISTERS.items() if sister else ():
        true[name] += spread * offsets.standard_normal()

    rest = {"suction_bar": 1.6, "discharge_bar": 1.6, "vibration_mm_s": 0.03, "bearing_temp_c": ambient}
    true = {name: np.where(running, values, rest.get(name, 0.0)) for name, values in true.items()}
    true["bearing_temp_c"] = _lagged(true["bearing_temp_c"], np.exp(-PERIOD / _LAG))
    true["ambient_c"] = ambient
    errors = noise.standard_normal((rows, len(_NOISE))) * list(_NOISE.values())
    errors[~running] *= [0.0 if name in ("speed_rpm", "power_kw") else 0.3 for name in _NOISE]
    history = pl.DataFrame(
        {"time": _moments(day), **{name: true[name] + errors[:, i] for i, name in enumerate(_NOISE)}}
    )
    failures = tuple(
        SimulatedFailure(
            name, sensor, *(START.timestamp() + DAY * (trip + each) for each in (-span, 0, _REPAIR_DAYS))
        )
        for name, sensor, span, trip in zip(
            ("bearing", "wear ring"), ("vibration_mm_s", "power_kw"), (45, 60), trips.tolist(), strict=True
        )
        if trip < days
    )
    return Life(history, _log(failures), failures)


def _log(failures: tuple[SimulatedFailure, ...]) -> pl.DataFrame:
    seconds = np.array([time for each in failures for time in (each.trip, each.restart)])
    return pl.DataFrame(
        {
            "time": _moments((seconds - START.timestamp()) / DAY),
            "kind": ["failure", "overhaul"] * len(failures),
            "note": [f"{each.name} {what}" for each in failures for what in ("failed", "replaced")],
        },
        schema_overrides={"kind": pl.String, "note": pl.String},
    )


def _moments(days: Floats) -> pl.Series:
    seconds = np.rint(START.timestamp() + days * DAY).astype(np.int64)
    return pl.Series(seconds * 1_000_000).cast(pl.Datetime("us", "UTC"))


def _wear(day: Floats, trip: float, span: float, shape: Shape) -> Floats:
    """From 0 at the onset to 1 at the trip, and 0 again after it."""
    share = np.where(day < trip, (day - trip) / span + 1, 0.0).clip(0)
    shapes = {"linear": share, "quadratic": share**2, "exponential": np.expm1(4 * share) / np.expm1(4)}
    wear: Floats = shapes[shape]
    return wear


def _stops(day: Floats, rng: np.random.Generator) -> Bools:
    """About one in twelve days, for 2 to 36 hours."""
    stopped, at = np.zeros(len(day), dtype=bool), 0.0
    while (at := at + 2 + rng.exponential(10)) < len(day) / _ROWS_A_DAY:
        stopped |= (day >= at) & (day < at + rng.uniform(2, 36) / 24)
    return stopped


def _wander(rows: int, rng: np.random.Generator, hours: float) -> Floats:
    """Of unit variance, and forgetting its past over `hours`."""
    kept = np.exp(-PERIOD / (3600 * hours))
    white = rng.standard_normal(rows)
    white[1:] *= np.sqrt((1 + kept) / (1 - kept))
    return _lagged(white, kept)


def _lagged(values: Floats, kept: float) -> Floats:
    lagged: Floats = lfilter([1 - kept], [1, -kept], values, zi=[kept * values[0]])[0]
    return lagged
