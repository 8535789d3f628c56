"""The HTTP server for /metrics. It has threads of its own, so that no scraper can hold up scoring.

It is built on http.server because the servers of prometheus_client and cheroot do the TLS handshake on
their one accepting thread. There, a single idle connection locks Prometheus out.
"""

import errno
import gzip
import socket
import socketserver
import ssl
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from kpcamon_agent.config.schema import MetricsConfig
from kpcamon_agent.errors import InputError
from kpcamon_agent.throttle import Throttle, log

MOST_CONNECTIONS = 16
RETRY_SECONDS = 2.0
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Endpoint(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
    timeout = 5.0

    def __init__(
        self,
        settings: MetricsConfig,
        tls: ssl.SSLContext | None,
        page: Callable[[], bytes],
        patient: bool = False,
    ) -> None:
        """A `patient` one keeps trying an address that is not up yet, such as that of a VPN."""
        self.settings = settings
        self.tls = tls
        self._page = page
        self._rendering = threading.Lock()
        self._latest = 0.0, b""
        self._connections: dict[socket.socket, None] = {}  # oldest first
        self._throttle = Throttle()
        self.address_family = socket.AF_INET6 if ":" in settings.address[0] else socket.AF_INET
        self._bound = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="metrics", daemon=True)
        try:
            super().__init__(settings.address, _Handler, bind_and_activate=False)
            self._listen()
        except OSError as error:
            not_up_yet = error.errno == errno.EADDRNOTAVAIL or isinstance(error, socket.gaierror)
            if not (patient and not_up_yet):
                with suppress(AttributeError):  # if not even the socket could be made
                    self.server_close()
                raise InputError(f"{self._problem(error)}; change metrics.listen") from None

    def start(self) -> None:
        self._thread.start()

    def _listen(self) -> None:
        self.server_bind()
        self.server_activate()
        self._bound = True

    def _problem(self, error: OSError) -> str:
        return f"cannot serve metrics on {self.settings.listen}: {error.strerror}"

    def _serve(self) -> None:
        while not self._bound and not self._closed.is_set():
            try:
                self._listen()
                log.info("serving %s", self.url)
            except OSError as error:
                self._throttle.say(
                    "bind", f"{self._problem(error)}; monitoring goes on, and it is tried again"
                )
                self._closed.wait(RETRY_SECONDS)
        while not self._closed.is_set():
            self.handle_request()

    @property
    def url(self) -> str:
        host, port = self.server_address[:2]
        if self.address_family == socket.AF_INET6:
            host = f"[{host!s}]"
        return f"{'https' if self.tls else 'http'}://{host!s}:{port}/metrics"

    def close(self) -> None:
        self._closed.set()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes the serving thread
        self._thread.join()
        self.server_close()

    def page(self) -> bytes:
        """A page no older than this call. Scrapers that come together share one, so many cost little."""
        asked = time.monotonic()
        with self._rendering:
            if self._latest[0] < asked:
                self._latest = time.monotonic(), self._page()
            return self._latest[1]

    def get_request(self) -> tuple[socket.socket, Any]:
        stream, address = self.socket.accept()
        if self.tls:  # the handshake then happens at the first read, on the connection's own thread
            stream = self.tls.wrap_socket(stream, server_side=True, do_handshake_on_connect=False)
        self._connections[stream] = None
        # The oldest gives way, so that stalled connections cannot lock out Prometheus.
        for stalled in list(self._connections)[:-MOST_CONNECTIONS]:
            self._connections.pop(stalled, None)
            with suppress(OSError):
                socket.socket.shutdown(stalled, socket.SHUT_RDWR)
        return stream, address

    def close_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(error := sys.exception(), ConnectionError):
            self._throttle.say("scrape", f"a scrape from {client_address[0]} failed: {error!r}")


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    timeout = 10

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(HTTPStatus.NOT_FOUND, "Only /metrics is served")
            return
        body = self.server.page()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)  # a tenth of the default's time
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "kpcamon"

    def log_message(self, *_: object) -> None:
        """A line for each scrape would fill the journal."""
