"""The alarm of a fixed limit says that it is one."""

import pytest

import kpcamon
from kpcamon_agent.core.charts.fixed import FixedLimit
from kpcamon_agent.fitting.tuning import tuned
from kpcamon_agent.formats.model_writer import serialise
from tests.service import plant
from tests.service.commands import cases, refusal, run
from tests.service.rig import Rig
from tests.support.agent import Agent

LIMIT = "vibration_mm_s < 4.5"


@pytest.fixture
def limited(tmp_path, entry):
    model = kpcamon.load(entry["model"]).core
    limit = FixedLimit(model.column_names.index("vibration_mm_s"), 4.5, below=True)
    (tmp_path / "limited.onnx").write_bytes(serialise(tuned(model, {}, [limit])))
    return entry | {"model": tmp_path / "limited.onnx"}


def test_the_log_the_case_and_the_page_name_the_limit_and_no_accept_moves_it(tmp_path, broker, limited):
    frame = plant.shifted(plant.healthy(600), 50, 150, vibration_mm_s=4.0)
    with Agent(tmp_path, broker.url, [limited], state_dir="state") as agent:
        broker.publish(plant.objects(frame[:150]))
        plant.reach(agent, frame[:150])
        assert f"ALARM: the fixed limit {LIMIT} is broken: vibration_mm_s reads" in agent.logged()
        assert f"past its fixed limit {LIMIT}" in refusal("accept", agent.config, "pump", "--yes")
        agent.stop()
        assert agent.start().by("fixed_limit_broken", "limit", sensor="vibration_mm_s") == {LIMIT: 1}
        broker.publish(plant.objects(frame[150:]))
        page = plant.reach(agent, frame)
        assert (page.value("alarm"), page.value("fixed_limit_broken")) == (0, None)
        assert f"broke the fixed limit {LIMIT}" in run("cases", agent.config)


def test_a_limit_that_is_broken_under_a_standing_alarm_is_news(tmp_path, limited):
    frame = plant.shifted(plant.shifted(plant.healthy(200), 50, power_kw=2.0), 190, vibration_mm_s=4.0)
    rig = Rig(tmp_path, [limited])
    rig.send(plant.objects(frame[:190]))
    assert (rig.page().value("alarm"), rig.page().value("fixed_limit_broken")) == (1, None)
    rig.send(plant.objects(frame[190:]))
    assert rig.page().by("alarm_news", "sensor", reason="fixed_limit") == {"vibration_mm_s": 1}
    assert [case["fixed_limits"] for case in cases(rig.config)] == [[LIMIT]]


def test_each_case_in_a_backlog_has_its_own_causes(tmp_path, limited):
    frame = plant.shifted(plant.shifted(plant.healthy(250), 10, 16, vibration_mm_s=4.0), 220, power_kw=3.0)
    rig = Rig(tmp_path, [limited])
    rig.send(plant.objects(frame))
    found = [(case["sensors"][0], case["fixed_limits"]) for case in cases(rig.config)]
    assert found == [("vibration_mm_s", [LIMIT]), ("power_kw", [])]
