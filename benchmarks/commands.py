"""The commands on long, short and wide histories, each as a process of its own."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

import kpcamon
from benchmarks import traffic
from benchmarks.machines import swing
from benchmarks.table import Cost, Row, command, cpu_seconds, main
from tests.support.agent import Agent
from tests.support.broker import Broker

SENSORS, PART = 52, 500_000


def plant(rows: int, sensors: int = SENSORS) -> Iterator[pl.DataFrame]:
    """Sensors that bend around six loads, a row a second."""
    rng = np.random.default_rng(0)
    mixing, offsets = rng.standard_normal((6, sensors)), rng.uniform(10, 500, sensors)
    loads = np.column_stack([swing(rng, memory, rows) for memory in (30, 50, 100, 150, 200, 300)])
    for start in range(0, rows, PART):
        bent = np.tanh(loads[start : start + PART] @ mixing / 2)
        values = (offsets + 20 * bent + rng.standard_normal(bent.shape)).round(4)
        times = pl.Series("time", (1_800_000_000 + start + np.arange(len(values))) * 1000).cast(
            pl.Datetime("ms")
        )
        yield pl.DataFrame(values, schema=[f"sensor_{i}" for i in range(sensors)]).insert_column(0, times)


def told(cost: Cost) -> str:
    return f"{cost.cpu:.3g} CPU s ({cost.wall:.3g} s), {cost.peak:,.0f} MiB"


def rows(quick: bool) -> Iterator[Row]:
    for measure in _long, _streamed, _short, _wide, _gateway:
        with tempfile.TemporaryDirectory() as name:
            yield from measure(Path(name), quick)


def _long(folder: Path, quick: bool) -> Iterator[Row]:
    count = 50_000 if quick else 1_000_000
    csv, model = folder / "h.csv", folder / "m.onnx"
    pl.concat(plant(count)).write_csv(csv)
    yield Row(f"`train`, CSV of {count:,} × 52", told(command("train", csv, "-o", model)))
    replay = command("replay", model, csv, "-o", folder / "s.csv")
    yield Row("`replay`, the same file", f"{told(replay)}: {count / replay.cpu:,.0f} rows per CPU-second")
    pl.concat(plant(count // 10)).write_csv(csv)
    yield from _later_life(model, csv, count // 10)


def _streamed(folder: Path, quick: bool) -> Iterator[Row]:
    count = 500_000 if quick else 10_000_000
    with pq.ParquetWriter(parquet := folder / "h.parquet", next(plant(1)).to_arrow().schema) as writer:
        for part in plant(count):
            writer.write_table(part.to_arrow(), row_group_size=100_000)
    longer = command("train", parquet, "-o", folder / "m.onnx")
    yield Row(f"`train`, Parquet of {count:,} × 52", told(longer))


def _short(folder: Path, quick: bool) -> Iterator[Row]:
    csv, model = folder / "h.csv", folder / "m.onnx"
    next(plant(1000)).write_csv(csv)
    yield Row("`train`, 1,000 × 52", told(command("train", csv, "-o", model)))
    yield Row("`replay`, 1,000 × 52", told(command("replay", model, csv, "-o", folder / "s.csv")))
    yield from _later_life(model, csv, 1000)
    yield Row("`inspect`", told(command("inspect", model)))
    yield Row("`--help`", told(command("--help")))


def _later_life(model: Path, csv: Path, count: int) -> Iterator[Row]:
    cost = command("rebaseline", model, csv, "-o", model.with_stem("new"))
    call = cpu_seconds(lambda: kpcamon.rebaseline(model, csv), 3)
    yield Row(f"`rebaseline`, {count:,} × 52", f"{told(cost)}; {call:.2g} CPU s through Python")
    yield Row(f"`backtest`, {count:,} × 52", told(command("backtest", csv)))


def _wide(folder: Path, quick: bool) -> Iterator[Row]:
    count, parquet = 2000 if quick else 20_000, folder / "h.parquet"
    for sensors in (20, 200) if quick else (200, 2000):
        next(plant(count, sensors)).write_parquet(parquet)
        cost = command("train", parquet, "-o", folder / "m.onnx")
        yield Row(f"`train`, Parquet of {count:,} × {sensors:,}", told(cost))


def _gateway(folder: Path, quick: bool) -> Iterator[Row]:
    """Every asset is in alarm, and so has a case."""
    model, recording, steps = traffic.default_model(folder), traffic.CannedTraffic("d01_te", 200), 100
    for count in 1, 20 if quick else 500:
        assets = [{"name": f"a{n}", "model": model, "topic": f"a{n}"} for n in range(count)]
        with (
            Broker(folder, traffic.UNLIMITED_QUEUE) as broker,
            Agent(folder, broker.url, assets, state_dir=f"state-{count}") as agent,
        ):
            for first in range(0, count, 50):  # a flood would be shed
                some = range(first, min(first + 50, count))
                traffic.send(
                    broker.port, (recording.as_object(f"a{n}", t) for n in some for t in range(steps))
                )
                page = agent.after(some.stop * steps)
            assert page.value("alarm") == count, agent.logged()[-2000:]
            for name, *more in ["cases"], ["accept", "a0", "--yes"]:
                cost = command(name, "-c", agent.config, *more, package="kpcamon_agent")
                yield Row(f"`kpcamon-agent {name}`, assets in alarm: {count}", told(cost))


if __name__ == "__main__":
    main(rows)
