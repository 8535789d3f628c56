"""The report on a long history and on a site: size, time, memory, and whether every alarm is in it."""

import base64
import gzip
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import kpcamon
from benchmarks.table import Row, command, main
from kpcamon.demo.machine import FAULT_SENSOR, simulate
from kpcamon.reporting.entries import TimelineEntry


def measure(folder: Path, name: str, history: pl.DataFrame) -> Iterator[Row]:
    model, file, report, scores = (folder / each for each in ("m.onnx", "h.parquet", "r.html", "s.csv"))
    history.write_parquet(file)
    seconds, _, peak = command("report", model, file, "-o", report)
    replay_seconds, _, replay_peak = command("replay", model, file, "-o", scores)
    alarm = pl.scan_csv(scores).select("alarm").collect()["alarm"].to_numpy()
    raised = int((np.diff(alarm, prepend=0) > 0).sum())
    packed = re.findall(r'id="data".*?>(.*?)</script>', report.read_text("utf-8"))[0]
    entries = map(
        TimelineEntry._make, json.loads(gzip.decompress(base64.b64decode(packed)))["entries"]["rows"]
    )
    listed, size = sum(entry.title == "Alarm" and entry.listed for entry in entries), report.stat().st_size

    work = f"report, {len(history):,} rows, {name}"
    yield Row(f"{work}: size", f"{size / 1e6:.1f} MB")
    yield Row(f"{work}: alarms listed", f"{listed:,}", f"{raised:,} (replay)")
    yield Row(
        f"{work}: CPU time, memory",
        f"{seconds:.1f} s, {peak:.0f} MiB",
        f"{replay_seconds:.1f} s, {replay_peak:.0f} MiB (replay)",
    )


def site(folder: Path, machines: int, rows: int) -> Row:
    """Sisters that share a model, each with a file of its own."""
    models = folder / "models"
    models.mkdir()
    files = [folder / f"pump{number}.parquet" for number in range(machines)]
    for number, file in enumerate(files):
        shutil.copy(folder / "m.onnx", models / f"{file.stem}.onnx")
        simulate(rows, seed=number).write_parquet(file)
    seconds, _, peak = command("report", models, *files, "-o", folder / "site.html")
    size = sum(path.stat().st_size for path in folder.glob("site-machines/*"))
    work = f"report, a site of {machines} machines with {rows:,} rows each: CPU time, memory, size"
    return Row(work, f"{seconds:.1f} s, {peak:.0f} MiB, {size / 1e6:.0f} MB")


def rows(quick: bool) -> Iterator[Row]:
    count = 20_000 if quick else 1_000_000
    burst = pl.int_range(pl.len()) % 25 < 4
    with tempfile.TemporaryDirectory() as scratch:
        kpcamon.train(simulate(3000, seed=1)).save(Path(scratch, "m.onnx"))
        yield from measure(Path(scratch), "a late fault", simulate(count, seed=2, fault_from=count - 2000))
        bursts = simulate(count, seed=2).with_columns(pl.col(FAULT_SENSOR) + 0.6 * burst)
        yield from measure(Path(scratch), "a short fault every 25 rows", bursts)
        yield site(Path(scratch), 3 if quick else 50, 4320)


if __name__ == "__main__":
    main(rows)
