"""Through a real broker and the real agent, every format gives the scores of `replay`."""

import json
import random
import re
import time

import polars as pl
import pytest

import kpcamon
from benchmarks.publishers import PUBLISHERS, damaged, protobuf
from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.mqtt.link import Link
from tests.support.agent import Agent
from tests.support.broker import wait_for

TIMED = {name: publisher for name, publisher in PUBLISHERS.items() if name != "bare"}


def readings(frame):
    return [(row.pop("time").timestamp(), row) for row in frame.iter_rows(named=True)]


def assert_as_replayed(page, asset, scores):
    last = scores.row(-1, named=True)
    for name in ("t2", "spe", "drift"):
        assert page.value(name, asset=asset) == pytest.approx(last[name], rel=1e-9), (asset, name)
        over = (scores[name] > scores[f"{name}_limit"]).sum()
        assert page.value("windows_over_limit_total", asset=asset, statistic=name) == over, (asset, name)
    assert page.value("alarm", asset=asset) == last["alarm"], asset
    assert page.value("windows_total", asset=asset) == scores["t2"].count(), asset


def test_formats_with_times(tmp_path, broker, pump):
    frame = pl.read_csv(pump.faulty, try_parse_dates=True)
    scores, rows = kpcamon.replay(pump.model, frame), readings(frame)
    assert scores["alarm"][-1] == 1
    assets = [{"name": name, "model": pump.model, **publisher.settings} for name, publisher in TIMED.items()]
    with Agent(tmp_path, broker.url, assets) as agent:
        for start in range(0, len(rows), 50):
            broker.publish(
                message
                for count in range(start, start + 50)
                for publisher in TIMED.values()
                for message in publisher.send(count, *rows[count])
            )
            newest = rows[start + 49][0]
            page = agent.until(
                lambda page, newest=newest: (
                    page.by("last_window_timestamp_seconds", "asset") == dict.fromkeys(TIMED, newest)
                )
            )
            for name in TIMED:
                assert_as_replayed(page, name, scores[: start + 50])
    assert page.by("messages_dropped_total", "reason") == {"protocol": 1}  # the node's birth


def test_bare_values_in_real_time(tmp_path, broker, pump):
    frame = pl.read_csv(pump.healthy, try_parse_dates=True)[:6]
    scores, grid = kpcamon.replay(pump.model, frame), kpcamon.load(pump.model).core.grid
    bare = PUBLISHERS["bare"]
    with Agent(tmp_path, broker.url, [{"name": "bare", "model": pump.model, **bare.settings}]) as agent:
        broker.publish([])
        for _, values in readings(frame):
            # Early in each step, which leaves a busy machine most of a period to deliver.
            time.sleep((grid.phase + 0.05 - time.time()) % grid.period)
            broker.publish(bare.send(0, 0, values))
        page = agent.until(lambda page: page.value("windows_total") == scores["t2"].count())
    assert_as_replayed(page, "bare", scores)


def test_values_hold_while_only_changes_are_sent(tmp_path, broker, pump):
    held = pl.col("bearing_temp_c").gather(pl.int_range(pl.len()) // 20 * 20)
    history = pl.read_csv(pump.healthy, try_parse_dates=True).with_columns(held)
    kpcamon.train(history).save(model := tmp_path / "held.onnx")
    scores, rows = kpcamon.replay(model, history[:60]), readings(history[:60])
    assets = [{"name": name, "model": model, **TIMED[name].settings} for name in ("kepware", "sparkplug")]
    with Agent(tmp_path, broker.url, assets) as agent:
        for count, (moment, values) in enumerate(rows):
            if count % 20:
                del values["bearing_temp_c"]  # the last, so that the others keep their aliases
            broker.publish(
                message for a in assets for message in TIMED[a["name"]].send(count, moment, values)
            )
        page = agent.until(lambda page: page.value("windows_total") == 2 * scores["t2"].count())
    for asset in assets:
        assert_as_replayed(page, asset["name"], scores)


def test_a_sparkplug_node_is_asked_for_its_birth_and_its_death_is_seen(tmp_path, broker, pump):
    node, rows = TIMED["sparkplug"], readings(pl.read_csv(pump.healthy, try_parse_dates=True)[:20])
    asset = {"name": "pump", "model": pump.model, "rebirth": True, "stale_after": 600, **node.settings}
    with Agent(tmp_path, broker.url, [asset]) as agent, Link(Mqtt(broker.url), ["spBv1.0/+/NCMD/+"]) as edge:
        edge.wait_until_connected(20)
        broker.publish(node.send(5, *rows[0]))
        ((topic, request, retained),) = wait_for(lambda: edge.poll(0.1))
        assert (topic, retained) == ("spBv1.0/plant/NCMD/edge", False) and b"Node Control/Rebirth" in request
        agent.until(lambda page: page.value("messages_dropped_total", reason="waiting_for_birth"))

        broker.publish(message for count, row in enumerate(rows) for message in node.send(count, *row))
        agent.until(lambda page: page.value("last_window_timestamp_seconds") == rows[-1][0])
        broker.publish([("spBv1.0/plant/NDEATH/edge", protobuf((2, protobuf((1, "bdSeq"), (11, 0)))))])
        agent.until(lambda page: page.by("state", "state") == {"stale": 1})


def test_100_000_damaged_payloads_leave_metrics_finite_and_a_neighbour_scoring(tmp_path, broker, pump):
    frame = pl.read_csv(pump.healthy, try_parse_dates=True)[:200]
    scores, chance, sent = kpcamon.replay(pump.model, frame), random.Random(0), 0
    assets = [{"name": name, "model": pump.model, **each.settings} for name, each in PUBLISHERS.items()]
    assets.append({"name": "healthy", "model": pump.model, "topic": "healthy"})
    with Agent(tmp_path, broker.url, assets) as agent:
        for count, (moment, values) in enumerate(readings(frame)):
            whole = [each.send(count, moment, values) for each in PUBLISHERS.values()]
            picked = (chance.choice(chance.choice(whole)) for _ in range(500))
            messages = [(topic, next(damaged(payload, chance))) for topic, payload in picked]
            broker.publish([*messages, ("healthy", json.dumps({"time": moment, **values}))], qos=0)
            sent += len(messages) + 1
            page = agent.after(sent)
            assert not re.search(r" (NaN|[+-]Inf)$", page.text, re.MULTILINE)
        page = agent.until(
            lambda page: page.value("last_window_timestamp_seconds", asset="healthy") == moment
        )
    assert_as_replayed(page, "healthy", scores)
    assert "internal_error" not in page.by("messages_dropped_total", "reason")


def test_sparkplug_messages_that_swap_places_are_scored_and_a_lost_one_is_not_waited_for(
    tmp_path, broker, pump
):
    frame = pl.read_csv(pump.healthy, try_parse_dates=True)[:60]
    node, rows, scores = TIMED["sparkplug"], readings(frame), kpcamon.replay(pump.model, frame[:58])
    *messages, _lost, last = [message for count, row in enumerate(rows) for message in node.send(count, *row)]
    for at in (0, 10, 30):
        messages[at : at + 2] = messages[at + 1], messages[at]
    with Agent(tmp_path, broker.url, [{"name": "pump", "model": pump.model, **node.settings}]) as agent:
        broker.publish(messages)
        page = agent.until(lambda page: page.value("last_window_timestamp_seconds") == rows[57][0])
        assert_as_replayed(page, "pump", scores)
        broker.publish([last])
        agent.until(lambda page: page.value("last_window_timestamp_seconds") == rows[-1][0])
