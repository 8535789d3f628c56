import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon.training.dataset.offsets import find_offsets
from kpcamon_agent.fitting.behaviour import Columns


@pytest.mark.parametrize("seed", range(4))
def test_an_offset_is_told_from_a_heavier_load(seed):
    rng = np.random.default_rng(seed)
    loads = rng.standard_normal((3, 2000, 1)) + np.array([0, 0.8, -0.5])[:, None, None]
    units = loads * [1, 2, -1, 3, 1] + 0.05 * rng.standard_normal((3, 2000, 5))
    columns = Columns.of(units[0], ("sensor",) * 5)
    assert not find_offsets(list(units), columns).any()
    true = np.outer([0.6, -0.6, 0], [0, 0, 1, 0, 0])
    assert find_offsets(list(units + true[:, None]), columns) == pytest.approx(true, abs=0.03)


@pytest.mark.parametrize(("seed", "in_one_file"), [(1, True), (2, False)])
def test_a_sister_is_quiet_at_first_and_watched_closely_once_it_has_a_baseline(seed, in_one_file):
    pumps = [simulate_life(12, seed=seed, sister=number, failing=False) for number in range(1, 12)]
    history, run = [pump.history for pump in pumps[:8]], None
    if in_one_file:
        history, run = pl.concat(each.with_columns(unit=i) for i, each in enumerate(history)), "unit"
    pooled = kpcamon.train(history, run=run, off_when=OFF_WHEN)
    spreads = dict(zip(pooled.sensors, pooled.summary.sisters, strict=True))
    assert 0.1 < spreads["vibration_mm_s"] < 0.5 and spreads["ambient_c"] == 0
    for pump in pumps[8:]:
        own, later = kpcamon.rebaseline(pooled, pump.days(0, 2)), pump.days(2, 12)
        assert max(kpcamon.replay(model, later)["alarm"].mean() for model in (pooled, own)) <= 0.02
        shaking = kpcamon.replay(own, later.with_columns(pl.col("vibration_mm_s") + 0.5))
        assert shaking.filter(state="scoring")["alarm"].mean() > 0.8


def test_successive_files_are_one_machine_whatever_moved_between_them():
    pump = simulate_life(20, seed=3, failing=False)
    model = kpcamon.train([pump.days(0, 10), pump.days(10, 20).with_columns(pl.col("power_kw") + 1)])
    assert model.summary.sisters == [] and not model.core.detector.pooled
