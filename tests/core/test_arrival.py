"""A broker's backlog of samples that have no time, and gaps in the data."""

import math

import numpy as np
import pytest

from tests.core.bench import OLD, WALL, Bench, span


def send_row(bench, number, singly, then):
    if singly:
        bench.send(None, [number], (0,), then=0)
        bench.send(None, [-number], (1,), then=then)
    else:
        bench.send(None, [number, -number], then=then)


def resume(bench, downtime):
    bench.restart(downtime)
    bench.timeline.interrupt([])
    bench.timeline.expect_backlog(bench.now)


@pytest.mark.parametrize("singly", [False, True])
@pytest.mark.parametrize("period", [0.2, 1.0, 60.0])
@pytest.mark.parametrize("queued", [0, 1, 2, 29, 1000])
def test_each_queued_row_gets_a_step_of_its_own(singly, period, queued):
    bench = Bench(period)
    for number in range(10):
        send_row(bench, number, singly, then=period)
    resume(bench, queued * period)
    for number in range(10, 10 + queued):
        send_row(bench, number, singly, then=1e-5)
    for number in range(10 + queued, 30 + queued):
        send_row(bench, number, singly, then=period)
    assert bench.rows == [[number, -number] for number in range(30 + queued)]
    assert (bench.drops, bench.gaps) == ({}, [])
    assert bench.times[-1] == pytest.approx(bench.wall - period)


@pytest.mark.parametrize("singly", [False, True])
@pytest.mark.parametrize("delivery", [1e-5, 0.0037])
def test_what_a_full_queue_dropped_is_one_gap_after_the_backlog(singly, delivery):
    bench = Bench()
    for number in range(10):
        send_row(bench, number, singly, then=1)
    resume(bench, 2800)
    for number in range(10, 1010):
        if singly:  # so that a batch may end within a row
            bench.send(None, [number], (0,), then=delivery / 2)
            bench.send(None, [-number], (1,), then=delivery / 2)
        else:
            send_row(bench, number, singly, then=delivery)
    for number in range(1010, 1020):
        send_row(bench, number, singly, then=1)
    assert bench.rows == [[number, -number] for number in range(1020)]
    assert bench.times[:1010] == pytest.approx(span(WALL, 1010), rel=0, abs=0.01)
    ((start, end),) = bench.gaps
    assert end - start == pytest.approx(1800, abs=10)


@pytest.mark.parametrize("seed", range(3))
def test_a_faster_publishers_backlog_is_averaged_as_it_is_live(seed):
    bench, random = Bench(), np.random.default_rng(seed)
    for _ in range(100):
        send_row(bench, 0, False, then=random.uniform(0.04, 0.16))
    resume(bench, 30)
    for _ in range(300):
        send_row(bench, 1, False, then=1e-5)
    bench.wait(5)
    assert 26 <= bench.rows.count([1, -1]) <= 31
    assert bench.times[-1] < bench.wall


@pytest.mark.parametrize("earlier", [0, 10], ids=["no saved state", "too many for the downtime"])
def test_a_backlog_with_no_place_in_the_stream_ends_now(earlier):
    bench = Bench()
    for number in range(earlier):
        send_row(bench, number, False, then=1)
    resume(bench, 3)
    began = bench.wall
    for number in range(earlier, earlier + 29):
        send_row(bench, number, False, then=1e-5)
    bench.wait(5)
    assert bench.rows == [[number, -number] for number in range(earlier + 29)]
    assert bench.times[-1] == pytest.approx(began, rel=0, abs=0.01)


def test_a_fast_live_stream_is_not_taken_for_a_backlog():
    bench = Bench()
    resume(bench, 0)
    for number in range(50):
        send_row(bench, number, False, then=0.1)
    assert len(bench.rows) <= 6


def test_a_stop_amid_a_backlog_loses_nothing():
    bench = Bench()
    for number in range(10):
        send_row(bench, number, False, then=1)
    resume(bench, 40)
    for number in range(10, 50):
        send_row(bench, number, False, then=1e-5)
        if number == 30:
            resume(bench, 1)
    bench.wait(10)
    assert bench.rows == [[number, -number] for number in range(50)]


@pytest.mark.parametrize(("hold", "silence", "gaps"), [(0, 3, 0), (0, 4, 1), (60, 50, 0), (60, 70, 1)])
def test_a_silence_that_no_hold_covers_is_a_gap(hold, silence, gaps):
    bench = Bench(hold=hold)
    bench.send_rows([*span(OLD, 10), *span(OLD + 9 + silence, 10)])
    bench.wait(10)
    assert bench.gaps == [(OLD + 9, OLD + 9 + silence)] * gaps


@pytest.mark.parametrize("broken", [False, True])
def test_the_silence_of_a_changes_only_stream_is_a_gap_only_across_a_break(broken):
    bench = Bench(hold=math.inf)
    bench.send_rows(span(WALL, 5), then=1)
    if broken:
        bench.restart(0)
        bench.timeline.interrupt([0, 1])
    bench.wait(100)
    bench.send_rows([WALL + 105, WALL + 205], then=100)
    assert len(bench.gaps) == broken
