"""Simulated plants whose ordinary behaviour looks like a fault: stops, standbys, rests and seasons."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.histories import compressor, day_of, days, exchanger, timed
from benchmarks.machines import Scenario, machine, split, swing


def lagging(target: np.ndarray, rows: float) -> np.ndarray:
    """It follows the target with that time constant, and starts on it."""
    keep = np.exp(-1 / rows)
    return lfilter([1 - keep], [1, -keep], target - target[0]) + target[0]


def measured(
    rng: np.random.Generator, period: float, true_and_noise: dict[str, tuple[np.ndarray, float | np.ndarray]]
) -> pl.DataFrame:
    columns = {
        name: true + noise * rng.normal(size=len(true)) for name, (true, noise) in true_and_noise.items()
    }
    return timed(period, columns)


def pump(length: int, seed: int, stops: list[tuple[float, float]], period: float = 300) -> pl.DataFrame:
    """`stops` are a day and a number of hours each. Its bearing takes over an hour to warm up."""
    rng, rows = np.random.default_rng(seed), int(length * 86_400 / period)
    day, running = np.arange(rows) * period / 86_400, np.ones(rows)
    for start, hours in stops:
        running[(day >= start) & (day < start + hours / 24)] = 0
    speed = (0.85 + 0.12 * np.tanh(swing(rng, 40, rows))) * running
    valve = 0.85 + 0.1 * np.tanh(swing(rng, 60, rows))
    hour = 3600 / period
    return measured(
        rng,
        period,
        {
            "speed_rpm": (2950 * speed, 4 * running),
            "flow_m3h": (120 * speed * valve, 0.7 * running),
            "discharge_bar": (1.5 + 6 * speed**2 * (1.4 - 0.5 * valve), 0.025),
            "power_kw": (20 * speed**3 * (0.5 + 0.5 * valve), 0.12 * running),
            "vibration_mm_s": (0.05 + 2.8 * speed**2, 0.04),
            "bearing_temp_c": (lagging(20 + 40 * speed, 0.7 * hour), 0.25),
            "winding_temp_c": (lagging(20 + 30 * running + 40 * speed**3, 0.3 * hour), 0.3),
        },
    )


def duty_and_standby(length: int, seed: int) -> pl.DataFrame:
    """Two pumps on one header, which swap every week. A row every 10 minutes."""
    rng, rows = np.random.default_rng(seed), length * 144
    load = 0.7 + 0.15 * np.sin(2 * np.pi * np.arange(rows) / 144) + 0.08 * np.tanh(swing(rng, 30, rows))
    columns = {"flow_m3h": (200 * load, 1.5), "header_bar": (6 - 1.5 * load**2, 0.03)}
    for number, name in enumerate("ab"):
        on = (np.arange(rows) // (7 * 144) % 2 == number) * 1.0
        columns[f"{name}_current_a"] = (on * (20 + (40 + 2 * number) * load**2), 0.4 * on)
        columns[f"{name}_vibration"] = (0.05 + on * (1.2 + load + 0.2 * number), 0.01 + 0.04 * on)
        columns[f"{name}_bearing_c"] = (lagging(20 + on * (25 + 15 * load), 5), 0.3)
    return measured(rng, 600, columns)


def conveyor(length: int, seed: int) -> pl.DataFrame:
    """It runs for 20 minutes to 3 hours, and stands for 10 to 90 minutes. A row every minute."""
    rng, rows = np.random.default_rng(seed), length * 1440
    lengths = np.column_stack([rng.integers(20, 180, rows // 30), rng.integers(10, 90, rows // 30)])
    running = np.resize([1.0, 0.0], lengths.size).repeat(lengths.ravel())[:rows]
    load = (0.6 + 0.3 * np.tanh(swing(rng, 15, rows))) * running
    return measured(
        rng,
        60,
        {
            "speed_m_s": (running * (2 - 0.05 * load), 0.01 * running),
            "load_t_h": (400 * load, 5 * running),
            "current_a": (25 * running + 45 * load, 0.5 * running),
            "vibration_mm_s": (0.05 + 1.5 * running + load, 0.01 + 0.05 * running),
            "gearbox_temp_c": (lagging(20 + 25 * running + 15 * load, 25), 0.2),
        },
    )


def boiler(rows: int, seed: int, longest_rest: int) -> pl.DataFrame:
    """Its damper rests wherever it was put, and its lab value is held, for up to `longest_rest` rows."""
    rng = np.random.default_rng(seed)
    load = 0.6 + 0.3 * np.tanh(swing(rng, 30, rows))

    def held(mean: float, deviation: float) -> tuple[np.ndarray, float]:
        values = mean + deviation * rng.uniform(-1.7, 1.7, rows)
        return values.repeat(rng.integers(1, longest_rest, rows))[:rows], 0.0

    return measured(
        rng,
        600,
        {
            "steam_t_h": (20 * load, 0.1),
            "gas_m3h": (1500 * load + 80 * load**2, 8),
            "flue_temp_c": (120 + 60 * load, 0.8),
            "drum_bar": (np.full(rows, 10.0), 0.05),
            "damper_pct": held(45, 8),
            "lab_ph": held(9, 0.2),
        },
    )


def chiller(seed: int, fouled_from: float = np.inf) -> pl.DataFrame:
    """A year from January, every 30 minutes. From day `fouled_from` its condenser's approach is doubled."""
    rng, rows = np.random.default_rng(seed), 365 * 48
    day = np.arange(rows) / 48
    ambient = 12 - 11 * np.cos(2 * np.pi * (day - 15) / 365) - 4 * np.cos(2 * np.pi * day)
    ambient += 2 * swing(rng, 150, rows)
    load = 0.3 + 0.025 * np.maximum(ambient - 10, 0) + 0.06 * np.tanh(swing(rng, 20, rows))
    water = np.maximum(ambient + 5, 16) + 3 * load
    condensing = water + 5 * load * (1 + (day >= fouled_from))
    evaporating = 5 - 3 * load
    power = 15 + 1000 * load * (condensing - evaporating + 8) / 165
    return measured(
        rng,
        1800,
        {
            "ambient_c": (ambient, 0.2),
            "load_kw": (1000 * load, 5),
            "power_kw": (power, 1),
            "condenser_water_c": (water, 0.1),
            "condenser_bar": (2.93 * np.exp(0.031 * condensing), 0.02),
            "evaporator_bar": (2.93 * np.exp(0.035 * evaporating), 0.01),
            "discharge_temp_c": (15 + 1.3 * condensing + 8 * load, 0.3),
        },
    )


def _scenario(rows: pl.DataFrame, trained: float, sensor: str, fault: pl.Expr) -> Scenario:
    """The history is the first `trained` days."""
    later = days(rows, trained)
    return Scenario(days(rows, 0, trained), later, later.with_columns(pl.col(sensor) + fault))


def first_stop(seed: int) -> Scenario:
    """The history has no stop, and what follows ends in one."""
    return _scenario(pump(22, seed, [(20, 48)]), 14, "vibration_mm_s", pl.col("speed_rpm") / 2500)


def three_starts(seed: int) -> Scenario:
    rng = np.random.default_rng(seed)
    stops = [(day + rng.random(), rng.uniform(1, 30)) for day in (5, 14, 24, *range(31, 60, 3))]
    return _scenario(pump(60, seed, stops), 30, "vibration_mm_s", pl.col("speed_rpm") / 2500)


def weekly_swaps(seed: int) -> Scenario:
    return _scenario(duty_and_standby(112, seed), 56, "a_vibration", 1.0 * (pl.col("a_current_a") > 5))


def frequent_stops(seed: int) -> Scenario:
    return _scenario(conveyor(14, seed), 7, "vibration_mm_s", 0.8 * (pl.col("speed_m_s") > 1))


def long_rests(seed: int) -> Scenario:
    """The fault is a lively sensor that sticks at a healthy value."""
    later = boiler(4000, seed + 100, longest_rest=400)
    return Scenario(boiler(4000, seed, longest_rest=30), later, later.with_columns(drum_bar=10.013))


def fewer_decimals(seed: int) -> Scenario:
    """A pressure that moves by thousandths of a bar comes with two decimals."""
    rng = np.random.default_rng(seed)
    readings = machine(rng)
    suction = 2.98 - 0.0001 * (readings[:, 0] - 1100) + 0.0001 * rng.normal(size=len(readings))
    readings[:, 4] = suction
    history, healthy, faulty = split(readings)
    return Scenario(history, *(rows.select(pl.all().round(2)) for rows in (healthy, faulty)))


def changes_of_shift(seed: int) -> Scenario:
    return _scenario(compressor(21, seed), 7, "vibration_mm_s", pl.lit(1.0))


def unseen_summer(seed: int) -> Scenario:
    """The fault is gross: the evaporator loses half of its pressure."""
    return _scenario(chiller(seed), 90, "evaporator_bar", -pl.col("evaporator_bar") / 2)


def fouling(seed: int) -> Scenario:
    """It wears all year, so what is healthy is a clean one, and what is faulty is its last month."""
    worn = exchanger(seed)
    return Scenario(days(worn, 0, 120), days(exchanger(seed, loss=0.0), 0, 120), worn.filter(day_of() >= 335))


PLANTS = [
    first_stop,
    three_starts,
    weekly_swaps,
    frequent_stops,
    long_rests,
    fewer_decimals,
    changes_of_shift,
    unseen_summer,
    fouling,
]
