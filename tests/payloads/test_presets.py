"""Each publisher's own example, and what is peculiar to it."""

import pytest

from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.config.schema import AssetConfig, SensorSource
from kpcamon_agent.core.sensors import BAD
from tests.payloads.wiretap import NOW, T, Wiretap

MS = T * 1000


def test_kepware_items_go_by_key_with_their_own_time_and_quality():
    tap = Wiretap(["Oil", "Amps", "Speed"], format="kepware", tag_prefix="Mill.")
    items = [
        {"id": "Kiln.Oil", "v": 1, "q": True, "t": MS},
        {"id": "Mill.Speed", "v": 0, "q": False, "t": 0},
        {"id": "Mill.Oil", "v": 61.5, "q": True, "t": MS + 500},
        {"id": "Mill.Oil", "v": 61.4, "q": True, "t": MS + 250},
        "junk",
        {"id": "Mill.Amps", "v": None, "q": True, "t": MS + 500},
    ]
    assert tap.send({"timestamp": MS + 1000, "values": items}) == [
        (T + 0.25, {"Oil": 61.4}),
        (T + 0.5, {"Oil": 61.5, "Amps": BAD}),
        (T + 1, {"Speed": BAD}),
    ]
    assert tap.send({"timestamp": MS, "values": []}) == "protocol"


def test_kepware_machines_share_a_topic_by_tag_prefix():
    kiln = AssetConfig(name="kiln", topic="t", format="kepware", tag_prefix="Kiln.")
    tap = Wiretap(["Oil"], kiln, format="kepware", tag_prefix="Mill.")
    items = [{"id": "Kiln.Oil", "v": 1, "t": MS}, {"id": "Mill.Oil", "v": 2, "t": MS + 1000}]
    assert tap.samples({"values": items}) == [("kiln", T, {"Oil": 1}), ("m", T + 1, {"Oil": 2})]


def neuron(node, **body):
    return {"timestamp": MS + 250, "node": node, "group": "g"} | (body or {"values": {"suction": 3.1}})


def test_neuron_in_both_of_its_layouts():
    tap = Wiretap(["suction", "oil"], format="neuron", where={"node": "chiller2"})
    values = neuron("chiller2", values={"suction": 3.1}, errors={"oil": 2014})
    tags = neuron("chiller2", tags=[{"name": "suction", "value": 3.1}, {"name": "oil", "error": 2014}])
    assert tap.send(values) == tap.send(tags) == [(T + 0.25, {"suction": 3.1, "oil": BAD})]
    assert tap.send(neuron("chiller1")) == "other_machine"
    assert "node: 'chiller1'" in tap.drops[0][1]


def test_neuron_names_its_assets():
    tap = Wiretap(["suction"], format="neuron", name=None, asset_from="node")
    assert [tap.samples(neuron(node))[0][0] for node in ("c1", "c2", 3)] == ["c1", "c2", "3"]
    assert tap.send(neuron(None)) == "no_value"


def test_machines_on_one_topic_are_never_blended():
    tap = Wiretap(["suction"], format="neuron")
    results = [tap.send(neuron(node)) for node in ["c1", "c2", "c3"] * 50]
    assert results[2:] == ["ambiguous"] * 148
    assert "`where`" in tap.drops[0][1]
    assert [tap.send(neuron("c1")) for _ in range(101)][-1] == [(T + 0.25, {"suction": 3.1})]


def test_a_newcomer_to_the_topic_does_not_blind_the_machine_that_was_there():
    tap = Wiretap(["suction"], format="neuron")
    used = [node for node in ["c1"] * 100 + ["c2", "c1"] * 200 if tap.samples(neuron(node))]
    assert (used.count("c1"), used.count("c2")) == (300, 1)


def test_a_source_may_be_renamed_and_sensors_may_have_different_ones():
    tap = Wiretap(["suction", "oil"], format="neuron")
    for node in ["old"] * 3 + ["new"] * 3:
        assert tap.samples(neuron(node)) and tap.samples(neuron("plc2", values={"oil": 1}))


def test_opcua_network_message():
    tap = Wiretap(["Shell", "Draft", "Count"], format="opcua")
    fields = {
        "Shell": {"Value": 288.5, "SourceTimestamp": "2026-01-01T00:00:00.25Z"},
        "Draft": {"Status": {"Code": 2147483648}},
        "Count": {"Value": "9007199254740992", "Status": {"Code": 0x00A80000, "Symbol": "GoodClamped"}},
    }
    assert tap.send({"Messages": [{"Timestamp": "2026-01-01T00:00:01Z", "Payload": fields}]}) == [
        (T + 0.25, {"Shell": 288.5}),
        (T + 1, {"Draft": BAD, "Count": 2**53}),
    ]
    assert tap.send({"Messages": [{"DataSetWriterId": 1, "MessageType": "ua-keepalive"}]}) == "protocol"
    assert tap.send({"MessageType": "ua-metadata", "MetaData": {}}) == "protocol"
    assert tap.send({"Status": 0x80000000, "Payload": {"Shell": 1}}) == [(None, {"Shell": BAD})]


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (2.5, 2.5),
        ({"Type": 11, "Body": 2.5}, 2.5),
        ({"UaType": 11, "Value": 2.5}, 2.5),
        ({"Value": {"Type": 11, "Body": 2.5}, "StatusCode": 0}, 2.5),
        ({"Value": 2.5, "StatusCode": 0x40900000}, BAD),
        ({"Value": 2.5, "StatusCode": {"Symbol": "BadNotConnected"}}, BAD),
        ({"ServerTimestamp": "0001-01-01T00:00:00Z"}, BAD),
        (None, BAD),
        ({"Type": 19, "Body": 2150694912}, BAD),
        ({"Type": "StatusCode", "Body": 2150694912}, BAD),
        ({"UaType": 19, "Value": {"Code": 2150694912}}, BAD),
        ({"Value": {"Type": 19, "Body": 2150694912}}, BAD),
        ({"Type": 23, "Body": {"Value": {"Type": 11, "Body": 2.5}, "Status": 0x40900000}}, BAD),
        ({"Code": 2150694912, "Symbol": "BadNoCommunication"}, BAD),
    ],
)
def test_opcua_field_encodings(field, expected):
    tap, message = Wiretap(["Shell"], format="opcua"), {"Timestamp": T, "Payload": {"Shell": field}}
    for payload in (message, [message], {"Messages": message}):
        assert tap.send(payload) == [(T, {"Shell": expected})]
    message["Payload"] |= {f"other{at}": {"Type": 11, "Body": 1.0} for at in range(8)}
    assert tap.send(message) == [(T, {"Shell": expected})]


def network(publisher, value, writer=1, time=T):
    message = {"DataSetWriterId": writer, "Timestamp": time, "Payload": {"Shell": {"Value": value}}}
    return {"MessageId": "27", "MessageType": "ua-data", "PublisherId": publisher, "Messages": [message]}


@pytest.mark.parametrize(
    "settings", [{}, {"where": {"DataSetWriterId": "1"}}, {"name": None, "asset_from": "DataSetWriterId"}]
)
def test_opcua_publishers_with_one_writer_id_are_never_blended(settings):
    tap = Wiretap(["Shell"], format="opcua", **settings)
    assert [tap.send(network(publisher, 1)) for publisher in "AB" * 5][2:] == ["ambiguous"] * 8


def test_a_batch_of_opcua_network_messages_is_read_with_each_ones_publisher():
    batch = [network("A", 1), network("B", 2), network("A", 3, time=T + 1)]
    each = Wiretap(["Shell"], format="opcua", name=None, asset_from="PublisherId")
    assert each.samples(batch) == [("A", T, {"Shell": 1}), ("B", T, {"Shell": 2}), ("A", T + 1, {"Shell": 3})]
    one = Wiretap(["Shell"], format="opcua", where={"PublisherId": "A"})
    assert one.send(batch) == [(T, {"Shell": 1}), (T + 1, {"Shell": 3})]
    assert one.send([{"Messages": [{}] * 6000}] * 2) == "too_large"


def test_opcua_values_that_cannot_be_read_do_not_pass_for_protocol():
    sample = {"NodeId": "Shell", "SequenceNumber": 4, "Value": {"Value": 2.5}}
    assert Wiretap(["Shell"], format="opcua").send(sample) == "no_value"


def telegraf(unit, name="fan", time=T, **fields):
    return {"name": name, "tags": {"unit": unit}, "fields": fields, "timestamp": time}


@pytest.mark.parametrize("key", ["unit", "tags.unit"])
def test_telegraf_batches_with_the_asset_in_a_tag(key):
    batch = {"metrics": [telegraf("F4", time=T + 1, rpm=1482), telegraf("F5", rpm=7)]}
    one = Wiretap(["rpm"], format="telegraf", where={key: "F4"})
    assert one.send(batch) == one.send(batch["metrics"][0]) == [(T + 1, {"rpm": 1482})]
    many = Wiretap(["rpm"], format="telegraf", name=None, asset_from=key, name_prefix="fan-")
    assert many.samples(batch) == [("fan-F5", T, {"rpm": 7}), ("fan-F4", T + 1, {"rpm": 1482})]


@pytest.mark.parametrize(
    ("quality", "expected"),
    [
        *[(text, 7) for text in ("The operation succeeded. StatusGood (0x0)", "OK (0x0)", "0xC0", "Good")],
        ("User does not have permission. StatusBadUserAccessDenied (0x801F0000)", BAD),
        *[
            (text, BAD)
            for text in ("StatusUncertainLastUsableValue (0x40900000)", "0x80AB0000", "Bad_NoComm")
        ],
        ("grade B", 7),
    ],
)
def test_telegrafs_opcua_input_repeats_an_old_value_beside_its_quality(quality, expected):
    json, lines = Wiretap(["rpm"], format="telegraf"), Wiretap(["rpm"], format="influx")
    in_tags = telegraf("F4", rpm=7) | {"tags": {"unit": "F4", "Quality": quality}}
    assert json.send(telegraf("F4", rpm=7, Quality=quality)) == json.send(in_tags) == [(T, {"rpm": expected})]
    assert lines.send(rf'opcua,id=ns\=3;s\=rpm rpm=7,Quality="{quality}" {T}') == [(T, {"rpm": expected})]


def test_the_quality_that_every_opcua_node_has_is_not_recorded_as_a_sensor():
    recorder = Wiretap(None, format="influx").router
    for node in "abab":
        (reading,) = recorder.read("t", f'opcua,id={node} {node}=7,Quality="OK (0x0)"'.encode(), False, NOW)
        assert reading.values == {f"opcua.{node}": 7}


def test_a_measurement_qualifies_its_fields():
    tap = Wiretap(["fan.rpm", "motor.rpm", "oil"], format="telegraf")
    batch = [telegraf("F4", rpm=1), telegraf("F4", "motor", rpm=2), telegraf("F4", "oil", value=3)]
    assert tap.send(batch) == [(T, {"fan.rpm": 1}), (T, {"motor.rpm": 2}), (T, {"oil": 3})]


def test_an_extractor_of_ones_own():
    layout = Extractor(
        records=("body.rows",), name=("point",), value=("data.x",), time=("at",), quality=("rc",), good=("0",)
    )
    rows = [
        {"point": "a", "data": {"x": 1}, "rc": 0, "machine": "p1"},
        {"point": "b", "data": {"x": 2}, "rc": 1, "machine": "p1", "at": T + 1},
    ]
    tap = Wiretap(["a", "b"], format=layout, name=None, asset_from="machine")
    assert tap.samples({"at": T, "body": {"rows": rows}}) == [("p1", T, {"a": 1}), ("p1", T + 1, {"b": BAD})]


def test_influx_types_and_nanoseconds():
    tap = Wiretap(["rpm", "vib", "running", "n"], format="influx")
    line = "fan,unit=F4 rpm=-1482i,vib=2.3,running=true,n=7u 1767225600250000000"
    assert tap.send(line) == [(T + 0.25, {"rpm": -1482, "vib": 2.3, "running": 1, "n": 7})]
    assert tap.send("fan,unit=F4 running=F,vib=oops,rpm=,n=1e3") == [
        (None, {"running": 0, "vib": BAD, "rpm": BAD, "n": 1000})
    ]


def test_influx_escapes_and_several_lines():
    sensors = {"s": SensorSource(map={'say "a=1, b" \\': "5"})}
    tap = Wiretap(
        ["oil temp,=", "s"], format="influx", where={"name": "my fan", "u u": "F,4"}, sensors=sensors
    )
    lines = [
        "# a comment",
        rf'my\ fan,u\ u=F\,4 s="say \"a=1, b\" \\",oil\ temp\,\==2 {T + 1}',
        "not a point",
        rf"my\ fan,u\ u=F5 oil\ temp\,\==9 {T}",
        rf"my\ fan,u\ u=F\,4 oil\ temp\,\==1 {MS}",
    ]
    assert tap.send("\r\n".join(lines)) == [(T, {"oil temp,=": 1}), (T + 1, {"oil temp,=": 2, "s": 5})]
    assert tap.send('{"s": 1}') == "malformed"


@pytest.mark.parametrize("name", ["temp", "pump9/temp"])
def test_senml_base_fields_carry_on(name):
    pack = [{"bn": "pump9/", "bt": T, "n": "temp", "v": 54.1}, {"n": "temp", "t": 1, "v": 54.3}]
    assert Wiretap([name], format="senml").send(pack) == [(T, {name: 54.1}), (T + 1, {name: 54.3})]


def test_senml_base_values_and_other_kinds_of_value():
    tap = Wiretap(["a", "b", "c", "d", "urn:x"], format="senml", name=None, asset_from="bn")
    pack = [
        {"bn": "p1/", "bt": T, "bv": 10, "bs": 100},
        {"n": "a", "v": 1.5},
        {"n": "b", "v": 2.5},
        {"n": "c", "vb": True},
        {"n": "d", "s": 1},
        {"bn": "p2/", "bv": 0, "n": "a", "v": 1.5},
        {"n": "b", "v": 2.5, "u": "Cel"},
        {"n": "c", "v": 3.5, "t": 1},
        {"n": "d", "v": 4.5},
        {"bn": "urn:x", "v": 7},
    ]
    assert tap.samples(pack) == [
        ("p1", T, {"a": 11.5, "b": 12.5, "c": 1, "d": 101}),
        ("p2", T, {"a": 1.5, "b": 2.5, "d": 4.5}),
        ("urn:x", T, {"urn:x": 7}),
        ("p2", T + 1, {"c": 3.5}),
    ]


def test_senml_small_times_are_relative_to_now():
    tap, pack = Wiretap(["a"], format="senml"), [{"n": "a", "v": 2}, {"n": "a", "t": -5, "v": 1}]
    assert tap.send(pack) == [(NOW - 5, {"a": 1}), (None, {"a": 2})]
    assert tap.send(pack, retained=True) == "retained"
