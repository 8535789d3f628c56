import polars as pl
import pytest

from kpcamon.demo.life import DAY, START, simulate_life


def test_a_shorter_life_is_the_start_of_a_longer_one():
    assert simulate_life(30, seed=1).history.equals(simulate_life(90, seed=1).days(0, 30))


@pytest.mark.parametrize("shape", ["linear", "quadratic", "exponential"])
def test_the_bearing_wears_from_its_onset_to_the_trip(shape):
    life, twin = (simulate_life(340, seed=2, shape=shape, failing=failing) for failing in (True, False))
    (failure,) = life.failures
    onset, trip = ((time - START.timestamp()) / DAY for time in (failure.onset, failure.trip))
    assert life.days(0, onset).equals(twin.days(0, onset))
    added = life.days(onset, trip)[failure.sensor] - twin.days(onset, trip)[failure.sensor]
    assert added.max() == pytest.approx(4, abs=0.5)
    assert life.days(trip, trip + 1).select(pl.col("speed_rpm").max()).item() == 0
    assert life.log["kind"].to_list() == ["failure", "overhaul"]
    assert twin.log.is_empty()
