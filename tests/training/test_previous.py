"""`train --from`, and the shifts and limits that it keeps."""

from pathlib import Path

import polars as pl
import pytest

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo import machine
from kpcamon.training.summary import accepted_changes

OLD = Path(__file__).parents[1] / "core"


def simulate(rows, seed):
    return machine.simulate(rows, seed=seed).rename(lambda name: name.partition("_")[0])


def limits(model):
    return [limit.written(model.core.column_names) for limit in model.core.fixed_limits]


@pytest.fixture(scope="module")
def history():
    return simulate(800, seed=1)


@pytest.fixture(scope="module")
def first(history):
    return kpcamon.train(
        history.rename({"time": "Stamp"}).with_columns(spare=pl.col("flow").reverse()),
        time="Stamp",
        ignore="spare",
        inputs=["speed"],
        off_when="speed < 100.123456789",
        false_alarm_budget="1%",
        alarm={"raise_after": 6},
        shifts={"Vibration": 0.3},
        limits=["vibration < 40.5", "flow > 1"],
    )


def test_settings_roles_and_limits_are_kept_on_files_of_another_layout(first, history):
    again = kpcamon.train(history.with_columns(spare=pl.col("flow").reverse()), previous=first)
    assert again.sensors == first.sensors
    assert again.facts()["roles"] == first.facts()["roles"]
    assert str((again.core.off, again.core.alarm)) == str((first.core.off, first.core.alarm))
    assert again.summary.budget == 0.01
    assert again.core.shifts == {"vibration": 0.3}
    assert limits(again) == ["vibration < 40.5", "flow > 1"]
    assert again.summary.previous == first.id


def test_a_config_overrules_a_kept_setting_even_with_the_default(first, history, tmp_path):
    first.save(tmp_path / "first.onnx")
    (tmp_path / "train.yaml").write_text(
        "previous: first.onnx\nfalse_alarm_budget: 0.1%\nshifts: {vibration: none, flow: 9}\nlimits: flow > 2"
    )
    again = kpcamon.train(history, tmp_path / "train.yaml")
    assert (again.summary.budget, again.core.alarm.raise_after) == (0.001, 6)
    assert again.core.shifts == {"flow": 9}
    assert limits(again) == ["vibration < 40.5", "flow > 2"]


def test_another_kernel_takes_the_place_of_all_that_went_with_the_last(history):
    again = kpcamon.train(
        history, previous=kpcamon.train(history, kernel="polynomial", degree=2), kernel="rbf"
    )
    assert not {"kernel", "degree"} & again.summary.settings.keys()


def test_a_shift_decides_what_alarms():
    model = kpcamon.train(simulate(3000, seed=1), shifts={"vibration": 0.3})
    shaking = simulate(400, seed=2).with_columns(pl.col("vibration") + 0.6)
    assert kpcamon.replay(model, shaking)["alarm"].mean() > 0.8
    looser = kpcamon.train(previous=model, shifts={"vibration": 1.5})
    assert not kpcamon.replay(looser, shaking)["alarm"].max()


def test_an_ignored_sensor_takes_its_limits_with_it(first, history):
    again = kpcamon.train(history, previous=first, ignore="vibration")
    assert (again.core.shifts, limits(again)) == ({}, ["flow > 1"])


def test_accepted_changes_outlive_each_model(first, history):
    accepted = kpcamon.rebaseline(first, simulate(100, seed=2).with_columns(pl.col("vibration") + 2))
    third = kpcamon.train(history, previous=kpcamon.train(history, previous=accepted))
    (change,) = accepted_changes(third.core)
    assert change.moved == accepted.core.changes[0].moved


def test_the_log_is_kept_until_another_is_given(history):
    def log(first, last):
        return pl.DataFrame(
            {"time": history["time"][[first]], "end": history["time"][[last]], "kind": "ignore"}
        )

    again = kpcamon.train(history, previous=kpcamon.train(history, events=log(100, 150)))
    assert again.summary.excluded == 50
    assert kpcamon.train(history, previous=again, events=log(300, 320)).summary.excluded == 20


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_of_an_older_format_is_trained_again(version):
    folder = OLD / f"model-format-{version}"
    old = kpcamon.load(folder / "model.onnx")
    again = kpcamon.train(folder / "history.parquet", previous=folder / "model.onnx")
    assert again.sensors == old.sensors
    assert str((again.core.off, again.core.alarm)) == str((old.core.off, old.core.alarm))
    assert again.core.grid.period == old.core.grid.period


def test_with_no_history_only_shifts_and_limits_change(first, tmp_path):
    first.save(path := tmp_path / "pump.onnx")
    changes = ["--shift", "flow=7", "--limit", "flow > none", "--limit", "vibration<=0.01"]
    assert main(["train", "--from", str(path), "-o", str(path), *changes]) == 0
    changed = kpcamon.load(path)
    assert (changed.core.shifts, limits(changed)) == ({"vibration": 0.3, "flow": 7}, ["vibration < 0.01"])
    assert changed.summary.learned_from == first.summary.learned_from
    assert kpcamon.replay(changed, simulate(50, seed=2))["alarm"][-1] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shifts": "vibraton=1"}, "did you mean 'vibration'"),
        ({"limits": "vibraton < 1"}, "did you mean 'vibration'"),
        ({"shifts": "speed=1"}, "is not watched"),
        ({"shifts": "flow=-1"}, "above 0"),
        ({"shifts": "flow"}, "like vib=0.3"),
        ({"limits": "flow = 4"}, "like 'vib < 4.5'"),
        ({"limits": "flow < 0.5"}, "both over 1 and under 0.5"),
        ({"off_when": "speed < 5"}, "no history was given"),
        ({}, "no history was given"),
    ],
)
def test_a_mistake_is_refused(first, settings, message):
    with pytest.raises(kpcamon.InputError, match=message):
        kpcamon.train(previous=first, **settings)
