"""Where a connection falls short: in what the settings protect, and in what the broker grants."""

import ipaddress
from collections.abc import Iterator
from urllib.parse import urlsplit

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.mqtt.client import SECURE, SESSION_SECONDS


def risks(settings: Mqtt) -> Iterator[str]:
    if settings.url.startswith(SECURE):
        if settings.tls_insecure:
            yield "with mqtt.tls_insecure, anyone on the way can pose as the broker; set mqtt.ca_file instead"
    elif settings.password and not _is_loopback(urlsplit(settings.url).hostname or ""):
        yield "the password crosses the network unencrypted; use mqtts:// or wss://"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def session_shortfalls(resumed: bool, expiry: int | None) -> Iterator[str]:
    """Of a persistent session, as the broker's greeting describes it."""
    if not resumed:
        yield (
            "the broker had no saved session, so it queued nothing while the agent was away; "
            "unless this is the agent's first start, check that the broker saves its sessions"
        )
    if expiry is not None and expiry < SESSION_SECONDS:
        yield (
            f"the broker keeps the session for {expiry:,} s, not the {SESSION_SECONDS:,} s asked for; "
            "a longer outage loses the messages"
        )
