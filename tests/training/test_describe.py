"""The training summary, and whether its advice helps when it is followed."""

import re
import shlex

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

import kpcamon
from benchmarks.batches import simulate_batches
from kpcamon.commands.cli import main
from kpcamon.demo.life import simulate_life
from kpcamon.training.describe import describe
from kpcamon_agent.core.charts.fixed import FixedLimit
from tests.support.frames import quick, readings, timed

QUESTIONS = ["What is watched", "What would be noticed", "How often it may cry wolf", "What to do next"]


def flat(text):
    return " ".join(str(text).split())


def advice(model):
    """The settings on stops and faults that the summary says to retrain with, as a shell would read them."""
    found = re.findall(r"retrain with (--(?:off-when|phase|exclude) (?:'.*?'|\S+\.\.|\w+))", flat(model))
    return {option.removeprefix("--").replace("-", "_"): value for option, value in map(shlex.split, found)}


def conveyor(seed, running_share, rows=2400):
    rng = np.random.default_rng(seed)
    running = np.repeat(rng.random(rows // 40) < running_share, 40)
    load = 100 + 20 * np.sin(np.arange(rows) / 17)
    noise = rng.normal(size=(4, rows))
    frame = pl.DataFrame(
        {
            "speed": running * (2 + 0.01 * noise[0]),
            "load": running * (load + noise[1]),
            "current": running * (20 + 0.2 * load + 0.2 * noise[2]),
            "oil": 30 + 10 * running + 0.2 * noise[3],
            "brake": 1.0 - running,
        }
    )
    return timed(frame, 60 * np.arange(rows))


@pytest.mark.parametrize("sensors", [6, 60])
def test_the_first_screen_answers_the_four_questions_and_every_sensor_has_its_shift(sensors):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 2)) @ rng.normal(size=(2, sensors)) + rng.normal(0, 0.1, (600, sensors))
    frame = pl.DataFrame(values, [f"tag{number}" for number in range(sensors)], orient="row")
    said = str(quick(timed(frame, 600 * np.arange(600))))
    assert [line for line in said.splitlines()[:24] if line[:1].isalpha()][1:5] == QUESTIONS
    assert all(f"tag{number} ±" in said for number in range(sensors))


def test_what_is_inside_the_detector_is_left_to_details(pump, capsys):
    said = []
    for options in [], ["--details"]:
        assert main(["inspect", str(pump.model), *options]) == 0
        said.append(capsys.readouterr().out)
    for word in "anchor", "components", "t²":
        assert word not in said[0].lower() and word in said[1].lower()
    assert said[1].startswith(said[0])


@pytest.mark.parametrize(
    ("rate", "days", "words"),
    [
        (
            1.5,
            60,
            "1.5 alarms a month: a forward test on 60 days, judged by earlier data alone, raised 3. A h",
        ),
        (
            0,
            3,
            "0 alarms a month: a forward test on 3 days, judged by earlier data alone, raised none. A test",
        ),
        (None, 0, "holds no forward test"),
    ],
)
def test_the_forecast_is_the_forward_test_and_says_what_a_history_cannot_show(model, rate, days, words):
    said = flat(describe(model.core, replace(model.summary, alarms_a_month=rate, tested_days=days)))
    assert words in said and "A history cannot show" in said


def test_shifts_their_cost_and_fixed_limits_are_shown():
    tuned = kpcamon.train(readings(3000, seed=0), shifts={"flow": 0.3}, limits=["power < 4500"])
    said = flat(tuned)
    assert "--shift: flow ±0.3" in said and "moves: power < 4500" in said
    assert re.search(r"±0.3 on flow is within its noise, which adds about [\d,.]+ alarms a month", said)


@pytest.mark.parametrize("below", [True, False])
def test_a_limit_that_is_written_the_wrong_way_round_is_pointed_out(model, below):
    core = replace(model.core, fixed_limits=(FixedLimit(0, 1e6, below),))
    assert ("Check the limit" in describe(core, model.summary)) == (not below)


def test_the_time_of_sisters_is_not_added_up():
    lives = [simulate_life(6, seed=1, sister=unit, stopping=False).history for unit in range(1, 6)]
    history = pl.concat(life.with_columns(unit=unit) for unit, life in enumerate(lives))
    said = flat(kpcamon.train(history, run="unit"))
    assert "trained on 6 days of 5 machines" in said
    assert max(map(float, re.findall(r"([\d.]+) days", said))) == 6


def test_warming_up_is_no_fault_mode():
    model = kpcamon.train(simulate_life(90, seed=2, failing=False).history)
    assert not model.core.mode_names and "fault mode" not in str(model).lower()


@pytest.mark.parametrize(("seed", "running_share"), [(0, 0.3), (1, 0.55), (2, 0.9)])
def test_a_conveyor_is_told_its_off_condition_however_long_it_stands(seed, running_share):
    history = conveyor(seed, running_share)
    settings = advice(kpcamon.train(history))
    assert list(settings) == ["off_when"]
    followed = kpcamon.train(history, **settings)
    assert not advice(followed)
    assert (kpcamon.replay(followed, history)["state"] == "off").equals(history["speed"] == 0)


def test_a_batch_is_told_which_column_holds_its_phases():
    history = simulate_batches(10, seed=3).drop("batch").rename({"phase": "step of recipe"})
    settings = advice(kpcamon.train(history))
    assert settings == {"phase": "step of recipe"}
    assert "Time while step of recipe is heat: usually" in str(kpcamon.train(history, **settings))


def test_no_off_condition_is_suggested_while_another_part_works():
    assert not advice(kpcamon.train(simulate_batches(10, seed=3).drop("batch", "phase")))


def test_the_time_to_exclude_is_given_for_a_history_that_runs_into_a_fault():
    rise = (pl.int_range(pl.len()) - 700).clip(0) / 5
    history = readings(1000, seed=0).with_columns(pl.col("ambient") + rise)
    settings = advice(quick(history, clean=False))
    followed = quick(history, clean=False, **settings)
    assert 200 < followed.summary.excluded < 320 and not advice(followed)
