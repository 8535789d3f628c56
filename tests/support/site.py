"""A site's export: simulated machines side by side, with tags like `North.P1.flow_m3h`."""

import numpy as np
import polars as pl
from scipy.signal import lfilter

from kpcamon.demo.life import simulate_life

TAGS = "North.{asset}.{sensor}"
AMBIENT = "North.ambient_c"


def pump(days, seed, number):
    """Pumps of one seed are sisters, each with loads and offsets of its own."""
    return simulate_life(days, seed=seed, sister=number, failing=False, stopping=False).history.drop(
        "ambient_c"
    )


def other_machine(times, seed, sensors):
    """The named sensors, which bend around two loads."""
    rng = np.random.default_rng(seed)
    loads = lfilter([0.2], [1, -0.98], rng.standard_normal((len(times), 2)), axis=0)
    bent = np.tanh(loads @ rng.standard_normal((2, len(sensors))) / 2)
    values = rng.uniform(50, 500, len(sensors)) + 20 * bent + 0.3 * rng.standard_normal(bent.shape)
    return pl.DataFrame(values, schema=list(sensors)).insert_column(0, times)


def export(machines, tags=TAGS):
    """One wide frame, from a frame for each machine's name. Where one has no row, its cells are empty."""
    frames = [
        frame.rename({name: tags.format(asset=asset, sensor=name) for name in frame.columns[1:]})
        for asset, frame in machines.items()
    ]
    return pl.concat(frames, how="align")


def long(wide):
    return wide.unpivot(index="time", variable_name="tag", value_name="value").drop_nulls().sort("time")
