"""Bare values, flat and nested JSON, and what the config does to a value."""

import json
import math

import numpy as np
import pytest

from kpcamon_agent.config.schema import SensorSource
from kpcamon_agent.core.diagnosis.waveform import Waveform
from kpcamon_agent.core.sensors import BAD, Sensor
from kpcamon_agent.errors import InputError
from tests.payloads.wiretap import T, Wiretap

AWKWARD = ["Oil temp [°C]", "Mill.Drive.I", "line 1/speed", 'say "hi"', "a[0]", "time", "value", "quality"]


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        *[
            (text, 21.5)
            for text in ("21.5", '"21.5"', " 21.5\r\n", "+21.5", "2.15e1", "21.5\0", "\ufeff21.5")
        ],
        *[(text, 1) for text in ("ON", "true", "True", '"on"')],
        *[(text, 0) for text in ("OFF", "false", "0", "-0")],
        *[(text, BAD) for text in ("unavailable", "1,234", "inf", "-1e999", "3.4028235e38", "[1, 2]")],
        *[(text, "no_value") for text in ("nan", "NaN", "null", '""', " ", "{}", '{"value": null}')],
        ("", "empty"),
        (b"\xff\xfe\x01", "malformed"),
        ('{"value": 2', "malformed"),
    ],
)
def test_bare_value(payload, expected):
    tap = Wiretap(["a", "b"], topic="p/{sensor}")
    result = expected if isinstance(expected, str) else [(None, {"b": expected})]
    assert tap.send(payload, "p/b") == result
    tap.send("1", "p/b")  # which opens the shortcut
    assert tap.send(payload, "p/b") == result


@pytest.mark.parametrize("bad", ["NaN", "nan", "-nan", "null", '""'])
def test_a_missing_field_keeps_the_others(bad):
    assert Wiretap(["a", "b"]).send(f'{{"a": {bad}, "b": 2}}') == [(None, {"b": 2})]


@pytest.mark.parametrize(
    "bad", [b"1e999", b"-Infinity", b'"I/O Timeout"', b'"\xb0"', b"[1]", b"{}", b"9" * 5000]
)
def test_a_bad_field_keeps_the_others(bad):
    assert Wiretap(["a", "b"]).send(b'{"a": %s, "b": 2}' % bad) == [(None, {"a": BAD, "b": 2})]


def test_sensor_names_are_taken_as_they_are():
    values = {name: float(at) for at, name in enumerate(AWKWARD)} | {"quality": 1.0}
    flat, each = Wiretap(AWKWARD), Wiretap(AWKWARD, topic="p/{sensor}/raw")
    for _ in range(2):
        assert flat.send({**values, "timestamp": T}) == [(T, values)]
        for name, value in values.items():
            assert each.send(value, f"p/{name}/raw") == [(None, {name: value})]
    assert each.router.filters == ["p/+/+/raw", "p/+/raw"]


def test_names_match_as_training_tidied_them_but_keep_their_case():
    tap = Wiretap(["Öl temp", "P"])
    assert tap.send({" O\u0308l \u00a0temp ": 1, "p": 2}) == [(None, {"Öl temp": 1})]
    assert tap.send({"P": 1, "P ": 2}) == [(None, {"P": 1})]


def test_a_sensor_named_quality_says_nothing_of_one_named_value():
    assert Wiretap(["value", "quality"]).send({"value": 3, "quality": 0.7}) == [
        (None, {"value": 3, "quality": 0.7})
    ]


def test_columns_are_none_for_all_in_the_models_order():
    router = Wiretap(["a", "b"]).router
    assert router.route("t", b'{"b": 2}', False, T)[0][3] == (1,)
    assert router.route("t", b'{"b": 2, "a": 1, "c": 3}', False, T) == [(0, "m", None, None, [1, 2])]


def test_tasmota_with_local_time():
    sensors = {"power": SensorSource(path="ENERGY.Power"), "L2": SensorSource(path="$.ENERGY.Voltage[1]")}
    tap = Wiretap(["power", "L2"], timezone="Europe/Berlin", sensors=sensors)
    payload = {"Time": "2026-01-01T01:00:00", "ENERGY": {"Power": 740, "Voltage": [229, 231, 230]}}
    assert tap.send(payload) == [(T, {"power": 740, "L2": 231})]


def test_umh_and_other_objects_on_a_sensors_own_topic():
    tap = Wiretap(["oil", "dev.rh"], topic="umh/{sensor}", format="umh")
    for _ in range(2):
        assert tap.send({"timestamp_ms": T * 1000 + 250, "value": 71.5}, "umh/oil") == [
            (T + 0.25, {"oil": 71.5})
        ]
    assert tap.send({"timestamp_ms": T * 1000, "oil": 70}, "umh/oil") == [(T, {"oil": 70})]
    assert tap.send({"value": 70, "quality": "Bad_NoComm"}, "umh/oil") == [(None, {"oil": BAD})]
    assert tap.send({"value": 70, "quality": "GOOD", "unit": "C"}, "umh/oil") == [(None, {"oil": 70})]
    assert tap.send({"battery": 80}, "umh/oil") == "no_value"
    assert tap.send({"rh": 41, "battery": 80}, "umh/dev") == [(None, {"dev.rh": 41})]


@pytest.mark.parametrize("path", ["x", "value", "oil"])
def test_tag_names_the_topic_and_path_the_place_in_it(path):
    tap = Wiretap(["a"], topic="p/{sensor}", sensors={"a": SensorSource(tag="oil", path=path)})
    assert tap.send({"value": 1, path: 2}, "p/oil") == [(None, {"a": 2})]
    assert tap.send({path: 2}, "p/a") == "no_value"


def test_sensors_on_topics_of_their_own():
    sensors = {
        "a": SensorSource(topic="x/a"),
        "b": SensorSource(topic="y", path="in.b"),
        "c": SensorSource(topic="y"),
    }
    tap = Wiretap(["a", "b", "c", "d"], sensors=sensors)
    assert tap.router.filters == ["t", "x/a", "y"]
    assert tap.send("5", "x/a") == tap.send({"a": 5}, "x/a") == [(None, {"a": 5})]
    assert tap.send({"in": {"b": 1}, "c": 2, "d": 9}, "y") == [(None, {"b": 1, "c": 2})]
    assert tap.send({"a": 9, "d": 4}) == [(None, {"d": 4})]


@pytest.mark.parametrize("others", [0, 8])
def test_items_keep_their_own_time_and_quality(others):
    names = [f"s{i}" for i in range(others)]
    tap = Wiretap(["a", "b", *names])
    payload = {name: {"value": 0, "time": T + 2, "quality": 192} for name in names}
    payload |= {
        "a": {"value": 1, "time": T + 1, "quality": 192},
        "b": {"value": 2, "time": T, "quality": 192},
    }
    assert tap.send(payload)[:2] == [(T, {"b": 2}), (T + 1, {"a": 1})]
    payload["b"]["quality"] = 0
    assert tap.send(payload)[:2] == [(T, {"b": BAD}), (T + 1, {"a": 1})]


def test_a_path_into_an_item_keeps_its_time_and_quality():
    tap = Wiretap(["a"], sensors={"a": SensorSource(path="oil.value")})
    assert tap.send({"oil": {"value": 1, "time": T}}) == [(T, {"a": 1})]
    assert tap.send({"oil": {"value": 1, "quality": False}}) == [(None, {"a": BAD})]


def test_a_list_of_records_comes_in_time_order():
    assert Wiretap(["a"]).send([{"a": 2, "time": T + 1}, 7, {"a": 1, "time": T}]) == [
        (T, {"a": 1}),
        (T + 1, {"a": 2}),
    ]


def test_map_then_scale_and_offset():
    source = SensorSource(map={"Open": "10", "-9999": "bad"}, scale=-0.5, offset=1)
    flat, each = (Wiretap(["a"], topic=topic, sensors={"a": source}) for topic in ("t", "p/{sensor}"))
    for value, expected in [(4, -1), ("OPEN ", -4), ("4", -1), (-9999.0, BAD), ("shut", BAD), (1e30, -5e29)]:
        assert flat.send({"a": value}) == each.send(json.dumps(value), "p/a") == [(None, {"a": expected})]


def test_text_states_are_one_hot():
    tap = Wiretap([Sensor("s", states=("idle", "2")), "a"], sensors={"s": SensorSource(map={"0": "Idle"})})
    for state, hot in [("IDLE", "idle"), (0, "idle"), (2.0, "2"), ("new", "an unseen state")]:
        ((_, values),) = tap.send({"s": state, "a": 7})
        assert {name: value for name, value in values.items() if value} == {f"s is {hot}": 1, "a": 7}


def test_a_waveform_is_an_array():
    wave = np.sin(np.arange(256) * 2 * np.pi / 16).tolist()
    shaft = Sensor("shaft", waveform=Waveform())
    each = Wiretap([shaft], topic="p/{sensor}", sensors={"shaft": SensorSource(scale=2)})
    for _ in range(2):
        assert Wiretap([shaft, "a"]).send({"shaft": wave, "a": 1})[0][1]["shaft rms"] == pytest.approx(
            0.5**0.5
        )
        for payload in (wave, {"value": wave, "time": T}):
            assert each.send(payload, "p/shaft")[0][1]["shaft rms"] == pytest.approx(2**0.5)
    for broken in ([1, 2], [*wave, None], [*wave, "x"], 3):
        assert set(each.send(broken, "p/shaft")[0][1].values()) == {BAD}


def test_holds_come_from_the_sensor_then_the_asset_then_the_format():
    sensors = {"a": SensorSource(hold=0)}
    assert Wiretap(["a", "b"], sensors=sensors).router.holds(0) == {"a": 0}
    assert Wiretap(["a", "b"], sensors=sensors, format="kepware").router.holds(0) == {"a": 0, "b": math.inf}
    assert Wiretap(["a", "b"], sensors=sensors, format="kepware", hold=9).router.holds(0) == {"a": 0, "b": 9}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sensors": {"Oil": SensorSource()}}, "the model has no sensor 'Oil'; did you mean 'oil'?"),
        ({"sensors": {"oil": SensorSource(tag="s")}}, "'oil' and 's' both read 's'"),
        ({"sensors": {"oil": SensorSource(map={"x": "one"})}}, "map to a number or `bad`, not to 'one'"),
        ({"sensors": {"s": SensorSource(scale=2)}}, "'s' is a text state"),
        ({"sensors": {"s": SensorSource(topic="x")}, "topic": None}, "sensor 'oil' has no topic"),
    ],
)
def test_a_config_that_does_not_fit_its_model(settings, message):
    with pytest.raises(InputError) as error:
        Wiretap(["oil", Sensor("s", states=("x", "y"))], **settings)
    assert message in str(error.value)


def test_collectd_sends_a_time_before_its_values():
    tap = Wiretap(["temp", "load.0", "load.1"], topic="p/{sensor}")
    tap.send("1", "p/temp")
    for end in ("", "\0"):  # as it did up to version 5.12
        assert tap.send(f"{T}.250:-54.26{end}", "p/temp") == [(T + 0.25, {"temp": -54.26})]
    assert tap.send(f"{T}.000:nan", "p/temp") == "no_value"
    assert tap.send(f"{T}.000:0.5:nan:3", "p/load") == [(T, {"load.0": 0.5})]
    assert tap.send("12:30", "p/temp") == [(None, {"temp": BAD})]


@pytest.mark.parametrize(
    ("code", "expected"), [(192, 1), (200, 1), ("203", 1), (0, BAD), (256, BAD), (516, BAD)]
)
def test_good_quality_codes(code, expected):
    assert Wiretap(["a"]).send({"a": {"value": 1, "quality": code}}) == [(None, {"a": expected})]


def test_mending_json_leaves_its_strings_alone():
    tap = Wiretap([Sensor("s", states=('a "nan", 1e999', "x")), "a"])
    ((_, values),) = tap.send('{"s": "a \\"nan\\", 1e999", "a": 1.5e-100, "b": NaN, "c": "a raw\ttab"}')
    assert (values['s is a "nan", 1e999'], values["a"]) == (1, 1.5e-100)


TEXTS = [1.5, 1, 0, True, False, "1.5", "1,5", "1.02 kW", "1020 W", "3 bar", "off", "junk"]
CODES = [-9999, "-9999", -9999.0, "-9999 kW", float(np.float32(-999.9)), -999.8, 32767, 32768, -10_000]


@pytest.mark.parametrize("missing", [(), (-9999.0, -999.9, 32767.0), (0.0,), (1.0, "junk")])
@pytest.mark.parametrize("states", [(), ("1.5", "off")])
def test_every_path_reads_text_and_codes_as_the_sensor_does(missing, states):
    sensor = Sensor("p", high=5, unit="kW", missing=missing, states=states)
    flat, each, nested, kepware = (
        Wiretap([sensor, "q"], **settings)
        for settings in ({}, {"topic": "t/{sensor}"}, {"tag_prefix": "IO."}, {"format": "kepware"})
    )
    for value in [2.5, *TEXTS, *CODES]:
        expected = dict(zip(sensor.columns, sensor.encode(value), strict=True))
        both = [(None, expected | {"q": 1})]
        assert flat.send({"p": value, "q": 1}) == nested.send({"IO": {"p": value, "q": 1}}) == both, value
        assert kepware.send({"values": [{"id": "p", "v": value}, {"id": "q", "v": 1}]}) == both, value
        for payload in (json.dumps(value), str(value), {"value": value}, f"{T}:{value}"):
            assert each.send(payload, "t/p")[0][1] == expected, payload


def test_a_scale_is_for_the_number_as_sent_and_turns_no_code_into_a_reading():
    sensor, scaled = Sensor("p", unit="kW", missing=(-9999.0, 32.0)), {"p": SensorSource(scale=0.001)}
    flat, each = (Wiretap([sensor], topic=topic, sensors=scaled) for topic in ("t", "t/{sensor}"))
    for value, expected in [(1000, 1), ("2000 W", 2), (-9999, BAD), (32_000, BAD)]:
        assert flat.send({"p": value}) == each.send(str(value), "t/p") == [(None, {"p": expected})]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0224", 54.8),
        ("017D", 38.1),
        ("0x017d", 38.1),
        ("12E3", 483.5),
        ("1234", 466),
        ("FF38", -20),
        ("GG", BAD),
    ],
)
def test_hexadecimal_and_signed_registers(text, expected):
    sensors = {"a": SensorSource(hex=True, signed=16, scale=0.1)}
    flat, each = (Wiretap(["a", "b"], topic=topic, sensors=sensors) for topic in ("t", "t/{sensor}"))
    for _ in range(2):
        assert flat.send({"a": text, "b": 10})[0][1] == {"a": pytest.approx(expected), "b": 10}
        assert each.send(text, "t/a")[0][1] == {"a": pytest.approx(expected)}
        assert each.send("10", "t/b")[0][1] == {"b": 10}
