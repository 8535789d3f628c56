"""Samples → steps on simulated clocks. The oracle is `Grid.steps` on the same samples in time order."""

import math

import numpy as np
import pytest

from kpcamon_agent.core.sensors import BAD
from tests.core.bench import NAN, OLD, WALL, Bench, span


@pytest.mark.parametrize("period", [0.1, 1.0, 180.0])
def test_a_regular_row_is_released_at_once(period):
    bench = Bench(period)
    start = round(OLD / period) * period
    for count, time in enumerate(span(start, 50, period), 1):
        bench.send(time, [1.0, 2.0], then=0)
        assert len(bench.times) == count or count == 1


def test_one_value_per_topic_is_released_with_its_last_sensor():
    bench = Bench(width=3)
    for count, time in enumerate(span(OLD, 20), 1):
        for column in range(3):
            assert len(bench.times) < count
            bench.send(time, [column], (column,))
        assert len(bench.times) == count or count == 1
    assert bench.rows == [[0, 1, 2]] * 20


def test_a_lone_first_row_of_old_data_does_not_wait_out_its_period():
    bench = Bench(3600.0)
    bench.send(OLD, [1.0, 2.0], then=4)
    assert bench.times == [OLD]


@pytest.mark.parametrize("seed", range(40))
def test_mixed_rates_with_jitter_reordering_and_duplicates_equal_replay(seed):
    random = np.random.default_rng(seed)
    live, regular = seed % 2, seed % 4 < 2
    start, samples = WALL if live else OLD, []
    for column, interval in enumerate(random.choice([0.1, 0.25, 1.0, 1.0, 3.0], 4)):
        times = start + np.arange(0, 60, interval) + 0.03 + random.uniform(0, 0.01, math.ceil(60 / interval))
        values = np.where(random.random(len(times)) < 0.03, BAD, random.normal(size=len(times)))
        samples += [
            (time, (column,), [value]) for time, value in zip(times.tolist(), values.tolist(), strict=True)
        ]
    sent = samples + [samples[at] for at in random.integers(len(samples), size=20)]
    delays = random.uniform(0, 0.3, len(sent))
    arrivals = sorted(zip(np.array([sample[0] for sample in sent]) - start + delays, sent, strict=True))
    bench = Bench(width=4, regular=regular)
    previous = 0.0
    for at, (time, columns, values) in arrivals:
        bench.wait((at - previous) * (1 if live else 0.01))
        bench.send(time, values, columns, then=0)
        previous = at
    bench.assert_equals_replay(samples)


@pytest.mark.parametrize("seed", range(10))
def test_an_irregular_history_with_long_gaps_equals_replay(seed):
    random = np.random.default_rng(seed)
    times = OLD + np.cumsum(random.exponential(1, 300) * random.choice([1, 1, 1, 20, 5000], 300))
    samples = [(time, (int(random.integers(2)),), [random.normal()]) for time in times.tolist()]
    bench = Bench(regular=False)
    for time, columns, values in samples:
        bench.send(time, values, columns)
    bench.assert_equals_replay(samples)
    assert not bench.drops


def test_swapped_rows_are_put_in_order():
    bench = Bench()
    order = [0, 2, 1, 3, 4, 6, 5, 7, 13, 8, 9, 10, 11, 12, 14]
    bench.send_rows(OLD + n for n in order)
    bench.wait(5)
    assert bench.times == span(OLD, 15)


def test_a_much_faster_stream_is_averaged_in_bounded_space():
    bench, random = Bench(60.0, width=3), np.random.default_rng(0)
    samples = [(OLD, (2,), [5.0]), (OLD + 0.001, (2,), [BAD])]
    samples += [(time, (0, 1), random.normal(size=2).tolist()) for time in span(OLD + 0.01, 15_000, 0.01)]
    largest = 0
    for time, columns, values in samples:
        bench.send(time, values, columns, then=1e-4)
        largest = max(largest, bench.timeline.size)
    bench.assert_equals_replay(samples)
    assert largest < 6000


def test_a_cached_value_counts_once_though_its_row_was_folded():
    bench = Bench(60.0)
    bench.send(OLD + 20, [1.0], (1,))
    bench.send(OLD + 21, [3.0], (1,))
    for time in span(OLD + 22, 300, 0.01):
        bench.send(time, [0.0], (0,))
    bench.send(OLD + 21, [3.0], (1,), then=100)
    assert bench.rows == [[0.0, 2.0]]


def test_values_that_share_a_coarse_time_are_averaged_and_repeats_count_once():
    bench = Bench()
    for time in span(OLD, 5):
        for value in (1.0, 2.0, 2.0, 6.0):
            bench.send(time, [value, 1.0])
    bench.wait(5)
    assert bench.rows == [[3.0, 1.0]] * 5
    assert bench.drops == {"duplicate": 5}


def test_a_stream_that_speeds_up_is_soon_averaged_again():
    bench = Bench()
    bench.send_rows(span(WALL, 10), then=1)
    for time in span(WALL + 10, 10):
        for value in (1.0, 3.0):
            bench.send(time, [value, 1.0], then=0.2)
        bench.wait(0.6)
    assert bench.rows[11:] == [[2.0, 1.0]] * 8
    assert bench.drops == {"late": 1}


def test_a_dead_sensor_is_soon_no_longer_waited_for():
    bench = Bench()
    bench.send_rows(span(WALL, 5), then=1)
    for count, time in enumerate(span(WALL + 5, 20), 6):
        bench.send(time, [1.0, NAN], then=0)
        assert len(bench.times) == count or count < 12
        bench.wait(1)


def test_a_lagging_sensor_lengthens_the_grace_period():
    bench = Bench()
    for time in span(WALL, 100):
        bench.send(time, [1.0], (0,))
        bench.send(time - 6, [2.0], (1,), then=1)
    assert 0 < bench.drops["late"] < 20
    assert bench.rows[-50:] == [[1.0, 2.0]] * 50


@pytest.mark.parametrize(
    ("hold", "age", "used"),
    [
        (0, 1, True),
        (0, 4, False),
        (60, 4, True),
        (60, 3600, False),
        (math.inf, 4, True),
        (math.inf, 3600, True),
    ],
)
def test_a_late_value_is_used_only_while_its_hold_lasts(hold, age, used):
    bench = Bench(hold=hold)
    for time in span(WALL, 20):
        if time == WALL + 10:
            bench.send(time - age, [7.0], (1,))
        bench.send(time, [1.0], (0,), then=1)
    assert ([1.0, 7.0] in bench.rows) == used
    assert bench.drops == {"late": 1}


@pytest.mark.parametrize("onset", [0, 50])
def test_a_changes_only_sensor_that_is_fed_from_the_past_is_lost_until_it_catches_up(onset):
    bench = Bench(hold=math.inf)
    for n, time in enumerate(span(WALL, 200)):
        lags = onset <= n < 150
        bench.send(time - 1200 * lags, [7.0 if lags else 2.0], (1,))
        bench.send(time, [1.0], (0,), then=1)
    second = {time - WALL: row[1] for time, row in zip(bench.times, bench.rows, strict=True)}
    assert not [n for n, value in second.items() if n >= 0 and value == 7]
    assert {second[n] for n in range(onset + 5, 140)} == {BAD}
    assert {second[n] for n in range(150, 190)} == {2}


def upload(bench, start, count, pause, changes=1):
    """Each sensor's buffered samples in turn. Returns them."""
    samples = []
    for column in range(bench.width):
        for time in span(start, count)[column % changes :: changes]:
            samples.append((time, (column,), [time % 1000 + column]))
            bench.send(time, samples[-1][2], (column,), then=1e-4)
        bench.wait(pause)
    return samples


@pytest.mark.parametrize("pause", [0.2, 4.5])
@pytest.mark.parametrize(("regular", "changes"), [(True, 1), (False, 1), (True, 40), (False, 40)])
def test_an_upload_of_one_sensor_after_another_equals_replay(pause, regular, changes):
    bench = Bench(width=7, regular=regular, hold=math.inf if changes > 1 else 0)
    samples = [sample for time in span(WALL, 20) for sample in upload(bench, time, 1, 1 / 7)]
    bench.wait(300)
    samples += upload(bench, WALL + 20, 300, pause, changes)
    samples += [sample for time in span(WALL + 320, 20) for sample in upload(bench, time, 1, 1 / 7)]
    bench.assert_equals_replay(samples)
    assert not bench.drops


def test_what_an_upload_brings_after_too_long_a_pause_is_counted():
    bench = Bench(width=3)
    upload(bench, WALL, 1, 0)
    bench.wait(300)
    upload(bench, WALL + 1, 300, 8)
    bench.wait(60)
    assert bench.times == span(WALL, 301)
    assert bench.drops == {"late": 600}


@pytest.mark.parametrize("period", [1.0, 60.0])
def test_a_break_ends_a_hold_even_within_a_step(period):
    bench = Bench(period, hold=math.inf)
    for time in span(WALL, 240):
        if time == WALL + 70:
            bench.send(time, [5.0], (1,))
        if time == WALL + 75:
            bench.timeline.interrupt([1])
        bench.send(time, [1.0], (0,), then=1)
    assert [row[1] for row in bench.rows if not math.isnan(row[1])] == [5, BAD]


@pytest.mark.parametrize("regular", [True, False])
def test_arrival_time_gives_a_step_for_each_period(regular):
    bench = Bench(regular=regular)
    for n in range(20):
        bench.send(None, [n], (0,))
        bench.send(None, [1.0], (1,), then=0.998)
    assert bench.rows == [[n, 1.0] for n in range(20)]


def test_arrivals_that_jitter_across_an_edge_are_all_used():
    bench, random = Bench(), np.random.default_rng(0)
    for n in range(200):
        bench.wait(100.5 + n + random.uniform(-0.02, 0.02) - bench.now)
        bench.send(None, [1.0, 1.0], then=0)
    assert not bench.drops
    assert max(np.diff(bench.grid.index(np.array(bench.times)))) <= 2
    assert bench.times[-1] < bench.wall + 1


def test_a_sensor_without_times_follows_those_with_old_ones():
    bench = Bench()
    for time in span(OLD, 10):
        bench.send(time, [1.0], (0,))
        bench.send(None, [2.0], (1,), then=1)
    assert bench.rows == [[1.0, 2.0]] * 10


@pytest.mark.parametrize("death", [None, OLD + 9, OLD + 9.2, WALL])
def test_a_death_takes_effect_on_a_stream_of_old_times(death):
    bench = Bench()
    bench.send_rows(span(OLD, 10))
    bench.send(death, [BAD], (1,))
    assert not bench.timeline.dead
    bench.send(OLD + 10, [1.0], (0,), then=5)
    assert bench.rows[-1] == [1.0, BAD]
    bench.send(None, [BAD, BAD])
    assert bench.timeline.dead
    bench.send(OLD + 11, [1.0, 2.0], then=5)
    assert not bench.timeline.dead
    assert bench.rows[-1] == [1.0, 2.0]


@pytest.mark.parametrize("then", [0.001, 1.0])
@pytest.mark.parametrize(
    ("error", "reason"), [(1e9, "future"), (86_400, "future"), (50, "future"), (-1e6, "late")]
)
def test_a_stray_time_costs_only_itself(then, error, reason):
    bench, start = Bench(), WALL if then == 1 else OLD
    bench.send_rows([*span(start, 10), start + 10 + error, *span(start + 10, 10)], then)
    bench.wait(60)
    assert bench.times == span(start, 20)
    assert bench.drops == {reason: 1}


@pytest.mark.parametrize("first", [0.0, 0.25], ids=["same times", "other times"])
def test_a_longer_history_from_the_same_start_is_followed_whole(first):
    bench = Bench()
    bench.send_rows(OLD + np.arange(100))
    bench.wait(2)
    for step in range(150):
        bench.send(OLD + first + step, [-1.0, 2.0])
    bench.wait(5)
    assert (bench.rows[100:], bench.drops) == ([[-1.0, 2.0]] * 150, {})


def test_a_resend_that_runs_on_is_counted_once():
    bench = Bench()
    bench.send_rows(OLD + np.arange(100))
    bench.wait(20)
    bench.send_rows(OLD + np.arange(150))
    bench.wait(5)
    assert bench.times == (OLD + np.arange(150)).tolist()


def test_a_burst_from_the_future_is_counted_and_changes_nothing():
    bench = Bench()
    bench.send_rows([*span(WALL + 1e8, 100), *span(OLD, 10), *span(WALL + 1e9, 100)])
    bench.wait(10)
    bench.send_rows(span(OLD + 10, 10))
    assert bench.times == span(OLD, 20)
    assert bench.drops == {"future": 200}


def test_a_lone_leap_that_was_believed_is_soon_undone():
    bench = Bench()
    bench.send_rows([*span(OLD, 10), WALL - 100])
    bench.wait(10)
    bench.send_rows(span(OLD + 10, 10))
    assert bench.times[-10:] == span(OLD + 10, 10)
    assert not bench.drops


@pytest.mark.parametrize("period", [1.0, 180.0])
@pytest.mark.parametrize("step", [-1e9, -7200, -900, 200, 7200, 1e8])
def test_a_source_clock_that_steps_is_followed(period, step):
    bench = Bench(period)
    times = span(WALL, 10, period) + span(WALL + 10 * period + step, 30, period)
    bench.send_rows(times, then=period)
    assert bench.times[-20:] == times[-20:]
    assert len(bench.times) + bench.drops.total() == 40


@pytest.mark.parametrize("step", [-1e9, -30, 30, 1e9])
@pytest.mark.parametrize("timed", [True, False])
def test_a_gateway_clock_that_steps_loses_nothing(step, timed):
    bench = Bench()
    for n in range(20):
        bench.clock_error = step * (n >= 10)
        bench.send(WALL + n if timed else None, [n, 1.0], then=1)
    bench.wait(5)
    assert bench.rows == [[n, 1.0] for n in range(20)]


def test_a_gateway_whose_clock_was_never_set_follows_its_source():
    bench = Bench()
    bench.clock_error = -WALL
    bench.send_rows(span(WALL, 30), then=1)
    assert bench.times[-20:] == span(WALL + 10, 20)


@pytest.mark.parametrize("regular", [True, False])
def test_a_history_that_starts_again_is_scored_whole(regular):
    bench = Bench(180.0, regular=regular)
    bench.send_rows(span(OLD, 300, 180) * 2)
    bench.wait(10)
    assert bench.times == span(OLD, 300, 180) * 2


def test_redelivery_is_not_counted_twice_even_across_a_restart():
    bench = Bench()
    bench.send_rows(span(OLD, 100) + span(OLD + 80, 20))
    bench.restart(downtime=3)
    bench.send_rows(span(OLD + 80, 20))
    bench.wait(60)
    bench.send_rows(span(OLD + 100, 5))
    assert bench.times == span(OLD, 105)
    assert bench.drops.total() == 40


def test_a_backfill_does_not_derail_a_slow_live_stream():
    bench = Bench(180.0)
    bench.send_rows(span(WALL, 3, 180), then=180)
    bench.send_rows([WALL + 540, *span(OLD, 500, 180)])
    bench.wait(179)
    bench.send_rows([WALL + 720], then=400)
    assert bench.times == span(WALL, 5, 180)
    assert bench.drops == {"late": 500}


@pytest.mark.parametrize("cut", range(1, 12))
def test_a_restart_in_the_middle_of_a_step_loses_nothing(cut):
    samples = [
        (time, (column,), [True if column else time % 7]) for time in span(OLD, 8, 0.5) for column in (0, 1)
    ]
    bench = Bench()
    for count, (time, columns, values) in enumerate(samples):
        if count == cut:
            bench.restart(downtime=20)
            bench.wait(2)
        bench.send(time, values, columns)
    bench.assert_equals_replay(samples)


def test_squeezing_frees_memory_and_keeps_the_newest_steps_open():
    bench = Bench(regular=False)
    bench.send_rows(span(OLD, 200, 0.25), then=0)
    bench.poll(squeeze=True)
    assert bench.timeline.size < 100
    bench.send_rows(span(OLD + 50, 4, 0.25))
    bench.assert_equals_replay([(time, (0, 1), [time % 1000, 1.0]) for time in span(OLD, 204, 0.25)])


@pytest.mark.parametrize("seed", range(30))
def test_after_any_chaos_a_steady_stream_is_scored_again(seed):
    random, bench = np.random.default_rng(seed), Bench(regular=bool(seed % 2))
    time = OLD
    for _ in range(300):
        time = max(time + random.choice([1, 1, 1, 1, 0, 0.1, -2, 50, -50, 1e8, -1e8]), 0)
        values = random.choice([1.0, 2.0, NAN, BAD], 2).tolist()
        bench.clock_error += float(random.choice([0] * 30 + [-1e5, 1e5]))
        bench.send(
            None if random.random() < 0.1 else float(time), values, then=float(random.choice([0, 0.01, 1, 3]))
        )
        if random.random() < 0.02:
            bench.restart(downtime=1)
    bench.send_rows(span(WALL + 1e4, 60), then=1)
    bench.wait(100)
    assert bench.times[-30:] == span(WALL + 1e4 + 30, 30)
    assert bench.timeline.size == 0


def test_a_frozen_source_that_resends_its_cache_is_not_heard():
    bench = Bench(width=4)
    for column in range(4):
        bench.send(OLD + column, [1.0], (column,), then=1)
    bench.wait(5)
    heard = bench.timeline.heard
    for column in [0, 1, 2, 3] * 3:
        bench.send(OLD + column, [1.0], (column,), then=3)
    assert (bench.timeline.heard, bench.times, bench.drops) == (heard, span(OLD, 4), {"duplicate": 12})
