"""A connection to the broker that reconnects by itself, driven by its owner's loop."""

import logging
import math
import os
import secrets
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from paho.mqtt.client import ConnectFlags
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt import tls
from kpcamon_agent.mqtt.client import SESSION_SECONDS, Client
from kpcamon_agent.mqtt.packets import Message
from kpcamon_agent.throttle import Throttle, log

__all__ = ["OFFLINE", "Link", "Message"]

OFFLINE = b"offline"  # the will

# The wait between attempts is a share of the outage so far, so that a short outage ends soon after its cause.
RETRY_SHARE = 0.05
RETRY_SOONEST = 0.5
RETRY_FLAPPING = 2.0
RETRY_LATEST = 30.0
STEADY_SECONDS = 10.0  # a connection that ends sooner is a flap
FLAPS_TO_NAME = 3
RESUBSCRIBE_SECONDS = 10.0
CLOSE_SECONDS = 2.0
CHORE_SECONDS = 0.05  # pings and timeouts are seen to this often, rather than at every message
GREETING_SECONDS = 3.0  # for an answer, while there is another protocol to try
# Some brokers limit the filters in one SUBSCRIBE packet, to as few as 8.
FILTERS_PER_PACKET = 8
# Reason codes of MQTT 5, to which paho also converts those of 3.1.1.
_UNKNOWN_VERSION = 132
_BAD_LOGIN = 134
_NOT_AUTHORISED = 135
_NO_RETAIN = 154


class Link:
    """Call `poll` at least every second or so: it connects, subscribes, pings and returns the messages.

    Without `session_id` the client id is random and the session clean, whatever the settings say, so that
    a tool never evicts the service or takes its queued messages. `purpose` tells a second link apart in
    the log.
    """

    def __init__(
        self,
        settings: Mqtt,
        filters: Iterable[str] = (),
        *,
        max_payload: int = 1 << 20,
        session_id: str | None = None,
        protocols: tuple[str, ...] = (),
        purpose: str = "",
    ) -> None:
        self.settings = settings
        self.problem: str | None = None  # why the latest attempt or connection failed
        self.refused: set[str] = set()
        self.connects = 0
        self.gaps = 0  # times that messages were missed, in an outage or in the broker's queue
        self.dropped = 0  # messages that the broker is known to have dropped
        # What the broker said at the latest connection. None without a persistent session, and for the expiry
        # also under MQTT 3.1.1, in which a broker cannot say.
        self.session_resumed: bool | None = None
        self.session_expiry: int | None = None  # seconds
        self.retains = True  # until the broker says that it keeps no retained messages
        self.sure_qos = 0  # the highest that the broker is known to take: only under MQTT 5 does it say
        self.publish_refused = False  # what it answered to the latest message at QoS 1
        self._granted: dict[str, int] = {}
        self._id = session_id
        self._purpose = purpose
        self._name = f"{settings.url} ({purpose})" if purpose else settings.url
        self._will_topic: str | None = None
        self._refusal: str | None = None  # the reason that the broker gave under the protocol tried first
        self._client_id = session_id or f"kpcamon{secrets.token_hex(8)}"  # every broker takes 23 characters
        self._persistent = bool(session_id) and settings.persistent_session
        protocols = protocols or settings.protocols
        self._adopt(
            [Client(settings, each, self._client_id, self._persistent, max_payload) for each in protocols]
        )
        self._client = self._clients[0]
        self._falling_back = False
        self._filters = set(filters)
        self._asked: dict[int | None, list[str]] = {}
        self._unsent: set[int] = set()
        self._unwritten: set[int] = set()  # those of them at QoS 0, which end with their connection
        # Unbroken runs of messages for `poll`, each with the number that the broker dropped before it.
        self._runs: deque[tuple[int, list[Message]]] = deque()
        self._chores_at = 0.0
        self._dialler: threading.Thread | None = None  # owns the client for as long as it runs
        self._dial_error: Exception | None = None
        self._accepted_at: float | None = None
        self._outage_began = self._retry_at = self._resubscribe_at = self._dialled_at = time.monotonic()
        self._flaps = 0
        self._throttle = Throttle()
        if not purpose:
            for risk in tls.risks(settings):
                log.warning("%s: %s", settings.url, risk)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def idle(self) -> bool:
        """There is no connection, and no attempt is under way."""
        return not self._dialler and not self._client.stream

    @property
    def accepted(self) -> bool:
        """There is a connection, and the broker has let this client in."""
        return self._accepted_at is not None

    @property
    def connected(self) -> bool:
        """The broker has accepted this client, answered its subscriptions and not refused them all."""
        waiting = any(not self.refused.issuperset(filters) for filters in list(self._asked.values()))
        all_refused = bool(self.refused) and self.refused == self._filters
        return self.accepted and not waiting and not all_refused

    @property
    def granted_qos(self) -> int | None:
        """The lowest QoS that the broker has granted a subscription, or None before it has granted any."""
        return min(list(self._granted.values()), default=None)

    @property
    def unsent(self) -> int:
        """Published messages that are not yet written (QoS 0) or acknowledged (QoS 1)."""
        return len(self._unsent)

    def poll(self, timeout: float) -> list[Message]:
        """Wait up to `timeout` seconds, and return at most about 64 KiB of messages.

        If this call raises `gaps`, the gap lies before the messages that it returns.
        """
        if not self._runs:
            self._turn(timeout)
        if not self._runs:
            return []
        dropped, messages = self._runs.popleft()
        if dropped:
            self.gaps += 1
            self.dropped += dropped
        return messages

    def wait_until_connected(self, seconds: float) -> None:
        """For commands, which give up at the first failure. Early messages are kept for `poll`."""
        deadline = time.monotonic() + seconds
        while not self.connected:
            if self.problem or time.monotonic() > deadline:
                raise InputError(f"{self.settings.url}: {self.problem or 'the broker did not answer'}")
            self._turn(0.1)

    def publish(
        self, topic: str, payload: bytes, qos: int = 0, retain: bool = False, expiry: int = 0
    ) -> bool:
        """Queue a message if there is a connection. The caller bounds `unsent` by polling.

        An MQTT 5 broker deletes the message after `expiry` seconds, unless that is 0.
        """
        if not self.accepted:
            return False
        properties = None
        if expiry and self._client.protocol == MQTTProtocolVersion.MQTTv5:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry
        sent = self._client.publish(topic, payload, qos, retain and self.retains, properties)
        if sent.rc == 0 and not sent.is_published():
            self._unsent.add(sent.mid)
            if not qos:
                self._unwritten.add(sent.mid)
        return sent.rc == 0

    def leave_will(self, topic: str) -> None:
        """From the next connection on, the broker publishes OFFLINE there if it loses this client."""
        self._will_topic = topic

    def listen_to(self, filters: Iterable[str]) -> None:
        """Change the subscriptions, and leave those that stay as they are."""
        old = self._filters
        self._filters = set(filters)
        self.refused &= self._filters
        self._granted = {each: qos for each, qos in self._granted.items() if each in self._filters}
        if self.accepted:
            self._subscribe(self._filters - old)
            for gone in old - self._filters:
                self._client.unsubscribe(gone)

    def take_certificates(self, fresh: "Link") -> None:
        """From a link with the same settings. They are used from the next connection on."""
        self._adopt(fresh._clients)

    def renew(self, fresh: "Link") -> None:
        """Keep the connection. Take certificates, limits and filters from a link with the same settings."""
        self.take_certificates(fresh)
        self._client.packets.longest = self._clients[0].packets.longest
        self.listen_to(fresh._filters)

    def close(self) -> None:
        self._retry_at = math.inf
        if self.accepted:
            self._accepted_at = None
            self._client.on_disconnect = None
            self._client.on_socket_close = lambda _client, _data, stream: _linger(stream)
            self._client.disconnect()

    def _adopt(self, clients: list[Client]) -> None:
        """One client for each protocol to try."""
        self._clients = clients
        for client in clients:
            client.on_connect = self._on_connect
            client.on_subscribe = self._on_subscribe
            client.on_publish = self._on_publish
            client.on_disconnect = self._on_disconnect

    @property
    def _may_fall_back(self) -> bool:
        """The broker has yet to answer this attempt, and there is an older protocol left to try."""
        greeting = self._accepted_at is None and self._retry_at <= self._dialled_at
        return greeting and self._client.protocol != self._clients[-1].protocol

    def _turn(self, timeout: float) -> None:
        """Do the one thing that is due: wait for the dialler, read and write, wait to retry, or dial."""
        if self._dialler:
            self._await_dialler(self._dialler, timeout)
        elif stream := self._client.stream:
            self._exchange(stream, timeout)
        elif (wait := self._retry_at - time.monotonic()) > 0:
            time.sleep(min(wait, timeout))
        else:
            self._client = self._clients[-1 if self._falling_back else 0]
            self._falling_back = False
            if self._will_topic:  # at QoS 0, which is all that some brokers take
                self._client.will_set(self._will_topic, OFFLINE, retain=self.retains)
            self._dialler = threading.Thread(target=self._dial, name="dial", daemon=True)
            self._dialler.start()

    def _dial(self) -> None:
        try:
            self._client.dial()
        except Exception as error:
            self._dial_error = error

    def _await_dialler(self, dialler: threading.Thread, timeout: float) -> None:
        dialler.join(timeout)
        if not dialler.is_alive():
            error = self._dial_error
            self._dialler = self._dial_error = None
            self._dialled_at = time.monotonic()
            if error:
                self._failed(self._explain(error))
            elif stream := self._client.stream:
                self._exchange(stream, 0.0)

    def _exchange(self, stream: Any, timeout: float) -> None:
        # TLS may hold bytes that it has already taken from the socket, where select cannot see them.
        buffered = hasattr(stream, "pending") and stream.pending()
        client = self._client
        writers = [stream] if client.want_write() else []
        readable, writable, _ = select.select([stream], writers, [], 0 if buffered else timeout)
        now = time.monotonic()
        try:
            if readable or buffered:
                client.read_block(now)
            if writable or client.want_write():
                client.loop_write()
        except Exception as error:  # paho can raise anything on a malformed packet
            client.hang_up()
            self._ended(f"the broker sent something that is not MQTT ({type(error).__name__})")
        self._runs.extend(client.packets.take_runs())
        if now >= self._chores_at and client.stream:
            self._do_chores(now)

    def _do_chores(self, now: float) -> None:
        self._chores_at = now + CHORE_SECONDS
        self._client.loop_misc()
        if self._may_fall_back and now > self._dialled_at + GREETING_SECONDS:
            self._client.hang_up()
            self._ended("the broker did not answer")
        if self.refused and self.accepted and now > self._resubscribe_at:
            self._subscribe(self.refused)

    def _subscribe(self, filters: set[str]) -> None:
        self._resubscribe_at = time.monotonic() + RESUBSCRIBE_SECONDS
        ordered = sorted(filters)
        for start in range(0, len(ordered), FILTERS_PER_PACKET):
            some = ordered[start : start + FILTERS_PER_PACKET]
            _, packet = self._client.subscribe([(each, int(self.settings.qos or 0)) for each in some])
            self._asked[packet] = some

    def _on_connect(
        self, _client: object, _data: object, flags: ConnectFlags, reason: ReasonCode, said: Properties | None
    ) -> None:
        if reason.is_failure:
            self._on_refusal(reason)
            return
        self._accepted_at = time.monotonic()
        self.problem = self._refusal = None
        self.connects += 1
        self._throttle.say("connected", f"connected to {self._name}", logging.INFO)
        five = self._client.protocol == MQTTProtocolVersion.MQTTv5
        self.sure_qos = min(getattr(said, "MaximumQoS", 1), 1) if five else 0
        if self._persistent:
            self.session_expiry = getattr(said, "SessionExpiryInterval", SESSION_SECONDS) if five else None
            self.session_resumed = flags.session_present
            self._check_session()
        if self.connects > 1 and not self.session_resumed and not self._purpose:
            self._note_outage(self._accepted_at - self._outage_began)
        self._subscribe(self._filters)

    def _check_session(self) -> None:
        if not self.session_resumed:
            self._throttle.say(
                "session",
                f"{self._name}: the broker had no saved session, so it queued nothing while the agent was "
                "away; unless this is the agent's first start, check that the broker saves its sessions",
            )
        if self.session_expiry is not None and self.session_expiry < SESSION_SECONDS:
            self._throttle.say(
                "expiry",
                f"{self._name}: the broker keeps the session for {self.session_expiry:,} s, not the "
                f"{SESSION_SECONDS:,} s asked for; a longer outage loses the messages",
            )

    def _note_outage(self, seconds: float) -> None:
        self.gaps += 1
        gap = f"gap: the messages sent in an outage of at least {seconds:,.1f} s are lost"
        self._throttle.say("gap", f"{self._name}: {gap}")

    def _on_refusal(self, reason: ReasonCode) -> None:
        problem = f"the broker refused the connection ({str(reason).lower()})"
        if reason.value == _NO_RETAIN and self.retains:
            self.retains = False
            self._failed(f"{problem}; going on without retained messages")
            return
        if reason.value in (_BAD_LOGIN, _NOT_AUTHORISED):
            problem += "; check mqtt.username and mqtt.password_file"
        if self._will_topic:
            problem += f"; it must allow the client id {self._client_id} and a will on {self._will_topic}"
        self._refusal = None if reason.value == _UNKNOWN_VERSION else problem
        self._ended(problem)

    def _on_subscribe(
        self, _client: object, _data: object, packet: int, reasons: list[ReasonCode], *_: object
    ) -> None:
        for topic_filter, reason in zip(self._asked.pop(packet, ()), reasons, strict=False):
            if topic_filter not in self._filters:
                continue
            if reason.is_failure:
                self.refused.add(topic_filter)
                self.problem = f"the broker refused the subscription to {topic_filter}; check its access list"
                self._throttle.say("refused", f"{self._name}: {self.problem}")
                continue
            self._granted[topic_filter] = reason.value
            if reason.value < (self.settings.qos or 0):
                loss = f"the broker grants only QoS 0 for {topic_filter}, so an outage loses its messages"
                self._throttle.say("qos", f"{self._name}: {loss}")
            if topic_filter in self.refused:
                self.refused.remove(topic_filter)
                log.info("the broker now allows the subscription to %s", topic_filter)

    def _on_publish(
        self, _client: object, _data: object, packet: int, reason: ReasonCode, *_: object
    ) -> None:
        if reason.is_failure:
            self.publish_refused = True
            problem = f"the broker refused a message ({str(reason).lower()}); check its access list"
            self._throttle.say("publish", f"{self._name}: {problem}")
        elif packet in self._unsent and packet not in self._unwritten:
            self.publish_refused = False
        self._unsent.discard(packet)
        self._unwritten.discard(packet)

    def _on_disconnect(
        self, _client: object, _data: object, _flags: object, reason: ReasonCode, *_: object
    ) -> None:
        if self._retry_at > time.monotonic():  # a refusal, already reported with its reason
            return
        if self._client.read_error:
            self._ended(self._explain(self._client.read_error))
        elif reason == "Keep alive timeout":
            self._ended(f"the broker did not answer for {self._client.keepalive} s")
        elif self._accepted_at is None:
            secure = self.settings.url.startswith(tls.SECURE)
            lacking = "a client certificate that it trusts in mqtt.cert_file" if secure else "TLS"
            advice = (
                f"allows a retained will on {self._will_topic}" if self._will_topic else f"needs {lacking}"
            )
            self._ended(
                self._refusal or f"the broker closed the connection unanswered; check whether it {advice}"
            )
        else:
            named = reason.is_failure and reason != "Unspecified error"
            self._failed("connection lost" + (f" ({str(reason).lower()})" if named else ""))

    def _ended(self, problem: str) -> None:
        """Old brokers turn down MQTT 5 in every way there is, so any failed greeting tries the next."""
        if self._may_fall_back:
            self._falling_back = True
            self._retry_at = time.monotonic() + RETRY_SOONEST
        else:
            self._failed(problem)

    def _failed(self, problem: str) -> None:
        now = time.monotonic()
        soonest = RETRY_SOONEST
        if self._accepted_at is not None:
            self._outage_began = now
            self._flaps = self._flaps + 1 if now - self._accepted_at < STEADY_SECONDS else 0
            if not self._flaps:
                self._throttle = Throttle()
            elif self._flaps >= FLAPS_TO_NAME:
                suspect = f"another client using the id {self._id}" if self._id else "the broker restarting"
                problem = f"{problem} again and again; is {suspect}?"
                soonest = RETRY_FLAPPING
        self._accepted_at = self._refusal = None
        self.problem = problem
        self._asked.clear()
        self._unsent -= self._unwritten
        self._unwritten.clear()
        self.refused.clear()
        self._retry_at = now + min(max((now - self._outage_began) * RETRY_SHARE, soonest), RETRY_LATEST)
        self._throttle.say(problem, f"{self._name}: {problem}")

    def _explain(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLError):
            return tls.explain(error)
        if isinstance(error, ConnectionResetError) and self.settings.url.startswith(tls.SECURE):
            return "the broker hung up on the handshake; check that this port speaks TLS"
        if isinstance(error, TimeoutError):
            return "cannot connect: no answer"
        return f"cannot connect: {getattr(error, 'strerror', None) or error}"


def _linger(stream: Any) -> None:
    """Wait for the broker to hang up.

    Closing with unread data resets the connection, and the broker may then miss our last acknowledgements.
    """
    deadline = time.monotonic() + CLOSE_SECONDS
    with suppress(OSError), socket.socket(fileno=os.dup(stream.fileno())) as raw:
        while (left := deadline - time.monotonic()) > 0:
            raw.settimeout(left)
            if not raw.recv(65_536):
                return
