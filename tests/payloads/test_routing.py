"""Topics, names that come from traffic, and limits."""

import itertools
import json
import tracemalloc

import pytest
from paho.mqtt.client import topic_matches_sub

from kpcamon_agent.config.schema import AssetConfig, Limits, SensorSource
from kpcamon_agent.config.topics import Pattern, roots, without_covered
from kpcamon_agent.core.sensors import BAD
from tests.payloads.wiretap import NOW, T, Wiretap

TOPICS = ["/".join(levels) for n in (1, 2, 3, 4) for levels in itertools.product(["a", "b", ""], repeat=n)]
FILTERS = [
    "/".join([*levels, last])
    for n in (0, 1, 2)
    for levels in itertools.product(["a", "+", ""], repeat=n)
    for last in ("a", "b", "+", "#")
]


def test_patterns_match_as_paho_does():
    for text, topic in itertools.product(FILTERS, TOPICS):
        pattern = Pattern(text)
        found = pattern.match(topic) is not None and pattern.root in roots(topic)
        assert found == topic_matches_sub(text, topic), (text, topic)


def test_leaving_out_covered_filters_loses_no_topic():
    reach = {text: {topic for topic in TOPICS if topic_matches_sub(text, topic)} for text in FILTERS}
    for pair in itertools.combinations(FILTERS, 2):
        kept = without_covered(pair)
        assert set().union(*(reach[text] for text in kept)) == reach[pair[0]] | reach[pair[1]], pair
    assert without_covered(["a/b", "a/+", "a/+/c", "$SYS/x", "+/x"]) == ["$SYS/x", "+/x", "a/+", "a/+/c"]


def test_placeholders_inside_a_level():
    tap = Wiretap(["rpm"], name=None, topic="site/+/fan_{asset}/{sensor}.raw")
    assert tap.router.filters == ["site/+/+/+"]
    assert tap.samples("3", "site/x/fan_7/rpm.raw") == [("7", None, {"rpm": 3})]
    assert tap.send("3", "site/x/pump_7/rpm.raw") == "unknown_topic"


def test_one_message_can_serve_several_entries():
    tap = Wiretap(["a"], AssetConfig(name="twin", topic="t"), AssetConfig(name="wide", topic="#"))
    assert tap.router.filters == ["#"]
    for _ in range(2):
        assert sorted(asset for asset, _, _ in tap.samples({"a": 1})) == ["m", "twin", "wide"]


def test_names_are_capped_and_cost_a_good_value():
    tap = Wiretap(["a", "b"], name=None, topic="p/{asset}", limits=Limits(max_assets=2))
    for junk in ('{"x": 1}', '{"a": null}', '{"a": "Bad"}', "{"):
        assert not tap.samples(junk, f"p/junk{len(junk)}")
    for name in ("x" * 129, "new\x7fline", " "):
        assert tap.send({"a": 1}, f"p/{name}") == "bad_name"
    assert tap.samples({"a": 1}, "p/1") and tap.samples({"a": 1}, "p/2")
    assert tap.send({"a": 1}, "p/3") == "too_many_assets"
    assert tap.samples({"a": "Bad"}, "p/1") == [("1", None, {"a": BAD})]


def test_a_machine_left_out_of_a_shared_message_is_reported():
    tap = Wiretap(["a"], name=None, asset_from="id", limits=Limits(max_assets=1))
    assert tap.samples([{"id": "x", "a": 1}, {"id": "y", "a": 2}]) == [("x", None, {"a": 1})]
    assert tap.drops[0][0] == "too_many_assets"


def test_traffic_cannot_take_another_entrys_name():
    tap = Wiretap(["a"], AssetConfig(topic="p/{asset}"))
    assert tap.send({"a": 1}, "p/m") == "bad_name"


@pytest.mark.parametrize(
    ("settings", "payload", "reason"),
    [
        ({}, b" " * (1 << 20) + b"1", "too_large"),
        ({}, b'{"a": 1, "b": 2, "c": %s}' % (b"[" * 100_000), "too_deep"),
        ({}, json.dumps([{"a": 1}] * 10_001), "too_large"),
        ({"format": "senml"}, b"[" * 100_000, "too_deep"),
        ({"format": "influx"}, "m a=1\n" * 10_001, "too_large"),
        ({"format": "influx"}, "m a=1" + ',b="\\' * 100_000, "malformed"),
        ({}, "[" + ",  " * 300_000, "malformed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_limits(settings, payload, reason):
    tap = Wiretap(["a", "b"], **settings)
    tap.send({"a": 1, "b": 2})
    assert tap.send(payload) == reason


def test_endless_new_topics_take_bounded_memory():
    router = Wiretap(["a", "b"], topic="p/#").router

    def flood(start):
        for count in range(start, start + 2500):
            assert router.route(f"p/{count}", b'{"a": 1, "b": 2}', False, NOW)
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        flood(0)  # until the caches and Python's free lists are full
        assert -flood(10_000) + flood(20_000) < 100_000
    finally:
        tracemalloc.stop()


def names_read(payload, topic="t", /, **settings):
    tap = Wiretap(None, **settings)
    payload = payload if isinstance(payload, str) else json.dumps(payload)
    return [reading.values for reading in tap.router.read(topic, payload.encode(), False, NOW)] or tap.drops[
        0
    ][0]


@pytest.mark.parametrize(
    ("payload", "topic", "settings", "expected"),
    [
        ({"time": T, "a": 1, "o": {"b": 2, "l": [3]}}, "t", {}, {"a": 1, "o.b": 2, "o.l[0]": 3}),
        ({"a": {"value": 1, "unit": "C"}}, "t", {}, {"a": 1}),
        ({"value": 1, "unit": "C"}, "p/x/y", {"topic": "p/{sensor}"}, {"x/y": 1}),
        ({"rh": 1, "e": {"p": 2}}, "p/dev", {"topic": "p/{sensor}"}, {"dev.rh": 1, "dev.e.p": 2}),
        ({"M.a": 1, "K.a": 2}, "t", {"tag_prefix": "M."}, {"a": 1}),
        ({"x": 1, "a": 5}, "t", {"sensors": {"a": SensorSource(tag="x", scale=2)}}, {"a": 2}),
        ("fan,u=1 rpm=1", "t", {"format": "influx"}, {"fan.rpm": 1}),
        ("f1 rpm=1", "t", {"format": "influx", "name": None, "asset_from": "name"}, {"rpm": 1}),
        (
            [{"bn": "p/", "n": "a", "v": 1}],
            "t",
            {"format": "senml", "name": None, "asset_from": "bn"},
            {"a": 1},
        ),
        ("7", "t", {}, {"value": 7}),
    ],
)
def test_names_read_with_no_model_are_those_that_a_model_then_matches(payload, topic, settings, expected):
    assert names_read(payload, topic, **settings) == [expected]
    assert Wiretap(list(expected), **settings).send(payload, topic)[0][1] == expected


def test_the_search_for_every_name_has_limits():
    assert names_read('{"a":' * 40 + "1" + "}" * 40) == "too_deep"
    assert names_read({f"k{i}": [0] * 60 for i in range(1000)}) == "too_large"


@pytest.mark.parametrize("forbidden", "\0\x1f\x85\ufdd0\ufdef\ufffe\uffff\U0001fffe\U0010ffff")
def test_a_name_that_mqtt_forbids_never_becomes_an_asset(forbidden):
    tap = Wiretap(["a"], name=None, asset_from="unit")
    assert tap.send({"unit": f"F{forbidden}4", "a": 1}) == "bad_name"
    assert tap.drops[0][1].isprintable()
    assert tap.samples({"unit": "泵\ufffd\U0001f527", "a": 1})[0][0] == "泵\ufffd\U0001f527"
