"""Payloads are built from the specification's field numbers, without the agent's schema."""

import math
import struct

import pytest

from benchmarks.publishers import protobuf
from kpcamon_agent.config.schema import Asset
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.payloads import sparkplug
from tests.payloads.wiretap import NOW, T, Wiretap

FIELDS = {"name": 1, "alias": 2, "time": 3, "type": 4, "historical": 5, "null": 7, "properties": 9}
FIELDS |= {"int": 10, "long": 11, "double": 13, "bool": 14, "text": 15, "bytes": 16, "template": 18}
INT8, INT16, INT32, INT64, UINT32, FLOAT, DOUBLE, BOOLEAN, STRING, FLOATS = 1, 2, 3, 4, 7, 9, 10, 11, 12, 30


def metric(**fields):
    return protobuf(*((FIELDS[key], value) for key, value in fields.items()))


class Node(Wiretap):
    """An edge node with the device `d`, which numbers its messages and dates each a second later."""

    def __init__(self, sensors=("a", "b"), *more, **asset):
        super().__init__(sensors, *more, **{"topic": "spBv1.0/g/DDATA/n/d"} | asset)
        self.seq, self.time = 0, T

    def say(self, kind, *metrics, device="d", **options):
        self.seq, self.time = 0 if kind == "NBIRTH" else (self.seq + 1) % 256, self.time + 1
        payload = protobuf((1, self.time * 1000), *((2, m) for m in metrics), (3, self.seq))
        self.last = payload, f"spBv1.0/g/{kind}/n" + (f"/{device}" if kind[0] == "D" else "")
        return self.send(*self.last, **options)

    def birth(self, session=7):
        self.say("NBIRTH", metric(name="bdSeq", type=INT64, long=session))
        a = metric(name="a", alias=0, type=DOUBLE, double=1.0, time=(T - 9000) * 1000)
        return self.say("DBIRTH", a, metric(name="b", alias=1, type=INT16, int=2))

    def death(self, session, **options):
        will = protobuf((1, (T - 9000) * 1000), (2, metric(name="bdSeq", type=INT64, long=session)))
        return self.send(will, "spBv1.0/g/NDEATH/n", **options)


def test_births_explain_aliases_and_values_hold():
    node = Node()
    assert node.router.filters == ["spBv1.0/g/+/n/#"]
    assert node.router.holds(0) == {"a": math.inf, "b": math.inf}
    assert node.say("DDATA", metric(alias=0, double=5.0)) == "waiting_for_birth"
    assert node.birth() == [(T + 3, {"a": 1, "b": 2})]
    changes = metric(alias=1, int=3), metric(alias=0, double=5.0, time=T * 1000 + 3500)
    assert node.say("DDATA", *changes) == [(T + 3.5, {"a": 5}), (T + 4, {"b": 3})]
    assert node.say("DDATA", metric(alias=9, double=5.0)) == "waiting_for_birth"
    assert node.say("DDATA", metric(double=5.0)) == "waiting_for_birth"  # no alias is not alias 0
    assert node.router.outgoing == []


def test_before_a_birth_only_what_explains_itself_is_used():
    node = Node()
    assert node.say("DDATA", metric(name="b", int=65531)) == "waiting_for_birth"
    assert node.say("DDATA", metric(name="a", double=5.0)) == [(T + 2, {"a": 5})]


@pytest.mark.parametrize(
    ("datatype", "value", "expected"),
    [
        (INT16, metric(int=65531), -5),
        (INT16, metric(int=4294967291), -5),
        (INT8, metric(int=251), -5),
        (INT32, metric(int=4294967291), -5),
        (INT64, metric(long=2**64 - 5), -5),
        (UINT32, metric(int=4294967291), 4294967291),
        (UINT32, metric(long=4294967291), 4294967291),
        (INT16, metric(int=0), 0),
        (FLOAT, bytes([12 << 3 | 5]) + struct.pack("<f", 2.5), 2.5),
        (BOOLEAN, metric(bool=0), 0),
        (STRING, metric(text="2.5"), 2.5),
        (DOUBLE, metric(null=1), BAD),
        (DOUBLE, metric(double=1.0, properties=protobuf((1, "Quality"), (2, protobuf((3, 192))))), 1),
        (DOUBLE, metric(double=1.0, properties=protobuf((1, "Quality"), (2, protobuf((3, 500))))), BAD),
        (DOUBLE, metric(double=1.0, properties=protobuf((1, "Quality"), (2, protobuf((3, 0))))), BAD),
        (DOUBLE, metric(double=1.0, properties=protobuf((1, "engHigh"), (2, protobuf((3, 0))))), 1),
    ],
)
def test_values_are_read_as_the_birth_declared(datatype, value, expected):
    node = Node()
    node.say("DBIRTH", metric(name="a", alias=4, type=datatype, null=1))
    assert node.say("DDATA", metric(alias=4) + value) == [(T + 2, {"a": expected})]


def test_templates_and_arrays():
    node = Node(["Motor/Temp", Sensor("shaft", waveform=Waveform())], topic="spBv1.0/g/NDATA/n")
    motor = protobuf((2, metric(name="Temp", type=INT8, int=255)))
    burst = metric(name="shaft", type=FLOATS, bytes=struct.pack("<64f", *[3, -3] * 32))
    ((_, values),) = node.say("NBIRTH", metric(name="Motor", alias=1, template=motor), burst)
    assert (values["Motor/Temp"], values["shaft rms"]) == (-1, 3)
    change = metric(alias=1, template=protobuf((2, metric(name="Temp", int=254))))
    assert node.say("NDATA", change) == [(T + 2, {"Motor/Temp": -2})]


def test_the_sequence_wraps_and_is_shared_by_a_node_and_its_devices():
    node = Node()
    node.birth()
    for _ in range(100):
        assert node.say("NDATA", metric(name="x", double=0.0)) == "other_machine"
        assert node.say("DDATA", metric(alias=0, double=9.0), device="other") == "other_machine"
        assert node.say("DDATA", metric(alias=0, double=5.0)) == [(node.time, {"a": 5})]
    assert node.send(*node.last) == "duplicate"


def test_a_gap_ends_held_values_on_every_device():
    node = Node(name=None, topic="spBv1.0/g/+/n/{asset}")
    node.birth()
    node.say("DBIRTH", metric(name="a", type=DOUBLE, double=1.0), device="e")
    node.seq += 1
    assert node.say("DDATA", metric(alias=0, double=5.0)) == [
        (T + 4, {"b": BAD}),
        (T + 4, {"a": BAD}),
        (T + 4, {"a": 5}),
    ]


def test_a_death_counts_only_for_its_own_session():
    node = Node()
    node.birth(session=7)
    assert node.death(6) == "protocol"
    assert node.death(7, now=NOW + 30) == [(T + 2 + 30, {"a": BAD, "b": BAD})]
    assert node.say("DDATA", metric(alias=0, double=5.0)) == "waiting_for_birth"


def test_a_device_dies_alone_and_a_new_session_implies_a_death():
    node = Node()
    node.birth()
    assert node.say("DDEATH", device="other") == "protocol"
    assert node.say("DDEATH") == [(T + 4, {"a": BAD, "b": BAD})]
    node.birth()
    assert node.say("NBIRTH", metric(name="bdSeq", long=7)) == "protocol"
    assert node.say("NBIRTH", metric(name="bdSeq", long=8)) == [(node.time - 0.001, {"a": BAD, "b": BAD})]


def test_a_new_birth_replaces_aliases_and_ends_what_it_leaves_out():
    node = Node()
    node.birth()
    reborn = node.say("DBIRTH", metric(name="b", alias=0, type=DOUBLE, double=4.0))
    assert reborn == [(T + 3, {"a": BAD}), (T + 3, {"b": 4})]
    assert node.say("DDATA", metric(alias=0, double=5.0)) == [(T + 4, {"b": 5})]


def test_history_and_commands_stay_out():
    node = Node()
    node.birth()
    old = metric(alias=0, double=5.0, historical=1)
    assert node.say("DDATA", old) == "historical"
    assert node.say("DDATA", old, metric(alias=1, int=3)) == [(T + 4, {"b": 3})]
    assert node.say("DCMD", metric(alias=0, double=5.0)) == "protocol"
    assert node.send(b"\xff\xff", "spBv1.0/g/DDATA/n/d") == "malformed"


def test_a_rebirth_is_asked_for_only_by_leave_and_once_a_minute():
    node = Node(rebirth=True)
    for second in range(100):
        node.say("DDATA", metric(alias=0, double=5.0), now=T + second)
    request = metric(name="Node Control/Rebirth", time=T * 1000, type=BOOLEAN, bool=1)
    assert node.router.outgoing[0] == ("spBv1.0/g/NCMD/n", protobuf((1, T * 1000), (2, request)))
    assert len(node.router.outgoing) == 2


def test_leave_for_one_node_is_not_leave_for_another():
    node = Node(("a",), Asset(name="x", topic="spBv1.0/g/DDATA/x/d", rebirth=True))
    node.say("DDATA", metric(alias=0, double=5.0))
    assert node.router.outgoing == []


def test_births_and_names_outlive_a_reload():
    node = Node(name=None, topic="spBv1.0/g/DDATA/n/{asset}")
    node.birth()
    old, node.router = node.router, node.new_router()
    node.router.inherit(old)
    assert node.say("DDATA", metric(alias=0, null=1)) == [(T + 3, {"a": BAD})]


def test_what_is_remembered_is_bounded_and_freed(monkeypatch):
    monkeypatch.setattr(sparkplug, "MAX_REMEMBERED", 10_000)
    node = Node(name=None, topic="spBv1.0/g/DDATA/n/{asset}")
    for session in range(50):
        assert node.birth(session) == [(node.time, {"a": 1, "b": 2})]
    crowd = [metric(name=f"m{i}", alias=i, type=DOUBLE, double=0.0) for i in range(100)]
    assert node.say("DBIRTH", *crowd, device="e") == "too_many_assets"
    assert node.say("DDATA", metric(alias=0, double=5.0)) == [(node.time, {"a": 5})]
