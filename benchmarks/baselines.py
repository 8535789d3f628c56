"""Histories with steps, wear and faults in them: `python -m benchmarks.baselines [--quick]`."""

from collections.abc import Iterator
from contextlib import ExitStack
from unittest import mock

import numpy as np
import polars as pl

import kpcamon
from benchmarks.histories import DAY, START, SWITCHES, day_of, days, exchanger
from benchmarks.life import span
from benchmarks.machines import dirty_history
from benchmarks.table import Row, main
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import simulate

PRESSURE, VIBRATION = pl.col("discharge_bar"), pl.col("vibration_mm_s")
RUNNING = pl.col("speed_rpm") > 290


def pump(seed: int, length: int = 365) -> pl.DataFrame:
    return simulate_life(length, seed=seed, failing=False).history.gather_every(3)


def in_alarm(model: kpcamon.TrainedModel, history: pl.DataFrame) -> float:
    return kpcamon.replay(model, history).filter(state="scoring")["alarm"].mean()


def recalibration(seeds: range) -> Iterator[Row]:
    """The pressure reads 0.4 bar more from day 180. Each model is tried on the next 60 days."""
    for name, accepting in ("accepted", True), ("with no log and no previous model", False):
        false, found = [], []
        for seed in seeds:
            before = pump(seed)
            history = before.with_columns(PRESSURE + 0.4 * (day_of() >= 180))
            accepted = kpcamon.rebaseline(kpcamon.train(days(history, 0, 180)), days(history, 180, 182))
            for day in 190, 220, 300:
                model = kpcamon.train(days(history, 0, day), previous=accepted if accepting else None)
                false.append(in_alarm(model, days(history, day, day + 60)))
                found.append(in_alarm(model, days(before, day, day + 60)))
        yield Row(f"A recalibration, {name}: healthy time in alarm", span(false, ".1%"))
        yield Row(f"A recalibration, {name}: a later loss of 0.4 bar found", span(found, ".1%"))


def standing_alarm(model: kpcamon.TrainedModel, history: pl.DataFrame) -> float:
    """The first day by which the alarm has stood for a whole day of running."""
    scores = kpcamon.replay(model, history).filter(state="scoring")
    standing = scores.filter(pl.col("alarm").rolling_min(48) == 1)
    return standing.select(day_of())[0, 0] if len(standing) else np.inf


def wearing(seed: int) -> pl.DataFrame:
    """From day 90, by 0.6 mm/s and 2.4 °C until the year's end."""
    wear = 0.6 * (day_of() - 90).clip(0) / 275
    return pump(seed).with_columns(VIBRATION + wear * RUNNING, pl.col("bearing_temp_c") + 4 * wear)


def bearing(seeds: range) -> Iterator[Row]:
    for name, window in ("all so far", np.inf), ("the last month", 30):
        delays = []
        for seed in seeds:
            history = wearing(seed)
            model = first = kpcamon.train(days(history, 0, 90))
            for day in range(90, 365, 30):
                if day > 90:
                    model = kpcamon.train(days(history, day - window, day), previous=model)
                if np.isfinite(alarm := standing_alarm(model, days(history, day, day + 30))):
                    break
            delays.append(alarm - standing_alarm(first, days(history, 90)))
        yield Row(f"A bearing retrained monthly on {name}: days after the first model", span(delays, "+.0f"))


def spikes(seed: int) -> float:
    case = dirty_history(np.random.default_rng(seed))
    return in_alarm(kpcamon.train(case.history), case.faulty)


def short_faults(seed: int) -> float:
    bouts = pl.int_range(pl.len()).mod(1500).is_between(500, 540)
    model = kpcamon.train(simulate(3000, seed=seed).with_columns(VIBRATION + 3 * bouts))
    return in_alarm(model, simulate(500, seed=seed + 10).with_columns(VIBRATION + 1))


def long_faults(seed: int) -> float:
    life = simulate_life(seed=seed)
    history = life.history.gather_every(6)
    model, trips = kpcamon.train(history), [(each.trip - START) / DAY for each in life.failures]
    return np.mean([in_alarm(model, days(history, trip - 10, trip)) for trip in trips])


def lasting_steps(seed: int) -> float:
    history = pump(seed, 260)
    model = kpcamon.train(days(history.with_columns(PRESSURE + 0.4 * (day_of() >= 120)), 0, 200))
    return in_alarm(model, days(history, 200))


def trends(seed: int) -> float:
    return in_alarm(kpcamon.train(days(exchanger(seed), 0, 120)), days(exchanger(seed), 120, 240))


def inherited_wear(seed: int) -> float:
    history = wearing(seed)
    model = kpcamon.train(days(history, 0, 90))
    for day in range(120, 241, 30):
        model = kpcamon.train(days(history, day - 30, day), previous=model)
    return in_alarm(model, days(history, 240, 250))


def sisters(seed: int) -> float:
    *pool, new = (simulate_life(12, seed=seed, sister=each, failing=False) for each in range(1, 10))
    model = kpcamon.rebaseline(kpcamon.train([each.history for each in pool]), new.days(0, 2))
    return in_alarm(model, new.days(2, 12).with_columns(VIBRATION + 0.5 * RUNNING))


def switched_off(seeds: range) -> Iterator[Row]:
    """The share of a fault that is found, on the machine that each mechanism is there for."""
    trials = spikes, short_faults, long_faults, lasting_steps, trends, inherited_wear, sisters
    for (name, patches), trial in zip(SWITCHES.items(), trials, strict=True):
        with_it = np.mean([trial(seed) for seed in seeds])
        with ExitStack() as stack:
            for target, value in patches.items():
                stack.enter_context(mock.patch(target, value))
            without = np.mean([trial(seed) for seed in seeds])
        yield Row(f"Found with and without the handling of {name}", f"{with_it:.0%} and {without:.0%}")


def rows(quick: bool) -> Iterator[Row]:
    for part in recalibration, bearing, switched_off:
        yield from part(range(100, 101 if quick else 104))


if __name__ == "__main__":
    main(rows)
