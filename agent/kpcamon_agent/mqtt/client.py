"""A paho client made from the `mqtt` settings, which reads in blocks and bounds what one packet can cost."""

import io
import os
import socket
import ssl
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.mqtt.packets import Packets
from kpcamon_agent.mqtt.tls import SECURE, client_context

BLOCK_BYTES = 65_536
# A topic is at most 64 KiB; the rest is room for MQTT 5 properties.
HEADER_BYTES = 2 * 65_536
SESSION_SECONDS = 7 * 86_400
_PING_ANSWER = b"\xd0\x00"
_VOUCH_SECONDS = 0.5


class Client(paho.Client):
    """paho keeps the connection and the session, and `Packets` reads the messages.

    paho's own reader would hold a message of up to 256 MB in memory, and takes four to six times as long
    (benchmarks/link.py). So `_sock_recv`, the private method through which it reads, is overridden to give
    it only the other packets. `_packet_queue` is called to send a block's acknowledgements in one write.
    """

    def __init__(
        self, settings: Mqtt, protocol: str, client_id: str, persistent: bool, max_payload: int
    ) -> None:
        url = urlsplit(settings.url)
        five = protocol == "5"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if five else not persistent,
            protocol=paho.MQTTv5 if five else paho.MQTTv311,
            transport="websockets" if url.scheme.startswith("ws") else "tcp",
            reconnect_on_failure=False,  # or it would dial again by itself, and block the loop
        )
        self.read_error: OSError | None = None  # paho reports every cause as "connection lost"
        self.packets = Packets(five, max_payload + HEADER_BYTES)
        self._in_records = url.scheme != "mqtt"
        self._for_paho = io.BytesIO()
        self._ended = False
        self._vouch_at = 0.0

        self.on_socket_open = _send_at_once
        self.ws_set_options(url.path or "/mqtt")
        if settings.username is not None:
            self.username_pw_set(settings.username, settings.password.text if settings.password else None)
        if settings.url.startswith(SECURE):
            self.tls_set_context(client_context(settings))
        address = url.hostname or "", url.port or 0, round(settings.keepalive)
        if five:
            self.connect_async(*address, clean_start=not persistent, properties=_session(persistent))
        else:
            self.connect_async(*address)

    def dial(self) -> None:
        """Open the connection. DNS, TCP and the TLS and WebSocket handshakes all block."""
        self.read_error = None
        self._ended = False
        self._for_paho = io.BytesIO()
        self.packets = Packets(self.packets.has_properties, self.packets.longest)
        self.reconnect()

    @property
    def stream(self) -> Any:
        """The socket while it is of use, or else None."""
        return None if self._ended else self.socket()

    def hang_up(self) -> None:
        if stream := self.socket():
            stream.close()
        self._ended = True

    def read_block(self, now: float) -> None:
        """Take in up to about one block of what has come. Its messages are then in `packets.messages`."""
        packets = self.packets
        allowance = BLOCK_BYTES
        try:
            while allowance > 0 and not self._ended:
                block = super()._sock_recv(BLOCK_BYTES)
                packets.feed(block)
                self._ended = not block
                # TLS and WebSockets give a record at a time, and plain TCP all that there is.
                allowance = allowance - len(block) if self._in_records else 0
        except BlockingIOError:
            pass
        except OSError as error:
            self.read_error = error if isinstance(error, ssl.SSLError) else None
            self._ended = True
        if packets.messages and now > self._vouch_at:
            # paho sees no messages, and the answer to its ping may be far back in the queue behind them.
            # Messages prove that the broker is alive, so paho is given an answer, or it would hang up.
            packets.others += _PING_ANSWER
            self._vouch_at = now + _VOUCH_SECONDS
        if packets.others or self._ended:
            size = len(packets.others)
            self._for_paho = io.BytesIO(packets.others)
            packets.others.clear()
            while (self._for_paho.tell() < size or self._ended) and not self.loop_read():
                pass
        if packets.receipts and self.stream:
            self._packet_queue(paho.PUBACK, bytes(packets.receipts), 0, 1)
            packets.receipts.clear()

    def _sock_recv(self, bufsize: int) -> bytes:
        data = self._for_paho.read(bufsize)
        if not data and not self._ended:
            raise BlockingIOError
        return data


def _send_at_once(_client: object, _data: object, stream: Any) -> None:
    """A broker sends only a few QoS 1 messages ahead of their acknowledgements, so these must not wait."""
    with socket.socket(fileno=os.dup(stream.fileno())) as raw:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _session(persistent: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum = 65_535  # the default by the standard, but mosquitto assumes 20
    properties.SessionExpiryInterval = SESSION_SECONDS if persistent else 0
    return properties
