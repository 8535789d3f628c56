"""Brokers that come and go, and agents that are stopped and killed. KPCAMON_OUTAGES says how many times."""

import os
import random
import signal
import threading
import time

import polars as pl
import pytest

from tests.service import plant
from tests.support.agent import Agent
from tests.support.broker import Broker, free_port, wait_for
from tests.support.certificates import identity, tls_listener

OUTAGES = int(os.environ.get("KPCAMON_OUTAGES", 3))


def test_scoring_comes_back_after_each_broker_restart(tmp_path, entry, record_property):
    broker, frame, rng = Broker(tmp_path), plant.healthy(20 * OUTAGES), random.Random(0)
    agent, slowest = Agent(tmp_path, broker.url, [entry]), 0.0
    try:
        assert agent.start(connected=False).value("mqtt_connected") == 0
        for outage in range(OUTAGES):
            time.sleep(rng.uniform(0, OUTAGES / 4))
            with broker:
                began = time.monotonic()
                agent.until(lambda page: page.value("mqtt_connected"))
                broker.publish(plant.objects(frame.slice(20 * outage, 20)))
                page = plant.reach(agent, frame[: 20 * outage + 20])
                slowest = max(slowest, time.monotonic() - began)
            agent.until(lambda page: not page.value("mqtt_connected"))
    finally:
        agent.kill()
    record_property("slowest_recovery_seconds", slowest)
    plant.assert_equals_replay(page, entry["model"], frame)
    assert page.value("mqtt_connects_total") == OUTAGES
    assert page.value("mqtt_gaps_total") == OUTAGES - 1
    assert "gap: the messages sent in an outage" in agent.logged()
    assert agent.logged().count("Connection refused") <= 1 + OUTAGES // 5


def test_an_alarm_outlives_every_kill(broker, agent):
    rng, messages, sent = (
        random.Random(0),
        iter(plant.objects(plant.faulty(3000 * OUTAGES))),
        threading.Event(),
    )

    def keep_sending():
        for message in messages:
            broker.publish([message])
            if sent.wait(0.005):
                return

    sender = threading.Thread(target=keep_sending)
    sender.start()
    try:
        agent.until(lambda page: page.value("alarm"))
        for _ in range(OUTAGES):
            agent.kill()
            if rng.random() < 0.3:  # and once more while it starts
                agent.spawn()
                time.sleep(rng.uniform(0, 1))
                agent.kill()
            assert agent.start(connected=False).value("alarm") == 1
            time.sleep(rng.uniform(0, 0.5))
            page = agent.until(lambda page: plant.state(page) == "scoring")
            assert (page.value("alarm"), page.value("alarms_total"), page.value("state_errors_total")) == (
                1,
                0,
                0,
            )
    finally:
        sent.set()
        sender.join()


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
def test_a_persistent_session_loses_no_window_and_counts_none_twice(tmp_path, entry, protocol):
    frame = plant.faulty(1000)
    messages = plant.single_values(frame)
    assets = [entry | {"topic": "plant/pump/{sensor}"}]
    mqtt = {"persistent_session": True, "protocol": protocol}
    with (
        Broker(tmp_path, "max_queued_messages 0") as broker,
        Agent(tmp_path, broker.url, assets, mqtt=mqtt) as agent,
    ):
        broker.publish(messages[:703])  # ends within a row
        agent.after(703)
        assert agent.stop() == 0
        broker.publish(messages[703:1500])
        agent.start()
        sender = threading.Thread(target=broker.publish, args=[messages[1500:-100]])
        sender.start()
        agent.after(1000)
        assert agent.stop() == 0  # in full flow
        sender.join()
        broker.publish(messages[-100:])
        agent.start()
        page = plant.reach(agent, frame)
    earlier = [int(line.split()[-2]) for line in agent.logged().splitlines() if "stopped after" in line]
    plant.assert_equals_replay(page, entry["model"], frame, earlier_windows=sum(earlier))
    assert not plant.drops(page)


@pytest.mark.parametrize("protocol", ["3.1.1", "5"])
def test_what_the_brokers_full_queue_dropped_is_counted_and_logged(tmp_path, entry, protocol):
    frame = plant.healthy(330)
    messages = plant.objects(frame)
    mqtt = {"persistent_session": True, "protocol": protocol}
    with (
        Broker(tmp_path, "max_queued_messages 100") as broker,
        Agent(tmp_path, broker.url, [entry], mqtt=mqtt) as agent,
    ):
        agent.stop()
        broker.publish(messages[:280])
        agent.start()
        agent.after(100)
        broker.publish(messages[280:])
        page = plant.reach(agent, frame)
    assert plant.drops(page) == {"broker_queue": 180}
    assert page.value("mqtt_gaps_total") == 1
    assert "the broker dropped 180 messages" in agent.logged()


def test_a_silent_cut_off_ends_in_stale_and_mends_itself(tmp_path, broker, entry):
    frame = plant.healthy(40)
    with Agent(tmp_path, broker.url, [entry | {"stale_after": 2}], mqtt={"keepalive": 1}) as agent:
        broker.publish(plant.objects(frame[:20]))
        agent.after(20)
        broker.process.send_signal(signal.SIGSTOP)
        try:
            agent.until(lambda page: not page.value("mqtt_connected") and plant.state(page) == "stale")
        finally:
            broker.process.send_signal(signal.SIGCONT)
        agent.until(lambda page: page.value("mqtt_connected"))
        broker.publish(plant.objects(frame[20:]))
        assert plant.state(plant.reach(agent, frame)) == "scoring"


def test_a_wrong_ca_is_named_and_the_right_one_works_with_a_client_certificate(tmp_path, certs, entry):
    port = free_port()
    with Broker(tmp_path, tls_listener(certs, port)) as broker:
        secret = {"username": "agent", "password": "hunter2"}
        agent = Agent(
            tmp_path, f"mqtts://127.0.0.1:{port}", [entry], mqtt=identity(certs, "other-ca") | secret
        )
        try:
            agent.start(connected=False)
            wait_for(lambda: "unknown CA" in agent.logged(), explain=agent.logged)
            agent.configure([entry], mqtt=identity(certs) | secret)
            agent.reload()
            agent.until(lambda page: page.value("mqtt_connected"))
            broker.publish(plant.objects(plant.healthy(200)))
            page = agent.after(200)
        finally:
            agent.kill()
    assert plant.state(page) == "scoring"
    assert "hunter2" not in agent.logged() + page.text


def test_a_flood_leaves_memory_bounded_and_metrics_answering(broker, agent):
    before, message = agent.memory(), plant.objects(plant.healthy(1))[0][1]
    # Each has a time of its own, and none is in line, which is the dearest kind to hold.
    for burst in range(8):
        times = (plant.START - (burst * 5000 + n) * 100 for n in range(5000))
        padded = (message.replace(str(plant.START), str(time)) + " " * 2000 for time in times)
        broker.publish((("plant/pump", payload) for payload in padded), qos=0)
        assert agent.scrape().value("backlog_messages") < 20_000
    assert agent.memory("VmHWM") < before + 30
    frame = plant.healthy(200).with_columns(pl.col("time").dt.offset_by("1d"))
    agent.until(lambda page: not page.value("backlog_messages"))
    broker.publish(plant.objects(frame))
    assert plant.state(plant.reach(agent, frame)) == "scoring"
