"""A simulated batch reactor: fill, heat, hold, cool and drain."""

import numpy as np
import polars as pl

from kpcamon.demo.machine import START

MINUTES = {"fill": 12, "heat": 30, "hold": 40, "cool": 25, "drain": 10}


def simulate_batches(
    count: int,
    *,
    seed: int,
    slower: dict[str, float] | None = None,
    scatter: float = 0.08,
    timers: bool = False,
) -> pl.DataFrame:
    """A row a minute. A `slower` phase takes so many times as long or, with `timers`, is cut short."""
    rng, parts = np.random.default_rng(seed), []
    for batch in range(count):
        temperature, full = rng.normal(20, 1), rng.normal(80, 1)
        for phase, minutes in MINUTES.items():
            factor = (slower or {}).get(phase, 1.0)
            usual = minutes * rng.lognormal(0, scatter)
            done = np.arange(1, round(usual * (1 if timers else factor)) + 1) / (usual * factor)
            moved = {"heat": (80 - temperature) * done, "cool": (25 - temperature) * -np.expm1(-3 * done)}
            temperatures = temperature + moved.get(phase, 0 * done)
            temperature = temperatures[-1]
            part = {
                "level_pct": full * {"fill": done, "drain": 1 - done}.get(phase, 1.0),
                "temperature_c": temperatures,
                "pressure_bar": 1 + 0.3 * np.exp((temperatures - 80) / 20),
                "steam_kg_h": 300.0 * (phase == "heat"),
                "steam_valve_pct": 80.0 * (phase == "heat"),
                "coolant_m3h": 12.0 * (phase == "cool"),
                "agitator_kw": 4.0 * (phase not in ("fill", "drain")),
            }
            noise = rng.standard_normal((len(part), len(done))).T * [0.3, 0.2, 0.004, 1.5, 0.4, 0.08, 0.04]
            readings = {name: value + noise[:, i] for i, (name, value) in enumerate(part.items())}
            parts.append(pl.DataFrame(readings).with_columns(phase=pl.lit(phase), batch=batch))
    return pl.concat(parts).select(
        pl.lit(START).alias("time") + pl.duration(minutes=pl.int_range(pl.len())), pl.all()
    )
