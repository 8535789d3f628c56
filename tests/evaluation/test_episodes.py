from itertools import chain, groupby

import numpy as np
import pytest

import kpcamon
from kpcamon.demo.machine import FAULT_SENSOR, SENSORS
from kpcamon.evaluation.culprits import TURN_STEPS
from kpcamon.evaluation.episodes import UNSCORED, find_episodes
from kpcamon.evaluation.replay import open_for, scored
from kpcamon.history.layout import Layout
from kpcamon_agent.core.scores import NOTICES, OFF, SCORING, STALE, WARMING_UP
from tests.support.scores import Script

A, B, C = SENSORS[:3]


@pytest.fixture(scope="module")
def core(pump):
    return kpcamon.load(pump.model).core


def found(script, size=10**9):
    return find_episodes(script.model, script.stream(size))


def outline(episodes):
    return [(e.kind, e.start, e.end, e.standing, [turn.sensor for turn in e.turns]) for e in episodes]


def test_sensors_take_turns_under_one_alarm_and_the_last_is_the_one_to_check(core):
    script = Script(core, range(1000)).fault(A, 100, 800, size=9).fault(B, 800, size=-2)
    (alarm,) = found(script)
    assert outline([alarm]) == [("alarm", 100, 1000, True, [A, B])]
    assert (alarm.culprit.sensor, alarm.severity, alarm.shares[0][0]) == (B, 9, A)
    first, second = alarm.turns
    assert first.start == 100 and 800 <= first.end == second.start < 800 + TURN_STEPS
    values = script.chunk.values
    errors = np.abs(values - script.said.expected)
    for column, start, severity in (0, 100, 9), (1, 800, 2):
        step = start + errors[start:, column].argmax()
        moment = step, severity, values[step, column], script.said.expected[step, column]
        assert alarm.turns[column].worst[:4] == moment


def test_the_worst_moment_is_not_a_late_peak_of_severity_at_which_the_sensor_reads_normally(core):
    script = Script(core, range(400)).fault(A, 100, 150)
    script.said.severity[145:150] = 4
    script.chunk.values[145:150, 0] = script.said.expected[145:150, 0]
    worst = found(script)[0].culprit.worst
    assert worst.time < 145 and worst.severity == 3


def test_the_estimate_of_a_lost_sensor_is_never_its_worst_reading(core):
    script = Script(core, range(400)).fault(A, 100).dead(A, 300)
    script.said.value[300:, 0] = script.said.expected[300:, 0] = 50
    alarm = found(script)[0]
    assert 100 <= alarm.culprit.worst.time < 300 and alarm.culprit.worst.value < 15


def test_a_flicker_of_blame_and_the_wait_to_clear_give_no_turn(core):
    script = Script(core, range(400)).fault(A, 100, 200).fault(B, 150, 153).fault(C, 200, 230, size=0.5)
    assert outline(found(script)) == [("alarm", 100, 230, False, [A])]


def test_a_brief_lead_within_a_long_alarm_does_not_interrupt_its_sensor(core):
    (alarm,) = found(Script(core, range(2000)).fault(A, 100).fault(B, 500, 520))
    assert [(turn.sensor, turn.start, turn.end) for turn in alarm.turns] == [(A, 100, 2000)]


def test_an_alarm_that_is_over_names_the_sensor_that_was_most_at_fault(core):
    (alarm,) = found(Script(core, range(400)).fault(A, 100, 200).fault(B, 200, 220))
    assert [turn.sensor for turn in alarm.turns] == [A, B] and alarm.culprit.sensor == A


def test_a_warning_gives_way_to_an_alarm_which_stands_across_a_stop(core):
    script = Script(core, range(500)).fault(A, 100, 200, 0.7, "warning").fault(A, 200).state(OFF, 300)
    assert outline(found(script)) == [
        ("warning", 100, 200, False, [A]),
        ("alarm", 200, 500, True, [A]),
        ("off", 300, 500, True, []),
    ]


def test_notices_gaps_and_dead_sensors_have_their_times(core):
    script = Script(core, [*range(300), *range(1300, 2000)]).state(OFF, 250, 320)
    script.notice("frozen", A, 10, 20).notice("frozen", B, 20, 30).notice("feed_differs", None, 900)
    script.dead(A, 50, 52).dead(B, 400, 600).dead(C, 990)
    script.chunk.values[:200, -1] = np.nan  # silent, but its value holds
    assert outline(found(script)) == [
        ("frozen", 10, 20, False, [A]),
        ("frozen", 20, 30, False, [B]),
        ("off", 250, 300, False, []),
        ("gap", 300, 1300, False, []),
        ("off", 1300, 1320, False, []),
        ("dead", 1400, 1600, False, [B]),
        ("feed_differs", 1900, 2000, True, []),
        ("dead", 1990, 2000, True, [C]),
    ]


def test_empty_rows_are_one_gap_and_not_many_dead_sensors(core):
    script = Script(core, range(500)).state(STALE, 100, 300)
    for name in SENSORS:
        script.dead(name, 100, 300)
    assert outline(found(script)) == [("gap", 100, 300, False, [])]


def test_no_episode_goes_on_into_another_run(core):
    runs = Script(core, range(50)).fault(A, 40), Script(core, range(50), run=1).fault(B, 0, 10)
    episodes = find_episodes(core, chain(*(run.stream() for run in runs)))
    assert [each.run for each in episodes] == [0, 1]
    assert outline(episodes) == [("alarm", 40, 50, True, [A]), ("alarm", 0, 10, False, [B])]


@pytest.mark.parametrize("seed", range(5))
def test_episodes_are_those_of_a_plain_walk_however_the_steps_are_cut(core, seed):
    rng, script = np.random.default_rng(seed), Script(core, range(600), seed=seed)

    def anywhere():
        start = rng.integers(600)
        return start, start + rng.integers(1, 70)

    for _ in range(8):
        script.fault(rng.choice(SENSORS), *anywhere(), rng.uniform(1, 5), rng.choice(["alarm", "warning"]))
        script.notice(rng.choice(NOTICES), rng.choice(SENSORS), *anywhere())
        script.dead(rng.choice(SENSORS), *anywhere())
    for state in OFF, STALE, WARMING_UP:
        script.state(state, *anywhere())
    whole, walked = found(script), []
    for alarm, steps in groupby(range(600), script.said.alarm.__getitem__):
        steps = list(steps)
        walked += [(steps[0], steps[-1] + 1)] * int(alarm)
    assert [(each.start, each.end) for each in whole if each.kind == "alarm"] == walked
    assert sum(each.seconds for each in whole if each.kind in UNSCORED) == sum(script.said.state != SCORING)
    for size in 1, 7:
        cut = found(script, size)
        assert outline(cut) == outline(whole)
        turns = [[turn for each in episodes for turn in each.turns] for episodes in (cut, whole)]
        np.testing.assert_allclose(*([turn[1:-1] for turn in some] for some in turns))
        assert [turn.worst for turn in turns[0]] == [turn.worst for turn in turns[1]]


def test_the_alarms_are_those_of_replay(pump, core):
    episodes = find_episodes(core, scored(core, open_for(core, [pump.faulty], Layout())))
    rows, alarms = kpcamon.replay(pump.model, pump.faulty), [e for e in episodes if e.kind == "alarm"]
    assert sum(each.seconds for each in alarms) == rows["alarm"].sum()
    assert alarms[-1].standing and alarms[-1].culprit.sensor == FAULT_SENSOR
