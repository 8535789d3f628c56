"""A code for no reading is missing. A value that the machine really had is not, however exact and far off."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon_agent.core.sensors import BAD

ROWS = slice(100, 140)


def plant(seed, level=55.0):
    rng = np.random.default_rng(seed)
    load = rng.uniform(0.95, 1.05, 400)
    sizes = {"x": level, "flow": 42, "power": 7}
    return {name: (size * load * rng.normal(1, 0.003, 400)).round(3) for name, size in sizes.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("level", "code"),
    [(55, -9999), (55, 999999), (55, -99.9), (55, 3276.7), (55, 850), (55, -1), (1480, 9999), (3600, -999)],
)
def test_a_code_is_missing_and_stored(read, seed, level, code):
    columns = plant(seed, level)
    columns["x"][ROWS] = code
    result = read(pl.DataFrame(columns))
    assert [sensor.missing for sensor in result.history.sensors] == [(code,), (), ()]
    assert (result.values[:, 0] == BAD).tolist() == (columns["x"] == code).tolist()
    assert result.quality.status_words == {"x": {str(code): 40}}
    assert f"{code} in x" in result.quality.notes[-1]


def test_two_codes_in_every_sensor_at_once(read):
    columns = plant(0)
    for values in columns.values():
        values[ROWS], values[7] = -200, 32767
    assert [s.missing for s in read(pl.DataFrame(columns)).history.sensors] == [(-200, 32767)] * 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("level", "exact", "others"),
    [(1480, 0, 1), (8, 100, 1), (20, 80, 1), (1480, -0.3, 0.01), (2, 1500, 30), (990, 999, 1), (98, 99.9, 1)],
)
def test_a_stop_a_saturation_and_a_set_point_are_readings(read, seed, level, exact, others):
    columns = plant(seed, level)
    columns["x"][ROWS] = exact
    columns["flow"][ROWS] *= others
    columns["setting"] = np.where(np.arange(400) % 100 < 10, 1500.0, 20.0)
    columns["word"] = np.where(np.arange(400) % 100 < 10, 65535.0, 0.0)
    assert np.isfinite(read(pl.DataFrame(columns)).values).all()


@pytest.mark.parametrize("declared", [0, [0.0], ["0"]])
def test_a_declared_code_travels_in_the_model(declared):
    columns = plant(0)
    columns["x"][ROWS] = 0
    model = kpcamon.train(pl.DataFrame(columns), missing=declared)
    assert model.core.sensors[0].encode(0) == [BAD]
    scores = kpcamon.replay(model, pl.DataFrame(columns))
    assert scores["sensors_lost"][ROWS].to_list() == [1] * 40
    assert scores["alarm"].sum() == 0


def test_a_declared_word_is_no_state(read):
    result = read("a,mode\n1,auto\n2,Offline\n3,hand\n4,auto\n", missing=["offline"])
    assert result.history.sensors[1].states == ("auto", "hand")
    assert result.column("mode is auto") == [1, BAD, 0, 1]
