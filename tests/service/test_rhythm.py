import pytest

from kpcamon_agent.service.rhythm import Rhythm


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("period", [0.01, 0.2, 0.25, 1, 180])
def test_a_nap_is_a_small_share_of_a_step_and_ends_with_the_tick(period, qos):
    rhythm = Rhythm(period, qos)
    assert rhythm.nap(5.0) == 0
    rhythm.scored(5.0)
    assert rhythm.nap(5.0) <= period / 10 and (rhythm.nap(5.0) > 0) == (period >= 0.25)
    assert rhythm.left(5.1) == rhythm.nap(5.1) == 0


@pytest.mark.parametrize("window", [10, 20, 32])
def test_naps_stop_while_a_brokers_window_may_be_full(window):
    rhythm = Rhythm(1, qos=1)

    def nap_after(reads, now):
        for messages in [*reads, 0]:
            rhythm.heard(messages, now)
        rhythm.scored(now)
        return rhythm.nap(now)

    assert nap_after([3], 0.0) and nap_after([3, 0] * 10, 0.1)
    assert not nap_after([window - 1, 1], 0.2) and not nap_after([1], 0.3)
    assert nap_after([1], 5.0)
