"""The real agent on a real broker gives what `replay` gives, and never looks healthy while it is blind."""

import json
import random
import re
import time

import polars as pl
import pytest

import kpcamon
from tests.service import plant
from tests.support.agent import Agent


def test_after_each_row_the_page_shows_that_row(broker, agent, pump):
    frame = plant.faulty(70)
    scores = kpcamon.replay(pump.model, frame)
    for count, (message, expected) in enumerate(zip(plant.objects(frame), scores.to_dicts(), strict=True), 1):
        broker.publish([message])
        page = agent.after(count)
        if count > 1:
            assert plant.state(page) == expected["state"]
            assert page.value("alarm") == expected["alarm"]
            for name in ("t2", "spe", "drift"):
                assert page.value(name) == (expected[name] and pytest.approx(expected[name], rel=1e-9))


@pytest.mark.parametrize(("qos", "protocol"), [(None, "3.1.1"), (1, "5")])
def test_a_burst_arrives_whole_through_a_default_broker(tmp_path, broker, entry, pump, qos, protocol):
    frame = plant.faulty(2000)
    with Agent(tmp_path, broker.url, [entry], mqtt={"qos": qos, "protocol": protocol}) as agent:
        broker.publish(plant.objects(frame))
        page = agent.after(2000)
    plant.assert_equals_replay(page, pump.model, frame)
    assert not plant.drops(page)
    over = (kpcamon.replay(pump.model, frame).select(pl.col("spe") > pl.col("spe_limit")).sum()).item()
    assert page.value("windows_over_limit_total", statistic="spe") == over


def test_sensors_at_their_own_times_and_rates_shuffled_and_repeated(tmp_path, broker, entry, pump):
    rng = random.Random(0)
    frame = plant.simulate(1200, seed=4, period=0.25).with_columns(
        pl.col("time") + pl.duration(milliseconds=10)
    )
    every = dict(zip(frame.columns[1:], [1, 1, 2, 2, 4, 4, 8], strict=True))
    frame = frame.with_columns(
        pl.when((pl.int_range(1200) + n) % n == 0).then(name) for name, n in every.items()
    )
    messages = plant.single_values(frame)
    repeated = [
        (at + rng.uniform(0, 30), each) for at, each in enumerate(messages) for _ in range(1 + (at % 50 == 0))
    ]
    with Agent(tmp_path, broker.url, [entry | {"topic": "plant/pump/{sensor}"}]) as agent:
        broker.publish(message for _, message in sorted(repeated))
        page = plant.reach(agent, frame)
    plant.assert_equals_replay(page, pump.model, frame)
    assert plant.drops(page) == {"duplicate": len(repeated) - len(messages)}


def test_many_assets_are_scored_apart_and_their_number_is_capped(tmp_path, broker, pump):
    frames = {f"fan{n}": plant.healthy(60 + n, seed=n) for n in range(4)} | {'f"an\\': plant.faulty(100)}
    streams = [plant.objects(frame, f"fans/{name}") for name, frame in frames.items()]
    messages = [stream[at] for at in range(100) for stream in streams if at < len(stream)]
    messages += plant.objects(plant.healthy(3), "fans/one-too-many")
    assets = [{"model": pump.model, "topic": "fans/{asset}"}]
    with Agent(tmp_path, broker.url, assets, limits={"max_assets": 5}) as agent:
        broker.publish(messages)
        page = agent.after(len(messages))
    for name, frame in frames.items():
        plant.assert_equals_replay(page, pump.model, frame, name)
    assert plant.drops(page) == {"too_many_assets": 3}


def test_an_alarm_names_the_sensor_with_what_it_reads_and_should(broker, agent):
    frame = plant.faulty(120)
    broker.publish(plant.objects(frame))
    page = agent.after(120)
    blame = page.by("contribution_ratio", "sensor")
    assert max(blame, key=blame.get) == "vibration_mm_s"
    assert len(blame) <= 3
    read = frame["vibration_mm_s"][-1]
    assert page.value("sensor_value", sensor="vibration_mm_s") == read
    assert page.value("sensor_expected", sensor="vibration_mm_s") == pytest.approx(read - 2, abs=0.5)
    assert page.value("severity") > 1
    assert page.value("alarms_total") == 1
    assert re.search(r"pump: ALARM: vibration_mm_s reads [\d.]+, expected [\d.]+", agent.logged())


def test_a_dead_sensor_is_estimated_and_too_many_make_the_asset_stale(broker, agent):
    frame = plant.healthy(90)
    messages = plant.objects(frame[:30]) + plant.objects(frame[30:60].drop("power_kw"))
    broker.publish(messages)
    page = plant.reach(agent, frame[:60])
    assert plant.state(page) == "scoring"
    assert page.by("sensor_estimated", "sensor") == {"power_kw": 1}
    assert "estimating power_kw" in agent.logged()
    broker.publish(plant.objects(frame[60:].select("time", "speed_rpm")))
    page = agent.until(lambda page: plant.state(page) == "stale")
    assert page.value("spe") is page.value("sensor_estimated") is None


def test_silence_is_stale_with_no_scores_and_the_alarm_kept(tmp_path, broker, entry):
    assets = [entry | {"stale_after": "2s"}, entry | {"name": "mute", "topic": "mute", "stale_after": "2s"}]
    frame = plant.faulty(110)
    with Agent(tmp_path, broker.url, assets) as agent:
        page = agent.scrape()
        assert plant.state(page, "mute") == "warming_up"
        assert len(page.find("state", asset="mute")) == 4
        broker.publish(plant.objects(frame[:100]))
        assert plant.state(agent.after(100)) == "scoring"

        def only_noise(page):
            broker.publish([("plant/pump", '{"status": "alive"}'), plant.objects(frame[99:100])[0]])
            return plant.state(page) == "stale"

        page = agent.until(only_noise)
        assert plant.state(page, "mute") == "stale"
        assert page.value("alarm", asset="pump") == 1
        assert plant.drops(page).keys() == {"no_value", "duplicate"}
        for name in ("t2", "spe", "drift", "severity", "score", "contribution_ratio"):
            assert page.value(name) is None
        broker.publish(plant.objects(frame[100:]))
        assert plant.state(plant.reach(agent, frame)) == "scoring"


def test_a_stopped_machine_is_off(tmp_path, broker, entry):
    kpcamon.train(plant.healthy(1000), off_when="speed_rpm < 100").save(tmp_path / "off.onnx")
    frame = plant.healthy(40).with_columns(pl.col("speed_rpm") * (pl.int_range(40) < 30))
    with Agent(tmp_path, broker.url, [entry | {"model": "off.onnx"}]) as agent:
        broker.publish(plant.objects(frame))
        page = agent.after(40)
    assert (plant.state(page), page.value("alarm"), page.value("t2")) == ("off", 0, None)


def test_prediction_and_mode_equal_replay(tmp_path, broker, entry):
    label = pl.when(pl.int_range(2000) >= 1500).then(pl.lit("bearing")).otherwise(pl.lit("normal"))
    history = plant.simulate(2000, seed=5, fault_from=1450).with_columns(
        label=label, head=pl.col("discharge_bar") * 10
    )
    kpcamon.train(history, target="head", label="label").save(tmp_path / "heads.onnx")
    frame = plant.simulate(400, seed=6, fault_from=50)
    with Agent(tmp_path, broker.url, [entry | {"model": "heads.onnx"}]) as agent:
        broker.publish(plant.objects(frame))
        page = agent.after(400)
    last = kpcamon.replay(tmp_path / "heads.onnx", frame).row(-1, named=True)
    assert page.value("prediction") == pytest.approx(last["prediction"], rel=1e-9)
    assert page.value("prediction_low") < page.value("prediction") < page.value("prediction_high")
    assert page.by("mode", "mode") == {last["mode"]: 1}


def test_bare_values_are_scored_by_arrival_and_retained_ones_are_not(tmp_path, broker, entry):
    row = plant.rows(plant.healthy(1))[0]
    messages = [(f"plant/pump/{name}", str(value)) for name, value in row.items() if name != "time"]
    broker.publish(messages, retain=True)
    with Agent(tmp_path, broker.url, [entry | {"topic": "plant/pump/{sensor}"}]) as agent:
        assert plant.drops(agent.after(7)) == {"retained": 7}

        def scoring(page):
            broker.publish(messages)
            return plant.state(page) == "scoring"

        page = agent.until(scoring)
    assert page.value("last_window_timestamp_seconds") == pytest.approx(time.time(), abs=10)


def test_a_changes_only_sensor_holds_until_it_turns_bad(tmp_path, broker, entry):
    frame = plant.healthy(60)
    first, *rest = plant.rows(frame)
    rest = [{name: value for name, value in row.items() if name != "suction_bar"} for row in rest]
    rest[49]["suction_bar"] = "I/O Timeout"
    messages = [("plant/pump", json.dumps(row)) for row in (first, *rest)]
    with Agent(tmp_path, broker.url, [entry | {"sensors": {"suction_bar": {"hold": "forever"}}}]) as agent:
        broker.publish(messages[:50])
        assert plant.reach(agent, frame[:50]).value("sensor_estimated") is None
        broker.publish(messages[50:])
        assert plant.reach(agent, frame).by("sensor_estimated", "sensor") == {"suction_bar": 1}


def test_bad_times_are_counted_and_the_stream_goes_on(broker, agent, pump):
    frame = plant.healthy(120)
    messages, row = plant.objects(frame), plant.rows(frame)[0]
    broker.publish(messages[:100])
    broker.publish([("plant/pump", json.dumps(row | {"time": time.time() + 86_400}))])
    broker.publish([("plant/pump", json.dumps(row | {"time": plant.START - 3600})), *messages[:100]])
    assert plant.drops(agent.until(lambda page: page.value("messages_dropped_total") == 102)) == {
        "future": 1,
        "late": 1,
        "duplicate": 100,
    }
    # Milliseconds and seconds are told apart by size.
    broker.publish(
        ("plant/pump", json.dumps(row | {"time": row["time"] * 1000})) for row in plant.rows(frame[100:])
    )
    plant.assert_equals_replay(plant.reach(agent, frame), pump.model, frame)
    assert agent.logged().count("dropped (") == 3


def test_another_history_over_the_same_times_is_scored_whole(broker, agent, pump):
    broker.publish(plant.objects(plant.healthy(300, seed=7)))
    earlier = agent.after(300).value("windows_total")
    frame = plant.healthy(299)
    broker.publish(plant.objects(frame))
    page, last = plant.reach(agent, frame), kpcamon.replay(pump.model, frame)[-1]
    assert page.value("windows_total") - earlier == len(frame)
    assert [page.value("t2"), page.value("spe")] == pytest.approx(last.select("t2", "spe").row(0), rel=1e-9)


def test_rubbish_beside_a_healthy_asset_adds_no_series_and_no_nan(tmp_path, broker, entry, pump):
    rng, frame = random.Random(1), plant.healthy(100)
    odd = ["NaN", "1e999", "-1e308", "1e29", "null", "true", '"x"', "[]", "{}", "0"]
    messages = []
    for good, row in zip(plant.objects(frame), plant.rows(frame), strict=True):
        fields = [f'"{name}": {rng.choice([*odd, *[value] * 200])}' for name, value in row.items()]
        fields[0] = f'"time": {row["time"]}'
        messages += [
            good,
            ("bad", "{" + ", ".join(fields) + f', "k{rng.random()}": 1}}'),
            ("bad", rng.randbytes(40)),
        ]
    messages.append(("bad", b"[" * 2_000_000))
    with Agent(tmp_path, broker.url, [entry, entry | {"name": "bad", "topic": "bad"}]) as agent:
        broker.publish(messages)
        page = agent.after(len(messages))
    plant.assert_equals_replay(page, pump.model, frame)
    assert not re.search(r"(?i) [+-]?(nan|inf)$|k0\.", page.text, re.MULTILINE)
    assert page.value("windows_total", asset="bad") > 0  # one bad field does not cost the good ones
    assert plant.drops(page)["too_large"] == 1
    assert "internal_error" not in plant.drops(page)
