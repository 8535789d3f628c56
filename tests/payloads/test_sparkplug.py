"""Payloads are built from the specification's field numbers, without the agent's schema."""

import gzip
import itertools
import math
import random
import struct
import subprocess
import zlib

import pytest

from benchmarks.publishers import protobuf
from kpcamon_agent.config.schema import AssetConfig, Limits
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.payloads.router import Router
from kpcamon_agent.payloads.sparkplug import device, host
from tests.payloads.wiretap import NOW, T, Wiretap
from tests.support.agent import COMMAND

FIELDS = {"name": 1, "alias": 2, "time": 3, "type": 4, "historical": 5, "null": 7, "properties": 9}
FIELDS |= {"int": 10, "long": 11, "double": 13, "bool": 14, "text": 15, "bytes": 16, "template": 18}
INT8, INT16, INT32, INT64, UINT32, FLOAT, DOUBLE, BOOLEAN, STRING, FLOATS = 1, 2, 3, 4, 7, 9, 10, 11, 12, 30


def metric(**fields):
    return protobuf(*((FIELDS[key], value) for key, value in fields.items()))


def quality(code):
    return metric(properties=protobuf((1, "Quality"), (2, protobuf((3, code)))))


class Node(Wiretap):
    """An edge node with the device `d`, which numbers its messages and dates each a second later."""

    def __init__(self, sensors=("a", "b"), *more, **asset):
        super().__init__(sensors, *more, **{"topic": "spBv1.0/g/DDATA/n/d"} | asset)
        self.seq, self.time = 0, T

    def write(self, kind, *metrics, device="d"):
        self.seq, self.time = 0 if kind == "NBIRTH" else (self.seq + 1) % 256, self.time + 1
        payload = protobuf((1, self.time * 1000), *((2, m) for m in metrics), (3, self.seq))
        self.last = payload, f"spBv1.0/g/{kind}/n" + (f"/{device}" if kind[0] == "D" else "")
        return self.last

    def say(self, kind, *metrics, device="d", **options):
        return self.send(*self.write(kind, *metrics, device=device), **options)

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
    a = metric(name="a", double=5.0)
    for sure in (0, 127, 256, 1480, 65_536, 2**31 - 1):
        assert node.say("DDATA", a, metric(name="b", int=sure)) == [(node.time, {"a": 5, "b": sure})]
        assert not node.drops
    for signed_or_not in (metric(int=251), metric(int=65531), metric(int=2**32 - 5), metric(long=2**64 - 5)):
        assert node.say("DDATA", a, metric(name="b") + signed_or_not) == [(node.time, {"a": 5, "b": BAD})]
        assert node.drops[0][0] == "waiting_for_birth" and "'b'" in node.drops[0][1]
    assert node.say("DDATA", a, metric(name="no sensor", int=251)) and not node.drops
    assert node.say("DDATA", a, metric(alias=9, int=1)) and node.drops[0][0] == "waiting_for_birth"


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
        *[(DOUBLE, metric(double=1.0) + quality(code), 1) for code in (192, 200, 201, 202, 203, 216)],
        *[(DOUBLE, metric(double=1.0) + quality(code), BAD) for code in (0, 64, 500, 1073742080, 2147484164)],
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
    assert node.say("DDATA", metric(alias=0, double=5.0)) is None
    assert node.router.overdue(NOW + 1.9) == [] and not node.drops
    assert node.spelled(node.router.overdue(NOW + 2)) == [
        ("d", T + 4, {"b": BAD}),
        ("e", T + 4, {"a": BAD}),
        ("d", T + 4, {"a": 5}),
    ]
    assert node.say("DDATA", metric(alias=1, int=3), now=NOW + 2) == [(T + 5, {"b": 3})]


def test_a_death_counts_only_for_its_own_session():
    node = Node()
    node.birth(session=7)
    assert node.death(6) == "protocol"
    assert node.death(7, now=NOW + 30) == [(T + 2 + 30, {"a": BAD, "b": BAD})]
    assert node.say("DDATA", metric(alias=0, double=5.0), now=NOW + 30) == "late"  # the death overtook it
    assert node.router.quiet_for("m", NOW + 30) == math.inf
    node.time += 100
    node.say("DDATA", metric(alias=0, double=5.0), now=NOW + 100)
    assert node.router.overdue(NOW + 102) == [] and node.drops[0][0] == "waiting_for_birth"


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
    node = Node(("a",), AssetConfig(name="x", topic="spBv1.0/g/DDATA/x/d", rebirth=True))
    node.say("DDATA", metric(alias=0, double=5.0))
    assert node.router.outgoing == []


def test_births_and_names_outlive_a_reload():
    node = Node(name=None, topic="spBv1.0/g/DDATA/n/{asset}")
    node.birth()
    old, node.router = node.router, node.new_router()
    node.router.inherit(old)
    assert node.say("DDATA", metric(alias=0, null=1)) == [(T + 3, {"a": BAD})]


def test_what_is_remembered_is_bounded_and_freed(monkeypatch):
    monkeypatch.setattr(device, "MAX_REMEMBERED", 10_000)
    node = Node(name=None, topic="spBv1.0/g/DDATA/n/{asset}")
    for session in range(50):
        assert node.birth(session) == [(node.time, {"a": 1, "b": 2})]
    crowd = [metric(name=f"m{i}", alias=i, type=DOUBLE, double=0.0) for i in range(100)]
    assert node.say("DBIRTH", *crowd, device="e") == "too_many_assets"
    assert node.say("DDATA", metric(alias=0, double=5.0)) == [(node.time, {"a": 5})]


def life(node, session):
    """A node's messages from its birth on. The device's own come on different topics."""
    a, b = metric(name="a", alias=0, type=DOUBLE, double=1.0), metric(name="b", alias=1, type=INT16, int=2)
    births = [node.write("NBIRTH", metric(name="bdSeq", long=session)), node.write("DBIRTH", a, b)]
    changes = [metric(alias=0, double=5.0), metric(alias=1, int=6), metric(alias=0, double=7.0)]
    return births + [node.write("DDATA", change) for change in changes]


@pytest.mark.parametrize("before", ["nothing", "a death", "the same session", "another session"])
def test_messages_that_swap_places_give_what_they_give_in_order(before):
    def heard(order):
        node = Node(rebirth=True)
        if before != "nothing":
            for message in life(node, 7 if before == "the same session" else 6):
                node.send(*message)
        if before == "a death":
            node.death(6)
        messages = life(node, 7)
        got = [sample for at in order for sample in node.samples(*messages[at])]
        assert node.router.overdue(NOW + 60) == node.router.outgoing == []
        return got

    in_order = heard(range(5))
    assert [values for _, _, values in in_order[-4:]] == [{"a": 1, "b": 2}, {"a": 5}, {"b": 6}, {"a": 7}]
    for at in range(4):
        assert heard([*range(at), at + 1, at, *range(at + 2, 5)]) == in_order, at
    for rest in itertools.permutations(range(1, 5)):
        assert heard([0, *rest]) == in_order, rest


def test_a_message_that_never_comes_is_a_gap_and_one_that_comes_too_late_is_counted():
    node = Node(rebirth=True)
    node.birth()
    lost = node.write("DDATA", metric(alias=1, int=3))
    assert node.say("DDATA", metric(alias=0, double=5.0)) is None
    assert node.send(*node.last) == "duplicate" and not node.router.outgoing
    following = node.say("DDATA", metric(alias=0, double=6.0), now=NOW + 3)  # with no call of `overdue`
    assert following == [(T + 4, {"b": BAD}), (T + 4, {"a": 5}), (T + 5, {"a": 6})]
    assert len(node.router.outgoing) == 1
    assert node.send(*lost, now=NOW + 3) == "late"
    assert node.say("DDATA", metric(alias=1, int=4), now=NOW + 3) == [(T + 6, {"b": 4})]


def test_what_waits_for_its_turn_is_bounded(monkeypatch):
    monkeypatch.setattr(host, "MAX_WAITING_BYTES", 2000)
    node = Node()
    node.birth()
    node.seq += 1
    assert any(node.say("DDATA", metric(alias=0, double=5.0)) for _ in range(10))


@pytest.mark.parametrize(
    ("algorithm", "pack"), [(None, zlib.compress), ("DEFLATE", zlib.compress), ("GZIP", gzip.compress)]
)
def test_compressed_payloads_are_read_within_the_limit(algorithm, pack):
    def envelope(body):
        named = [(2, metric(name="algorithm", type=STRING, text=algorithm))] if algorithm else []
        return protobuf(*named, (4, "SPBV1.0_COMPRESSED"), (5, body))

    plain, packed = Node(), Node(limits=Limits(max_payload_bytes=5000))
    for payload, topic in life(Node(), 7):
        assert packed.send(envelope(pack(payload)), topic) == plain.send(payload, topic) != "no_value"
    assert packed.send(envelope(pack(protobuf((2, metric(text=" " * 5000))))), topic) == "too_large"
    for broken in (pack(payload)[:-5], b"junk", pack(b"\xff\xff")):
        assert packed.send(envelope(broken), topic) == "malformed"


def test_the_members_of_a_template_inherit_its_flags_and_its_time():
    def motor(*members):
        return metric(name="M", template=protobuf(*((2, member) for member in members)))

    node = Node(["M/T", "M/Fan/I"])
    temp = metric(name="T", type=DOUBLE, double=1.0)
    fan = metric(name="Fan", template=protobuf((2, metric(name="I", type=DOUBLE, double=2.0))))
    both, neither = {"M/T": 1, "M/Fan/I": 2}, {"M/T": BAD, "M/Fan/I": BAD}
    assert node.say("DBIRTH", motor(temp, fan)) == [(T + 1, both)]
    assert node.say("DDATA", motor(temp, fan) + metric(time=T * 1000 + 1500)) == [(T + 1.5, both)]
    assert node.say("DDATA", motor(temp, fan) + metric(historical=1)) == "historical"
    for bad in (motor(temp, fan) + quality(0), motor(temp) + quality(500), metric(name="M", null=1)):
        assert node.say("DDATA", bad) == [(node.time, neither)]
    assert node.say("DDATA", motor(temp) + quality(192)) == [(node.time, {"M/T": 1})]


@pytest.mark.parametrize("born", [True, False])
@pytest.mark.parametrize("names", ["a", "abcdef"])
def test_a_metric_time_that_never_changes_gives_way_to_the_payloads(born, names):
    """As Eclipse Tahu's Python client sends: it dates values by its own start, and nulls truly."""
    node = Node(list(names))
    metrics = [metric(name=name, type=DOUBLE, double=1.0, time=(T - 9000) * 1000) for name in names]
    node.say("DBIRTH" if born else "DDATA", *metrics)
    for _ in range(3):
        assert node.say("DDATA", *metrics) == [(node.time, dict.fromkeys(names, 1))]
        assert node.say("DDATA", metric(name="a", null=1, time=node.time * 1000 + 500))[0][1] == {"a": BAD}


@pytest.mark.parametrize("seed", range(6))
def test_the_shortcut_and_reading_by_columns_give_what_reading_one_by_one_gives(seed, monkeypatch):
    chance, names = random.Random(seed), [f"s{at}" for at in range(12)]
    spellings = {
        DOUBLE: lambda: metric(double=chance.choice([chance.random()] * 5 + [1e35, math.nan, math.inf])),
        FLOAT: lambda: bytes([12 << 3 | 5]) + struct.pack("<f", chance.random()),
        INT16: lambda: metric(int=chance.randrange(2**16)),
        UINT32: lambda: metric(long=chance.randrange(2**32)),
        BOOLEAN: lambda: metric(bool=chance.randrange(2)),
        STRING: lambda: metric(text=chance.choice(["2.5", "junk"])),
    }
    types = [chance.choice(list(spellings)[: seed + 1]) for _ in names]
    oddities = [metric(null=1), metric(historical=1), metric(null=0), quality(0), quality(192)]
    writer = Node()
    born = (metric(name=names[at], alias=at, type=kind) + spellings[kind]() for at, kind in enumerate(types))
    messages = [writer.write("DBIRTH", *born)]
    for _ in range(300):
        named, step, metrics = chance.random() < 0.3, chance.choice([None, 0, 1]), []
        for at in chance.choices(range(12), k=chance.randrange(1, 14)):
            one = metric(name=names[at]) if named != (chance.random() < 0.01) else metric(alias=at)
            one += b"" if step is None else metric(time=(writer.time - step * chance.randrange(3)) * 1000)
            one += b"" if chance.random() < 0.01 else spellings[types[at]]()
            metrics.append(one + (chance.choice(oddities) if chance.random() < 0.03 else b""))
        messages.append(writer.write("DDATA", *metrics))
    sensors = [Sensor(name, missing=(1.0,)) for name in names[1:]]
    by_columns, general = Node(sensors), Node(sensors)
    by_columns.router._learn_shortcut = general.router._learn_shortcut = lambda *_: None
    quick, read = Node(sensors), []
    quick.router.read = lambda *given: read.append(1) or Router.read(quick.router, *given)
    results = [[node.send(*message) for message in messages] for node in (quick, by_columns)]
    monkeypatch.setattr(device.Device, "sweep", lambda *_: None)
    assert results == [[general.send(*message) for message in messages]] * 2
    assert len(read) < len(messages) - 20  # so the shortcut took its share


@pytest.mark.parametrize("rebirth", [True, False])
def test_each_break_is_followed_by_a_request_for_a_birth_once_the_minute_is_up(rebirth):
    node = Node(rebirth=rebirth)
    node.birth()
    asked = []
    for second in (0, 10, 59, 60, 200):
        if second < 20:
            node.router.interrupt()
        node.router.overdue(NOW + second)
        asked.append(len(node.router.outgoing))
    assert asked == [rebirth * count for count in (1, 1, 1, 2, 2)]


def test_a_node_that_is_born_after_a_break_is_not_asked():
    node = Node(rebirth=True)
    node.birth()
    node.router.interrupt()
    node.birth(8)
    assert node.router.overdue(NOW) == node.router.outgoing == []


@pytest.mark.parametrize("tool", ["record", "probe"])
def test_a_tool_takes_an_early_message_that_no_other_follows(tmp_path, broker, tool):
    node, config = Node(), tmp_path / "agent.yaml"
    config.write_text(f"mqtt: {{url: '{broker.url}'}}\nassets: [{{name: m, topic: spBv1.0/g/DDATA/n/d}}]")
    messages = [*life(node, 7)[:4], node.write("DDATA", metric(alias=0, double=4321.0))]
    command = [COMMAND, tool, "-c", config, "--duration", "4s"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        broker.publish((topic, payload) for payload, topic in messages)
        said = process.stdout.read()
    assert "4321" in said.replace(",", "") + "".join(path.read_text() for path in tmp_path.rglob("*.csv"))
