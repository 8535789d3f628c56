"""Runs, files joined by time, merged rows and chunks."""

from math import nan

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from kpcamon.history.cells import frames
from kpcamon.history.layout import Layout
from kpcamon.history.reader import open_history
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.errors import InputError
from tests.support.needs import public_data


def test_runs_keep_their_order_and_carry_target_and_labels(read):
    text = "unit,a,life,fault\n07,1,9,\n7,2,,wear\n07,3,8,Rub\n"
    history = read(text, run="Unit", target="life", label="fault").history
    assert [sensor.name for sensor in history.sensors] == ["a"]
    assert [(run.name, run.times.tolist()) for run in history.runs] == [("07", [0, 1]), ("7", [0])]
    first, second = history.chunks()
    assert (first.run, first.target.tolist(), first.labels.tolist()) == (0, [9, 8], ["", "Rub"])
    assert (second.run, second.values.tolist(), second.labels.tolist()) == (1, [[2]], ["wear"])
    assert np.isnan(second.target).all()
    assert first.values.flags.c_contiguous


@pytest.mark.parametrize(
    "text",
    [
        "time,tag,value,life,fault\n1,a,5,9,\n1,b,6,9,\n2,a,7,8,rub\n",
        "time,tag,value\n1,a,5\n1,b,6\n1,life,9\n2,a,7\n2,life,8\n2,fault,rub\n",
    ],
)
def test_target_and_label_in_a_long_file(read, text):
    history = read(text, target="life", label="fault").history
    (chunk,) = history.chunks()
    assert_array_equal(chunk.values, [[5, 6], [7, nan]])
    assert (chunk.target.tolist(), chunk.labels.tolist(), history.quality.duplicates) == (
        [9, 8],
        ["", "rub"],
        0,
    )


def test_each_file_is_a_run(read):
    result = read("time,a,b\n5,1,2\n6,3,4\n", "TIME,B,A\n1,6,5\n6,8,7\n", "time,a\n9,9\n")
    assert [run.name[-5:] for run in result.history.runs] == ["a.csv", "b.csv", "c.csv"]
    assert result.names == ["a", "b"]
    assert_array_equal(result.values, [[1, 2], [3, 4], [5, 6], [7, 8], [9, nan]])


def test_a_file_for_each_tag_and_month(read):
    result = read("time,x\n1,1\n3,2\n", "time,x\n11,3\n13,4\n", "time,y\n2,5\n3,6\n", "time,y\n11,7\n13,8\n")
    assert [run.times.tolist() for run in result.history.runs] == [[1, 2, 3], [11, 13]]
    assert_array_equal(result.values, [[1, nan], [nan, 5], [2, 6], [3, 7], [4, 8]])


def test_files_of_time_and_value_are_named_after_the_file(read):
    result = read("time,value\n1,1\n2,2\n", "time,value\n1,3\n2,4\n")
    assert (result.names, result.values.tolist()) == (["a", "b"], [[1, 3], [2, 4]])
    assert read("time,value\n1,1\n2,2\n", "time,value\n3,3\n4,4\n").names == ["value"]


def test_rows_of_equal_time(read):
    result = read("time,a,b,c\n1,1,,Bad\n1,1,,Bad\n1,4,Bad,2\n2,5,6,7\n3,5,6,7\n4,5,6,7\n5,5,6,7\n")
    assert result.values[0].tolist() == [2.5, BAD, 2]
    assert result.quality.duplicates == 2


@pytest.mark.parametrize("machines", [("P1", "P2"), (1, 2)])
def test_machines_are_never_averaged(read, machines):
    rows = [f"{t},{machine},{t * 1.5 + i}" for t in range(5) for i, machine in enumerate(machines)]
    wide = "time,pump,a,b\n" + "\n".join(f"{row},0.5" for row in rows)
    long = "tag,time,pump,value\n" + "\n".join(f"a,{row}" for row in rows)
    for text in wide, long:
        with pytest.raises(InputError, match="--run 'pump'"):
            read(text)
        assert len(read(text, run="pump").history.runs) == 2
        with pytest.raises(InputError, match="--run 'pump'"):
            read(text, ignore=["pump"])
    assert read(long, tag=["pump", "tag"]).names == [f"{machine}.a" for machine in machines]


def test_other_columns_of_a_long_table(read):
    def long(name, cells):
        return f"time,tag,value,{name}\n" + "".join(f"{i},a,1,{cell}\n" for i, cell in enumerate(cells))

    assert read(long("shift", ["day"] * 5 + ["night"] * 5)).names == ["a"]
    with pytest.raises(InputError, match="--run 'host'"):
        read(long("host", ["north", "south"] * 5))
    with pytest.raises(InputError, match="'a' is in 'W', 'kW' by turns"):
        read(long("unit", ["W"] * 5 + ["kW"] * 5))


def test_ignore_names_a_tag_too(read):
    assert read("time,tag,value\n1,a,5\n1,b,6\n", ignore=["B"]).names == ["a"]


def test_a_state_beside_one_sensor_is_no_long_table(read):
    for header in "time,mode,flow", "time,mode,value":
        assert read(f"{header}\n1,auto,5\n2,auto,6\n3,hand,7\n4,hand,8\n").names == header.split(",")[1:]


@pytest.mark.parametrize("seed", range(5))
def test_long_equals_wide_in_any_order(read, seed):
    rng = np.random.default_rng(seed)
    values = np.where(
        rng.random((60, 4)) < 0.4, nan, rng.normal(size=(60, 4)) * 10.0 ** rng.integers(-8, 8, 4)
    )
    values[:, 0] = np.arange(60)
    times = 1_800_000_000 + np.cumsum(rng.integers(1, 9000, 60)) / 1000
    wide = pl.DataFrame(values, schema=list("abcd"), nan_to_null=True).with_columns(time=times)
    long = wide.unpivot(index="time").drop_nulls()
    long = pl.concat([long, long.head(9)]).sample(fraction=1, shuffle=True, seed=seed)
    sensors = read(wide).history.sensors
    european = wide.write_csv(separator=";", decimal_comma=True)
    for source in wide, wide.write_csv(), european, long, long.write_csv():
        result = read(source, sensors=sensors)
        np.testing.assert_allclose(result.times, times, rtol=0, atol=1e-6)
        assert_array_equal(result.values, values)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
def test_parquet_is_read_a_stretch_at_a_time(tmp_path, monkeypatch, order):
    monkeypatch.setattr(frames, "WINDOW_CELLS", 4000)
    monkeypatch.setattr("kpcamon.history.sensors.discovery.CENSUS_ROWS", 500)
    values = np.random.default_rng(0).normal(size=(10_000, 3))
    frame = pl.DataFrame(values, schema=list("abc")).with_columns(time=np.arange(10_000) + 1.8e9)
    frame = {"rising": frame, "falling": frame.reverse(), "shuffled": frame.sample(fraction=1, shuffle=True)}[
        order
    ]
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=700)
    sizes, collect = [], frames.collect

    def watched(where, lazy):
        loaded = collect(where, lazy)
        sizes.append(loaded.height * loaded.width)
        return loaded

    monkeypatch.setattr(frames, "collect", watched)
    history = open_history([tmp_path / "a.parquet"], Layout())
    for _ in range(2):
        assert_array_equal(np.concatenate([chunk.values for chunk in history.chunks(300)]), values)
    assert max(sizes) <= (40_000 if order == "shuffled" else 10_000)
    assert sum(sizes) < 8 * 40_000


@pytest.mark.parametrize(
    ("folder", "file", "layout", "shape", "start"),
    [
        ("skab", "other/5.csv", {"ignore": ["anomaly", "changepoint"]}, (1155, 8), "2020-02-08T16:06:48"),
        ("ims", "merged_dataset_BearingTest_2.csv", {}, (984, 4), "2004-02-12T10:32:39"),
        ("wind", "T1_sep_oct.csv", {}, (8083, 4), "2018-09-01T00:00:00"),
        ("tep", "d00_te.dat", {}, (960, 52), "1970-01-01T00:00:00"),
        (
            "cmapss",
            "train_FD001.txt",
            {"run": "column_1", "time": "column_2"},
            (20631, 24),
            "1970-01-01T00:00:01",
        ),
    ],
)
def test_public_data_reads_as_it_is(read, folder, file, layout, shape, start):
    result = read(public_data(folder) / file, **layout)
    assert result.values.shape == shape
    assert np.isfinite(result.values).all()
    assert np.datetime64(int(result.times[0]), "s") == np.datetime64(start)
