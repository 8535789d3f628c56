"""Sensors that are empty in most rows, and readings that the log says to ignore."""

import numpy as np
import polars as pl
import pytest

from kpcamon.history.events import IGNORE, Event
from kpcamon.history.reader import open_history
from kpcamon.training.dataset.gather import gather
from kpcamon.training.dataset.survey import survey
from kpcamon.training.settings import Settings

STEP, START = np.arange(960), 1.8e9
DAY = (STEP % 96 >= 30) & (STEP % 96 < 66)


def surveyed(settings=None, **present):
    rng, settings = np.random.default_rng(0), settings or Settings()
    columns = {name: np.where(rows, rng.normal(size=960), np.nan) for name, rows in present.items()}
    always = {"sun": DAY * 500 + rng.random(960), "air": rng.random(960)}
    history = open_history([pl.DataFrame({"time": START + 900 * STEP, **always, **columns})], settings)
    return history, survey(history, settings)


def holds(found):
    return {sensor.name: sensor.hold for sensor in found.sensors[2:]}


def test_sensors_that_report_together_by_day_are_kept_and_not_held_through_the_night():
    _, found = surveyed(volts=DAY, amps=DAY)
    assert (holds(found), found.part_time) == ({"volts": 0, "amps": 0}, ["volts", "amps"])


def test_one_sensor_is_enough_where_the_off_condition_explains_its_silence():
    assert holds(surveyed(volts=DAY)[1]) == {}
    _, found = surveyed(Settings(off_when="sun < 20"), volts=DAY)
    assert (holds(found), found.part_time) == ({"volts": 0}, [])


@pytest.mark.parametrize(("burst", "cycle"), [(2, 7), (3, 10), (4, 24), (10, 48)])
def test_a_sensor_that_reports_in_bursts_is_held_between_them(burst, cycle):
    assert cycle * 900 <= holds(surveyed(oil=STEP % cycle < burst)[1])["oil"] <= 3 * cycle * 900


@pytest.mark.parametrize("rows", [STEP < 300, STEP > 700, DAY & (STEP < 400)], ids=["gone", "new", "by day"])
def test_sensors_of_only_one_part_of_the_history_are_dropped(rows):
    assert holds(surveyed(a=rows, b=rows)[1]) == {}


def test_sensors_that_never_report_at_one_time_are_not_all_kept():
    assert [*holds(surveyed(a1=~DAY, a2=~DAY, b1=DAY, b2=DAY)[1])] == ["a1", "a2"]


def test_an_ignored_sensor_leaves_the_others_to_be_learned():
    history, found = surveyed(volts=STEP >= 0)
    for sensor, steps, lost in ("Volts", 960, 100), ("", 860, 0), ("unheard of", 860, 0):
        log = [Event(START + 900 * 100, IGNORE, START + 900 * 200, (0,), sensor=sensor)]
        usable, *_ = gather(history, found, None, log, None, Settings())
        assert (len(usable), usable.lost.sum(axis=0).tolist()) == (steps, [0, 0, lost])
