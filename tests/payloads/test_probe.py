import json
import re
import subprocess

import pytest

from benchmarks.publishers import PUBLISHERS
from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.config.schema import AssetConfig, Config, SensorSource
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.formats.model import load_model
from kpcamon_agent.tools.probe_report import ProbeReport
from kpcamon_agent.tools.survey import TrafficSurvey
from tests.payloads.wiretap import NOW, T
from tests.support.agent import COMMAND, Agent
from tests.support.broker import free_port

SENSORS = [
    Sensor("oil", low=60, high=70),
    Sensor("flow", low=1, high=2),
    Sensor("mode", states=("idle", "run")),
]


def probed(*payloads, on="t", retained=False, model=SENSORS, **asset):
    survey = TrafficSurvey(Config(assets=[AssetConfig(**{"name": "m", "topic": "t"} | asset)]), [model])
    for payload in payloads:
        survey.hear(
            on, payload if isinstance(payload, bytes) else json.dumps(payload).encode(), retained, NOW
        )
    return "\n".join(ProbeReport(survey, NOW + 1).lines)


@pytest.mark.parametrize(
    ("arrivals", "settings", "slow"),
    [([1, 7], {}, True), ([4.5], {}, True), ([3, 6, 9], {}, False), ([1, 7], {"hold": 60}, False)],
)
def test_data_that_comes_too_seldom_is_pointed_out(pump, arrivals, settings, slow):
    model = load_model(pump.model)
    survey = TrafficSurvey(Config(assets=[AssetConfig(name="m", topic="t", **settings)]), [model.sensors])
    survey.began = NOW
    for at in arrivals:
        survey.hear("t", json.dumps({s.name: s.low for s in model.sensors}).encode(), False, NOW + at)
    text = "\n".join(ProbeReport(survey, NOW + 10, [model]).lines)
    assert text.count("publish faster, or train with --period 6s") == 7 * slow == 7 - text.count(" ok")


def test_each_sensor_has_its_topic_value_and_age():
    assert probed({"time": T, "oil": 61.4, "flow": 1, "mode": "Run"}).splitlines() == [
        "",
        "m",
        "  sensor  topic  value  trained on  age",
        "  oil     t      61.4   60 to 70    11.0 s  ok",
        "  flow    t      1      1 to 2      11.0 s  ok",
        "  mode    t      'Run'  2 states    11.0 s  ok",
        "",
        "Messages: 1. Sensors with no usable value: 0. With a suspect one: 0.",
    ]


@pytest.mark.parametrize(
    ("payload", "line"),
    [
        ({"oil": 70.5}, "oil .* ok"),
        ({"oil": 74}, "oil .* CHECK: outside the training range"),
        ({"flow": 0}, "flow .* CHECK: far outside .* a machine that is off"),
        ({"oil": "0041"}, "oil .* CHECK: '0041' looks hexadecimal, which would be 65: set `hex: true`"),
        ({"oil": "0065"}, "oil .* ok"),
        ({"oil": "003D"}, "oil .* UNUSABLE: '003D' looks hexadecimal, which would be 61"),
        ({"oil": "bad"}, "oil .* UNUSABLE: not a number"),
        ({"oil": 65, "success": False}, "oil .* UNUSABLE: the publisher marks it as bad: 'success' is False"),
        ({"flow": {"ack": True, "q": 1, "val": 1.5}}, r"flow .* is it 'flow.val' \(now 1.5\)"),
        ({"oil": 149}, r"oil .* far outside the training range 60 to 70: .*\(°F to °C\)"),
        ({"flow": 1500}, "flow .* a wrong unit. It would fit with scale 0.001"),
        ({"oil": 1.5, "flow": 65}, "oil .* swapped with 'flow'"),
        ({"mode": "purge"}, "mode .* a state unseen in training, which had idle, run"),
        ({"oil": "warm\x1b[2J"}, r"oil .*'warm\\x1b\[2J'.* UNUSABLE: not a number: give it one with `map`"),
        ({"oil": {"value": 65, "quality": "bad"}}, "oil .* UNUSABLE: the publisher marks it as bad"),
        ({"oil": {"c": 65}}, "oil .* set `path`"),
        ({"oil": 65, "time": NOW + 3600}, "oil .* dated 60 min ahead of this clock: set `timezone`"),
        ({"Oil": 65}, "oil .* MISSING: nothing is named 'oil'; is it 'Oil'"),
        ({"Plant": {"Lube": {"oil": 65}}}, "oil .* is it 'Plant.Lube.oil'"),
        ({"TT104": 65, "PT7": 3, "flow": 1}, r"oil .* would fit its range: 'TT104' \(now 65\)\. Set"),
        ({"TT104": 5, "flow": 1}, "oil .* unused names: 'TT104'$"),
    ],
)
def test_findings(payload, line):
    assert re.search(line, report := probed(payload), re.MULTILINE), report


def test_messages_that_are_not_used_are_explained():
    assert re.search("oil .* not used.*1 × retained", probed({"oil": 65}, retained=True), re.DOTALL)
    other = probed({"node": "c1", "values": {"oil": 65}}, format="neuron", where={"node": "c2"})
    assert "no asset's `where` fits node: 'c1'" in other


@pytest.mark.parametrize("name", ["kepware", "neuron", "opcua", "telegraf", "influx", "senml"])
def test_a_format_that_was_not_set_is_recognised(name):
    ((_, payload),) = PUBLISHERS[name].send(0, T, {"oil": 65.0, "flow": 1.5})
    assert f"MISSING: the messages look like `format: {name}`" in probed(payload)


def test_the_field_that_fits_is_suggested_and_the_suggestion_works():
    heard = {"on": "p/oil", "topic": "p/{sensor}"}
    payload = {"val": 65.2, "ack": True, "q": 0}
    assert re.search("is it 'oil.val' .*`format: {value: val}`", probed(payload, **heard))
    assert "is it" not in probed({"q": 0}, **heard).splitlines()[3]
    for remedy in ({"format": Extractor(value=("val",))}, {"sensors": {"oil": SensorSource(tag="oil.val")}}):
        assert re.search("oil .* 65.2 .* ok", probed(payload, **heard, **remedy))


def test_hexadecimal_is_pointed_out_though_the_latest_value_reads_as_a_fitting_decimal():
    report = probed({"oil": "028A"}, {"oil": "0650"}, sensors={"oil": SensorSource(scale=0.1)})
    assert re.search("oil .* CHECK: '028A' looks hexadecimal, which would be 65:", report)


def test_a_wrapped_register_is_pointed_out():
    report = probed(
        {"air": 65530}, model=[Sensor("air", low=0, high=30)], sensors={"air": SensorSource(scale=0.1)}
    )
    assert "With `signed: 16` it is -0.6" in report


def test_the_quality_that_was_refused_is_shown():
    layout = {"format": Extractor(quality=("rc",), good=("0",)), "sensors": {"oil": SensorSource(scale=2)}}
    assert re.search("oil .* UNUSABLE: .*'rc' is 7", probed({"oil": 32, "rc": 7}, **layout))
    assert re.search(
        "oil .* CHECK: an earlier .*'rc' is 7", probed({"oil": 32, "rc": 7}, {"oil": 32}, **layout)
    )
    assert "no message for m had the `quality` key 'rc'" in probed({"oil": 32, "RC": 7}, **layout)


def test_a_near_miss_among_topics():
    assert "is it 'Flow'" in probed(1.5, on="p/Flow", topic="p/{sensor}")


def test_with_no_model_every_name_is_listed():
    assert re.search(r"a\.b +t +2 ", probed({"a": {"b": 2}}, model=None))


def test_a_broker_that_is_not_there_is_one_line(tmp_path):
    url, config = f"mqtt://127.0.0.1:{free_port()}", tmp_path / "agent.yaml"
    config.write_text(f"mqtt: {{url: '{url}'}}\nassets: [{{name: a, topic: t}}]")
    probe = subprocess.run([COMMAND, "probe", "-c", config], capture_output=True, text=True)
    assert probe.returncode == 2
    assert probe.stderr == f"kpcamon-agent: {url}: cannot connect: Connection refused\n"


def test_probe_runs_beside_the_service(tmp_path, broker, pump):
    assets = [
        {"name": "pump", "model": pump.model, "topic": "plant/pump"},
        {"name": "typo", "model": pump.model, "topic": "plant/bloewr"},
    ]
    mqtt = {"client_id": "gateway", "persistent_session": True}
    with Agent(tmp_path, broker.url, assets, mqtt=mqtt) as agent:
        broker.publish([("plant/blower", "{}")], retain=True)
        command = [COMMAND, "probe", "--config", agent.config, "--duration", "2"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as probe:
            probe.stdout.readline()
            broker.publish([("plant/pump", '{"power_kw": 9000, "Speed_RPM": 1400}')])
            report = probe.stdout.read()
        agent.after(messages=1)
        assert agent.logged().count("connected to") == 1
    assert probe.returncode == 1
    assert re.search("power_kw +plant/pump +9000 .* far outside the training range", report), report
    assert "is it 'Speed_RPM' (now 1400)?" in report
    assert "no message on plant/bloewr; the broker has 'plant/blower'" in report
