"""Tennessee Eastman traffic for a broker on loopback, sent far faster than a paho client could."""

import json
import socket
import struct
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import psutil

import kpcamon
from benchmarks import datasets

START, PERIOD = 1_000_000_080, 180  # early enough for millions of steps to lie in the past
UNLIMITED_QUEUE = "max_queued_messages 0\nset_tcp_nodelay true"


def default_model(folder: Path) -> Path:
    kpcamon.train(datasets.tep("d00")).save(folder / "tep.onnx")
    return folder / "tep.onnx"


class CannedTraffic:
    """The rows of a file, repeated without end under rising times."""

    def __init__(self, name: str, first_row: int = 0) -> None:
        self._rows = datasets.tep(name).drop("time").to_dicts()[first_row:]
        self._fields = [json.dumps(row)[1:] for row in self._rows]

    def as_object(self, topic: str, step: int, start: int = START) -> bytes:
        fields = self._fields[step % len(self._fields)]
        return packet(topic, f'{{"time": {start + step * PERIOD}, {fields}')

    def as_published(self, topic: str, step: int) -> bytes:
        """As gateways commonly send it: with an ISO time, at QoS 1."""
        moment = datetime.fromtimestamp(START + step * PERIOD, UTC).isoformat(timespec="milliseconds")
        payload = f'{{"time": "{moment.replace("+00:00", "Z")}", {self._fields[step % len(self._fields)]}'
        return packet(topic, payload, number=step % 65_535 + 1)

    def as_values(self, prefix: str, step: int, timed: bool) -> bytes:
        form = f'{{{{"time": {START + step * PERIOD}, "value": {{}}}}}}' if timed else "{}"
        row = self._rows[step % len(self._rows)]
        return b"".join(packet(f"{prefix}/{name}", form.format(value)) for name, value in row.items())


def packet(topic: str, payload: str, number: int = 0) -> bytes:
    """An MQTT 3.1.1 PUBLISH under 16 KiB: at QoS 1 if it has a number, and else at QoS 0."""
    body = struct.pack("!H", len(topic)) + topic.encode()
    body += (struct.pack("!H", number) if number else b"") + payload.encode()
    length = [len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128]
    return bytes([0x32 if number else 0x30, *length]) + body


def publisher(port: int) -> socket.socket:
    """A connected MQTT client, to which `sendall` gives packets."""
    stream = socket.create_connection(("127.0.0.1", port), timeout=60)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream.sendall(b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x00\x00\x00")  # clean session, no keepalive, no id
    if stream.recv(4) != b"\x20\x02\x00\x00":
        raise ConnectionError("the broker refused the publisher")
    return stream


def send(port: int, packets: Iterable[bytes]) -> None:
    with publisher(port) as stream:
        stream.sendall(b"".join(packets))
        finish(stream)


def finish(stream: socket.socket) -> None:
    """Send a ping, whose answer says that all before it was read."""
    stream.sendall(b"\xc0\x00")
    with stream.makefile("rb") as answers:
        while answers.read(2) == b"\x40\x02":  # an acknowledgement, with its number to follow
            answers.read(2)


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return float(times.user + times.system)


def sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))
