"""A persistent session's backlog with no payload times, on a real broker."""

import json
import time

import polars as pl

import kpcamon
from tests.service import plant
from tests.support.agent import Agent
from tests.support.broker import Broker

QUEUE = 29


def test_the_backlog_is_scored_and_what_the_broker_dropped_is_a_counted_gap(tmp_path):
    period = 0.1  # so that a real outage is short
    history = plant.healthy(3000, seed=1).with_columns(time=pl.int_range(3000) * period + plant.START)
    kpcamon.train(history).save(tmp_path / "pump.onnx")
    rows = plant.shifted(plant.healthy(200), first=35, vibration_mm_s=3.0).drop("time").to_dicts()
    messages = [("plant/pump", json.dumps(row)) for row in rows]
    assets = [{"name": "pump", "model": tmp_path / "pump.onnx", "topic": "plant/pump"}]

    def publish(some):
        for message in some:
            broker.publish([message])
            time.sleep(period)

    with (
        Broker(tmp_path, f"max_queued_messages {QUEUE}") as broker,
        Agent(tmp_path, broker.url, assets, mqtt={"persistent_session": True}) as agent,
    ):
        publish(messages[:30])
        assert not agent.after(30).value("alarm")
        assert agent.stop() == 0
        publish(messages[30:100])
        agent.start()
        page = agent.until(lambda page: page.value("windows_total") >= QUEUE - 1)
        assert (page.value("messages_total"), page.value("alarms_total")) == (QUEUE, 1)
        gaps = page.value("data_gaps_total")
        publish(messages[100:105])
        agent.until(lambda page: page.value("data_gaps_total") > gaps)
    assert "pump: gap in the data" in agent.logged().rpartition("started")[2]
