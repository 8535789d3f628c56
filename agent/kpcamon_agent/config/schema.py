"""agent.yaml: where data comes from. Whatever changes a score is in the model file instead."""

import math
import os
import re
from collections import Counter
from datetime import UTC
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct, field

from kpcamon_agent.config.presets import PRESETS, Extractor, FormatName
from kpcamon_agent.config.topics import CONTROL, SPARKPLUG, Pattern, sparkplug_data_topic
from kpcamon_agent.config.yamlfile import Duration, DurationOrForever, load_yaml, parsed_by
from kpcamon_agent.times import zone

MAX_NAME = 128
PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_OTHER_SCHEMES = {"": "mqtt", "tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts"}


class Secret(Struct, frozen=True):
    """Text that stays out of logs and tracebacks."""

    text: str

    def __repr__(self) -> str:
        return "***"


def _readable(key: str, path: Path | None) -> Path | None:
    """The file itself, or else its namesake among the credentials that systemd passes to the service."""
    if path is None:
        return None
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    for candidate in [path, *([Path(credentials, path.name)] if credentials else [])]:
        if os.access(candidate, os.R_OK) and candidate.is_file():
            return candidate
    raise ValueError(f"{key} {path} is missing or not readable, and there is no credential of that name")


class Mqtt(Struct):
    """Once built, `url` is scheme://host:port[/path], and credentials are in `username` and `password`."""

    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password: Annotated[Secret, parsed_by(Secret)] | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    tls_insecure: bool = False
    client_id: str | None = None
    qos: Literal[0, 1] | None = None  # once built, never None
    protocol: Literal["3.1.1", "5"] | None = None
    keepalive: Annotated[Duration, Meta(ge=1, le=65535)] = 10
    persistent_session: bool = False
    publish_to: str | None = None  # the topic under which verdicts are published

    def __post_init__(self) -> None:
        self._split_url()
        if not self.url.startswith(("mqtts:", "wss:")) and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given but the url is not encrypted: use mqtts:// or wss://")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        for key in ("password_file", "ca_file", "cert_file", "key_file"):
            setattr(self, key, _readable(key, getattr(self, key)))
        if self.password_file:
            self.password = Secret(self.password_file.read_text("utf-8-sig", "replace").rstrip("\r\n"))
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        if self.publish_to is not None:
            self.publish_to = Pattern(self.publish_to.rstrip("/")).text
            if re.search(r"[+#{]|^\$", self.publish_to):
                raise ValueError(
                    "publish_to is a plain topic, such as plant/kpcamon; each asset gets one below"
                )
        if self.qos is None:
            self.qos = 1 if self.persistent_session else 0
        if self.persistent_session and not self.qos:
            raise ValueError("persistent_session needs qos: 1, since a broker keeps nothing at qos 0")

    @property
    def protocols(self) -> tuple[str, ...]:
        """In the order to try them.

        Under 3.1.1 a broker sends only a few QoS 1 messages ahead of their acknowledgements, and drops what
        then overflows its queue. Under 5 the client lifts that limit, at some cost for each message.
        """
        if self.protocol:
            return (self.protocol,)
        return ("5", "3.1.1") if self.qos else ("3.1.1",)

    def _split_url(self) -> None:
        # Split by hand, since people paste passwords with / # ? unescaped. No error quotes the URL.
        scheme, rest = self.url.strip().split("://", 1) if "://" in self.url else ("", self.url.strip())
        scheme = _OTHER_SCHEMES.get(scheme.lower(), scheme.lower())
        login, _, address = rest.rpartition("@")
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname or "", parts.port
        except ValueError:
            host = ""
        if scheme not in PORTS or not re.fullmatch(r"[\w.:%-]+", host) or parts.query:
            raise ValueError("url must be like mqtt://HOST:1883, with mqtt, mqtts, ws or wss, and no ?query")
        if login:
            username, colon, password = login.partition(":")
            self.username = self.username or unquote(username)
            self.password = self.password or (Secret(unquote(password)) if colon else None)
        host = f"[{host}]" if ":" in host else host
        self.url = f"{scheme}://{host}:{port or PORTS[scheme]}{parts.path if scheme[0] == 'w' else ''}"


class MetricsConfig(Struct):
    listen: str = "127.0.0.1:9753"
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"((\[[\w:.%]+\]|[\w.-]*):)?[0-9]{1,5}", self.listen) or self.address[1] > 65535:
            raise ValueError("listen must be HOST:PORT, such as 127.0.0.1:9753")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        self.cert_file = _readable("cert_file", self.cert_file)
        self.key_file = _readable("key_file", self.key_file)

    @property
    def address(self) -> tuple[str, int]:
        """A port alone is on loopback; `:PORT` is on every interface, as with other exporters."""
        host, colon, port = self.listen.rpartition(":")
        return host.strip("[]") or ("0.0.0.0" if colon else "127.0.0.1"), int(port)


class Limits(Struct):
    max_assets: Annotated[int, Meta(ge=1)] = 1000
    max_payload_bytes: Annotated[int, Meta(ge=1)] = 1 << 20
    max_backlog: Annotated[int, Meta(ge=1)] = 10_000  # messages
    max_clock_skew: Duration = 300
    max_cases: Annotated[int, Meta(ge=1)] = 2000
    max_case_bytes: Annotated[int, Meta(ge=1 << 16)] = 128 << 20  # of all cases together
    max_history_bytes: Annotated[int, Meta(ge=0)] = 1 << 30  # of all assets together; 0 keeps none


class SensorSource(Struct):
    topic: str | None = None
    tag: str | None = None  # what the publisher calls it: a key, a metric's name, the {sensor} of a topic
    path: str | None = None  # where it is in a JSON payload, such as ENERGY.Power or phases[0]
    hex: bool = False  # its text is hexadecimal
    signed: Literal[8, 16, 32] | None = None  # the bits of a signed register that is sent as unsigned
    scale: float = 1.0
    offset: float = 0.0
    map: dict[str, str] = {}
    hold: DurationOrForever | None = None

    def __post_init__(self) -> None:
        if self.topic is not None:
            Pattern(self.topic)
        if self.scale == 0:
            raise ValueError("a scale of 0 would erase the signal")

    @property
    def changes_numbers(self) -> bool:
        return self.hex or self.signed is not None or self.scale != 1 or self.offset != 0


class AssetConfig(Struct):
    """One machine with a `name`, or many like ones, named by {asset} in the topic or by `asset_from`."""

    name: str | None = None
    model: Path | None = None
    topic: str | None = None
    format: FormatName | Extractor | None = None
    where: dict[str, str] = {}
    asset_from: str | None = None
    name_prefix: str = ""
    tag_prefix: str = ""
    timezone: str = "UTC"
    hold: DurationOrForever | None = None
    stale_after: Annotated[Duration, Meta(gt=0)] | None = None
    accept_retained: bool = False
    rebirth: bool = False
    sensors: dict[str, SensorSource] = {}

    def __post_init__(self) -> None:
        if not self.topics:
            raise ValueError("'topic' is missing")
        for topic in self.topics:
            Pattern(topic)
        if self.format is None:
            self.format = "sparkplug" if self.topics[0].startswith(SPARKPLUG) else "json"
        if self.format == "sparkplug":
            for topic in self.topics:
                sparkplug_data_topic(topic)
            if self.where or self.asset_from:
                raise ValueError("Sparkplug B names the machine in the topic: remove where and asset_from")
        elif self.rebirth:
            raise ValueError("rebirth is for Sparkplug B alone")
        if zone(self.timezone) is not UTC and self.extractor is None:
            raise ValueError(
                f"timezone has no effect on {self.format}, whose times are all in UTC: remove it"
            )
        self._check_naming()

    def _check_naming(self) -> None:
        in_topic = {"{asset}" in topic for topic in self.topics}
        if len(in_topic) > 1:
            raise ValueError("{asset} must be in every topic of this entry, or in none")
        ways = (self.name is not None) + (True in in_topic) + bool(self.asset_from)
        if ways != 1:
            raise ValueError("give exactly one of: a name, {asset} in the topic, or asset_from")
        if self.name is not None and not is_asset_name(self.name):
            raise ValueError(f"a name is 1 to {MAX_NAME} printable characters")
        if self.name and self.name_prefix:
            raise ValueError("name_prefix goes with {asset} or asset_from, not with a name")

    @property
    def topics(self) -> list[str]:
        topics = [self.topic, *(source.topic for source in self.sensors.values())]
        return [topic for topic in topics if topic is not None]

    @property
    def extractor(self) -> Extractor | None:
        """None for the formats that have a decoder of their own."""
        return self.format if isinstance(self.format, Extractor) else PRESETS.get(self.format or "json")

    def ends_at_a_break(self, hold: float) -> bool:
        """Whether a value with this hold is sent only when it changes, so that a change can be missed."""
        return hold > 0 and math.inf in (hold, self._format_hold)

    def hold_of(self, sensor: str) -> float | None:
        """Seconds for which the source means a sensor's value to stand. With None, the model decides."""
        own = self.sensors[sensor].hold if sensor in self.sensors else None
        return next((hold for hold in (own, self.hold, self._format_hold) if hold is not None), None)

    @property
    def _format_hold(self) -> float | None:
        return math.inf if self.format == "sparkplug" else self.extractor.hold if self.extractor else None


def is_asset_name(name: str) -> bool:
    return len(name) <= MAX_NAME and not CONTROL.search(name) and bool(name.strip())


class Config(Struct):
    mqtt: Mqtt = field(default_factory=Mqtt)
    metrics: MetricsConfig = field(default_factory=MetricsConfig)
    state_dir: Path | None = None
    limits: Limits = field(default_factory=Limits)
    assets: list[AssetConfig] = []

    def __post_init__(self) -> None:
        if not self.assets:
            raise ValueError("no assets: add an `assets:` list, each with a name, a model and a topic")
        names = Counter(asset.name for asset in self.assets if asset.name)
        for name, count in names.items():
            if count > 1:
                raise ValueError(f"{count} assets are named {name!r}; give each its own name")
        if len(names) > self.limits.max_assets:
            raise ValueError(f"{len(names)} assets are more than limits.max_assets; raise it")
        ours = [f"{self.mqtt.publish_to}/{each}" for each in ("status", "assets/any")]
        for topic in (topic for asset in self.assets for topic in asset.topics if self.mqtt.publish_to):
            if any(Pattern(topic).match(each) is not None for each in ours):
                raise ValueError(f"topic {topic!r} would read what goes to mqtt.publish_to; choose another")


def load_config(path: str | Path) -> Config:
    """Read and check agent.yaml. Models are named here and loaded elsewhere."""
    return load_yaml(path, Config)
