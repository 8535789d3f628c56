"""A reading that wraps round its register is mended. One that really moves that far is left alone."""

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon_agent.formats.model import load_model
from tests.payloads.wiretap import Wiretap

ROWS = 600


def swing(seed):
    """About -1 to 1, smoothly."""
    rng = np.random.default_rng(seed)
    return np.sin(np.arange(ROWS) / 9 + seed) + rng.normal(0, 0.03, ROWS)


def frame(x, seed=0):
    return pl.DataFrame({"x": x, "flow": 40 + np.random.default_rng(seed).normal(size=ROWS)})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("bits", "scale", "middle", "size"),
    [
        (16, 0.01, 300, 500),
        (16, 0.1, -40, 60),
        (16, 1, 90, 100),
        (16, 1 / 16, 0, 80),
        (16, 0.001, 2000, 2500),
        (8, 1, 5, 12),
        (32, 0.01, 300, 500),
    ],
)
def test_a_signed_register_that_was_read_as_unsigned(read, seed, bits, scale, middle, size):
    counts = np.round(middle + size * swing(seed))
    result = read(frame(counts % 2**bits * scale))
    assert result.column("x") == pytest.approx((counts * scale).tolist(), abs=1e-6)
    assert "x wraps round its register" in result.quality.notes[-1]


@pytest.mark.parametrize("seed", range(3))
def test_an_unsigned_register_that_was_read_as_signed_keeps_its_stops(read, seed):
    counts = np.round(32000 + 2000 * swing(seed))
    counts[100:150] = 0
    logged = (counts + 32768) % 65536 - 32768
    assert read(frame(logged / 10)).column("x") == pytest.approx((counts / 10).tolist())


def test_a_code_beside_a_wrap_stays_a_code(read):
    counts = np.round(30 + 50 * swing(0))
    logged = counts % 65536 / 10
    logged[200:210] = -9999
    values = np.array(read(frame(logged)).column("x"))
    assert np.isinf(values).sum() == 10
    assert values[210:] == pytest.approx(counts[210:] / 10)


@pytest.mark.parametrize("seed", range(5))
def test_real_leaps_are_no_wrap(read, seed):
    rng, running = np.random.default_rng(seed), swing(seed) > 0
    idle = np.abs(rng.normal(0, 0.05, ROWS))
    columns = {
        "bus": np.where(running, rng.uniform(648, 655, ROWS), idle),
        "load": np.where(running, rng.uniform(45, 65, ROWS), 0),
        "two speeds": np.where(running, rng.uniform(55, 65, ROWS), rng.uniform(0, 10, ROWS)),
        "switch": np.where(running, 255, 0),
        "pegged": np.where(running, 255, rng.uniform(0, 5, ROWS)),
        "counter": np.cumsum(rng.integers(1, 9, ROWS)) % 256,
        "direction": (20 * swing(seed)) % 360,
    }
    assert [sensor.wrap for sensor in read(pl.DataFrame(columns)).history.sensors] == [None] * len(columns)


def test_the_model_mends_alike_in_replay_and_live(read, tmp_path):
    logged = np.round(300 + 500 * swing(1)) % 65536 / 100
    kpcamon.train(frame(logged)).save(tmp_path / "m.onnx")
    sensors = load_model(tmp_path / "m.onnx").sensors
    later = [3.5, 655.35, 650.0, -1.25]
    expected = pytest.approx([3.5, -0.01, -5.36, -1.25])
    assert read(pl.DataFrame({"x": later, "flow": later}), sensors=sensors).column("x") == expected
    flat, each = Wiretap(sensors), Wiretap(sensors, topic="t/{sensor}")
    assert [flat.send({"x": x, "flow": 40})[0][1]["x"] for x in later] == expected
    assert [each.send(x, "t/x")[0][1]["x"] for x in later] == expected


def test_a_wrap_that_the_model_does_not_know_is_pointed_out(read):
    wrapping = frame(np.round(300 + 500 * swing(1)) % 65536 / 100)
    summer = read(frame(20 + 5 * swing(1))).history.sensors
    (warning,) = read(wrapping, sensors=summer).history.warnings
    assert "The readings of x wrap" in warning
    assert not read(wrapping, sensors=read(wrapping).history.sensors).history.warnings
