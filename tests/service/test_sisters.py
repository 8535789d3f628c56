"""Assets that traffic names, under one model."""

import polars as pl
import pytest
from msgspec.structs import replace

import kpcamon
from kpcamon.demo.life import OFF_WHEN, simulate_life
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model_writer import serialise
from tests.service import plant
from tests.service.commands import cases, refusal, run
from tests.service.rig import Rig
from tests.support.agent import Agent
from tests.support.broker import wait_for
from tests.support.prometheus import Prometheus


@pytest.fixture(scope="module")
def fans(tmp_path_factory):
    path = tmp_path_factory.mktemp("sisters") / "pump.onnx"
    kpcamon.train(simulate_life(60, seed=1, failing=False).history, off_when=OFF_WHEN).save(path)
    return [{"model": path, "topic": "fans/{asset}"}]


def life(sister, days=6):
    return simulate_life(days, seed=1, sister=sister, failing=False, stopping=False).history


def send(rig, frame, asset="a"):
    rig.send(plant.objects(frame, f"fans/{asset}"))
    return rig.page()


def needing(page):
    return set(page.by("notice", "asset", kind="needs_baseline"))


def another_model(fans, folder):
    model = kpcamon.load(fans[0]["model"]).core
    (folder / "new.onnx").write_bytes(serialise(replace(model, longest_gap=model.longest_gap + 1)))
    return [fans[0] | {"model": "new.onnx"}]


@pytest.mark.parametrize("sister", [1, 3, 6])
def test_a_new_asset_is_scored_from_its_first_step_as_a_named_one_is(tmp_path, fans, sister):
    rig = Rig(tmp_path, fans)
    frame = life(sister, 3)
    assert plant.state(send(rig, frame[:2]), "a") == "scoring"
    page = send(rig, frame[2:])
    plant.assert_equals_replay(page, fans[0]["model"], frame, "a")
    assert (page.value("alarm"), page.value("baseline_moved")) == (1, None)


def test_the_machine_that_was_trained_on_is_scored_as_if_it_were_named(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(0, 1), 50, vibration_mm_s=0.5)
    assert plant.state(send(rig, frame[:2]), "a") == "scoring"
    plant.assert_equals_replay(send(rig, frame[2:]), fans[0]["model"], frame, "a")
    assert (rig.page().value("alarm"), rig.page().value("notice")) == (1, None)


@pytest.mark.parametrize("sister", [0, 1, 3])
@pytest.mark.parametrize(
    ("first", "amount", "by"), [(0, 2.0, 30), (25, 0.5, 60), (120, 0.5, 160)], ids=["gross", "early", "later"]
)
def test_a_fault_is_not_taken_for_a_baseline(tmp_path, fans, sister, first, amount, by):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(sister, 3), first, vibration_mm_s=amount)
    assert send(rig, frame[:by]).value("alarm") == 1
    page = send(rig, frame[by:])
    assert (page.value("alarm"), page.value("baseline_moved")) == (1, None)
    assert needing(page) == set()
    (case,) = cases(rig.config)
    assert (case["status"], "vibration_mm_s" in case["sensors"]) == ("open", True)
    rig.obey("accept", "a", confirmed=True)
    assert (rig.page().value("alarm"), rig.page().value("notice")) == (0, None)


def test_sisters_with_baselines_of_their_own_share_their_arrays(tmp_path, fans):
    rig = Rig(tmp_path, fans)
    for name in "ab":
        send(rig, life(3, 2), name)
        rig.obey("accept", name)
    for assets in rig.fleet.assets, Rig(tmp_path, fans).fleet.assets:
        assert len(assets) == 2
        for asset in assets.values():
            own, shared = asset.entry.model.detector, asset.configured.model.detector
            assert own is not shared
            assert own.behaviour.regression is shared.behaviour.regression
            assert own.kernel is shared.kernel


def test_a_new_model_never_takes_a_standing_alarm_for_a_sisters_offset(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), plant.shifted(life(0, 3), 50, vibration_mm_s=0.5)
    send(rig, frame[:100])
    rig.reload(another_model(fans, tmp_path))
    assert (send(rig, frame[100:]).value("alarm"), needing(rig.page())) == (1, set())


def test_a_fault_that_grows_under_a_new_model_alarms_as_on_a_named_twin(tmp_path, fans):
    twin = {"name": "twin", "topic": "fans/a"}
    rig = Rig(tmp_path, [*fans, fans[0] | twin])
    frame = life(0, 10).with_columns(pl.col("vibration_mm_s") + 0.0003 * pl.int_range(pl.len()))
    sent = 0
    while send(rig, frame[sent : sent + 20]).by("warning", "asset") != {"a": 1, "twin": 1}:
        sent += 20
        assert sent < 1000
    assert rig.page().value("alarm") == 0
    (new,) = another_model(fans, tmp_path)
    rig.reload([new, new | twin])
    page = send(rig, plant.shifted(frame[sent + 20 : sent + 320], 20, vibration_mm_s=0.3))
    assert (page.by("alarm", "asset"), needing(page)) == ({"a": 1, "twin": 1}, set())
    assert page.value("severity", asset="a") == pytest.approx(page.value("severity", asset="twin"))


def test_a_short_gross_fault_in_a_new_asset_leaves_an_alarm_and_a_case(tmp_path, fans, caplog):
    rig = Rig(tmp_path, fans)
    page = send(rig, plant.shifted(life(0, 3), 25, 35, vibration_mm_s=7.0))
    assert (page.value("alarms_total"), page.value("cases_waiting"), needing(page)) == (1, 1, set())
    assert "a: ALARM: vibration_mm_s" in caplog.text


def test_a_burst_of_healthy_new_assets_opens_no_case(tmp_path, fans):
    rig, frame = Rig(tmp_path, fans), life(0, 0.3)
    rig.send([message for name in range(100) for message in plant.objects(frame, f"fans/{name}")])
    assert rig.page().value("windows_total") == 100 * len(frame)
    assert (rig.page().value("alarms_total"), needing(rig.page()), cases(rig.config)) == (0, set(), [])


@pytest.mark.parametrize("sister", [1, 3, 6])
def test_a_sister_asks_for_a_baseline_until_it_has_one_and_again_under_a_new_model(tmp_path, fans, sister):
    frame = plant.shifted(life(sister, 7), 700, 750, vibration_mm_s=0.5)
    for start in range(0, 288, 96):
        rig = Rig(tmp_path, fans)
        assert needing(send(rig, frame[start : start + 96])) == {"a"}
        rig.stop()
    assert "moved" in rig.obey("accept new", "a")
    page = send(rig, frame[288:700])
    assert (page.value("alarm"), page.value("alarms_total"), needing(page)) == (0, 0, set())
    assert send(rig, frame[700:750]).value("alarm") == 1
    assert send(rig, frame[750:900]).value("alarm") == 0
    rig.reload(another_model(fans, tmp_path))
    assert needing(send(rig, frame[900:])) == {"a"}


def test_under_a_pooled_model_every_unit_needs_a_baseline_and_is_then_watched_closely(tmp_path):
    units = pl.concat([life(unit, 20).with_columns(unit=unit) for unit in range(1, 7)])
    kpcamon.train(units, run="unit").save(tmp_path / "pooled.onnx")
    rig = Rig(tmp_path, [{"model": "pooled.onnx", "topic": "fans/{asset}"}])
    frames = {str(sister): life(sister, 4) for sister in (0, 7, 8)}
    for name, frame in frames.items():
        send(rig, frame[:288], name)
    send(rig, plant.shifted(life(9, 2), 200, vibration_mm_s=0.5), "worn")
    assert needing(send(rig, plant.shifted(life(9, 2), vibration_mm_s=3.0), "far")) == {
        *frames,
        "worn",
        "far",
    }
    for name in "worn", "far":
        with pytest.raises(InputError, match="is left as it is"):
            rig.obey("accept new", name)
    for name, frame in frames.items():
        rig.obey("accept new", name)
        assert send(rig, frame[288:500], name).value("alarms_total", asset=name) == 0
        assert send(rig, plant.shifted(frame[500:], vibration_mm_s=0.5), name).value("alarm", asset=name) == 1
    assert needing(rig.page()) == {"worn", "far"}


def test_sisters_and_a_damaged_state_alert_and_accept_new_takes_no_fault(tmp_path, broker, fans):
    frames = {"b": life(3, 1), "c": life(6, 1), "worn (2)": plant.shifted(life(0, 1), 50, vibration_mm_s=0.5)}
    with Agent(tmp_path, broker.url, fans, state_dir="state") as agent:
        for name, frame in frames.items():
            broker.publish(plant.objects(frame[:100], f"fans/{name}"))
        agent.after(300)
        agent.stop()
        (path,) = tmp_path.glob("state/*/worn*.state")
        path.write_bytes(path.read_bytes()[:-1])
        assert agent.start().by("alarm", "asset").keys() == frames.keys()
        for name, frame in frames.items():
            broker.publish(plant.objects(frame[100:], f"fans/{name}"))
        assert needing(agent.after(3 * 44)) == {"b", "c"}

        with Prometheus(tmp_path, agent.port) as prometheus:
            prometheus.wait_until_scraping()

            def alerted(label, value):
                return [each for each in prometheus.firing() if each["labels"].get(label) == value]

            wait_for(lambda: len(alerted("kind", "needs_baseline")) == 2)
            wait_for(lambda: alerted("file", str(path.with_suffix(".unreadable"))))

        printed = run("accept", agent.config, "--new")
        assert (printed.count("as normal: moved"), printed.splitlines()[-1]) == (2, "Accepted 2 of 2")
        page = agent.scrape()
        assert (page.by("alarm", "asset"), needing(page)) == ({"worn (2)": 1}, set())
        assert [case["status"] for case in cases(agent.config, "worn (2)")] == ["open"]


def test_accept_new_says_which_assets_it_leaves_and_why(tmp_path, fans):
    rig = Rig(tmp_path, fans)
    send(rig, life(3, 1), "closed")
    rig.obey("close", "closed", case=1, verdict="fault")
    send(rig, life(6, 1)[:15], "young")
    rig.stop()
    printed = refusal("accept", rig.config, "--new")
    assert "closed is left as it is, since its case was closed as a fault" in printed
    assert "young has 15 scored steps" in printed
    assert "Accepted 0 of 2" in printed
