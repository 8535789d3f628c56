import pytest

from kpcamon_agent.service.rhythm import CROWD, Rhythm


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("period", [0.01, 0.2, 1, 180])
def test_a_nap_is_a_small_share_of_a_step_and_ends_with_the_tick(period, qos):
    rhythm = Rhythm(period, qos)
    assert rhythm.nap(1, now=5.0) == 0  # after a quiet spell, a message is scored at once
    rhythm.start_tick(5.0, assets=1000)
    assert 0 < rhythm.nap(1, now=5.0) <= period * 0.1
    assert rhythm.tick_ends < 5.5
    assert rhythm.nap(1, now=rhythm.tick_ends) == 0


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("rate", [100, 1000, 5000])
def test_naps_settle_at_a_length_that_does_not_hold_the_broker_up(rate, qos):
    rhythm = Rhythm(1, qos)
    rhythm.start_tick(0.0, assets=1000)
    gathered = [1]
    for _ in range(40):
        gathered.append(max(round(rate * rhythm.nap(gathered[-1], now=0.0)), 1))
    assert all(1 < count < CROWD[qos] for count in gathered[-10:])


def test_there_is_no_nap_while_a_brokers_window_is_full():
    rhythm = Rhythm(1, qos=1)
    rhythm.start_tick(0.0, assets=1000)
    assert [rhythm.nap(20, now=0.0) for _ in range(5)] == [0] * 5
    assert rhythm.nap(1, now=0.0) <= 0.001


def test_only_a_large_fleet_waits_long():
    rhythm = Rhythm(1, qos=0)
    rhythm.start_tick(0.0, assets=1)
    assert rhythm.tick_ends < 0.05
    rhythm.start_tick(0.0, assets=100)
    assert rhythm.tick_ends > 0.2
