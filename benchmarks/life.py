"""A machine's life, on simulated pumps and batches: `python -m benchmarks.life [--quick]`."""

import time
from collections.abc import Iterator

import numpy as np
import polars as pl

import kpcamon
from benchmarks.batches import simulate_batches
from benchmarks.table import Row, main
from kpcamon.demo.life import DAY, OFF_WHEN, simulate_life
from kpcamon.evaluation.backtest import backtest
from kpcamon.training.settings import Settings

STOPS = {"stops learned": None, "--off-when": OFF_WHEN}


def span(values: list[float], form: str) -> str:
    return " to ".join(dict.fromkeys(format(each, form) for each in (min(values), max(values))))


def in_alarm(scores: pl.DataFrame, start: float, end: float) -> float:
    return scores.filter(pl.col("time").dt.epoch("s").is_between(start, end))["alarm"].mean()


def lives(quick: bool) -> Iterator[Row]:
    """Each shape of wear on two seeds, one of them with an off condition."""
    for number, shape in enumerate(("linear", "quadratic", "exponential")[: 1 if quick else 3]):
        found, worn, false, leads, nuisances, seconds = [], [], [], [], [], []
        for seed, off_when in enumerate(STOPS.values(), 100 + 2 * number):
            life = simulate_life(seed=seed, shape=shape)
            model = kpcamon.train(life.history, off_when=off_when)
            found += [each.why for each in model.summary.set_aside]
            scores, (first, second) = kpcamon.replay(model, life.history), life.failures
            worn.append([in_alarm(scores, each.onset, each.trip) for each in life.failures])
            sound = (first.restart + DAY, second.onset), (second.restart + DAY, np.inf)
            false += [in_alarm(scores, *each) for each in sound]
            start = time.process_time()
            result = backtest([life.history], Settings(off_when=off_when), life.log, None, lambda _: None)
            seconds.append(time.process_time() - start)
            leads.append(
                [((each.lead or 0) / DAY, (each.warning_lead or 0) / DAY) for each in result.outcomes]
            )
            nuisances.append(result.nuisances_per_month)
        yield Row(f"{shape} wear: ramps set aside with no log", f"{found.count('wear')} of {2 * len(worn)}")
        yield Row(f"{shape} wear: healthy time since the overhaul in alarm", span(false, ".1%"))
        for part, shares, ahead in zip(
            ("bearing", "wear ring"), np.transpose(worn), np.transpose(leads, (1, 2, 0)), strict=True
        ):
            yield Row(f"{shape} wear: share of the {part}'s then in alarm", span(shares, ".0%"))
            yield Row(
                f"{shape} wear: days ahead of the {part}, alarm (warning)",
                "{} ({})".format(*(span(each, ".0f") for each in ahead)),
            )
        yield Row(f"{shape} wear: nuisance alarms a month", span(nuisances, ".2f"))
        yield Row(f"{shape} wear: back-test, CPU seconds", span(seconds, ".0f"))


def sisters(quick: bool) -> Iterator[Row]:
    """A month of eight pumps, and then others, each with two days for its baseline."""
    pumps = [
        simulate_life(30, seed=100, sister=each, failing=False) for each in range(1, 11 if quick else 28)
    ]
    for name, off_when in STOPS.items():
        pooled, shares = kpcamon.train([each.history for each in pumps[:8]], off_when=off_when), []
        for pump in pumps[8:]:
            own, later = kpcamon.rebaseline(pooled, pump.days(0, 2)), pump.days(2, 30)
            running = later["speed_rpm"] > 290
            shaking = later.with_columns(pl.col("vibration_mm_s") + 0.5 * running)
            false = [kpcamon.replay(model, later)["alarm"].mean() for model in (pooled, own)]
            shares.append([*false, kpcamon.replay(own, shaking)["alarm"].filter(running).mean()])
        what = "false, before its baseline", "false, after it", "+0.5 mm/s found"
        for each, values in zip(what, np.transpose(shares), strict=True):
            yield Row(f"A new sister, {name}: {each}", f"{values.mean():.1%} ({span(values, '.1%')})")


def batches(quick: bool) -> Iterator[Row]:
    """Trained on 40 batches, whose phases vary by 8%."""
    faults, seeds = ({}, {"heat": 2}, {"cool": 3}, {"hold": 4}), range(100, 101 if quick else 110)
    models = [kpcamon.train(simulate_batches(40, seed=seed), phase="phase", ignore="batch") for seed in seeds]
    for slower in faults:
        counts = []
        for seed, model in zip(seeds, models, strict=True):
            later = simulate_batches(20, seed=seed + 100, slower=slower)
            named = pl.col("top_sensor").str.ends_with("".join(slower))
            alarms = kpcamon.replay(model, later).with_columns(later["batch"]).filter(named, alarm=1)
            counts.append(alarms["batch"].n_unique())
        what = "".join(
            f"{phase} takes {times} times as long, and is named" for phase, times in slower.items()
        )
        yield Row(f"Of 20 batches, those in alarm: {what or 'all are healthy'}", span(counts, "d"))


def rows(quick: bool) -> Iterator[Row]:
    for part in batches, sisters, lives:
        yield from part(quick)


if __name__ == "__main__":
    main(rows)
