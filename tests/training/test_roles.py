"""Inputs, settings, angles and starts: what moves in a healthy plant is no alarm, and hides no fault."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import kpcamon
from benchmarks.machines import swing
from kpcamon.demo.machine import simulate
from tests.support.frames import during, shifted

pytestmark = pytest.mark.parametrize("seed", range(3))
BEARING = "bearing_temp_c"


def roles(model):
    return model.facts()["roles"]


def blamed(scores):
    return scores.filter(alarm=1)["top_sensor"]


def test_a_set_point_that_moves_is_a_notice_and_hides_no_fault(seed):
    def pump(rows, seed, set_point):
        noise = 0.05 * np.random.default_rng(seed).normal(size=rows)
        return simulate(rows, seed=seed).with_columns(target=set_point, oil=set_point + pl.Series(noise))

    model = kpcamon.train(pump(3000, seed, pl.lit(45.0)))
    moved = pump(1200, seed + 10, 45 + 0.5 * during(300))
    scores = kpcamon.replay(model, shifted(moved, "vibration_mm_s", 1, 800))
    assert roles(model)["target"] == "setting"
    assert scores["notice"].to_list() == [""] * 300 + ["setting_changed"] * 900
    assert not scores["alarm"][:800].sum()
    assert scores[820:].select("alarm", "top_sensor").unique().rows() == [(1, "vibration_mm_s")]


def test_an_unseen_state_is_a_notice(seed):
    gear = pl.when(pl.col("speed_rpm") > 2400).then(pl.lit("High")).otherwise(pl.lit("Low"))
    model = kpcamon.train(simulate(3000, seed=seed).with_columns(gear=gear))
    later = pl.when(during(500)).then(pl.lit("Manual")).otherwise(gear.str.to_uppercase())
    scores = kpcamon.replay(model, simulate(800, seed=seed + 10).with_columns(gear=later))
    assert scores["notice"].to_list() == [""] * 500 + ["setting_changed"] * 300
    assert not scores["alarm"].sum()


def seasonal(rows, seed, mean):
    rng = np.random.default_rng(seed)
    air = pl.Series(mean + 3 * swing(rng, 100, rows))
    others = {name: 30 + 0.8 * air + 0.3 * rng.normal(size=rows) for name in ("winding", "casing")}
    return simulate(rows, seed=seed).with_columns(pl.col(BEARING) + 0.9 * air, air=air, **others)


def test_an_input_explains_a_season_that_was_never_seen(seed):
    model, summer = kpcamon.train(seasonal(4000, seed, 2), inputs="air"), seasonal(2000, seed + 10, 27)
    scores = kpcamon.replay(model, summer)
    assert scores["alarm"].mean() < 0.01
    assert (scores["notice"] == "outside_experience").mean() > 0.99
    hot = kpcamon.replay(model, shifted(summer, BEARING, 10, 500))
    assert hot["alarm"][520:].mean() > 0.9
    assert (blamed(hot) == BEARING).mean() > 0.9


@pytest.mark.parametrize("inputs", [["air"], []])
def test_temperatures_that_rise_together_are_blamed_on_themselves(seed, inputs):
    three = [BEARING, "winding", "casing"]
    model = kpcamon.train(seasonal(4000, seed, 10), inputs=inputs)
    scores = kpcamon.replay(model, shifted(seasonal(1000, seed + 10, 10), three, 20, 200))
    assert scores["alarm"][220:].mean() > 0.95
    assert blamed(scores).is_in(three).mean() > 0.95


def test_a_plain_name_makes_an_input_unless_the_inputs_are_listed(seed):
    history = seasonal(600, seed, 10).rename({"air": "OutdoorAirTemp", "casing": "outside_bearing"})
    guessed, listed = roles(kpcamon.train(history)), roles(kpcamon.train(history, inputs=["Speed_RPM"]))
    assert [name for name, role in guessed.items() if role != "sensor"] == ["OutdoorAirTemp"]
    assert [name for name, role in listed.items() if role != "sensor"] == ["speed_rpm"]


@pytest.mark.parametrize(("spread", "role"), [(3, "sensor"), (150, "input")])
def test_an_angle_wraps(seed, spread, role):
    def pump(rows, seed):
        angle = spread * swing(np.random.default_rng(seed), 2 + spread, rows) % 360
        return simulate(rows, seed=seed).with_columns(a=angle)

    model, later = kpcamon.train(pump(3000, seed)), pump(1000, seed + 10)
    assert (model.facts()["angles"], roles(model)["a"]) == (["a"], role)
    scores, turned = (kpcamon.replay(model, shifted(later, "a", turn)) for turn in (0, -360))
    assert not scores["alarm"].sum()
    assert_allclose(scores["spe"], turned["spe"], rtol=1e-6)
    assert (kpcamon.replay(model, shifted(later, "a", 90))["alarm"].mean() > 0.9) == (role == "sensor")


def with_stops(rows, seed, stops):
    """One-minute rows. The bearing cools in each stop, and takes over an hour to warm up again."""
    running = np.ones(rows)
    for start in stops:
        running[start : start + 300] = 0
    pump = simulate(rows, seed=seed, period=60)
    warm = lfilter([1 / 30], [1, -29 / 30], running - 1) + 1
    rest = pl.exclude("time", BEARING)
    noise = 0.25 * np.random.default_rng(seed).normal(size=rows) * (1 - warm)
    return pump.with_columns(rest * pl.Series(running), (pl.col(BEARING) - 20) * pl.Series(warm) + 20 + noise)


@pytest.mark.parametrize("how", ["off_when", "learned", "unrecorded"])
def test_starts_are_no_faults_and_hide_none(seed, how):
    def seen(rows):
        return rows.filter(pl.col("speed_rpm") > 0) if how == "unrecorded" else rows

    settings = {"off_when": "speed_rpm < 300"} if how == "off_when" else {}
    model = kpcamon.train(seen(with_stops(15_000, seed, [3000, 7000, 12_000])), **settings)
    later = with_stops(5000, seed + 10, range(500, 5000, 900))
    assert 3600 < model.facts()["settle"] < 6 * 3600
    assert not kpcamon.replay(model, seen(later))["alarm"].sum()
    shaking = kpcamon.replay(model, seen(shifted(later[:1000], "vibration_mm_s", 2, 800)))
    assert shaking["alarm"][-190:].mean() == 1
    assert kpcamon.replay(model, seen(shifted(later[:1400], BEARING, 15, 800)))["alarm"][-100:].mean() == 1


@pytest.mark.parametrize("run", [3, 4, 6])
def test_a_machine_that_only_runs_for_minutes_is_watched_and_alarms_once(seed, run):
    def cycling(rows, seed):
        pump = simulate(rows, seed=seed, period=60)
        return pump.with_columns(pl.exclude("time") * (pl.int_range(rows) % 10 < run))

    model, later = kpcamon.train(cycling(8000, seed), off_when="speed_rpm < 300"), cycling(2000, seed + 10)
    assert not kpcamon.replay(model, later)["alarm"].sum()
    alarm = kpcamon.replay(model, later.with_columns(pl.col("vibration_mm_s") * 2))["alarm"]
    assert (np.diff(alarm, prepend=0) != 0).sum() == alarm[20] == 1


def test_a_smooth_sensor_that_only_rises_is_no_counter(seed):
    rows = np.arange(600)
    rising = {"oil": 40 + 9 * np.tanh(rows / 400), "pieces": rows**2 // 9, "energy_kWh": (rows / 7) ** 1.1}
    model = kpcamon.train(simulate(600, seed=seed).with_columns(**rising))
    assert roles(model)["oil"] == "sensor"
    assert {each.name for each in model.summary.quality.dropped} == {"pieces", "energy_kWh"}


def test_the_order_of_the_columns_and_float32_change_nothing(seed):
    history, later = simulate(2000, seed=seed), simulate(800, seed=seed + 10, fault_from=400)
    plain = kpcamon.replay(kpcamon.train(history), later)
    for other, error in (history[:, ::-1], 1e-6), (history.cast({pl.Float64: pl.Float32}), 1e-2):
        scores = kpcamon.replay(kpcamon.train(other), later)
        assert scores["alarm"].equals(plain["alarm"])
        for name in "t2", "t2_limit", "spe", "spe_limit", "drift":
            assert_allclose(scores[name], plain[name], rtol=error, atol=error)


def test_an_export_with_fewer_decimals_is_no_alarm(seed):
    def plant(rows, seed):
        slow = 60 + 2 * np.sin(np.arange(rows) / 50) + 0.01 * np.random.default_rng(seed).normal(size=rows)
        pump = simulate(rows, seed=seed).with_columns(slow=slow, limit=45.123456)
        return pump.with_columns(head=pl.col("discharge_bar") - pl.col("suction_bar"))

    rounded = plant(2000, seed + 10).with_columns(
        pl.exclude("time", "slow").round(2), pl.col("slow").round(1)
    )
    scores = kpcamon.replay(kpcamon.train(plant(3000, seed)), rounded)
    assert not scores["alarm"].sum()
    assert not scores["notice"].str.contains("setting_changed|frozen").sum()


def test_slow_wear_is_a_warning_first_and_then_an_alarm_for_good(seed):
    model, rows = kpcamon.train(simulate(3000, seed=seed)), simulate(12_000, seed=seed + 10)
    scores = kpcamon.replay(model, rows.with_columns(pl.col(BEARING) + pl.int_range(pl.len()) / 2000))
    warned, alarmed = (np.flatnonzero(scores[level] == 0)[-1] for level in ("warning", "alarm"))
    assert warned < 0.75 * alarmed < 7000
    assert kpcamon.replay(model, rows)["warning"].mean() < 0.02
