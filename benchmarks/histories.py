"""Simulated histories that are awkward to learn from: they hold rare routines, wear or recalibrations."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.machines import swing

DAY = 86_400
START = 1_704_067_200  # 1 January 2024

_DATASET = "kpcamon.training.dataset."
# What `mock.patch` must set, in order to switch off each way of choosing the healthy steps.
SWITCHES = {
    "spikes": {_DATASET + "training_set.find_spikes": lambda values, *_: np.zeros(len(values), dtype=bool)},
    "short faults": {_DATASET + "training_set.find_excursions": lambda *_: []},
    "long faults": {_DATASET + "faults._repaired": lambda _: []},
    "lasting steps": {_DATASET + "baselines._lasts": lambda *_: False},
    "trends": {_DATASET + "baselines.SHORTEST_TREND": np.inf},
    "inherited wear": {_DATASET + "known.Known.began_before": lambda *_: False},
    "sisters' offsets": {_DATASET + "lives._level_units": lambda *_: None},
}


def timed(period: float, columns: dict[str, np.ndarray]) -> pl.DataFrame:
    frame = pl.DataFrame(columns)
    seconds = START + period * np.arange(len(frame))
    return frame.with_columns(time=pl.from_epoch(pl.Series(seconds.astype(np.int64))))


def day_of() -> pl.Expr:
    """Counted from START."""
    return (pl.col("time").dt.epoch("s") - START) / DAY


def days(history: pl.DataFrame, first: float, last: float = np.inf) -> pl.DataFrame:
    return history.filter(day_of() >= first, day_of() < last)


def compressor(length: int, seed: int) -> pl.DataFrame:
    """It loads at 7.0 bar and unloads at 7.8. At each shift change the demand stops for some minutes.

    Then all start at once, and draw more than it can give. It is simulated every 20 s for `length` days, and
    a row is a minute's mean.
    """
    rng = np.random.default_rng(seed)
    ticks, ticks_a_shift = length * 4320, 1440
    demand = 0.55 + 0.15 * np.tanh(swing(rng, 200, ticks))
    for change in range(ticks_a_shift // 2, ticks, ticks_a_shift):
        back = change + 3 * rng.integers(2, 6)
        demand[change:back] = 0.03
        demand[back : back + 3 * rng.integers(3, 7)] = rng.uniform(1.3, 1.8)
    pressure, loaded = np.full(ticks, 7.4), np.zeros(ticks)
    for tick in range(1, ticks):
        before = pressure[tick - 1]
        loaded[tick] = before < 7.0 or (loaded[tick - 1] and before < 7.8)
        pressure[tick] = before + 0.4 * (loaded[tick] - demand[tick] * before / 7.4)
    power = 22 + loaded * (53 + 4 * (pressure - 7.4))
    true_and_noise = {
        "pressure_bar": (pressure, 0.01),
        "power_kw": (power, 0.5),
        "current_a": (30 + 1.4 * power, 0.8),
        "oil_temp_c": (70 + lfilter([0.012], [1, -0.97], power - 52), 0.2),
        "vibration_mm_s": (1.5 + loaded, 0.08),
    }
    columns = {}
    for name, (true, noise) in true_and_noise.items():
        columns[name] = true.reshape(-1, 3).mean(axis=1) + rng.normal(0, noise, ticks // 3)
    return timed(60, columns)


def exchanger(seed: int, loss: float = 0.3) -> pl.DataFrame:
    """A year of a counterflow exchanger, hourly, which steadily loses that share of its heat transfer."""
    rng = np.random.default_rng(seed)
    rows = 365 * 24
    day = np.arange(rows) / 24
    hot_flow = 10 + 2 * np.tanh(swing(rng, 8, rows))
    cold_flow = 16 + 2 * np.tanh(swing(rng, 12, rows))
    hot_in = 90 + 3 * swing(rng, 20, rows)
    cold_in = 15 - 6 * np.cos(2 * np.pi * (day - 20) / 365) + np.sin(2 * np.pi * day) + swing(rng, 72, rows)
    transfer_units = 20 * (1 - loss * day / 365) / hot_flow
    ratio = hot_flow / cold_flow
    decay = np.exp(-transfer_units * (1 - ratio))
    cooling = (1 - decay) / (1 - ratio * decay) * (hot_in - cold_in)
    true = {
        "hot_flow": hot_flow,
        "cold_flow": cold_flow,
        "hot_in_c": hot_in,
        "cold_in_c": cold_in,
        "hot_out_c": hot_in - cooling,
        "cold_out_c": cold_in + ratio * cooling,
    }
    noise = {name: 0.08 if "flow" in name else 0.2 for name in true}
    return timed(3600, {name: true[name] + rng.normal(0, noise[name], rows) for name in true})
