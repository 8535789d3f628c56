"""How each public data set is split and judged. docs/detection.md says the same in words.

A detector maps a history to a function that maps new rows to a table with an `alarm` column.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from benchmarks.datasets import FOLDER, TEP_FAULTS, TEP_SENSORS, tep

Scorer = Callable[[pl.DataFrame], pl.DataFrame]
Detector = Callable[[pl.DataFrame], Scorer]
TEP_ONSET = 160


def _alarms(score: Scorer, rows: pl.DataFrame) -> np.ndarray:
    alarms = score(rows)["alarm"].to_numpy() > 0
    assert len(alarms) == len(rows), "a verdict for every row"
    return alarms


def _timed(frame: pl.DataFrame, pattern: str) -> pl.DataFrame:
    return frame.select(pl.nth(0).str.to_datetime(pattern).alias("time"), *frame.columns[1:])


def tennessee(detector: Detector, history: pl.DataFrame | None = None) -> tuple[float, float, float]:
    """FAR, FDR over the 18 faults, and FDR over all 21."""
    score = detector(tep("d00") if history is None else history)
    found = {fault: _alarms(score, tep(f"d{fault:02}_te"))[TEP_ONSET:].mean() for fault in range(1, 22)}
    return (
        _alarms(score, tep("d00_te")).mean(),
        np.mean([found[f] for f in TEP_FAULTS]),
        np.mean([*found.values()]),
    )


def skab(detector: Detector) -> tuple[float, float]:
    """F1 and FAR, pooled over the rows after the first 400 of each run."""
    alarms, truth = [], []
    for path in sorted(FOLDER.glob("skab/*/*.csv")):
        run = _timed(pl.read_csv(path, separator=";", infer_schema_length=None), "%Y-%m-%d %H:%M:%S")
        sensors = run.drop("anomaly", "changepoint")
        alarms.append(_alarms(detector(sensors[:400]), sensors[400:]))
        truth.append(run["anomaly"][400:].to_numpy() > 0)
    alarm, faulty = np.concatenate(alarms), np.concatenate(truth)
    return 2 * (alarm & faulty).sum() / (alarm.sum() + faulty.sum()), alarm[~faulty].mean()


def ims(detector: Detector) -> tuple[float, int | None, str | None]:
    """FAR on rows 300-519, the first later row that starts 3 in alarm, and the column blamed there."""
    rows = _timed(pl.read_csv(FOLDER / "ims" / "merged_dataset_BearingTest_2.csv"), "%Y.%m.%d.%H.%M.%S")
    scores = detector(rows[:300])(rows[300:])
    alarm = scores["alarm"].to_numpy() > 0
    held = np.flatnonzero(alarm[220:-2] & alarm[221:-1] & alarm[222:])
    if not len(held):
        return alarm[:220].mean(), None, None
    blamed = scores["top_sensor"][220 + int(held[0])] if "top_sensor" in scores.columns else None
    return alarm[:220].mean(), 520 + int(held[0]), blamed


def turbine(month: int) -> pl.DataFrame:
    rows = pl.read_csv(FOLDER / "wind" / "T1_sep_oct.csv", encoding="latin1", columns=[0, 1, 2])
    return _timed(rows, "%d %m %Y %H:%M").filter(pl.col("time").dt.month() == month)


def wind(detector: Detector, learned: int = 9, judged: int = 10) -> tuple[float, float, float]:
    """FAR, and FDR over the rows above 500 kW with power at 0.70 and at 0.85."""
    score, rows = detector(turbine(learned)), turbine(judged)
    working = rows["ActivePower"].to_numpy() > 500
    low, lower = (_alarms(score, rows.with_columns(pl.col("ActivePower") * gain)) for gain in (0.85, 0.7))
    return _alarms(score, rows).mean(), lower[working].mean(), low[working].mean()


def wind_kernel(detector: Detector) -> float:
    """With power at 0.70: the share of rows above 500 kW that have T² or SPE over its limit."""
    rows = turbine(10)
    scores = detector(turbine(9))(rows.with_columns(pl.col("ActivePower") * 0.7))
    over = (scores["t2"] > scores["t2_limit"]) | (scores["spe"] > scores["spe_limit"])
    return over.fill_null(False).filter(rows["ActivePower"] > 500).mean()


def light_wind(detector: Detector) -> float:
    """With power at 0.70 from 18 to 21 October alone: FDR over those days' rows above 100 kW."""
    rows = turbine(10)
    faulty = rows["time"].dt.day().is_between(18, 21)
    alarm = _alarms(detector(turbine(9)), rows.with_columns(pl.col("ActivePower") * (1 - 0.3 * faulty)))
    return alarm[(faulty & (rows["ActivePower"] > 100)).to_numpy()].mean()


def blame(detector: Detector) -> tuple[float, float]:
    """With a 5σ bias on each sensor in turn: the share of alarmed rows that blame it, and the least share."""
    history, rows = tep("d00"), tep("d00_te")
    score, biased = detector(history), pl.int_range(len(rows)) >= TEP_ONSET
    right = []
    for name in TEP_SENSORS:
        scores = score(rows.with_columns(pl.col(name) + biased * 5 * history[name].std()))[TEP_ONSET:]
        right.append((scores.filter(pl.col("alarm") == 1)["top_sensor"] == name).to_numpy())
    return np.concatenate(right).mean(), min(each.mean() if len(each) else 0.0 for each in right)


def spiked_history() -> pl.DataFrame:
    """TEP's history with 2% of its rows replaced by spikes of 10σ on every sensor."""
    history, rng = tep("d00"), np.random.default_rng(0)
    values = history.select(TEP_SENSORS).to_numpy().copy()
    rows = rng.choice(len(values), len(values) // 50, replace=False)
    values[rows] += 10 * values.std(axis=0) * rng.choice([-1, 1], (len(rows), len(TEP_SENSORS)))
    return history.with_columns(pl.DataFrame(values, schema=TEP_SENSORS, orient="row"))


def one_lost(detector: Detector) -> tuple[float, float]:
    """With each sensor lost in turn from row 100: the least share of rows scored, and the worst FAR."""
    score, rows = detector(tep("d00")), tep("d00_te")
    present = pl.when(pl.int_range(len(rows)) < 100)
    tables = [score(rows.with_columns(present.then(pl.col(name)))) for name in TEP_SENSORS]
    return min((t["state"][100:] == "scoring").mean() for t in tables), max(t["alarm"].mean() for t in tables)
