"""Whatever the feed and whatever befalls the agent, a lasting fault is told and a healthy machine is not.

KPCAMON_FEEDS says how many seeds to try.
"""

import os

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.demo.machine import NOISE, simulate
from kpcamon_agent.service.advisories import BLIND
from tests.service import plant
from tests.service.rig import Rig

SECONDS, FAULT_FROM, CALM_FROM = 480, 240, 400
SECOND = pl.col("time").dt.epoch("s") - plant.START


@pytest.fixture(scope="module")
def models(tmp_path_factory, stoppable):
    other = tmp_path_factory.mktemp("other") / "pump.onnx"
    kpcamon.train(simulate(3000, seed=5), off_when="speed_rpm < 100").save(other)
    return stoppable, other


def traffic(random, faulty):
    """The asset's settings, and (arrival, message) in order of arrival."""
    frame = plant.healthy(SECONDS, int(random.integers(100, 10_000)))
    sensor = str(random.choice(list(NOISE)[1:]))
    frame = frame.with_columns(pl.col(sensor) + faulty * 40 * NOISE[sensor] * (SECOND >= FAULT_FROM))
    for start in random.integers(CALM_FROM - 90, size=random.integers(3)).tolist():
        frame = plant.stopped(frame, SECOND.is_between(start, start + int(random.integers(5, 90))))
    frame = frame.gather_every(int(random.choice([1, 1, 2, 3, 6])))
    settings, send = [
        ({"topic": "plant/pump"}, plant.objects),
        ({"topic": "plant/pump/{sensor}"}, plant.single_values),
        (
            {"topic": "plant/pump", "format": "kepware"},
            lambda rows: plant.changes(rows, random.choice([0, 1, 2])),
        ),
    ][random.integers(3)]
    messages = send(frame)
    made = np.repeat(frame.select(SECOND).to_numpy()[:, 0], len(messages) // len(frame))
    arrivals = made + random.uniform(0, random.choice([0.01, 0.3, 2.0]), len(messages))
    return settings, sorted(zip(arrivals.tolist(), messages, strict=True))


@pytest.mark.parametrize("faulty", [False, True])
@pytest.mark.parametrize("seed", range(int(os.environ.get("KPCAMON_FEEDS", 10))))
def test_a_lasting_fault_is_told_and_a_healthy_machine_never_alarms(tmp_path, models, seed, faulty):
    random = np.random.default_rng(seed)
    settings, arrivals = traffic(random, faulty)
    assets = [{"name": "pump", "model": models[0], **settings}]
    rig, deaf_until = Rig(tmp_path, assets, plant.START), 0.0
    mishaps = sorted(random.uniform(0, CALM_FROM, random.integers(6)).tolist())
    for at, message in arrivals:
        rig.wait(plant.START + at - rig.wall)
        if mishaps and at > mishaps[0]:
            del mishaps[0]
            mishap = random.choice(["restart", "kill", "reconnect", "reload"])
            if mishap == "reload":
                assets = [assets[0] | {"model": models[random.integers(2)]}]
                rig.reload(assets)
            else:
                deaf_until = at + random.uniform(0, 20)
                if mishap == "restart":
                    rig.stop()
                rig.fleet.interrupt()
                if mishap != "reconnect":
                    rig = Rig(tmp_path, assets, rig.wall)
        if at >= deaf_until:
            rig.send([message])
        alarms = rig.fleet.assets["pump"].alarms
        assert not alarms.raised or (faulty and at >= FAULT_FROM), (at, alarms.raised)
    page = rig.page()
    assert "internal_error" not in plant.drops(page)
    assert plant.state(page) == "scoring"
    assert bool(page.value("alarm") or page.by("notice", "kind").keys() & BLIND) == faulty
