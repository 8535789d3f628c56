"""Hard histories, as scores written by hand, and the models that they are of."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from kpcamon_agent.core.scores import OFF
from tests.support.frames import quick, timed
from tests.support.scores import Script

PERIOD, DAY = 600, 144  # seconds, and steps
START = datetime(2026, 3, 20, tzinfo=UTC).timestamp()
PREFIX = "Plant.North.Line3.CoolingWater.Pump12."


def x(number):
    return f"{PREFIX}x{number}.PV"


def plant_model():
    """52 sensors with long names, one of which has a unit."""
    rng = np.random.default_rng(0)
    values = 10 + rng.normal(size=(600, 3)) @ rng.normal(size=(3, 52)) + rng.normal(0, 0.1, (600, 52))
    frame = pl.DataFrame(values, [x(number) for number in range(1, 53)], orient="row")
    return quick(timed(frame.with_columns(pl.col(x(3)).cast(str) + " bar"), PERIOD * np.arange(600)))


def engine_model():
    """It predicts a remaining life of up to 150 rows."""
    rng, rul = np.random.default_rng(0), np.tile(np.arange(150, 0, -1), 6)
    values = rng.normal(size=(900, 4)) + 5 * np.exp(-rul / 50)[:, None]
    frame = pl.DataFrame(values, list("abcd"), orient="row").with_columns(rul=rul, unit=np.arange(900) // 150)
    return quick(frame, run="unit", target="rul", regressor="ridge", components=4)


def quiet(model, steps, without=range(0), run=0):
    return Script(model.core, START + PERIOD * np.delete(np.arange(steps), without), run)


def relay(model):
    """One long alarm, in which x50 is high and recovers, and then x3 is high to the end."""
    return quiet(model, 1000).fault(x(50), 500, 920, 8).fault(x(3), 920, size=2)


def crowded(model):
    """Eleven alarms that are over, the sixth on x18, and a milder one on x40 that is not."""
    script = quiet(model, 6000)
    for number in range(11):
        script.fault(x(13 + number), 300 + 450 * number, 330 + 450 * number, 30 - 2 * number)
    return script.fault(x(40), 5900, size=1.5)


def holed(model):
    """7.5 h without data, and x8 dead at the end."""
    return quiet(model, 1000, without=range(300, 345)).dead(x(8), 855)


def eventful(model):
    """Something of every kind, across the start of summer time."""
    script = quiet(model, 2000, without=range(300, 345)).state(OFF, 600, 680).dead(x(8), 1700)
    script.fault(x(18), 150, 170, -4).fault(x(50), 1100, 1300, 0.7, "warning")
    script.fault(x(50), 1300, 1750, 8).fault(x(3), 1750, size=2)
    return script.notice("frozen", x(21), 800, 950).notice("outside_experience", x(1), 1500)


def engines(model, lives=(140, 96, 120, 23, 75, 131)):
    scripts = []
    for run, life in enumerate(lives):
        scripts.append(script := Script(model.core, np.arange(200 - life), run, seed=run))
        estimate = life + np.arange(200 - life)[::-1, None]
        script.said.prediction = estimate * [1, 0.6, 1.5]
    return scripts
