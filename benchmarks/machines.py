"""Simulated machines, each awkward in its own way. Every sensor's noise has a deviation of about 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.ndimage import uniform_filter1d
from scipy.signal import lfilter

ROWS = 3000
SENSORS = ["speed", "flow", "power", "vibration", "temperature", "ambient"]
FAULTY = "vibration"


class Scenario(NamedTuple):
    history: pl.DataFrame
    healthy: pl.DataFrame
    faulty: pl.DataFrame  # with a fault from its first row. That of each machine here is in FAULTY


def swing(rng: np.random.Generator, memory: float, rows: int = 3 * ROWS) -> np.ndarray:
    """Noise of deviation 1 that forgets its past in `memory` rows."""
    keep = np.exp(-1 / memory)
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], rng.standard_normal(rows + 5000))[5000:]


def machine(
    rng: np.random.Generator, load: np.ndarray | None = None, noise: np.ndarray | None = None
) -> np.ndarray:
    """Readings (3·ROWS, 6) at a load of about 0 to 1."""
    load = 0.5 + 0.5 * np.tanh(0.8 * swing(rng, 30)) if load is None else load
    true = [1000 + 200 * load, 50 + 90 * np.sqrt(load + 0.1), 20 + 150 * load**3, 30 + 40 * (load - 0.4) ** 2]
    true += [60 + 30 * load**2, np.full_like(load, 20)]
    return np.column_stack(true) + (rng.standard_normal((len(load), 6)) if noise is None else noise)


def split(readings: np.ndarray, history: np.ndarray | None = None, fault: float = 6.0) -> Scenario:
    faulty = readings[ROWS:].copy()
    faulty[:, SENSORS.index(FAULTY)] += fault
    tables = readings[:ROWS] if history is None else history, readings[ROWS:], faulty
    return Scenario(*(pl.DataFrame(table, schema=SENSORS, orient="row") for table in tables))


def varying_load(rng: np.random.Generator) -> Scenario:
    return split(machine(rng))


def three_modes(rng: np.random.Generator) -> Scenario:
    mode = np.concatenate([rng.permutation(3) for _ in range(12)]).repeat(ROWS // 12)
    readings = machine(rng, np.array([0.1, 0.5, 0.9])[mode] + 0.02 * swing(rng, 20))
    return split(readings + np.array([[0, 0, 0, 0, 0, 0], [0, -30, 10, 12, 0, 0], [0, 0, 0, -8, 9, 0]])[mode])


def modes_in_turn(rng: np.random.Generator) -> Scenario:
    """The history shows each mode once, for a long time, which looks much like a slow load."""
    mode = np.concatenate([np.arange(3).repeat(ROWS // 3), np.resize([2, 0, 1], 60).repeat(ROWS // 30)])
    load = uniform_filter1d(np.array([0.1, 0.5, 0.9])[mode], 40)
    load[ROWS:] = np.array([0.1, 0.5, 0.9])[mode[ROWS:]]
    return split(machine(rng, load + 0.02 * swing(rng, 20)))


def rare_mode(rng: np.random.Generator) -> Scenario:
    rare = np.arange(3 * ROWS) % 1000 // 25 == 17
    return split(machine(rng, np.where(rare, 1.3, 0.4) + 0.05 * swing(rng, 20)))


def slow_load(rng: np.random.Generator) -> Scenario:
    """The history holds two cycles, and later ones swing a little further."""
    row = np.arange(3 * ROWS)
    return split(machine(rng, 0.5 + np.where(row < ROWS, 0.4, 0.43) * np.sin(4 * np.pi * row / ROWS)))


def slow_ambient(rng: np.random.Generator) -> Scenario:
    """The history sees an eighth of the season, which two sensors feel."""
    season = 60 * np.sin(2 * np.pi * np.arange(3 * ROWS) / (8 * ROWS) - 1.2)
    return split(machine(rng) + season[:, None] * [0, 0, 0, 0, 0.8, 1])


def wandering_sensor(rng: np.random.Generator) -> Scenario:
    return split(machine(rng) + 0.3 * rng.standard_normal(3 * ROWS).cumsum()[:, None] * [0, 0, 0, 0, 0, 1])


def thermal_lag(rng: np.random.Generator) -> Scenario:
    readings = machine(rng)
    heat = readings[:, 2] - readings[:, 2].mean()
    readings[:, 4] = 70 + lfilter([0.01], [1, -0.98], heat) + rng.standard_normal(3 * ROWS)
    return split(readings)


def heavy_tails(rng: np.random.Generator) -> Scenario:
    return split(machine(rng, noise=rng.standard_t(3, (3 * ROWS, 6)) / np.sqrt(3)))


def sluggish_noise(rng: np.random.Generator) -> Scenario:
    return split(machine(rng, noise=np.column_stack([swing(rng, 8) for _ in SENSORS])), fault=8.0)


def restless_sensors(rng: np.random.Generator) -> Scenario:
    """Noise on every time scale, up to three times the length of the history."""
    noise = [sum(swing(rng, 10.0**power) for power in range(5)) for _ in SENSORS]
    return split(machine(rng, noise=np.column_stack(noise) / np.sqrt(5)), fault=10.0)


def coarse_readings(rng: np.random.Generator) -> Scenario:
    return split(np.round(machine(rng) / 3) * 3)


def nightly_stops(rng: np.random.Generator) -> Scenario:
    readings = machine(rng)
    readings[np.arange(3 * ROWS) % 500 >= 400, :4] = 0.0
    return split(readings)


def dirty_history(rng: np.random.Generator) -> Scenario:
    """Spikes, a stop, and three bouts of the very fault that is to be found."""
    readings = machine(rng)
    history = readings[:ROWS].copy()
    history[rng.choice(ROWS, 60), rng.choice(6, 60)] += rng.choice([-1, 1], 60) * rng.uniform(20, 2000, 60)
    history[700:760, :4] = 0.0
    for start in 300, 1500, 2400:
        history[start : start + 30, 3] += 12
    return split(readings, history)


def ring(rng: np.random.Generator) -> Scenario:
    """Two sensors go round a circle. Straight-line methods see nothing when it shrinks."""
    readings, angle = machine(rng), 0.11 * np.arange(3 * ROWS) + swing(rng, 50)
    circle = 30 * np.column_stack([np.sin(angle), np.cos(angle)])
    readings[:, [3, 5]] = circle + rng.standard_normal((3 * ROWS, 2))
    case = split(readings)
    return case._replace(faulty=case.healthy.with_columns(pl.col("vibration", "ambient") * 0.6))


MACHINES: list[Callable[[np.random.Generator], Scenario]] = [
    varying_load,
    three_modes,
    modes_in_turn,
    rare_mode,
    slow_load,
    slow_ambient,
    wandering_sensor,
    thermal_lag,
    heavy_tails,
    sluggish_noise,
    restless_sensors,
    coarse_readings,
    nightly_stops,
    dirty_history,
    ring,
]
