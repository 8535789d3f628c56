import shlex

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import kpcamon
from kpcamon.demo.life import simulate_life
from kpcamon.demo.machine import simulate
from kpcamon.training.dataset.drivers import offer_of_inputs

HEALTHY, ROWS = 3000, 3600


def lagged(values, kept):
    return lfilter([1 - kept], [1, -kept], values, zi=[kept * values[0]])[0]


def wander(rng, kept=0.97):
    return np.tanh(lfilter([np.sqrt(1 - kept**2)], [1, -kept], rng.standard_normal(ROWS)))


def noisy(rng, readings, share=0.02):
    return {name: each + share * each.std() * rng.standard_normal(ROWS) for name, each in readings.items()}


def valve(seed, name="valve_cmd", delay=0):
    """A valve between a header and a line. After the healthy rows it is partly plugged."""
    rng = np.random.default_rng(seed)
    command, supply = 55 + 30 * wander(rng), 6 + 0.5 * wander(rng)
    opening = np.roll(command, delay) / 100 * np.where(np.arange(ROWS) < HEALTHY, 1, 0.8)
    flow = np.sqrt(supply / (0.002 / opening**2 + 0.002))
    outlet = 0.002 * flow**2
    readings = {"supply_bar": supply, "flow": flow, "outlet_bar": outlet, "drop_bar": supply - outlet}
    return pl.DataFrame({name: command, **noisy(rng, readings)})


def flow_loop(seed):
    """A controller holds the flow, so once the valve is partly plugged only its output moves."""
    rng = np.random.default_rng(seed)
    wanted, supply = 11 + 3 * wander(rng), 6 + 0.5 * wander(rng)
    output, flow = np.full(ROWS + 1, 50.0), np.empty(ROWS)
    for row in range(ROWS):
        opening = output[row] / 100 * (1 if row < HEALTHY else 0.8)
        flow[row] = np.sqrt(supply[row] / (0.01 / opening**2 + 0.01))
        output[row + 1] = np.clip(output[row] + 4 * (wanted[row] - flow[row]), 5, 100)
    outlet = 0.01 * flow**2
    readings = {"supply_bar": supply, "flow": flow, "outlet_bar": outlet, "drop_bar": supply - outlet}
    return pl.DataFrame({"FIC101.OP": output[:-1], **noisy(rng, readings)})


def compressor(seed, name="air_demand", delay=0):
    """After the healthy rows it leaks, and so works harder for the same demand."""
    rng = np.random.default_rng(seed)
    demand, ambient = 60 + 25 * wander(rng), 15 + 6 * wander(rng, 0.99)
    work = np.roll(demand, delay) + 9 * (np.arange(ROWS) >= HEALTHY)
    readings = {
        "speed": 900 + 20 * work,
        "power": 10 + 0.6 * work + 0.003 * work**2,
        "outlet_bar": 6 + 0.02 * work,
        "outlet_temp": 50 + 0.4 * work + 0.5 * ambient,
        "ambient": ambient,
    }
    return pl.DataFrame({name: demand, **noisy(rng, readings)})


def offered(note):
    return shlex.split(note.partition("retrain with ")[2].removesuffix("."))[1::2] if note else []


def offered_for(frame):
    roles = ["input" if "ambient" in name else "sensor" for name in frame.columns]
    return offered(offer_of_inputs(frame.to_numpy(), frame.columns, roles))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("machine", "inputs"),
    [(valve, ["valve_cmd"]), (flow_loop, ["FIC101.OP"]), (compressor, ["ambient", "air_demand"])],
)
def test_following_the_offer_takes_the_blame_off_the_driver_and_keeps_the_alarm(machine, inputs, seed):
    history = machine(seed)
    first = kpcamon.train(history[: HEALTHY - 500])
    (note,) = [note for note in first.summary.notes if "--input" in note]
    assert offered(note) == inputs

    second = kpcamon.train(history[: HEALTHY - 500], inputs=inputs)
    assert not any("--input" in note for note in second.summary.notes)
    before, after = (kpcamon.replay(model, history[HEALTHY - 500 :]) for model in (first, second))
    assert (before[550:]["top_sensor"] == inputs[-1]).mean() > 0.5
    assert (after[550:]["top_sensor"] != inputs[-1]).all()
    assert after[:500]["alarm"].mean() < 0.05 and after[550:]["alarm"].mean() > 0.9


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("machine", [valve, compressor])
def test_a_driver_with_no_telling_name_is_known_by_moving_first(machine, seed):
    assert offered_for(machine(seed, "XV101", delay=2)[:HEALTHY])[-1] == "XV101"


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_offered_for_an_ordinary_pump(seed):
    for pump in simulate(3000, seed=seed), simulate_life(30, seed=seed, failing=False).history:
        readings = pump.drop("time")
        assert offered_for(readings) == []
        heat = lagged(readings["vibration_mm_s"].to_numpy(), 0.8)
        warmed = readings.with_columns(oil_temp=40 + 5 * heat, casing_temp=30 + 2 * heat)
        assert offered_for(warmed) == []
        assert offered_for(warmed.select("vibration_mm_s", "oil_temp", "casing_temp")) == []


def test_a_valves_position_is_offered_only_where_there_is_no_command():
    assert offered_for(valve(0, "valve_position")[:HEALTHY]) == ["valve_position"]
    both = valve(0).with_columns(valve_position=pl.col("valve_cmd").round())
    assert offered_for(both[:HEALTHY]) == ["valve_cmd"]


def test_a_command_that_nothing_follows_is_not_offered():
    idle = pl.Series("spare_valve_cmd", wander(np.random.default_rng(9)))
    assert offered_for(valve(0).with_columns(idle)[:HEALTHY]) == ["valve_cmd"]
