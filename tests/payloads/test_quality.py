"""A reading that its publisher marks as bad is never scored. A field that only looks like a mark is none."""

import json

import pytest

from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.config.schema import AssetConfig, SensorSource
from kpcamon_agent.core.sensors import BAD
from tests.payloads.wiretap import NOW, T, Wiretap

GOOD_AND_BAD = [
    ("quality", "Good", "Bad"),
    ("Quality", "GOOD", "Uncertain_LastUsableValue"),
    ("QUALITY", 192, 0),
    ("quality", "192", "24"),
    ("quality", True, False),
    ("dataQuality", "good", "STALE"),
    ("q", True, False),
    ("success", True, False),
    ("Success", "true", "false"),
    ("isValid", 1, 0),
    ("status", "Good", "BadNotConnected"),
    ("StatusCode", 0, 0x808A0000),
    ("status_code", "0x00000000", "0x40900000"),
    ("StatusCode", {"Code": 0, "Symbol": "Good"}, {"Code": 0x80310000, "Symbol": "BadNoCommunication"}),
    ("statusCode", {"value": 0}, {"value": 0x80310000}),
    ("quality", {"name": "Good"}, {"name": "Bad_Stale"}),
]


def in_each_layout(flag):
    """(settings, topic, payload), each of which gives a = 1."""
    items = {name: {"value": 1} | flag for name in "acdefgh"}
    yield {}, "t", {"a": 1, "b": 2} | flag
    yield {}, "t", {"a": {"value": 1} | flag}
    yield {}, "t", items
    yield {"topic": "t/{sensor}"}, "t/a", {"value": 1, "unit": "bar"} | flag
    yield {"topic": "t/{sensor}", "sensors": {"a": SensorSource(path="x")}}, "t/a", {"x": 1} | flag
    yield {"tag_prefix": "IO."}, "t", {"IO": {"a": 1} | flag}
    yield {"tag_prefix": "IO."}, "t", {"IO": {"a": 1}} | flag
    yield {"format": "telegraf"}, "t", {"fields": {"a": 1} | flag}
    yield {"format": "neuron"}, "t", {"values": {"a": 1}} | flag
    yield {"format": Extractor(name=("tag",))}, "t", {"tag": "a", "value": 1} | flag
    yield {"format": Extractor(records=("rows",))}, "t", {"rows": [{"a": 1}]} | flag


@pytest.mark.parametrize(("key", "good", "bad"), GOOD_AND_BAD)
def test_a_flag_beside_a_value_counts_by_default(key, good, bad):
    layouts = zip(in_each_layout({key: good}), in_each_layout({key: bad}), strict=True)
    for (settings, topic, sound), (_, _, spoiled) in layouts:
        for order in ([sound, sound, spoiled, sound], [spoiled, spoiled, sound, spoiled]):
            tap = Wiretap(["a", "b"], **settings)
            got = [tap.send(payload, topic)[0][1]["a"] for payload in order]
            assert got == [1 if payload is sound else BAD for payload in order], (settings, spoiled)


def test_a_flag_that_comes_only_with_bad_values_counts():
    tap = Wiretap(["a", "b"])
    assert tap.send({"a": 1, "b": 2}) == tap.send({"a": 1, "b": 2}) == [(None, {"a": 1, "b": 2})]
    assert tap.send({"a": 1, "b": 2, "quality": "Bad"}) == [(None, {"a": BAD, "b": BAD})]


@pytest.mark.parametrize("key", ["a_quality", "a.Quality", "aQuality", "a status", "a_q"])
def test_a_flag_that_is_named_after_a_value_is_about_that_one(key):
    tap = Wiretap(["a", "b"])
    assert tap.send({"a": 1, key: "Good", "b": 2}) == [(None, {"a": 1, "b": 2})]
    assert tap.send({"a": 1, key: "Bad", "b": 2}) == [(None, {"a": BAD, "b": 2})]


@pytest.mark.parametrize(
    "field",
    [
        *({"quality": said} for said in (97.5, 0.0, 87, "grade B", None)),
        *({"status": said} for said in ("error", "stopped", False, 0, 500, {"motor": "on"})),
        {"air_quality": "bad"},
        {"linkquality": 0},
        {"invalid": False},
        {"good": 0},
        {"q": 0},
        {"Q": False},
    ],
)
def test_a_field_that_may_mean_something_else_is_no_flag(field):
    assert Wiretap(["a"]).send({"a": 1, "b": 2} | field) == [(None, {"a": 1})]


def test_a_sensor_of_the_model_is_no_flag():
    assert Wiretap(["a", "success"]).send({"a": 1, "success": False}) == [(None, {"a": 1, "success": 0})]


def test_flags_can_be_switched_off():
    tap = Wiretap(["a"], format=Extractor(quality=()))
    assert tap.send({"a": 1, "quality": "Bad", "success": False}) == [(None, {"a": 1})]


def test_line_protocol_has_flags_too():
    tap = Wiretap(["a", "b"], format="influx")
    assert tap.send("m,quality=bad a=0,b=2") == [(None, {"a": BAD, "b": BAD})]
    assert tap.send("m a=1,b=0,a_valid=false") == [(None, {"a": BAD, "b": 0})]


def test_a_flag_is_not_recorded_as_a_sensor():
    recorder = Wiretap(None).router
    for quality, expected in [("Good", 1), ("Bad", BAD)]:
        (reading,) = recorder.read("t", json.dumps({"a": 1, "quality": quality}).encode(), False, NOW)
        assert reading.values == {"a": expected}


def test_a_declared_quality_is_bad_unless_it_is_good():
    tap = Wiretap(["a", "m.b"], format=Extractor(quality=("rc",), good=("0",)))
    assert tap.send({"a": 1, "m": {"b": 2}, "rc": 0}) == [(None, {"a": 1, "m.b": 2})]
    assert tap.send({"a": 1, "m": {"b": 2}, "rc": 7}) == [(None, {"a": BAD, "m.b": BAD})]
    assert tap.send({"a": 1, "m": {"b": 2, "rc": 7}}) == [(None, {"a": 1, "m.b": BAD})]


@pytest.mark.parametrize("others", [0, 8])
def test_an_items_own_quality_outranks_an_envelope_that_uses_the_same_key(others):
    tap = Wiretap(
        ["a", "b"], format=Extractor(values=("x.y",), value=("data",), quality=("code",), good=("200",))
    )
    items = {name: {"code": 200, "data": 1} for name in ["a", "b", *map(str, range(others))]}
    assert tap.send({"code": "event", "x": {"y": items}}) == [(None, {"a": 1, "b": 1})]
    assert tap.send({"code": "Bad", "x": {"y": items}}) == [(None, {"a": BAD, "b": BAD})]
    items["b"]["code"] = 503
    assert tap.send({"code": "event", "x": {"y": items}}) == [(None, {"a": 1, "b": BAD})]


@pytest.mark.parametrize("name", ["influx", "senml", "sparkplug"])
def test_a_timezone_is_refused_where_it_has_no_effect(name):
    with pytest.raises(ValueError, match=f"timezone has no effect on {name}"):
        AssetConfig(name="m", topic="spBv1.0/g/NDATA/n", format=name, timezone="Europe/Berlin")


def test_good_is_refused_without_a_quality():
    with pytest.raises(ValueError, match="`good` has no effect"):
        Extractor(quality=(), good=("0",))


def test_opcua_json_minimal():
    tap = Wiretap(["Temperature", "Coordinate.Y", "Status"], format="opcua")
    minimal = {"Active": True, "Temperature": 25.5, "Coordinate": {"X": 0, "Y": 0.2}, "Status": 3}
    for payload in (minimal, [minimal], {"MessageType": "ua-data", "Messages": [minimal]}):
        assert tap.send(payload) == [(None, {"Temperature": 25.5, "Coordinate.Y": 0.2, "Status": 3})]
    assert tap.send({"Temperature": {"Value": 1, "SourceTimestamp": T}}) == [(T, {"Temperature": 1})]
    assert tap.send({"Temperature": {"Value": 1, "Status": 0x80000000}}) == [(None, {"Temperature": BAD})]
    assert tap.send({"Temperature": 1, "SequenceNumber": 7, "Timestamp": T}) == [(T, {"Temperature": 1})]
