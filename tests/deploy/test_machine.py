from datetime import UTC, datetime, timedelta, timezone

import numpy as np
from polars.testing import assert_frame_equal

from kpcamon.demo.machine import FAULT_ROWS, FAULT_SENSOR, NOISE, SENSORS, simulate


def test_rows_before_the_fault_are_those_of_any_healthy_run_with_that_seed():
    assert_frame_equal(simulate(900, seed=1, fault_from=400).head(401), simulate(401, seed=1))
    assert not simulate(9, seed=1).equals(simulate(9, seed=2))


def test_times_are_utc_and_a_period_apart():
    start = datetime(2025, 6, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    times = simulate(3, seed=0, period=0.1, start=start)["time"].to_list()
    assert times == [datetime(2025, 6, 1, 0, 0, 0, 100_000 * row, tzinfo=UTC) for row in range(3)]


def test_the_fault_grows_gradually_and_shows_most_in_the_sensor_named():
    change = simulate(FAULT_ROWS, seed=3, fault_from=0)[SENSORS] - simulate(FAULT_ROWS, seed=3)[SENSORS]
    in_noise = change.to_numpy() / list(NOISE.values())
    assert SENSORS[in_noise[-1].argmax()] == FAULT_SENSOR
    assert 0 < np.diff(in_noise.max(axis=1)).min() < np.diff(in_noise.max(axis=1)).max() < 0.1


def test_a_short_history_covers_the_loads_that_follow():
    history, later = simulate(2000, seed=4)[SENSORS].to_numpy(), simulate(20_000, seed=5)[SENSORS].to_numpy()
    assert ((later < history.min(axis=0)) | (later > history.max(axis=0))).any(axis=1).mean() < 0.03
