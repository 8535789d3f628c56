import shlex

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import kpcamon
from kpcamon.training.dataset.several import several_machines
from kpcamon.training.tags import TagPattern
from tests.support import site

SENSORS = "amps", "oil_temp", "vib", "flow"


def caution(frame):
    readings = frame.drop("time")
    return several_machines(readings.to_numpy(), readings.columns)


def machines(seed, names):
    times = site.pump(14, seed, 1)["time"]
    return {name: site.other_machine(times, [seed, n], SENSORS) for n, name in enumerate(names)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("tags", "names"),
    [
        ("North.{asset}.{sensor}", ["P1", "P2", "Fan"]),
        ("{asset}.{sensor}", ["P-101", "K-201"]),
        ("Plant/Line 1/{asset}/{sensor}", ["mill", "kiln", "fan 2"]),
        ("{asset}_{sensor}", ["Pump_1", "Pump_2", "Fan_1"]),
        ("{asset}.{sensor}", ["North.P1", "North.P2", "South.P1", "South.P2"]),
        ("{sensor}_{asset}", ["P1", "P2", "P3"]),
    ],
)
def test_the_pattern_that_is_offered_parts_the_machines(seed, tags, names):
    frame = site.export(machines(seed, names), tags)
    words = shlex.split(caution(frame).partition("run: ")[2])
    offered = TagPattern(words[words.index("--tags") + 1])
    expected = {(name, sensor) for name in names for sensor in SENSORS}
    assert set(map(offered.split, frame.columns[1:])) == expected


@pytest.mark.parametrize("seed", range(3))
def test_shared_seasons_and_shutdowns_do_not_make_sisters_one_machine(seed):
    frame = site.export({f"P{n}": site.pump(30, seed, n + 1) for n in range(10)}, "{asset}.{sensor}")
    running = ~pl.int_range(pl.len()).is_between(2000, 2400)
    assert "10 unrelated machines" in caution(frame.with_columns(pl.exclude("time") * running))


@pytest.mark.parametrize("seed", range(3))
def test_the_parts_of_one_machine_get_no_caution(seed):
    times = site.pump(14, seed, 1)["time"]
    tags = [f"{part}.{sensor}" for part in ("Motor", "Gearbox", "Stage1", "Stage2") for sensor in SENSORS]
    assert caution(site.other_machine(times, seed, tags)) is None
    assert caution(site.pump(14, seed, 1)) is None
    assert caution(site.export(machines(seed, ["Temperature", "Vibration"]), "{asset}.{sensor}")) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("own_share", "are_several"), [(0.5, True), (0.02, False)])
def test_like_groups_are_sisters_unless_they_share_nearly_all_their_load(seed, own_share, are_several):
    rng = np.random.default_rng(seed)
    common, *own = lfilter([0.3], [1, -0.95], rng.standard_normal((7, 3000)))
    loads = np.sqrt(1 - own_share) * common + np.sqrt(own_share) * np.array(own)
    values = loads.T.repeat(len(SENSORS), axis=1) + 0.1 * rng.standard_normal((3000, 6 * len(SENSORS)))
    tags = [f"Unit{number}.{sensor}" for number in range(6) for sensor in SENSORS]
    assert bool(several_machines(values, tags)) == are_several


def test_train_gives_the_caution():
    frame = site.export(machines(0, ["P1", "P2"]))
    frame = frame.with_columns(pl.Series(site.AMBIENT, np.sin(np.arange(len(frame)) / 23)))
    assert f"kpcamon fleet FILE --tags '{site.TAGS}'" in " ".join(str(kpcamon.train(frame)).split())
