"""Simulated accelerometers on one shaft: load-dependent tones and noise, and an outer-race defect."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

RATE, SAMPLES = 12_000, 2048
SENSORS = ["motor_bearing", "drive_end", "fan_end"]
START = 1_767_225_600
OUTER_RACE = 3.58  # strikes per turn


def burst(rng, load, defect=0.0, resonance=3500.0):
    """`defect` is the RMS of the ringing, against about 1 for the whole signal and 0.3 for its noise."""
    time, turns = np.arange(SAMPLES) / RATE, 29.5 * (1 + 0.01 * rng.normal())
    tones = sum(
        size * np.sin(2 * np.pi * (order * turns * time + rng.random()))
        for order, size in ((1, 1.1), (2, 0.5), (17, 0.6))
    )
    signal = load * (tones + 0.3 * rng.normal(size=SAMPLES))
    strikes = np.zeros(SAMPLES)
    at = (np.cumsum(1 + 0.01 * rng.normal(size=40)) - rng.random()) * RATE / (OUTER_RACE * turns)
    strikes[at[at < SAMPLES].astype(int)] = 1
    decay = np.exp(-900 / RATE)
    ringing = lfilter([1], [1, -2 * decay * np.cos(2 * np.pi * resonance / RATE), decay**2], strikes)
    return (signal + defect * ringing / ringing.std()).round(3)


def recording(count, seed, defect=0.0, defect_from=0, swing=0.2):
    """A burst from each sensor every 10 s. The defect is on `drive_end`."""
    rng = np.random.default_rng(seed)
    loads = rng.uniform(1 - swing, 1 + swing, count)
    columns = {"time": START + 10 * np.arange(count)}
    for sensor in SENSORS:
        sizes = defect * (sensor == "drive_end") * (np.arange(count) >= defect_from)
        bursts = [burst(rng, load, size) for load, size in zip(loads, sizes, strict=True)]
        columns[sensor] = pl.Series(np.array(bursts)).arr.to_list()
    return pl.DataFrame(columns)
