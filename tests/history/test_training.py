"""Whatever can be read gives a sound model or a message about the data, and replays on the same clock."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon_agent.errors import InputError


def plant(rng, rows):
    load = rng.uniform(1, 2, rows)
    return {name: load**power * rng.normal(1, 0.01, rows) for power, name in enumerate("abc", 1)}


def odd_column(rng, kind, rows):
    some = rng.random(rows) < rng.choice([0.02, 0.5, 0.98])
    return [
        [55] + [None] * (rows - 1),
        [7] * rows,
        np.arange(rows),
        np.where(some, rng.normal(size=rows), np.nan),
        np.where(some, "auto", "hand"),
        np.where(some, "Bad", rng.normal(size=rows).astype(str)),
        np.where(some, -9999, rng.normal(size=rows)),
        rng.normal(size=rows) * rng.choice([1e-25, 1e25]),
        np.where(some, 1, 0),
    ][kind]


@pytest.mark.parametrize("seed", range(24))
def test_any_readable_history_trains_or_is_refused_for_its_data(read, tmp_path, seed):
    rng = np.random.default_rng(seed)
    kinds, long, files = rng.choice(9, 2, replace=False), rng.random() < 0.5, []
    for run in range(rng.integers(1, 4)):
        rows = rng.choice([1, 3, 40, 300], p=[0.1, 0.1, 0.2, 0.6])
        steps = rng.choice([1, 1, 1, 7, 500], rows) if seed % 3 == 0 else np.ones(rows)
        columns = plant(rng, rows) | {f"x{kind}": odd_column(rng, kind, rows) for kind in kinds}
        frame = pl.DataFrame({"time": 1.8e9 + 1e6 * run + steps.cumsum(), **columns}, nan_to_null=True)
        files.append(tmp_path / f"{run}.csv")
        (frame.cast(pl.String).unpivot(index="time").drop_nulls() if long else frame).write_csv(files[-1])
    read(*files)
    try:
        model = kpcamon.train(files)
    except InputError as refusal:
        message = str(refusal)
    else:
        assert (kpcamon.replay(model, files)["state"] == "scoring").any()
        return
    assert "0.csv" in message
    assert "sound model" not in message


def test_a_tag_with_one_reading_in_each_file():
    rng = np.random.default_rng(0)
    files = [
        pl.DataFrame({"time": start + np.arange(300), **plant(rng, 300), "set": [55] + [None] * 299})
        for start in (1.8e9, 1.9e9)
    ]
    assert [sensor.name for sensor in kpcamon.train(files).core.sensors] == list("abc")


@pytest.mark.parametrize(
    ("trained", "period", "later", "seconds"),
    [
        (np.arange(300), "1m", [0, 2, 4, 6], [120, 120, 120]),
        (np.arange(300), "1m", [0, 1, 3, 7], [60, 120, 240]),
        (np.arange(300) / 2, None, [40000.5, 40001, 40001.5], [0.5, 0.5]),
        (np.arange(300) * 100, "100ms", [1.2e9, 1.2e9 + 100, 1.2e9 + 200], [0.1, 0.1]),
        (np.arange(300), "1m", [1.8e9, 1.8e9 + 60, 1.8e9 + 120], [60, 60]),
        (46095 + np.arange(300) / 24, None, [46200, 46201], [86400]),
    ],
)
def test_the_unit_of_a_bare_time_is_stored(trained, period, later, seconds):
    rng = np.random.default_rng(0)
    model = kpcamon.train(pl.DataFrame({"time": trained, **plant(rng, 300)}), period=period)
    times = kpcamon.replay(model, pl.DataFrame({"time": later, **plant(rng, len(later))}))["time"]
    assert (np.diff(times.dt.epoch("ms")) / 1000).tolist() == seconds


@pytest.mark.parametrize("own_clocks", [False, True])
def test_samples_that_fill_the_whole_period(own_clocks):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"time": 1.8e9 + np.arange(86_400), **plant(rng, 86_400)})
    if own_clocks:
        frame = frame[:500].with_columns(time=1.8e9 + 600 * np.arange(500)).unpivot(index="time")
        frame = frame.with_columns(pl.col("time") + rng.uniform(0, 600, len(frame)))
    assert kpcamon.train(frame, period="10min").core.grid.period == 600
