"""The gateway's history, `export` and `retrain`: `python -m benchmarks.teaching [--quick]`."""

import io
import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import kpcamon
from benchmarks import plants
from benchmarks.commands import plant, told
from benchmarks.machines import swing
from benchmarks.table import Row, command, main
from kpcamon.commands import cli
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon_agent.config.schema import Limits
from kpcamon_agent.formats.history import ALARM, TIME, decode_block
from kpcamon_agent.service.cases.book import read_cases
from kpcamon_agent.service.history.archive import Archive, block_files, history_folder
from kpcamon_agent.service.history.writer import HistoryWriter
from kpcamon_agent.service.store import Store
from tests.service.commands import run
from tests.service.plant import objects
from tests.service.rig import Rig

STEPS_A_DAY = 144
NEW_YEAR = datetime(2025, 1, 1, tzinfo=UTC)
APRIL, AUGUST, CLEANED = 90, 212, 242  # days of the year


def keeping(folder: Path, quick: bool) -> Iterator[Row]:
    """One step at a time from each asset. A small archive is full and rationed from early on."""
    assets, steps = (50, 200) if quick else (1000, 1000)
    history = next(plant(2000, sensors=33))
    model = kpcamon.train(history).core
    readings = history.drop("time").to_numpy()
    rows = np.column_stack([1.8e9 + np.arange(2000), np.zeros((2000, 2)), readings, readings])
    for state, max_bytes in ("filling", Limits().max_history_bytes), ("full", assets << 17):
        (store := Store()).open(folder / state)
        (archive := Archive(store)).configure(max_bytes, [])
        writers = [HistoryWriter(f"a{number}", model, archive) for number in range(assets)]
        began = time.process_time()
        for step in range(steps):
            row = rows[step : step + 1]
            for writer in writers:
                writer.add(row)
        cost = (time.process_time() - began) / (assets * steps)
        yield Row(f"History of {assets:,} assets of 33 sensors, {state}", f"{cost * 1e6:.1f} µs a step")
    tracemalloc.start()
    writers = [HistoryWriter(f"a{number}", model, archive) for number in range(assets)]
    for step in range(30):
        for writer in writers:
            writer.add(rows[step : step + 1])
    yield Row("Its memory, at most", f"{tracemalloc.get_traced_memory()[1] / assets / 1024:.1f} KiB an asset")
    tracemalloc.stop()


def retraining(folder: Path, quick: bool) -> Iterator[Row]:
    """A pump's year goes through a gateway, and its export is then copied for each asset."""
    for year, failing in ("a healthy year", False), ("a year with a named fault and an accept", True):
        (site := folder / str(failing)).mkdir()
        rig = _watched_for_a_year(site, failing)
        cost = command("export", "-c", rig.config, "-o", site / "one", package="kpcamon_agent")
        yield Row(f"`kpcamon-agent export`, 8 sensors at 10 minutes, {year}", told(cost))
        yield Row("`retrain`, that asset", told(command("retrain", site / "one", "-o", site / "model")))
        assets = 5 if quick else 100
        for number in range(assets):
            shutil.copytree(site / "one/pump", site / "all" / f"pump-{number}")
        cost = command("retrain", site / "all", "-o", site / "models", "--jobs", 1)
        yield Row(f"`retrain`, {assets} such assets", told(cost))


def _watched_for_a_year(folder: Path, failing: bool) -> Rig:
    life = simulate_life(90 + 365, seed=100, failing=failing)
    kpcamon.train(life.days(0, 90), off_when=OFF_WHEN).save(folder / "pump.onnx")
    entry = {"name": "pump", "model": "pump.onnx", "topic": "plant/pump"}
    rig = Rig(folder, [entry], wall=life.history["time"][-1].timestamp())
    tripped = (life.failures[0].trip - life.history["time"][0].timestamp()) // 86_400 if failing else np.inf
    for day in range(90, 90 + 365):
        rig.send(objects(life.days(day, day + 1)))
        asset = rig.fleet.assets["pump"]
        if day == tripped:
            rig.obey("close", "pump", case=asset.recorder.open_case[0], verdict="fault", name="bearing")
        elif day > tripped + 7 and asset.report.alarm:
            with suppress(kpcamon.InputError):  # it stands, or has only just started
                rig.obey("accept", "pump", confirmed=True)
    rig.stop()
    return rig


def air_cooled_chiller(seed: int) -> pl.DataFrame:
    """A year. Its condenser fouls through August, much as if the weather were hotter, and is cleaned."""
    rng, count = np.random.default_rng(seed), 365 * STEPS_A_DAY
    day = np.arange(count) / STEPS_A_DAY
    daily = np.sin(2 * np.pi * (day - 0.375))
    ambient = 14 - 12 * np.cos(2 * np.pi * (day - 20) / 365) + 4 * daily + 2 * swing(rng, 400, count)
    load = 0.3 + 0.05 * daily + 0.05 * swing(rng, 30, count) + 0.018 * np.logaddexp(0, ambient - 10)
    fouled = ((day - AUGUST) / 10).clip(0, 1) * (day < CLEANED)
    condensing = np.logaddexp(22 / 3, (ambient + 14 * load * (1 + 0.4 * fouled)) / 3) * 3  # fans hold 22 °C
    evaporating = 5 - 4 * load
    lift = condensing - evaporating
    true = {
        "ambient_c": (ambient, 0.2),
        "cooling_kw": (800 * load, 5.0),
        "return_c": (7 + 6 * load, 0.05),
        "evaporator_bar": (2.93 * np.exp(0.035 * evaporating), 0.015),
        "condenser_bar": (2.93 * np.exp(0.031 * condensing), 0.04),
        "discharge_c": (condensing + 12 + 0.4 * lift, 0.4),
        "power_kw": (15 + 800 * load * lift / 140, 1.5),
    }
    times = pl.datetime_range(NEW_YEAR, NEW_YEAR + timedelta(days=365), "10m", closed="left", eager=True)
    readings = {name: values + noise * rng.standard_normal(count) for name, (values, noise) in true.items()}
    return pl.DataFrame({"time": times, **readings})


def water_cooled_chiller(seed: int) -> pl.DataFrame:
    clean, fouled = plants.chiller(seed), plants.chiller(seed, fouled_from=AUGUST)
    cleaned = CLEANED * len(clean) // 365
    return pl.concat([fouled[:cleaned], clean[cleaned:]])


def seasons(folder: Path, quick: bool) -> Iterator[Row]:
    for kind, simulate in ("water-cooled", water_cooled_chiller), ("air-cooled", air_cooled_chiller):
        for seed, verdicts in product(range(100, 101 if quick else 103), (False, True)):
            (site := folder / f"{kind}-{seed}-{verdicts}").mkdir()
            work = f"The {kind} chiller, {'with' if verdicts else 'no'} verdicts, seed {seed}"
            yield Row(work, _kept_up(site, simulate(seed), verdicts))


def _kept_up(site: Path, year: pl.DataFrame, verdicts: bool) -> str:
    """Trained on January to March. Each week, someone retrains if the notice came.

    With `verdicts` they first close that week's false alarms as normal, which is a reason to retrain too.
    """
    steps_a_day = len(year) // 365
    year[: APRIL * steps_a_day].write_csv(site / "winter.csv")
    kpcamon.train(site / "winter.csv").save(site / "chiller.onnx")
    entry = {"name": "chiller", "model": "chiller.onnx", "topic": "c"}
    rig = Rig(site, [entry], wall=year["time"][-1].timestamp())
    due, statuses, looked_at = False, [], 0
    for day in range(APRIL, 365):
        rig.send(objects(year.slice(day * steps_a_day, steps_a_day), "c"))
        due |= "retrain_due" in rig.fleet.assets["chiller"].report.notices
        if verdicts and day % 7 == 0:
            rig.obey("write cases")
            waiting = [number for number, _ in read_cases(rig.fleet.store.folder) if number > looked_at]
            looked_at = max(waiting, default=looked_at)
            for number in waiting if not AUGUST <= day < CLEANED + 7 else ():
                rig.obey("close", "chiller", case=number, verdict="normal")
                due = True
        if due and day % 7 == 0:
            rig.obey("write cases")
            run("export", rig.config, "-o", site / "export")
            with redirect_stdout(io.StringIO()):
                words = "retrain", site / "export", site / "winter.csv", "-o", site
                statuses.append(cli.main([*map(str, words)]))
            rig.reload([entry])
            due = False
    rig.stop()
    blocks = block_files(history_folder(rig.fleet.store.folder, "chiller"))
    steps = np.concatenate([decode_block(path.read_bytes()).rows for path in blocks])
    days = APRIL + (steps[:, TIME] - steps[0, TIME]) / 86_400
    alarm = steps[:, ALARM] > 0
    fouled = (days >= AUGUST) & (days < CLEANED)
    healthy = (days < AUGUST) | (days >= CLEANED + 1)
    return (
        f"retrainings: {len(statuses)}, held back: {sum(statuses)}; in alarm for "
        f"{alarm[healthy].mean():.1%} of healthy time, and {alarm[fouled].mean():.0%} of the fouling"
    )


def rows(quick: bool) -> Iterator[Row]:
    for measure in keeping, retraining, seasons:
        with tempfile.TemporaryDirectory() as name:
            yield from measure(Path(name), quick)


if __name__ == "__main__":
    main(rows)
