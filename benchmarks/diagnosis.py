"""Remaining life on C-MAPSS and fault names on Tennessee Eastman, through the commands with no settings."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kpcamon
from benchmarks.datasets import FOLDER, TEP_FAULTS, tep
from benchmarks.table import Row, command, main

CAP = 125
ENGINE_INPUTS = ["cycle", *(f"setting_{i}" for i in (1, 2, 3)), *(f"sensor_{i}" for i in range(1, 22))]
FIRST_JUDGED = 180


def train_and_replay(folder: Path, history: pl.DataFrame, test: pl.DataFrame, *options: str) -> pl.DataFrame:
    """Both tables hold independent runs, told apart by their `run` column."""
    history.write_csv(folder / "history.csv")
    test.write_csv(folder / "test.csv")
    command("train", folder / "history.csv", "-o", folder / "model.onnx", "--run", "run", *options)
    command("replay", folder / "model.onnx", folder / "test.csv", "-o", folder / "scores.csv", "--run", "run")
    return pl.read_csv(folder / "scores.csv", infer_schema_length=None)


def engines(name: str) -> pl.DataFrame:
    values = np.loadtxt(FOLDER / "cmapss" / f"{name}_FD001.txt")
    return pl.DataFrame(values, schema=["run", *ENGINE_INPUTS], orient="row").cast({"run": pl.Int64})


def remaining_life(folder: Path) -> Iterator[Row]:
    life = (pl.col("cycle").max().over("run") - pl.col("cycle")).clip(upper_bound=CAP)
    history, test = engines("train").with_columns(life=life), engines("test")
    scores = train_and_replay(folder, history, test, "--target", "life")
    last = scores.group_by("run").last().sort("run")
    uncapped = np.loadtxt(FOLDER / "cmapss" / "RUL_FD001.txt")
    truth = np.minimum(uncapped, CAP)

    ridge = make_pipeline(StandardScaler(), RidgeCV()).fit(history[ENGINE_INPUTS].to_numpy(), history["life"])
    raw = ridge.predict(test.group_by("run").last().sort("run")[ENGINE_INPUTS].to_numpy()).clip(0, CAP)
    ours, rival, ours_uncapped, rival_uncapped = (
        float(np.sqrt(np.mean((estimate - true) ** 2)))
        for true in (truth, uncapped)
        for estimate in (last["prediction"].to_numpy(), raw)
    )
    covered = np.mean(
        (last["prediction_low"].to_numpy() <= truth) & (truth <= last["prediction_high"].to_numpy())
    )
    chosen = kpcamon.load(folder / "model.onnx").summary.prediction.regressor
    work, gain = "C-MAPSS FD001", 1 - ours / rival
    yield Row(f"{work}: RMSE in cycles", f"{ours:.2f} ({chosen})", f"{rival:.2f} (ridge, raw sensors)")
    yield Row(f"{work}: RMSE under that on raw sensors", f"{gain:.0%}")
    yield Row(f"{work}: RMSE against the uncapped truth", f"{ours_uncapped:.2f}", f"{rival_uncapped:.2f}")
    yield Row(f"{work}: units inside the 90% interval", f"{covered:.0%}")


def named_rows(folder: Path, learned: list[int], judged: list[int]) -> pl.DataFrame:
    """The scores of the judged faults' test rows, from a model that knows the learned ones."""
    history = [tep("d00").with_columns(run=0, fault=pl.lit("normal"))]
    history += [tep(f"d{n:02d}")[20:].with_columns(run=n, fault=pl.lit(f"fault {n}")) for n in learned]
    test = pl.concat(tep(f"d{n:02d}_te").with_columns(run=n) for n in judged)
    scores = train_and_replay(folder, pl.concat(history), test, "--label", "fault")
    return scores.filter(pl.int_range(pl.len()).over("run") >= FIRST_JUDGED)


def fault_names(folder: Path, quick: bool) -> Iterator[Row]:
    scores = named_rows(folder, TEP_FAULTS, [0, *TEP_FAULTS])
    right = (
        scores.filter(pl.col("run") > 0)
        .select(pl.col("mode").eq_missing(pl.format("fault {}", "run")).mean())
        .item()
    )
    normal = (scores.filter(run=0)["mode"] == "normal").mean()
    yield Row("TEP: rows of the 18 faults named rightly", f"{right:.1%}")
    yield Row("TEP: healthy rows read as normal", f"{normal:.1%}")

    unknown = {}
    for fault in TEP_FAULTS[:1] if quick else TEP_FAULTS:
        scores = named_rows(folder, [other for other in TEP_FAULTS if other != fault], [fault])
        unknown[fault] = (scores.filter(alarm=1)["mode"] == "unknown").mean()
    worst = min(unknown, key=unknown.get)
    ours = f"{np.mean(list(unknown.values())):.0%} on average; least {unknown[worst]:.0%} (fault {worst})"
    yield Row("TEP: alarmed rows of a left-out fault read as unknown", ours)


def rows(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from remaining_life(Path(folder))
        yield from fault_names(Path(folder), quick)


if __name__ == "__main__":
    main(rows)
