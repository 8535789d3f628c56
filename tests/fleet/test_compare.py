import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.machine import START, simulate
from kpcamon.evaluation import replay as replaying
from kpcamon.evaluation.compare.misses import dropped_alarms
from kpcamon.evaluation.compare.rollout import describe_rollout
from kpcamon.evaluation.compare.sides import score_both
from kpcamon.training.settings import Settings
from kpcamon_agent.core.alarm import AlarmRule

SHAKE, POWER = "vibration_mm_s", "power_kw"
ROW = pl.int_range(pl.len())
HEALTHY = simulate(1500, seed=7)
# Vibration is up in rows 300 to 499, and power in rows 1000 to 1199.
FAULTY = HEALTHY.with_columns(
    pl.col(SHAKE) + 0.8 * ROW.is_between(300, 499), pl.col(POWER) + 4 * ROW.is_between(1000, 1199)
)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, history, later = tmp_path_factory.mktemp("models"), simulate(2000, seed=1), simulate(2000, seed=2)
    trainings = {
        "current": (history, {}),
        "retrained": (later, {}),
        "patient": (history, {"alarm": {"raise_after": AlarmRule().raise_after + 30}}),
        "no power": (history, {"ignore": POWER}),
        "slow": (history, {"period": "5s"}),
        "off": (history, {"off_when": "speed_rpm < 2000"}),
        "worn": (later.with_columns(pl.col(SHAKE) + 0.8), {}),
        "wearing": (later.with_columns(pl.col(SHAKE) + ROW / 2000), {"clean": False}),
    }

    def model(name):
        if not (path := folder / f"{name}.onnx").exists():
            kpcamon.train(trainings[name][0], **trainings[name][1]).save(path)
        return path

    return model


def compare(models, current, new, history, **layout):
    return score_both(kpcamon.load(models(current)), kpcamon.load(models(new)), [history], Settings(**layout))


def words(models, current, new, history=FAULTY):
    sides = compare(models, current, new, history)
    return " ".join(describe_rollout(sides, dropped_alarms(sides, Settings())).split())


@pytest.mark.parametrize("new", ["no power", "slow", "off"])
def test_each_side_is_what_replay_gives(models, new, monkeypatch):
    history = FAULTY.filter(~ROW.is_between(700, 760)).with_columns(unit=(ROW >= 1040).cast(pl.Int8))
    monkeypatch.setattr(replaying, "_CELLS", 1)  # many small parts, with alarms across their edges
    rows, *sides = compare(models, "current", new, history, run="unit")
    for side in sides:
        steps = kpcamon.replay(side.model, history, run="unit")
        newest = np.searchsorted(rows.times, steps["time"].dt.epoch("s").to_numpy())
        assert side.alarm[newest].tolist() == (steps["alarm"] > 0).to_list()
        assert side.scored[newest].tolist() == (steps["state"] == "scoring").to_list()
        assert side.alarm.any()


def test_an_overhaul_that_the_model_knows_hides_no_fault():
    history = simulate(4000, seed=3).with_columns(
        pl.col(POWER) + 2 * (ROW >= 3000), pl.col(SHAKE) + 1.5 * ROW.is_between(1500, 1599)
    )
    times = history["time"]
    log = pl.DataFrame(
        {"time": times[[1500, 3000]], "end": times[[1610, 3001]], "kind": ["ignore", "overhaul"]}
    )
    model = kpcamon.train(history, events=log)
    assert kpcamon.replay(model, history)["alarm"].mean() > 0.6
    alarm = score_both(model, model, [history], Settings()).new.alarm
    assert alarm[1520:1600].all()
    assert alarm.mean() < 0.1


def test_a_sound_retraining_raises_no_caution(models):
    said = words(models, "current", "retrained")
    assert "Both raise 2 episodes" in said
    for caution in "misses", "takes as normal", "wear", "blind", "larger shift", "no longer", "also needs":
        assert caution not in said


def test_a_later_alarm_is_timed(models):
    assert "Both raise 2 episodes, the new model 30 s later." in words(models, "current", "patient")
    assert "the new model 30 s earlier." in words(models, "patient", "current")


def test_a_removed_sensor_loses_its_episode(models):
    said = words(models, "current", "no power")
    assert f"misses 1 fault that the current one finds: {POWER} +" in said
    assert f"no longer watches {POWER}" in said
    assert "wear" not in said
    lost = said.split("only the current model raises")[1].split("Episodes")[0]
    assert "2026-01-01 00:16:4" in lost
    assert POWER in lost
    back = words(models, "no power", "current")
    assert "The new model raises 1 episode that the current one does not" in back
    assert f"Sensors added: {POWER}" in back


@pytest.mark.parametrize("history", [HEALTHY, HEALTHY.with_columns(pl.col(SHAKE) + 0.8)])
def test_wear_learned_as_normal_stands_out_whichever_model_the_history_suits(models, history):
    said = words(models, "current", "worn", history)
    assert float(said.split(f"expects {SHAKE} to read ")[1].split(" more")[0]) == pytest.approx(0.8, abs=0.05)


def test_a_model_that_learned_from_a_developing_fault_is_called_less_sensitive(models):
    caution = words(models, "current", "wearing").split("needs a larger shift to raise the alarm on")[1]
    assert SHAKE in caution.split(". ")[0]


def test_a_model_that_does_not_score_is_called_blind(models):
    idle = HEALTHY.filter(pl.col("speed_rpm") < 2000)
    said = words(models, "current", "off")
    assert "The new model is blind for" in said
    assert f"({len(idle) / len(HEALTHY):.1%}): taken as switched off" in said
    assert "The new model cannot score any of this history" in words(models, "current", "off", idle)


def test_rows_without_times_are_compared_as_rows_whatever_the_periods(models):
    said = words(models, "current", "slow", FAULTY.drop("time"))
    assert "Both raise 2 episodes" in said
    assert "row 100" in said  # power is up from row 1,001
    assert f"{START:%Y} " not in said.split("The models")[0]


def test_the_command(models, tmp_path, capsys):
    history = tmp_path / "history.csv"
    FAULTY.write_csv(history)
    assert main(["compare", str(models("current")), str(models("slow")), str(history)]) == 0
    assert "Period 1 s 5 s" in " ".join(capsys.readouterr().out.split())

    FAULTY.drop(SHAKE, POWER).write_csv(history)
    assert main(["compare", str(models("no power")), str(models("current")), str(history)]) == 2
    assert f"with the new model: {history} lacks too many" in capsys.readouterr().err
