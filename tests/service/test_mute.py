import time

import polars as pl
import pytest

from kpcamon_agent.errors import InputError
from tests.service import plant
from tests.service.commands import refusal, run
from tests.service.rig import Rig

DAY = 86_400


def bad_transmitter(count, seed=2):
    return plant.shifted(plant.healthy(count, seed), 50, suction_bar=1.0)


def test_a_muted_sensor_is_estimated_through_a_restart_and_a_new_fault_alarms(broker, agent):
    frame = plant.shifted(bad_transmitter(500), 400, vibration_mm_s=2.0)
    broker.publish(plant.objects(frame[:100]))
    assert plant.reach(agent, frame[:100]).value("alarm") == 1
    assert "suction_bar is muted until" in run("mute", agent.config, "pump", "Suction_bar", "--for", "7d")
    agent.kill()
    ends = agent.start().by("mute_end_timestamp_seconds", "sensor")
    assert ends == {"suction_bar": pytest.approx(time.time() + 7 * DAY, abs=600)}

    broker.publish(plant.objects(frame[100:400]))
    page = plant.reach(agent, frame[:400])
    assert (page.value("alarm"), page.by("sensor_estimated", "sensor")) == (0, {"suction_bar": 1})
    broker.publish(plant.objects(frame[400:]))
    page = plant.reach(agent, frame)
    blame = page.by("contribution_ratio", "sensor")
    assert (page.value("alarm"), max(blame, key=blame.get)) == (1, "vibration_mm_s")
    run("mute", agent.config, "pump", "suction_bar", "--undo")
    assert agent.scrape().value("mute_end_timestamp_seconds") is None


@pytest.mark.parametrize("while_stopped", [False, True])
def test_a_mute_is_recorded_and_ends_by_itself(tmp_path, entry, while_stopped):
    rig, frame = Rig(tmp_path, [entry]), bad_transmitter(300)
    rig.send(plant.objects(frame[:40]))
    rig.obey("mute", "pump", ["suction_bar"], seconds=DAY, user="operator", note="blocked line")
    rig.send(plant.objects(frame[40:200]))
    rig.wait(DAY - 5)
    assert (rig.page().value("alarms_total"), len(rig.page().find("mute_end_timestamp_seconds"))) == (0, 1)
    if while_stopped:
        rig.stop()
        rig = Rig(tmp_path, [entry], wall=rig.wall + 10)
    else:
        rig.wait(10)
    assert rig.page().value("mute_end_timestamp_seconds") is None
    (mute,) = rig.logbook().mutes
    assert (mute.start, mute.end, mute.said.note) == (plant.START + 39, plant.START + 199, "blocked line")
    rig.send(plant.objects(frame[200:]))
    assert rig.page().value("alarm") == 1


def test_a_mute_holds_through_a_reload_a_new_model_and_an_accept_for_its_asset_alone(
    tmp_path, entry, stoppable
):
    twin = entry | {"name": "twin"}
    rig, frame = Rig(tmp_path, [entry, twin]), plant.shifted(bad_transmitter(700), 300, power_kw=2.0)
    rig.obey("mute", "pump", ["suction_bar"], seconds=DAY)
    rig.send(plant.objects(frame[:100]))
    rig.reload([entry | {"hold": 5}, twin])
    rig.send(plant.objects(frame[100:200]))
    rig.reload([entry | {"model": stoppable}, twin])
    rig.send(plant.objects(frame[200:300]))
    assert rig.page().by("alarms_total", "asset") == {"twin": 1}
    rig.send(plant.objects(frame[300:500]))
    rig.obey("accept", "pump")
    rig.send(plant.objects(frame[500:]))
    assert rig.page().by("alarm", "asset") == {"twin": 1}
    assert rig.page().by("baseline_moved", "sensor") == {"power_kw": pytest.approx(2.0, abs=0.2)}


def test_what_a_sensor_read_while_muted_is_never_accepted(tmp_path, entry):
    frame = plant.shifted(plant.healthy(300), 20, power_kw=2.0)
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(frame[:10]))
    rig.obey("mute", "pump", ["suction_bar"], seconds=DAY)
    rig.send(plant.objects(frame[10:195].with_columns(suction_bar=pl.lit(9.0))))
    rig.obey("unmute", "pump", ["suction_bar"])
    rig.send(plant.objects(frame[195:200]))
    with pytest.raises(InputError, match="has 5 scored steps"):
        rig.obey("accept", "pump")
    rig.send(plant.objects(frame[200:]))
    rig.obey("accept", "pump")
    assert rig.page().by("baseline_moved", "sensor").keys() == {"power_kw"}


def test_a_mute_that_would_blind_the_asset_or_makes_no_sense_is_refused(tmp_path, entry, stoppable):
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    for words, arguments in {
        "did you mean suction_bar": ["suction", "--for", "1h"],
        "not a duration": ["suction_bar", "--for", "a week"],
        "up to 366 days": ["suction_bar", "--for", "400d"],
        "is not muted": ["suction_bar", "--undo"],
        "tells when pump is off": ["speed_rpm", "--for", "1h"],
    }.items():
        assert words in refusal("mute", rig.config, "pump", *arguments)
    for seconds in DAY, 60:
        rig.obey("mute", "pump", ["suction_bar"], seconds=seconds)
    with pytest.raises(InputError, match="only 1 of the 7 sensors"):
        rig.obey("mute", "pump", ["flow_m3h"], seconds=DAY)
    assert [mute.until for mute in rig.logbook().standing_mutes()] == [rig.wall + 60]
