"""sd_notify(3): tell systemd how the service is. Without NOTIFY_SOCKET this does nothing."""

import math
import os
import socket
import time
from contextlib import suppress


class Systemd:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._every = int(os.environ.get("WATCHDOG_USEC", 0)) / 3e6 or math.inf
        self._fed_at = time.monotonic()

    def ready(self, status: str) -> None:
        self._send(f"READY=1\nSTATUS={' '.join(status.splitlines())}")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def feed_watchdog(self, now: float) -> None:
        if now - self._fed_at > self._every:
            self._fed_at = now
            self._send("WATCHDOG=1")

    def _send(self, text: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)
