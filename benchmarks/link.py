"""What reading a paced message costs with our packet reader, and with the one in paho that it replaces."""

import select
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from benchmarks import traffic
from benchmarks.table import Row, main
from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.mqtt.link import Link
from kpcamon_agent.service.rhythm import Rhythm
from tests.support.broker import Broker

RATE = 1000
PAYLOAD = "x" * 1200  # as long as 52 values in JSON


def rows(quick: bool) -> Iterator[Row]:
    count = RATE * (1 if quick else 5)
    for qos in (0, 1):
        with tempfile.TemporaryDirectory() as folder, Broker(Path(folder), traffic.UNLIMITED_QUEUE) as broker:
            with Link(Mqtt(broker.url, qos=qos), ["plant/#"]) as link:
                link.wait_until_connected(10)
                ours = _microseconds(broker, qos, count, lambda: len(link.poll(0)))
            theirs = _microseconds(broker, qos, count, _plain_paho(broker, qos))
        yield Row(
            f"Reading {RATE:,} messages/s at QoS {qos}", f"{ours:.0f} µs each", f"paho: {theirs:.0f} µs"
        )


def _plain_paho(broker: Broker, qos: int) -> Callable[[], int]:
    protocol = MQTTProtocolVersion.MQTTv5 if qos else MQTTProtocolVersion.MQTTv311
    client = Client(CallbackAPIVersion.VERSION2, protocol=protocol)
    messages, granted = [], []
    client.on_message = lambda _client, _data, got: messages.append((got.topic, got.payload, got.retain))
    client.on_subscribe = lambda *answer: granted.append(answer)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("plant/#", qos)
    while not granted:
        client.loop()

    def read() -> int:
        messages.clear()
        while select.select([client.socket()], [], [], 0)[0]:
            client.loop_read()
        return len(messages)

    return read


def _microseconds(broker: Broker, qos: int, count: int, read: Callable[[], int]) -> float:
    """CPU time for each message, with the naps that the agent's loop takes."""

    def send() -> None:
        with traffic.publisher(broker.port) as stream:
            began = time.monotonic()
            for number in range(count):
                traffic.sleep_until(began + number / RATE)
                stream.sendall(traffic.packet("plant/pump", PAYLOAD, number + 1 if qos else 0))
            traffic.finish(stream)

    sender = threading.Thread(target=send)
    sender.start()
    rhythm = Rhythm(shortest_period=1.0, qos=qos)
    rhythm.start_tick(0.0, assets=1000)
    before, deadline = time.thread_time(), time.monotonic() + 10 * count / RATE
    total = 0
    while total < count:
        assert time.monotonic() < deadline, "messages were lost"
        gathered = sum(iter(read, 0))
        total += gathered
        time.sleep(rhythm.nap(gathered, now=0.0))
    sender.join()
    return (time.thread_time() - before) / count * 1e6


if __name__ == "__main__":
    main(rows)
