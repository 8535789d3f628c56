"""The CPU time from an MQTT message to a model's columns and to a released step, in each format."""

import json
import random
import statistics
import time
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.publishers import PUBLISHERS, Messages
from benchmarks.table import Row, cpu_seconds, main
from kpcamon_agent.config.schema import AssetConfig, Config
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.resample.timeline import Timeline
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.payloads.extractor import JsonDecoder
from kpcamon_agent.payloads.router import Router

START = 1_767_225_600.0
# For each format that has a second, quicker way to decode: the method that leads into it.
QUICK_PATHS = {
    "json": (Router, "_learn_shortcut"),
    "bare": (Router, "_learn_shortcut"),
    "umh": (Router, "_learn_shortcut"),
    "kepware": (JsonDecoder, "_add_alike"),
    "opcua": (JsonDecoder, "_add_alike"),
    "sparkplug": (Router, "_learn_shortcut"),
}
WARM_UP_SECONDS = 3


def _refuse(reason: str, detail: str) -> None:
    raise AssertionError(f"a message was dropped as {reason}: {detail}")


def _paced(name: str, machines: int, seconds: int) -> float:
    """From bytes to a released step of 52 sensors. The machines take turns, so each finds the caches cold."""
    publisher, chance = PUBLISHERS[name], random.Random(0)
    tags = [f"sensor_{i}" for i in range(52)]

    def own(topic: str, machine: int) -> str:
        return topic.replace("plant/", f"plant{machine}/")

    assets = [
        AssetConfig(name=str(i), **publisher.settings | {"topic": own(publisher.settings["topic"], i)})
        for i in range(machines)
    ]
    sensors = [[Sensor(tag) for tag in tags] for _ in assets]
    router = Router(Config(assets=assets), sensors, lambda *why: why[0] == "protocol" or _refuse(*why))
    timelines = [Timeline(Grid(1.0, -0.5), [0.0] * len(tags), 300, _refuse, 0.0) for _ in assets]
    taken = []
    for now in range(WARM_UP_SECONDS + seconds):
        wall = START + now
        sent = publisher.send(now, wall, {tag: round(chance.gauss(50, 9), 4) for tag in tags})
        traffic = [[(own(topic, i), payload) for topic, payload in sent] for i in range(machines)]
        steps, began = 0, time.process_time()
        for timeline, messages in zip(timelines, traffic, strict=True):
            for topic, payload in messages:
                for _, _, moment, columns, values in router.route(topic, payload, False, wall):
                    timeline.take(moment, columns, values, now, wall)
            steps += len(timeline.release(now, wall))
        taken.append((time.process_time() - began) / max(steps, 1))
    return statistics.median(taken[WARM_UP_SECONDS:])


def _paced_rows(quick: bool) -> Iterator[Row]:
    for name, publisher in PUBLISHERS.items():
        machines = 2 if quick else 100 if "{sensor}" in publisher.settings["topic"] else 1000
        taken, without = _paced(name, machines, seconds=7), ""
        if name in QUICK_PATHS:
            with patch.object(*QUICK_PATHS[name], lambda *_: None):
                without = f"without its quick path: {_paced(name, machines, seconds=7) * 1e6:,.0f} µs"
        yield Row(
            f"Paced {name}, {machines:,} machines: bytes to a step of 52", f"{taken * 1e6:,.0f} µs", without
        )


def _per_message(asset: AssetConfig, sensors: list[Sensor], messages: Messages, rounds: int) -> float:
    router = Router(Config(assets=[asset]), [sensors], lambda *why: why[0] == "protocol" or _refuse(*why))
    route = router.route

    def work() -> None:
        for _ in range(rounds):
            for topic, payload in messages:
                route(topic, payload, False, START)

    return cpu_seconds(work) / (rounds * len(messages))


def _plain_parse(messages: Messages) -> str:
    """What a script pays for `json.loads` alone, before it has found, checked or dated one value."""
    if messages[0][1][:1] not in b"{[":
        return ""
    taken = cpu_seconds(lambda: [json.loads(payload) and None for _, payload in messages])
    return f"json.loads alone: {taken / len(messages) * 1e6:,.1f} µs"


def rows(quick: bool) -> Iterator[Row]:
    yield from _paced_rows(quick)
    chance = random.Random(0)
    for name, publisher in PUBLISHERS.items():
        per_topic = "{sensor}" in publisher.settings["topic"]
        for width in [52] if quick or per_topic else [4, 52, 2000]:
            tags = [f"sensor_{i}" for i in range(width)]
            messages = [
                message
                for count in range(max(20, (1000 if quick else 20_000) // width))
                for message in publisher.send(
                    count, START + count, {t: round(chance.gauss(50, 9), 4) for t in tags}
                )
            ]
            asset = AssetConfig(name="machine", **publisher.settings)
            taken = _per_message(asset, [Sensor(tag) for tag in tags], messages, rounds=1 if quick else 3)
            work = f"Decode {name}, {'one value' if per_topic else f'{width:,} values'} a message"
            yield Row(work, f"{taken * 1e6:,.1f} µs", _plain_parse(messages))
    for length in [2048] if quick else [2048, 65_536]:
        burst = {"time": START, "shaft": [round(chance.gauss(0, 1), 4) for _ in range(length)]}
        messages = [("plant/fan", json.dumps(burst).encode())] * 10
        sensor = Sensor("shaft", waveform=Waveform(20_000, fault_frequencies={"outer race": 236.0}))
        taken = _per_message(AssetConfig(name="fan", topic="plant/fan"), [sensor], messages, rounds=1)
        work = f"Decode a waveform of {length:,} samples, with its features"
        yield Row(work, f"{taken * 1e6:,.0f} µs", _plain_parse(messages))


if __name__ == "__main__":
    main(rows)
