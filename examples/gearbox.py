"""A simulated wind-turbine gearbox, from training to fault modes and remaining life.

It has 32 vibration levels and 15 temperatures, which all follow the wind. Each gearbox wears out in one of
three ways. Run it with `python examples/gearbox.py`.
"""

import numpy as np
import polars as pl
from scipy.signal import lfilter

import kpcamon

SENSORS = [f"vibration_{i:02d}" for i in range(32)] + [f"temperature_{i:02d}" for i in range(15)]
FAULTS = {
    "bearing wear": [2, 3, 4, 33],
    "gear pitting": [16, 17, 18, 19, 20],
    "oil starvation": [40, 41, 42, 43],
}
CAP = 150  # hours: further from failure than this, there is no wear to see
rng = np.random.default_rng(0)
GAINS = rng.uniform(0.7, 1.3, len(SENSORS))


def gearbox(unit: int, fault: str) -> pl.DataFrame:
    """One life, an hour a row."""
    hours_left = np.arange(rng.integers(300, 450))[::-1]
    load = 0.6 + 0.35 * np.tanh(lfilter([0.4], [1, -0.9], rng.normal(size=len(hours_left))))
    heat = 0.6 + lfilter([0.3], [1, -0.7], load - 0.6)
    levels = np.column_stack([np.tile(1 + 2 * load**2, (32, 1)).T, np.tile(40 + 30 * heat, (15, 1)).T])
    noise = np.repeat([0.05, 0.5], [32, 15])
    readings = GAINS * levels + noise * rng.normal(size=levels.shape)
    wear = np.clip(1 - hours_left / (CAP * rng.uniform(0.9, 1.1)), 0, None) ** 1.5
    readings[:, FAULTS[fault]] += 15 * wear[:, None] * noise[FAULTS[fault]]
    return pl.DataFrame(readings, schema=SENSORS).with_columns(
        time=1_767_225_600 + 3600 * pl.int_range(len(wear)),
        unit=pl.lit(unit),
        hours_left=np.minimum(hours_left, CAP),
        fault=np.where(wear > 0.05, fault, "normal"),
    )


history = pl.concat(gearbox(unit, fault) for unit, fault in enumerate(list(FAULTS) * 4))
model = kpcamon.train(history, run="unit", target="hours_left", label="fault")
print(model, end="\n\n")

for fault in FAULTS:
    new = gearbox(0, fault)
    scores = kpcamon.replay(model, new.drop("hours_left", "fault"))
    warning = len(scores) - 1 - scores["alarm"].arg_max()
    now = scores.row(-51, named=True)
    print(
        f"{fault}: first alarm {warning} h before failure. With 50 h left it reads {now['mode']!r}, "
        f"blames {now['top_sensor']} and predicts {now['prediction']:.0f} h "
        f"({now['prediction_low']:.0f} to {now['prediction_high']:.0f})."
    )
