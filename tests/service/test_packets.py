"""Splitting a broker's stream, against packets that paho's own encoder of properties helps to write."""

import random
import struct

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from kpcamon_agent.mqtt.packets import Numbering, Packets

LONGEST = 2_200_000
# Around each point at which a length takes one more byte, and past the limit.
SIZES = [0, 1, 5, 110, 120, 130, 900, 16_370, 16_390, 2_097_140, 2_097_160, 2_500_000]


def packet(first, body):
    return bytes([first]) + VariableByteIntegers.encode(len(body)) + body


@pytest.mark.parametrize("five", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_any_stream_in_any_blocks_gives_its_packets(five, seed):
    chance = random.Random(seed)
    stream, messages, receipts, others = [], [], b"", b""
    for number, size in enumerate(chance.sample(SIZES + SIZES[:7] * 9, k=75), 250):
        topic, qos, retained = f"é/{number}", chance.randrange(3), chance.random() < 0.5
        head = struct.pack("!H", len(topic.encode())) + topic.encode() + struct.pack("!H", number) * (qos > 0)
        properties = Properties(PacketTypes.PUBLISH)
        if chance.random() < 0.5:
            properties.ContentType = "x" * chance.randrange(300)
        body = (head := head + (properties.pack() if five else b"")) + chance.randbytes(size)
        stream.append(packet(0x30 | chance.choice([0, 8]) | qos << 1 | retained, body))
        messages.append((topic, body[len(head) : LONGEST], retained))
        receipts += packet(0x30 + 0x10 * qos, struct.pack("!H", number)) if qos else b""
        if chance.random() < 0.3:
            stream.append(chance.choice([b"\xd0\x00", packet(0x90, bytes(200))]))
            others += stream[-1]
    packets = Packets(five, LONGEST)
    for data in [b"".join(stream)] if seed % 2 else stream:
        at = 0
        while at < len(data):
            packets.feed(data[at : (at := at + chance.choice([1, 1, 2, 3, 100, 65_536]))])
    assert (packets.messages, packets.receipts, packets.others) == (messages, receipts, others)


@pytest.mark.parametrize(
    "stream",
    [
        b"\x30\xff\xff\xff\xff\x01",
        b"\x30\x03\x00\x09a" + bytes(20),
        b"\x36\x05\x00\x01a\x00\x01",
        packet(0x90, bytes(200)),
    ],
    ids=["endless length", "topic past the end", "QoS 3", "huge control packet"],
)
def test_what_is_not_mqtt_is_refused(stream):
    packets = Packets(False, 100)
    with pytest.raises((ValueError, LookupError)):
        packets.feed(stream)
    assert not packets.messages and not packets.receipts


@pytest.mark.parametrize(
    ("numbers", "missed"),
    [
        ([*range(1, 1001), *range(2801, 2810)], 1800),
        ([*range(65_500, 65_536), *range(1, 20)], 0),
        ([*range(65_000, 65_500), 100, 101, 200], 36 + 99 + 98),
        ([*range(1, 1001), 60_000], 58_999),
        (range(1, 200, 2), 0),
        ([*range(1, 21), 1, 2, 21, 3, 40], 0),
        (random.Random(0).sample(range(1, 65_536), 5000), 0),
    ],
    ids=["full queue", "wrap", "gap over the wrap", "long gap", "two filters", "lowest free", "random"],
)
def test_only_a_broker_that_counts_shows_gaps(numbers, missed):
    numbering = Numbering()
    assert sum(numbering.missed_before(number) for number in numbers) == missed


def test_a_gap_keeps_its_place_among_the_messages():
    packets = Packets(False, 100)
    numbers = [*range(1, 11), 50, 51]
    packets.feed(b"".join(packet(0x32, b"\x00\x01a" + struct.pack("!H", number)) for number in numbers))
    assert [(dropped, len(run)) for dropped, run in packets.take_runs()] == [(0, 10), (39, 2)]
    assert packets.take_runs() == []
