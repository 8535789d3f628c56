"""Small histories, and ways to spoil them."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

import kpcamon
from benchmarks.machines import SENSORS, machine

START = datetime(2026, 3, 1, tzinfo=UTC).timestamp()


def quick(history, **settings):
    """With no input, so that every sensor is watched."""
    return kpcamon.train(history, **({"inputs": []} | settings))


def timed(frame, seconds):
    micros = np.rint((START + np.asarray(seconds)) * 1e6).astype(np.int64)
    return frame.with_columns(time=pl.Series(micros).cast(pl.Datetime("us", "UTC")))


def readings(rows, seed):
    """A machine of six sensors under a varying load, each with a noise of 1, at a row a second."""
    values = machine(np.random.default_rng(seed))[:rows]
    return timed(pl.DataFrame(values, schema=SENSORS, orient="row"), np.arange(rows))


def during(start, stop=10**9):
    return pl.int_range(pl.len()).is_between(start, stop, closed="left")


def shifted(frame, sensor, size, start=0, stop=10**9):
    return frame.with_columns(pl.col(sensor) + during(start, stop) * size)


def blanked(frame, sensors, start=0, stop=10**9):
    return frame.with_columns(pl.when(~during(start, stop)).then(pl.col(sensors)))
