"""`kpcamon-agent close`, and the logbook in which verdicts outlive all else."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.logbook import Mute, Signature, decode_logbook
from kpcamon_agent.service.store import logbook_path
from tests.service import plant
from tests.service.commands import cases, refusal, run
from tests.service.rig import Rig

ROW = pl.int_range(pl.len())


def flapping(alarms):
    frame = plant.healthy(200 * alarms)
    return frame.with_columns(pl.col("power_kw") + 2.0 * (ROW % 200).is_between(50, 70))


def test_cases_wait_until_a_person_closes_them(tmp_path, broker, agent, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "night-shift")
    frame = plant.shifted(flapping(2), 250, vibration_mm_s=2.0)
    broker.publish(plant.objects(frame))
    assert plant.reach(agent, frame).value("cases_waiting") == 2
    assert "retrained" in run("close", agent.config, "pump", 1, "--normal", "--note", "a test\nrun")
    assert agent.scrape().value("cases_waiting") == 1
    run("close", agent.config, "pump", 2, "--fault", "bearing")
    agent.kill()
    page = agent.start()
    assert (page.value("cases_waiting"), page.value("alarm")) == (0, 1)

    cleared, standing = cases(agent.config, "-o", tmp_path / "out")
    (verdict,) = cleared["verdicts"]
    assert (verdict["verdict"], verdict["user"], verdict["note"]) == ("normal", "night-shift", "a test run")
    assert (verdict["start"], verdict["end"]) == (cleared["start"], cleared["end"])
    assert (standing["status"], standing["verdicts"][0]["name"]) == ("open", "bearing")
    labels = [set(pl.read_csv(case["file"])["label"].drop_nulls()) for case in (cleared, standing)]
    assert labels == [set(), {"bearing"}]
    assert "fault (bearing), said night-shift at 20" in run("cases", agent.config)


def test_a_fault_lasts_as_long_as_its_alarm_and_normal_only_as_far_as_was_seen(tmp_path, entry):
    rig = Rig(tmp_path, [entry, entry | {"name": "twin"}])
    frame = plant.shifted(plant.healthy(500), 50, 200, power_kw=2.0)
    rig.send(plant.objects(frame[:100]))
    numbers = {case["asset"]: case["case"] for case in cases(rig.config)}
    rig.obey("close", "pump", case=numbers["pump"], verdict="fault")
    assert "Its alarm stands" in rig.obey("close", "twin", case=numbers["twin"], verdict="normal")
    rig.send(plant.objects(frame[100:]))
    assert rig.page().value("alarm") == 0
    assert rig.logbook().verdicts[0].end >= plant.START + 200
    assert rig.logbook("twin").verdicts[0].end == plant.START + 99


def test_verdicts_outlive_their_cases_the_state_and_the_model(tmp_path, entry, stoppable):
    rig, frame = Rig(tmp_path, [entry], limits={"max_cases": 2}), flapping(5)
    rig.send(plant.objects(frame[:200]))
    rig.obey("close", "pump", case=1, verdict="fault", name="seal")
    rig.send(plant.objects(frame[200:800]))
    assert [case["case"] for case in cases(rig.config)] == [3, 4]
    assert rig.page().value("cases_waiting") == 2
    assert "replaces the verdict a fault (seal)" in rig.obey("close", "pump", case=1, verdict="normal")
    rig.obey("close", "pump", case=4, verdict="normal")

    shutil.rmtree(rig.fleet.store.folder / "cases")
    next(rig.fleet.store.folder.glob("*.state")).unlink()
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame[800:]))
    assert [(case["case"], case["verdicts"]) for case in cases(rig.config)] == [(5, [])]
    rig.reload([entry], state_dir="moved")
    assert [(each.case, each.kind) for each in rig.logbook().standing_verdicts()] == [
        (1, "normal"),
        (4, "normal"),
    ]
    assert rig.logbook().verdicts[0].name == "seal"


@pytest.mark.parametrize("closed_first", [True, False])
def test_one_case_may_hold_a_fault_and_then_what_the_repair_left(tmp_path, entry, stoppable, closed_first):
    frame = plant.shifted(plant.healthy(300), 50, 150, vibration_mm_s=2.0)
    frame = plant.stopped(plant.shifted(frame, 200, power_kw=2.0), ROW.is_between(150, 199))
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame))
    for action in ("close", "accept") if closed_first else ("accept", "close"):
        rig.obey(action, "pump", case=1, verdict="fault")
    fault, normal = sorted(rig.logbook().standing_verdicts(), key=lambda verdict: verdict.start)
    assert (fault.kind, normal.kind) == ("fault", "normal")
    assert fault.start < plant.START + 60 < plant.START + 149 < fault.end < normal.start
    assert normal.start >= plant.START + 200
    assert normal.accepted.moved == {"power_kw": pytest.approx(2.0, abs=0.2)}


def test_a_verdict_that_cannot_be_given_or_kept_is_refused(tmp_path, entry):
    rig = Rig(tmp_path, [entry, entry | {"name": "twin", "topic": "other"}])
    rig.send(plant.objects(flapping(1)))
    rig.stop()
    assert "has no case 7" in refusal("close", rig.config, "pump", 7, "--normal")
    assert "twin has no case 1" in refusal("close", rig.config, "twin", 1, "--normal")
    assert "did you mean pump" in refusal("close", rig.config, "pumpe", 1, "--normal")
    (rig.fleet.store.folder / "logbooks").touch()
    with pytest.raises(InputError, match="nothing has changed"):
        rig.obey("close", "pump", case=1)
    assert rig.page().value("cases_waiting", asset="pump") == 1


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "asset": "pump", "verdicts": [{', b'{"format": 9}'])
def test_a_logbook_that_cannot_be_read_is_reported_and_never_overwritten(tmp_path, entry, content):
    path = logbook_path(Rig(tmp_path, [entry]).fleet.store.folder, "pump")
    path.parent.mkdir()
    path.write_bytes(content)
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(flapping(1)))
    rig.stop()
    assert rig.fleet.store.unreadable_files() == [str(path)]
    assert str(path) in refusal("close", rig.config, "pump", 1, "--normal")
    assert (path.read_bytes(), len(cases(rig.config))) == (content, 1)


def test_a_logbook_of_format_1_still_opens():
    logbook = decode_logbook(Path(__file__).with_name("logbook-format-1.json").read_bytes())
    assert [each.kind for each in logbook.verdicts] == ["normal", "fault", "normal"]
    fault, normal = logbook.standing_verdicts()
    assert (fault.name, fault.case, fault.said.user, fault.said.note) == ("seal", 1, "operator", "it leaked")
    assert normal.accepted.moved == {"power_kw": pytest.approx(2.0, abs=0.2)}
    assert logbook.acceptances(normal.accepted.configured_id) == [normal.accepted]
    said = Signature(2e9, "operator", "loose cable")
    assert logbook.mutes == [Mute(sensor="flow_m3h", start=plant.START + 399, until=2e9 + 60, said=said)]
