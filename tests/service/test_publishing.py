import json

import pytest
from paho.mqtt import subscribe

from kpcamon_agent.config.schema import load_config
from kpcamon_agent.errors import InputError
from tests.service import plant
from tests.support.agent import Agent
from tests.support.broker import wait_for

OUT = {"publish_to": "scada/kpcamon/"}


def retained(broker):
    """What a new subscriber gets. The filters are served in order, so the mark comes last."""
    broker.publish([("mark", "1")], retain=True)
    found = {}

    def note(client, _data, message):
        if message.topic == "mark":
            client.disconnect()
        elif message.payload:
            text = message.payload.decode()
            found[message.topic.removeprefix("scada/kpcamon/")] = json.loads(text) if "{" in text else text

    subscribe.callback(note, ["scada/#", "mark"], hostname="127.0.0.1", port=broker.port)
    return found


def test_verdicts_are_retained_and_the_will_says_when_they_are_void(tmp_path, broker, entry):
    def shown(name="pump", **wanted):
        def look():
            said = retained(broker).get(f"assets/{name}", {})
            return wanted.items() <= said.items() and said

        return wait_for(look, explain=lambda: retained(broker))

    def status(text):
        wait_for(lambda: retained(broker).get("status") == text)

    frame, odd = plant.faulty(100), entry | {"name": "a/b #1", "topic": "odd"}
    with Agent(tmp_path, broker.url, [entry, odd], mqtt=OUT) as agent:
        status("online")
        shown("a%2Fb %231", asset="a/b #1", state="warming_up", level="unknown")
        broker.publish(plant.objects(frame[:40]))
        shown(state="scoring", level="ok", blame=[], sensor=None)
        broker.publish(plant.objects(frame[40:]))
        blamed = shown(level="alarm", sensor="vibration_mm_s", case=1)["blame"][0]
        assert blamed["value"] - blamed["expected"] == pytest.approx(2, abs=0.3)
        agent.configure([entry], mqtt=OUT)
        agent.reload()
        wait_for(lambda: retained(broker).keys() == {"status", "assets/pump"})
        broker.restart()
        status("online")
        shown(level="alarm")
        agent.kill()
        status("offline")
        agent.start()
        status("online")
        assert agent.stop() == 0
        status("offline")
        shown(state="stale", level="alarm", sensor="vibration_mm_s")


def test_nothing_is_published_unless_asked(agent, broker):
    broker.publish(plant.objects(plant.faulty(100)))
    agent.until(lambda page: page.value("alarm"))
    agent.stop()
    broker.publish([("mark", "1")], retain=True)
    first = subscribe.simple(["+/#"], hostname="127.0.0.1", port=broker.port)
    assert (first.topic, retained(broker)) == ("mark", {})


@pytest.mark.parametrize(
    ("to", "words"), [("a/#", "plain topic"), ("a/{asset}", "plain topic"), ("plant", "would read what")]
)
def test_a_topic_that_cannot_work_is_refused(tmp_path, to, words):
    (tmp_path / "a.yaml").write_text(f"mqtt: {{publish_to: '{to}'}}\nassets: [{{topic: 'plant/{{asset}}'}}]")
    with pytest.raises(InputError, match=words):
        load_config(tmp_path / "a.yaml")
