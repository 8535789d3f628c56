import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import pytest
from paho.mqtt import subscribe

from kpcamon_agent.config.schema import Mqtt, load_config
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.link import Link
from kpcamon_agent.service.publisher import Publisher
from tests.service import plant
from tests.support.agent import Agent
from tests.support.broker import Broker, free_port, wait_for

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


@contextmanager
def listening(broker):
    """A function that gives every (topic, payload) that has been published under scada/ so far."""
    heard = []
    with Link(Mqtt(broker.url), ["scada/#"]) as link:
        link.wait_until_connected(10)

        def so_far():
            while messages := link.poll(0.01):
                heard.extend(
                    (topic.removeprefix("scada/kpcamon/"), payload) for topic, payload, _ in messages
                )
            return heard

        yield so_far


def wait_until_online(broker):
    wait_for(lambda: retained(broker).get("status") == "online", explain=lambda: retained(broker))


def test_a_name_that_mqtt_forbids_is_dropped_and_the_rest_are_watched(tmp_path, broker, pump):
    entry = {"model": pump.model, "topic": "plant", "asset_from": "id"}
    rows = plant.rows(plant.healthy(30))
    forbidden = ["a\ufffe", "a\uffff", "a\ufdd0", "a\U0001fffe", "a\U0010ffff", "a\x85"]
    with Agent(tmp_path, broker.url, [entry], mqtt=OUT) as agent:
        broker.publish([("plant", json.dumps(rows[0] | {"id": name})) for name in forbidden])
        broker.publish([("plant", json.dumps(row | {"id": "pump"})) for row in rows])
        wait_for(lambda: retained(broker).get("assets/pump", {}).get("level") == "ok")
        page = agent.after(len(forbidden) + len(rows))
    assert plant.drops(page) == {"bad_name": len(forbidden)}
    assert page.value("mqtt_connects_total") == 1


@pytest.mark.parametrize(
    ("setting", "reason", "publishes"),
    [
        ("retain_available false", "retain not supported", True),
        ("max_qos 0", "(publishing)", True),
        ("acl_file {acl}", "not authorized", False),
        ("max_packet_size 150", "packet too large", False),
    ],
)
def test_trouble_in_publishing_never_stops_monitoring(tmp_path, entry, setting, reason, publishes):
    (tmp_path / "acl").write_text("topic readwrite plant/#\ntopic read scada/#\n")
    frame = plant.faulty(100)
    assets = [entry | {"topic": "plant/pump/{sensor}"}]  # small messages, which any of these brokers takes
    with (
        Broker(tmp_path, setting.format(acl=tmp_path / "acl")) as broker,
        listening(broker) as heard,
        Agent(tmp_path, broker.url, assets, mqtt=OUT) as agent,
    ):
        wait_for(lambda: reason in agent.logged(), explain=agent.logged)
        broker.publish(plant.single_values(frame), qos=0)
        agent.until(lambda page: page.value("alarm") and page.value("mqtt_publishing") == publishes)
        if publishes:
            wait_for(lambda: any(b'"level":"alarm"' in payload for _, payload in heard()))
            wait_for(lambda: ("status", b"online") in heard())
        assert agent.scrape().value("mqtt_connects_total") == 1
    assert "needs TLS" not in agent.logged()


def test_a_broker_that_allows_one_connection_for_a_login_gets_one(tmp_path, entry):
    port = free_port()
    with Broker(tmp_path, f"listener {port} 127.0.0.1\nuse_username_as_clientid true") as broker:
        with Agent(tmp_path, f"mqtt://gateway@127.0.0.1:{port}", [entry], mqtt=OUT) as agent:
            wait_for(lambda: "verdicts share it" in agent.logged(), explain=agent.logged)
            agent.until(lambda page: page.value("mqtt_connected"))
            wait_until_online(broker)
            broker.publish(plant.objects(plant.faulty(100)))
            wait_for(lambda: retained(broker)["assets/pump"]["level"] == "alarm")
        wait_for(lambda: retained(broker)["status"] == "offline")


class Relay:
    """Passes connections on to a broker. `cut` leaves those so far half open, and `release` ends them."""

    def __init__(self, broker):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        self._to_broker = []
        self._cut = []
        threading.Thread(target=self._accept, args=[broker.port], daemon=True).start()

    def _accept(self, port):
        while True:
            near = self._server.accept()[0]
            far = socket.create_connection(("127.0.0.1", port))
            self._to_broker.append(far)
            for source, sink in ((near, far), (far, near)):
                threading.Thread(target=self._copy, args=[source, sink, far], daemon=True).start()

    def _copy(self, source, sink, far):
        with suppress(OSError):
            while (data := source.recv(65_536)) and far not in self._cut:
                sink.sendall(data)
            source.shutdown(socket.SHUT_RD)

    def cut(self):
        self._cut = list(self._to_broker)

    def release(self):
        for far in self._cut:
            with suppress(OSError):
                far.shutdown(socket.SHUT_RDWR)


def test_the_late_will_of_a_half_open_link_is_corrected(tmp_path, broker, entry):
    relay = Relay(broker)
    with listening(broker) as heard, Agent(tmp_path, relay.url, [entry], mqtt=OUT) as agent:

        def statuses():
            return [payload.decode() for topic, payload in heard() if topic == "status"]

        wait_for(lambda: statuses() == ["online"])
        relay.cut()
        agent.configure([entry], mqtt=OUT | {"keepalive": 20})
        agent.reload()
        wait_for(lambda: statuses() == ["online", "online"], explain=statuses)
        relay.release()
        wait_for(lambda: statuses() == ["online", "online", "offline", "online"], explain=statuses)


def test_the_verdicts_of_assets_that_are_gone_are_cleared_before_it_says_online(tmp_path, broker, entry):
    fleet = {"model": entry["model"], "topic": "fleet/{asset}"}
    with Agent(tmp_path, broker.url, [entry, fleet], mqtt=OUT) as agent:
        broker.publish(plant.objects(plant.faulty(100)) + plant.objects(plant.healthy(30), "fleet/fan"))
        wait_for(lambda: retained(broker).get("assets/pump", {}).get("level") == "alarm")
        wait_for(lambda: retained(broker).get("assets/fan", {}).get("level") == "ok")
        agent.kill()
        wait_for(lambda: retained(broker).get("status") == "offline")
        agent.configure([entry | {"name": "renamed"}, fleet], mqtt=OUT)
        agent.start()
        wait_until_online(broker)
        levels = {topic: said["level"] for topic, said in retained(broker).items() if topic != "status"}
    assert levels.pop("assets/fan", "unknown") == "unknown"
    assert levels == {"assets/renamed": "unknown"}


def sound_report(name):
    levels = {"state": SCORING, "alarm": False, "warning": False, "alarms": 0, "scores": None, "case": None}
    return SimpleNamespace(name=name, news=[], notices={}, raised={}, broken_limits={}, **levels)


def test_a_large_fleet_is_paced_and_an_alarm_goes_first(broker):
    """The publisher's clock is given, so a slow machine changes nothing."""
    reports = [sound_report(f"a{number}") for number in range(250)]
    reports[-1].alarm = True
    reports[-1].broken_limits = {"vib < 4.5": "vib"}
    reports[1].notices = {"frozen": ""}
    reports[0].name = "saved\ufffe"  # by a release that let such names in
    with listening(broker) as heard, Link(Mqtt(broker.url, publish_to="scada/kpcamon")) as readings:
        readings.wait_until_connected(10)
        publisher = Publisher(readings)
        counts = []  # at every twentieth of a second

        def turn():
            publisher.send(reports, now=len(counts) / 20, wall=0.0)
            counts.append(len(heard()))
            return ("status", b"online") in heard()

        wait_for(turn, seconds=60)
        topics = [topic for topic, _ in heard()]
        alarmed, sound, frozen = (json.loads(payload) for _, payload in heard()[:3])
        publisher.stop([], 0)
    assert topics[:2] == ["assets/a249", "assets/saved%EF%BF%BE"]
    assert (alarmed["broken_limits"], sound["level"], frozen["level"]) == (["vib < 4.5"], "ok", "unknown")
    assert topics.index("status") == len(set(topics)) - 1 == 250
    assert max(later - earlier for earlier, later in zip(counts, counts[20:], strict=False)) <= 100


def test_a_verdict_that_is_not_repeated_expires(broker, monkeypatch):
    """This clears it even where the access list does not let the agent read what it left."""
    monkeypatch.setattr("kpcamon_agent.service.publisher.EXPIRY_SECONDS", 1)
    with listening(broker) as heard, Link(Mqtt(broker.url, publish_to="scada/kpcamon")) as readings:
        readings.wait_until_connected(10)
        publisher = Publisher(readings)
        wait_for(lambda: publisher.send([sound_report("pump")], time.monotonic(), 0.0) or heard())
        assert heard()[0][0] == "assets/pump"
        publisher.stop([], 0)
    wait_for(lambda: retained(broker) == {"status": "offline"})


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
