"""The CPU time from an MQTT message to a model's columns, in each payload format."""

import json
import random
from collections.abc import Iterator

from benchmarks.publishers import PUBLISHERS, Messages
from benchmarks.table import Row, cpu_seconds, main
from kpcamon_agent.config.schema import AssetConfig, Config
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.payloads.router import Router

START = 1_767_225_600.0
WITH_SHORTCUT = ("json", "bare", "umh")


def _refuse(reason: str, detail: str) -> None:
    raise AssertionError(f"a message was dropped as {reason}: {detail}")


def _per_message(
    asset: AssetConfig, sensors: list[Sensor], messages: Messages, rounds: int, shortcuts: bool = True
) -> float:
    router = Router(Config(assets=[asset]), [sensors], lambda *why: why[0] == "protocol" or _refuse(*why))
    if not shortcuts:
        router._learn_shortcut = lambda *_: None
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
            if width == 52 and name in WITH_SHORTCUT:
                taken = _per_message(asset, [Sensor(tag) for tag in tags], messages, 1, shortcuts=False)
                yield Row(f"{work}, without the shortcut", f"{taken * 1e6:,.1f} µs")
    for length in [2048] if quick else [2048, 65_536]:
        burst = {"time": START, "shaft": [round(chance.gauss(0, 1), 4) for _ in range(length)]}
        messages = [("plant/fan", json.dumps(burst).encode())] * 10
        sensor = Sensor("shaft", waveform=Waveform(20_000, fault_frequencies={"outer race": 236.0}))
        taken = _per_message(AssetConfig(name="fan", topic="plant/fan"), [sensor], messages, rounds=1)
        work = f"Decode a waveform of {length:,} samples, with its features"
        yield Row(work, f"{taken * 1e6:,.0f} µs", _plain_parse(messages))


if __name__ == "__main__":
    main(rows)
