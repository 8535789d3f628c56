import numpy as np
import polars as pl
import pytest

import kpcamon
from benchmarks.batches import MINUTES, simulate_batches
from kpcamon.evaluation.replay import open_for
from kpcamon.history.layout import Layout
from kpcamon.training.dataset import sampling
from kpcamon_agent.core.monitor import Monitor


def trained(history):
    return kpcamon.train(history, phase="Phase", ignore="batch")


def first_alarms(model, batches):
    """What is blamed in each batch that raises an alarm."""
    scores = kpcamon.replay(model, batches).with_columns(batches["batch"])
    raised = scores.filter(pl.col("alarm").diff() > 0)
    return raised.unique("batch", keep="first")["top_sensor"].to_list()


@pytest.fixture(scope="module", params=[1, 2])
def model(request):
    return trained(simulate_batches(30, seed=request.param))


@pytest.mark.parametrize(
    ("phase", "times", "timers"),
    [("heat", 2, False), ("cool", 3, False), ("hold", 4, False), ("heat", 2, True)],
)
def test_a_slow_phase_alarms_and_is_named(model, phase, times, timers):
    slow = simulate_batches(20, seed=9, slower={phase: times}, timers=timers)
    assert first_alarms(model, slow).count(f"phase is {phase}") > 10


def test_healthy_batches_are_quiet_and_a_gap_is_no_long_phase(model):
    batches = simulate_batches(20, seed=9)
    assert len(first_alarms(model, batches)) <= 1
    holds = batches.with_row_index().filter(phase="hold").group_by("batch").agg(pl.col("index").median())
    start, stop = holds.sort("batch")["index"].cast(int)[3:5]
    assert len(first_alarms(model, pl.concat([batches[:start], batches[stop:]]))) <= 1


def test_one_step_at_a_time_through_saved_state_equals_replay(model):
    slow = simulate_batches(1, seed=9, slower={"hold": 4})
    (chunk,) = open_for(model.core, [slow], Layout()).chunks()
    monitor, severities = Monitor(model.core), []
    slot = monitor.open()
    for time, row in zip(chunk.times, chunk.values, strict=True):
        severities.append(
            monitor.advance(np.array([slot]), np.array([[time]]), row[None, None]).severity[0, 0]
        )
        saved, slot = monitor.save(slot), monitor.open()
        monitor.restore(slot, saved)
    assert max(severities) > 2
    assert severities == pytest.approx(kpcamon.replay(model, slow)["severity"].to_list())


def test_phases_may_be_numbers_and_longer_than_a_sampled_block(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_STEPS", 2000)
    numbered = pl.col("phase").replace_strict({name: 10 * i for i, name in enumerate(MINUTES)})
    model = trained(simulate_batches(40, seed=3).with_columns(numbered))
    slow = simulate_batches(10, seed=9, slower={"hold": 4}).with_columns(numbered)
    assert first_alarms(model, slow).count("phase is 20") > 5


def test_a_phase_whose_length_varies_widely_is_a_wait():
    history = pl.concat(simulate_batches(4, seed=i, slower={"hold": 1 + 7 * (i > 3)}) for i in range(6))
    minutes = pl.col("time").first() + pl.duration(minutes=pl.int_range(pl.len()))
    assert "Time while phase is hold: not timed" in str(trained(history.with_columns(minutes)))


def test_no_off_condition_is_suggested_that_would_blind_a_cycle(model):
    plain = str(kpcamon.train(simulate_batches(10, seed=3), ignore="batch"))
    assert "--off-when" not in plain + str(model) and "--phase" in plain


@pytest.mark.parametrize(("name", "message"), [("level_pct", "does not hold phases"), ("fase", "'phase'")])
def test_a_column_that_holds_no_phases_is_refused(name, message):
    with pytest.raises(kpcamon.InputError, match=message):
        kpcamon.train(simulate_batches(3, seed=1), phase=name)
