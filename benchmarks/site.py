"""A site's export trained in one command, and what a machine gains by borrowing from its sisters."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import kpcamon
from benchmarks.table import Row, main
from kpcamon.demo.life import simulate_life
from tests.support import site

SENSORS = [f"sensor_{number}" for number in range(20)]
OWN_DAYS = 1, 7, 30


def rows(quick: bool) -> Iterator[Row]:
    yield from _speed(machines=5 if quick else 50)
    yield from _borrowing(seeds=1 if quick else 3)


def _fleet(export: Path) -> str:
    """Train into `models` beside the export. Gives the cost of all the command's processes together."""
    options = "--tags", site.TAGS, "-o", export.with_name("models"), "--jobs", "2"
    before, peak = psutil.Process().cpu_times(), 0
    command = [sys.executable, "-m", "kpcamon", "fleet", export, *options]
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (run, *run.children())))
            time.sleep(0.1)
    assert run.returncode == 0
    after = psutil.Process().cpu_times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return f"{cpu:.3g} CPU s, {peak >> 20:,} MiB"


def _speed(machines: int) -> Iterator[Row]:
    """A year at ten minutes, with 20 tags for each machine."""
    times = site.pump(365, 0, 1)["time"]
    wide = site.export({f"M{seed}": site.other_machine(times, seed, SENSORS) for seed in range(machines)})
    wide = wide.with_columns(pl.exclude("time").round(3))
    for name, shape in ("wide", lambda rows: rows), ("long", site.long):
        with tempfile.TemporaryDirectory() as folder:
            export = Path(folder, "site.csv")
            with export.open("wb") as file:
                for some in wide.iter_slices(1000):
                    shape(some).write_csv(file, include_header=not file.tell())
            work = (
                f"`fleet --tags`, a {name} CSV of {wide.width - 1:,} tags of {machines} machines for a year"
            )
            yield Row(work, _fleet(export))


def _borrowing(seeds: int) -> Iterator[Row]:
    """Three pumps have a year. Each new one has a few days, and is then judged on the next 210."""
    in_alarm: dict[int, list[list[float]]] = {days: [] for days in OWN_DAYS}
    for seed in range(1, seeds + 1):
        pumps = {f"P{n}": simulate_life(365, seed=seed, sister=n, failing=False).history for n in (1, 2, 3)}
        lives = {days: simulate_life(300, seed=seed, sister=3 + days, failing=False) for days in OWN_DAYS}
        pumps |= {f"New{days}": life.days(90 - days, 90) for days, life in lives.items()}
        with tempfile.TemporaryDirectory() as folder:
            site.export(pumps).write_parquet(Path(folder, "site.parquet"))
            _fleet(Path(folder, "site.parquet"))
            for days, life in lives.items():
                models = kpcamon.load(f"{folder}/models/New{days}.onnx"), kpcamon.train(pumps[f"New{days}"])
                in_alarm[days].append(
                    [kpcamon.replay(each, life.days(90, 300))["alarm"].mean() for each in models]
                )
    for days, shares in in_alarm.items():
        borrowed, alone = np.mean(shares, axis=0)
        work = f"Healthy time in alarm, of a pump that borrows and has {days} d of its own"
        yield Row(work, f"{borrowed:.1%}", f"trained alone {alone:.1%}")


if __name__ == "__main__":
    main(rows)
