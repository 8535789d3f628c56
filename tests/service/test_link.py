"""The link against a real mosquitto."""

import glob
import json
import signal
import socket
import subprocess
import threading
import time
import tracemalloc

import pytest

from kpcamon.demo import stack
from kpcamon_agent.config.schema import Mqtt, Secret
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt import link as link_module
from kpcamon_agent.mqtt.link import Link
from tests.support.broker import Broker, free_port
from tests.support.certificates import identity, tls_listener
from tests.support.needs import program


def poll_until(link, done, seconds=15):
    """Poll until `done(messages so far)`."""
    messages, deadline = [], time.monotonic() + seconds
    while not done(messages):
        assert time.monotonic() < deadline, (link.problem, len(messages))
        messages += link.poll(0.02)
    return messages


def refusal(settings):
    with Link(settings, ["a"]) as link, pytest.raises(InputError) as raised:
        link.wait_until_connected(10)
    return str(raised.value)


@pytest.mark.parametrize("scheme", ["mqtt", "mqtts", "ws", "wss"])
@pytest.mark.parametrize(("protocol", "qos"), [("3.1.1", 0), ("3.1.1", 1), ("5", 1)])
def test_every_transport_delivers_all_in_order(tmp_path, certs, scheme, protocol, qos):
    port, kind = free_port(), "websockets" if scheme[0] == "w" else "mqtt"
    secure = scheme in ("mqtts", "wss")
    listener = (
        tls_listener(certs, port, protocol=kind) if secure else f"listener {port} 127.0.0.1\nprotocol {kind}"
    )
    settings = Mqtt(
        f"{scheme}://127.0.0.1:{port}", protocol=protocol, qos=qos, **(identity(certs) if secure else {})
    )
    sent = [(f"a/{n}", b"x" * (n * 997 % 3000)) for n in range(60)] + [
        ("a/large", b"y" * (9000 if kind == "websockets" else 200_000))
    ]
    with Broker(tmp_path, f"{listener}\nsocket_domain ipv4") as broker, Link(settings, ["a/#"]) as link:
        link.wait_until_connected(10)
        broker.publish(sent)
        got = poll_until(link, lambda got: len(got) >= len(sent))
    assert got == [(topic, payload, False) for topic, payload in sent]


@pytest.mark.parametrize(
    ("name", "ca", "words"),
    [
        ("server", "other-ca", "unknown CA"),
        ("misnamed", "ca", "not valid for '127.0.0.1'"),
        ("expired", "ca", "certificate has expired"),
    ],
)
def test_a_refused_certificate_is_explained(tmp_path, certs, name, ca, words):
    port = free_port()
    with Broker(tmp_path, tls_listener(certs, port, name)):
        assert words in refusal(Mqtt(f"mqtts://127.0.0.1:{port}", **identity(certs, ca)))
        with Link(Mqtt(f"mqtts://127.0.0.1:{port}", tls_insecure=True, **identity(certs, ca))) as link:
            link.wait_until_connected(10)


def test_other_tls_mistakes_are_explained(tmp_path, certs):
    port = free_port()
    with Broker(tmp_path, tls_listener(certs, port)) as broker:
        assert "unknown CA" in refusal(Mqtt(f"mqtts://127.0.0.1:{port}"))
        assert "mqtt.cert_file" in refusal(Mqtt(f"mqtts://127.0.0.1:{port}", ca_file=certs / "ca.crt"))
        assert "needs TLS" in refusal(Mqtt(f"mqtt://127.0.0.1:{port}"))
        assert "speaks TLS" in refusal(Mqtt(f"mqtts://127.0.0.1:{broker.port}"))


@pytest.mark.parametrize("wrong", [{"ca_file": "client.key"}, {"key_file": "server.key"}])
def test_a_wrong_pem_file_is_named(certs, wrong):
    files = identity(certs) | {key: certs / name for key, name in wrong.items()}
    with pytest.raises(InputError, match=next(iter(wrong.values()))):
        Link(Mqtt(f"mqtts://127.0.0.1:{free_port()}", **files))


@pytest.mark.parametrize("protocol", ["3.1.1", "5", None])
def test_password(tmp_path, protocol, caplog):
    users = tmp_path / "users"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", users, "agent", "s3cret"], check=True)
    with Broker(tmp_path, f"password_file {users}") as broker:
        with Link(Mqtt(broker.url, "agent", Secret("s3cret"), protocol=protocol)) as link:
            link.wait_until_connected(10)
        wrong = Mqtt(broker.url, "agent", Secret("wr0ng"), qos=1, protocol=protocol)
        assert "mqtt.password_file" in refusal(wrong)
    assert "wr0ng" not in caplog.text


def test_a_refused_subscription_is_reported_and_asked_for_again(tmp_path, monkeypatch, caplog):
    plugins = glob.glob("/usr/lib/**/mosquitto_dynamic_security.so") or pytest.skip("no security plugin")  # noqa: PTH207
    rules = tmp_path / "rules.json"
    access = {"publishClientSend": True, "publishClientReceive": True, "subscribe": False}
    control = {"acltype": "publishClientSend", "topic": "$CONTROL/#", "allow": True}
    everyone = {
        "roles": [{"rolename": "admin", "acls": [control]}],
        "groups": [{"groupname": "all", "roles": [{"rolename": "admin"}]}],
        "anonymousGroup": "all",
    }
    rules.write_text(json.dumps({"defaultACLAccess": access} | everyone))
    monkeypatch.setattr(link_module, "RESUBSCRIBE_SECONDS", 0.1)
    settings = f"plugin {plugins[0]}\nplugin_opt_config_file {rules}"
    with Broker(tmp_path, settings) as broker, Link(Mqtt(broker.url), ["a"]) as link:
        poll_until(link, lambda _: link.refused)
        assert not link.connected
        assert "refused the subscription to a" in caplog.text
        allow = {"command": "setDefaultACLAccess", "acls": [{"acltype": "subscribe", "allow": True}]}
        broker.publish([("$CONTROL/dynamic-security/v1", json.dumps({"commands": [allow]}))])
        poll_until(link, lambda _: link.connected)
        assert link.connects == 1


def test_two_clients_with_one_id_are_named_and_a_tool_evicts_nobody(broker, caplog):
    settings = Mqtt(broker.url, client_id="same")
    with Link(settings, session_id="same") as service:
        service.wait_until_connected(10)
        with Link(settings) as tool:
            tool.wait_until_connected(10)
            service.poll(0.1)
        assert service.connected
        with Link(settings, session_id="same") as twin:
            poll_until(
                service, lambda _: twin.poll(0.02) or "another client using the id same" in caplog.text
            )


def test_a_silent_broker_is_noticed_by_keepalive(broker):
    with Link(Mqtt(broker.url, keepalive=1), ["a"]) as link:
        link.wait_until_connected(10)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            poll_until(link, lambda _: not link.connected)
        finally:
            broker.process.send_signal(signal.SIGCONT)
        assert "did not answer" in link.problem
        poll_until(link, lambda _: link.connected)
        broker.publish([("a", b"1")])
        assert poll_until(link, bool) == [("a", b"1", False)]


def test_a_hanging_handshake_does_not_block_poll():
    with socket.create_server(("127.0.0.1", 0)) as mute:
        link = Link(Mqtt(f"mqtts://127.0.0.1:{mute.getsockname()[1]}"))
        for _ in range(5):
            assert link.poll(0.01) == []
        assert link.problem is None  # the attempt has neither ended nor been waited for


def test_a_port_that_is_not_mqtt_is_survived():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def answer():
            with server.accept()[0] as peer:
                peer.recv(100)
                peer.sendall(b"\x20\x02\x00\x00" + b"\x30\x01\x00")  # accepted, then half a message

        threading.Thread(target=answer).start()
        with Link(Mqtt(f"mqtt://127.0.0.1:{server.getsockname()[1]}")) as link:
            poll_until(link, lambda _: link.problem)
            assert not link.connected


def test_a_qos_1_burst_outlasts_a_reader_that_is_busy(broker):
    """Mosquitto queues 1,000 messages beyond those in flight, and under 3.1.1 only 20 are."""
    sent = [("a", b"%d" % n) for n in range(3000)]
    with Link(Mqtt(broker.url, persistent_session=True), ["a"], session_id="busy") as link:
        link.wait_until_connected(10)
        broker.publish(sent)
        assert [message[:2] for message in poll_until(link, lambda got: len(got) >= len(sent))] == sent


def test_a_broker_without_mqtt_5_is_spoken_to_in_3_1_1():
    with stack.broker() as url, Link(Mqtt(url, qos=1), ["a"]) as link:  # amqtt leaves MQTT 5 unanswered
        link.wait_until_connected(10)
        link.publish("a", b"1", qos=1)
        assert poll_until(link, bool) == [("a", b"1", False)]


@pytest.mark.parametrize("answer", [b"", b"\x20\x02\x00\x01"], ids=["hangs up", "refuses the version"])
def test_mqtt_5_is_tried_first_at_every_attempt(answer):
    versions = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def greet():
            for _ in range(3):
                with server.accept()[0] as peer:
                    versions.append(peer.recv(200).partition(b"MQTT")[2][0])
                    peer.sendall(answer if versions[-1] == 5 else b"\x20\x02\x00\x00")

        threading.Thread(target=greet, daemon=True).start()
        with Link(Mqtt(f"mqtt://127.0.0.1:{server.getsockname()[1]}", qos=1)) as link:
            poll_until(link, lambda _: len(versions) == 3)
    assert (versions, link.connects) == ([5, 4, 5], 1)


def test_a_huge_message_is_cut_short_on_the_way_in(broker):
    with Link(Mqtt(broker.url, qos=1), ["a"], max_payload=1000) as link:
        link.wait_until_connected(10)
        broker.publish([("a", b"x" * 20_000_000), ("a", b"next")])
        tracemalloc.start()
        huge, following = poll_until(link, lambda got: len(got) == 2)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert len(huge[1]) > 1000
    assert peak < 2_000_000
    assert following[1] == b"next"


@pytest.mark.parametrize("qos", [0, 1])
def test_publishing_and_changing_subscriptions(broker, qos):
    with Link(Mqtt(broker.url), ["a"]) as link:
        assert not link.publish("a", b"too soon")
        link.wait_until_connected(10)
        link.listen_to([f"b/{n}" for n in range(20)])
        assert link.publish("a", b"1", qos)
        assert link.publish("b/19", b"2", qos)
        assert poll_until(link, lambda got: got and not link.unsent) == [("b/19", b"2", False)]


def test_a_broker_that_grants_only_qos_0_is_shown(tmp_path, caplog):
    with Broker(tmp_path, "max_qos 0") as broker, Link(Mqtt(broker.url, qos=1), ["a"]) as link:
        assert link.granted_qos is None
        link.wait_until_connected(10)
        assert (link.granted_qos, link.session_resumed, link.session_expiry) == (0, None, None)
    assert "grants only QoS 0 for a" in caplog.text


@pytest.mark.parametrize(("protocol", "expiry"), [("5", 7 * 86_400), ("3.1.1", None)])
def test_a_session_that_the_broker_lost_is_shown(broker, caplog, protocol, expiry):
    settings = Mqtt(broker.url, persistent_session=True, protocol=protocol)
    with Link(settings, ["a"], session_id="kept") as link:
        link.wait_until_connected(10)
    caplog.clear()
    with Link(settings, ["a"], session_id="kept") as link:
        link.wait_until_connected(10)
        assert (link.granted_qos, link.session_resumed, link.session_expiry) == (1, True, expiry)
        assert "WARNING" not in caplog.text
        broker.restart()  # it keeps nothing on disk
        poll_until(link, lambda _: link.connects == 2)
        assert link.session_resumed is False
    assert "no saved session" in caplog.text


def test_a_shorter_session_and_keepalive_are_taken_from_the_broker(caplog):
    """Mosquitto 2.0 shortens no session and allows no keepalive under 10 s, so a stand-in greets."""
    heard = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def greet():
            with server.accept()[0] as peer:
                peer.recv(200)
                peer.sendall(b"\x20\x0b\x01\x00\x08" + b"\x11\0\0\x0e\x10" + b"\x13\0\x01")  # 3,600 s; 1 s
                heard.append(peer.recv(200))

        threading.Thread(target=greet, daemon=True).start()
        settings = Mqtt(f"mqtt://127.0.0.1:{server.getsockname()[1]}", persistent_session=True, keepalive=600)
        with Link(settings, session_id="short") as link:
            poll_until(link, lambda _: heard)
    assert (heard, link.session_expiry, link.session_resumed) == ([b"\xc0\x00"], 3600, True)  # a ping
    assert "keeps the session for 3,600 s" in caplog.text


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (Mqtt("mqtts://broker.invalid", tls_insecure=True), "pose as the broker"),
        (Mqtt("mqtt://me:s3cret@broker.invalid"), "unencrypted"),
        (Mqtt("ws://me:s3cret@192.0.2.1"), "unencrypted"),
        *[(Mqtt(f"mqtt://me:s3cret@{host}"), None) for host in ("localhost", "127.0.1.1", "[::1]")],
        (Mqtt("mqtts://me:s3cret@broker.invalid"), None),
        (Mqtt("mqtt://broker.invalid"), None),
    ],
)
def test_unsafe_settings_are_warned_of(caplog, settings, words):
    Link(settings)  # which dials only when polled
    assert [words in record.message for record in caplog.records] == ([True] if words else [])
    assert "s3cret" not in caplog.text


def test_messages_show_a_broker_alive_when_its_answer_to_a_ping_is_stuck_behind_them():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def talk():
            with server.accept()[0] as peer:
                peer.sendall(b"\x20\x02\x00\x00")
                for _ in range(30):
                    peer.sendall(b"\x30\x04\x00\x01a1")
                    time.sleep(0.1)

        threading.Thread(target=talk, daemon=True).start()
        with Link(Mqtt(f"mqtt://127.0.0.1:{server.getsockname()[1]}", keepalive=1)) as link:
            poll_until(link, lambda got: len(got) == 28)
            assert link.connects == 1


def test_a_renewed_link_keeps_its_connection_and_dials_with_the_new_certificates(tmp_path, certs):
    port = free_port()
    url = f"mqtts://127.0.0.1:{port}"
    with (
        Broker(tmp_path, tls_listener(certs, port)) as broker,
        Link(Mqtt(url, **identity(certs)), ["a"]) as link,
    ):
        link.wait_until_connected(10)
        link.renew(Link(Mqtt(url, **identity(certs, "other-ca")), ["a"]))
        broker.publish([("a", b"1")])
        assert poll_until(link, bool) == [("a", b"1", False)] and link.connects == 1
        broker.restart()
        poll_until(link, lambda _: "unknown CA" in (link.problem or ""))
