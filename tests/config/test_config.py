import re

import msgspec
import pytest

from kpcamon_agent.config import schema
from kpcamon_agent.config.presets import Extractor
from kpcamon_agent.config.schema import load_config
from kpcamon_agent.errors import InputError
from kpcamon_agent.payloads.router import REASONS, Router
from tests.support.needs import ROOT

ASSET = "assets: [{name: a, topic: t}]\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)

    def load(text):
        (tmp_path / "agent.yaml").write_text(text)
        return load_config(tmp_path / "agent.yaml")

    return load


def test_defaults_are_closed(load, tmp_path):
    config = load("assets:\n- {name: 101, model: m.onnx, topic: t}")
    assert (config.mqtt.url, config.metrics.address) == ("mqtt://127.0.0.1:1883", ("127.0.0.1", 9753))
    (asset,) = config.assets
    assert (asset.name, asset.model) == ("101", tmp_path / "m.onnx")
    assert not (config.mqtt.tls_insecure or asset.accept_retained or asset.rebirth)


def test_the_shipped_example_loads_with_its_commented_assets_too(load):
    text = (ROOT / "configs" / "agent.yaml").read_text()
    assert len(load(text).assets) == 1
    config = load(re.sub(r"(?m)^  # (?=[- ])", "  ", text))
    assert [asset.format for asset in config.assets] == ["json", "json", "json", "neuron", "sparkplug"]
    assert "plant/fans/+" in Router(config, [None] * 5, print).filters


@pytest.mark.parametrize("page", ["configuration.md", "payloads.md"])
def test_the_manuals_examples_load(load, page):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        config = load(example if "assets:" in example else f"assets:\n{example}")
        assert Router(config, [None] * len(config.assets), print).filters


def test_the_manual_has_every_key_and_reason():
    pages = "configuration.md", "payloads.md", "operations.md"
    manual = "".join((ROOT / "docs" / page).read_text() for page in pages)
    structs = (
        schema.Mqtt,
        schema.MetricsConfig,
        schema.Limits,
        schema.AssetConfig,
        schema.SensorSource,
        Extractor,
    )
    keys = [field.name for struct in structs for field in msgspec.structs.fields(struct)]
    assert [word for word in (*keys, *REASONS) if f"`{word}`" not in manual] == []


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("broker", "mqtt://broker:1883"),
        ("TCP://broker:1884/", "mqtt://broker:1884"),
        ("mqtts://[::1]", "mqtts://[::1]:8883"),
        ("wss://broker/ws", "wss://broker:443/ws"),
    ],
)
def test_urls(load, url, expected):
    assert load(f"mqtt: {{url: '{url}'}}\n{ASSET}").mqtt.url == expected


@pytest.mark.parametrize(("written", "meant"), [("hunter%402", "hunter@2"), ("hunter/#?@:2", "hunter/#?@:2")])
def test_a_password_in_the_url_is_taken_out(load, written, meant):
    config = load(f"mqtt: {{url: 'mqtt://me:{written}@broker'}}\n{ASSET}")
    assert (config.mqtt.username, config.mqtt.password.text) == ("me", meant)
    assert "hunter" not in repr(config)


@pytest.mark.parametrize(
    "line",
    [
        "url: http://me:hunter2@broker",
        "url: mqtt://me:hunter2",
        "url: mqtt://me:hunter2@broker:port",
        "url: wss://broker/ws?token=hunter2",
        "url mqtt://me:hunter2@broker",
        "{url:mqtt://me:hunter2@broker}",
        "{password hunter2, qos: 1}",
        "password: hunter2",
        "password: 'hunter2",
        "password: *hunter2",
        "password: !hunter2",
    ],
)
def test_no_error_shows_a_password(load, line):
    with pytest.raises(InputError) as error:
        load(f"mqtt:\n  {line}\n{ASSET}")
    assert "hunter" not in str(error.value).split("agent.yaml")[1]


def test_secrets_come_from_files_or_from_systemd(load, tmp_path, monkeypatch):
    text = f"mqtt: {{username: me, password_file: secret}}\n{ASSET}"
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "secret").write_text("from systemd")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path / "run"))
    before = load(text)
    assert before.mqtt.password.text == "from systemd" and before == load(text)
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf pass word \r\n")
    assert load(text).mqtt.password.text == " pass word " and before != load(text)


def test_qos_follows_the_session(load):
    assert load(ASSET).mqtt.qos == 0
    assert load(f"mqtt: {{persistent_session: true, protocol: 5}}\n{ASSET}").mqtt.qos == 1


@pytest.mark.parametrize(
    ("listen", "address"), [("9000", ("127.0.0.1", 9000)), (":1", ("0.0.0.0", 1)), ("[::1]:80", ("::1", 80))]
)
def test_listen(load, listen, address):
    assert load(f"metrics: {{listen: '{listen}'}}\n{ASSET}").metrics.address == address


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no assets"),
        ("assets: [{name: a}]", "'topic' is missing"),
        ("assets: [{topic: t}]", "give exactly one of: a name,"),
        ("assets: [{name: a, topic: 't/{asset}'}]", "give exactly one of: a name,"),
        ("assets: [{name: a, topic: t}, {name: a, topic: u}]", "2 assets are named 'a'"),
        ("assets: [{name: a, topic: 't/{Sensor}'}]", "the placeholders are {asset} and {sensor}"),
        ("assets: [{name: a, topic: 't/#/x'}]", "# only for the last"),
        ("assets: [{name: a, topic: $share/g/t}]", "shared subscription"),
        ("assets: [{name: a, topic: 'spBv1.0/#'}]", "spBv1.0/GROUP/DDATA/NODE/DEVICE"),
        ("assets: [{name: a, topic: t, rebirth: true}]", "Sparkplug B alone"),
        ("assets: [{name: a, topic: t, format: xml}]", "format: 'xml' is not one of"),
        ("assets: [{name: a, topic: t, format: {valeus: x}}]", "did you mean 'values'?"),
        ("assets: [{name: a, topic: t, timezone: Mars}]", "unknown timezone 'Mars'"),
        ("assets: [{name: a, topic: t, timezone: ../x}]", "unknown timezone"),
        ("assets: [{name: a, topic: t, stale_after: 0}]", "stale_after: must be above 0"),
        ("assets: [{name: a, topic: t, sensors: {s: {scale: 0}}}]", "s: a scale of 0"),
        ("assets: [{topic: 't/{asset}', sensors: {s: {topic: u}}}]", "{asset} must be in every topic"),
        (f"mqtt: {{ca_file: agent.yaml}}\n{ASSET}", "use mqtts:// or wss://"),
        (f"mqtt: {{username: u, password_file: gone}}\n{ASSET}", "gone is missing or not readable"),
        (f"mqtt: {{persistent_session: true, qos: 0}}\n{ASSET}", "needs qos: 1"),
        (f"mqtt: {{qos: 2}}\n{ASSET}", "qos: '2' is not one of 0, 1"),
        (f"metrics: {{listen: localhost}}\n{ASSET}", "listen must be HOST:PORT"),
        (f"metrics: {{key_file: agent.yaml}}\n{ASSET}", "key_file needs cert_file"),
    ],
)
def test_mistakes(load, text, message):
    with pytest.raises(InputError, match=r"agent\.yaml, line 1: ") as error:
        load(text)
    assert message in str(error.value)
