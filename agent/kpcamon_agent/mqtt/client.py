"""A paho client made from the `mqtt` settings, which reads in blocks and bounds what one packet can cost."""

import io
import socket
import ssl
from urllib.parse import urlsplit

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.mqtt.tls import client_context

SECURE = ("mqtts:", "wss:")
BLOCK_BYTES = 65_536
# A topic is at most 64 KiB; the rest is room for MQTT 5 properties.
HEADER_BYTES = 2 * 65_536
SESSION_SECONDS = 7 * 86_400


class Client(paho.Client):
    """paho asks its socket for each packet in three pieces, and keeps a packet of any size, up to 256 MB.

    `_sock_recv` is the one place where it reads, so both are mended there.
    """

    def __init__(
        self, settings: Mqtt, protocol: str, client_id: str, persistent: bool, max_payload: int
    ) -> None:
        url, five = urlsplit(settings.url), protocol == "5"
        super().__init__(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if five else not persistent,
            protocol=paho.MQTTv5 if five else paho.MQTTv311,
            transport="websockets" if url.scheme.startswith("ws") else "tcp",
            reconnect_on_failure=False,  # or it would dial again by itself, and block the loop
        )
        self.read_error: OSError | None = None  # paho reports every cause as "connection lost"
        self._longest = max_payload + HEADER_BYTES
        self._block = io.BytesIO()
        self._allowance = 0
        self._dry = False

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
        self.read_error, self._block = None, io.BytesIO()
        self.reconnect()

    def renew(self, fresh: "Client") -> None:
        self._ssl_context, self._longest = fresh._ssl_context, fresh._longest

    def hang_up(self) -> None:
        self._sock_close()

    def read_block(self) -> None:
        """Handle the packets that have come, up to about one block of them."""
        self._allowance, self._dry = BLOCK_BYTES, False
        while not self._dry and self.loop_read() == MQTTErrorCode.MQTT_ERR_SUCCESS:
            pass

    def _create_socket_connection(self) -> socket.socket:
        stream = super()._create_socket_connection()
        # A broker sends only a few QoS 1 messages ahead of their acknowledgements, so these must not wait.
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return stream

    def _sock_recv(self, bufsize: int) -> bytes:
        return self._block.read(bufsize) or self._next_block().read(bufsize)

    def _next_block(self) -> io.BytesIO:
        # What is left of a packet that is cut here is still over the payload limit, and is refused as such.
        del self._in_packet["packet"][self._longest :]
        try:
            if self._allowance <= 0:
                raise BlockingIOError
            data = super()._sock_recv(BLOCK_BYTES)
        except BlockingIOError:
            self._dry = True
            raise
        except ssl.SSLError as error:
            self.read_error = error
            raise
        self._allowance -= len(data)
        self._block = io.BytesIO(data)
        return self._block


def _session(persistent: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum = 65_535  # the default by the standard, but mosquitto assumes 20
    properties.SessionExpiryInterval = SESSION_SECONDS if persistent else 0
    return properties
