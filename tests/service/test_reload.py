import shutil
import socket

import pytest

import kpcamon
from tests.service import plant
from tests.support.agent import Agent, fetch
from tests.support.broker import free_port


def test_unchanged_assets_keep_their_state_and_the_connection(tmp_path, broker, entry, pump):
    frame = plant.faulty(200)
    shutil.copy(pump.model, tmp_path / "second.onnx")
    second = {"name": "second", "model": "second.onnx", "topic": "plant/pump"}
    fans = {"model": pump.model, "topic": "fans/{asset}"}
    with Agent(
        tmp_path, broker.url, [entry, second, fans, entry | {"name": "gone", "topic": "gone"}]
    ) as agent:
        broker.publish(plant.objects(frame[:100]) + plant.objects(frame[:100], "fans/f1"))
        assert agent.after(200).by("alarm", "asset").keys() == {"pump", "second", "f1"}

        other = kpcamon.train(plant.healthy(500))
        other.save(tmp_path / "second.onnx")
        agent.configure([fans, entry | {"name": "new", "topic": "new"}, second, entry | {"topic": "moved"}])
        agent.reload()
        page = agent.until(lambda page: page.value("mqtt_connected"))
        assert page.by("model_info", "asset").keys() == {"pump", "second", "f1", "new"}
        assert page.by("alarm", "asset").keys() == {"pump", "second", "f1"}
        assert page.by("model_info", "id", asset="second") == {other.id: 1}

        topics = "gone", "moved", "fans/f1", "new"
        broker.publish(message for topic in topics for message in plant.objects(frame[100:], topic))
        page = agent.after(500)
    plant.assert_equals_replay(page, pump.model, frame)
    plant.assert_equals_replay(page, pump.model, frame, "f1")
    plant.assert_equals_replay(page, pump.model, frame[100:], "new")
    assert page.value("mqtt_connects_total") == 1
    assert not plant.drops(page)


def test_a_bad_reload_keeps_the_old_config_running(tmp_path, broker, agent, entry, pump):
    frame = plant.healthy(40)
    (tmp_path / "cut.onnx").write_bytes(pump.model.read_bytes()[:1000])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "cut.onnx": lambda: agent.configure([entry | {"model": "cut.onnx"}]),
            "topik": lambda: agent.configure([entry | {"topik": "a"}]),
            "already in use": lambda: agent.configure([entry], metrics={"listen": taken.getsockname()[1]}),
            "No such file": agent.config.unlink,
        }
        for count, (words, make) in enumerate(mistakes.items(), 1):
            make()
            agent.reload()
            assert words in [line for line in agent.logged().splitlines() if "reload failed" in line][-1]
            broker.publish(plant.objects(frame.slice(10 * count - 10, 10)))
            page = agent.after(10 * count)
            assert page.value("config_last_reload_successful") == 0
    plant.assert_equals_replay(page, pump.model, frame)

    old_port, agent.port = agent.port, free_port()
    agent.configure([entry])
    agent.reload()
    assert agent.scrape().value("config_last_reload_successful") == 1
    with pytest.raises(ConnectionRefusedError):
        fetch(old_port)
