"""How a command reaches the running agent without a port: by files in the agent's state folder.

Only the agent writes its state, so all of that stays its own, whoever gave the command. It holds a lock on
the folder of requests, by which a command knows that it runs.
"""

import fcntl
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from kpcamon_agent.errors import InputError
from kpcamon_agent.throttle import log

REQUESTS = "requests"
LOOK_SECONDS = 0.2
POLL_SECONDS = 0.01  # for a reply
LONGEST_SERVICE = 0.5  # seconds for which scoring waits while requests keep coming
PATIENCE = 60.0


class Request(msgspec.Struct):
    action: Literal["accept", "accept new", "list new", "undo", "close", "mute", "unmute", "write cases"]
    asset: str = ""
    sensors: list[str] = []
    user: str = ""
    note: str = ""
    confirmed: bool = False  # accept even a gross change
    dry_run: bool = False
    case: int = 0  # to close
    verdict: Literal["normal", "fault"] = "fault"
    name: str = ""  # of the fault
    seconds: float = 0.0  # of a mute


class NeedsConfirming(InputError):
    """Nothing was done. The message says what would be."""


class Reply(msgspec.Struct):
    done: bool
    text: str
    needs_confirming: bool = False


class RequestQueue:
    """The agent's end."""

    def __init__(self) -> None:
        self._lock: int | None = None
        self._look_at = 0.0

    def open(self, folder: Path) -> None:
        """Lock the folder of requests, and do so again if it has been removed or has moved."""
        path = folder / REQUESTS
        with suppress(OSError):
            if self._lock is not None and os.path.samestat(os.fstat(self._lock), path.stat()):
                return
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.mkdir(exist_ok=True)
            old = self._lock
            self._lock = os.open(path, os.O_RDONLY)
            if old is not None:
                os.close(old)
            fcntl.flock(self._lock, fcntl.LOCK_SH)

    def serve(self, folder: Path, obey: Callable[[Request], str], now: float) -> None:
        if now < self._look_at:
            return
        self._look_at = now + LOOK_SECONDS
        self.open(folder)
        # A command such as `accept --new` has its next request ready within moments.
        leave_at = time.monotonic() + LONGEST_SERVICE
        with suppress(OSError):
            while self._answer_all(folder, obey) and time.monotonic() < leave_at:
                time.sleep(2 * POLL_SECONDS)

    def _answer_all(self, folder: Path, obey: Callable[[Request], str]) -> bool:
        """Whether there were any."""
        answered = False
        for name in os.listdir(self._lock) if self._lock is not None else ():  # noqa: PTH208
            path = folder / REQUESTS / name
            if time.time() - path.lstat().st_mtime > 2 * PATIENCE:  # whoever asked is gone
                path.unlink()
            elif path.suffix == ".request":
                content = path.read_bytes()
                path.unlink()
                _put(path.with_suffix(".reply"), _answer(content, obey))
                answered = True
        return answered


def _answer(content: bytes, obey: Callable[[Request], str]) -> Reply:
    try:
        return Reply(True, obey(msgspec.json.decode(content, type=Request)))
    except InputError as error:
        return Reply(False, str(error), isinstance(error, NeedsConfirming))
    except Exception as error:
        log.error("a request failed: %r", error)
        return Reply(False, f"the agent could not do it ({error!r}); restart it if it was upgraded")


def _put(path: Path, message: Request | Reply) -> None:
    """Anyone who can enter the state folder may read it, since root asks and the service's user answers."""
    partial = path.with_suffix(".partial")
    with partial.open("xb") as stream:
        os.fchmod(stream.fileno(), 0o644)
        stream.write(msgspec.json.encode(message))
    partial.replace(path)


@contextmanager
def agent_runs(folder: Path) -> Iterator[bool]:
    """If none does, none starts until the block ends."""
    if not (folder / REQUESTS).exists():
        yield False
        return
    lock = os.open(folder / REQUESTS, os.O_RDONLY)
    runs = False
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            runs = True
        yield runs
    finally:
        os.close(lock)


def ask(folder: Path, request: Request, patience: float = PATIENCE) -> str:
    """What the running agent answers."""
    path = folder / REQUESTS / f"{secrets.token_hex(8)}.request"
    answer = path.with_suffix(".reply")
    deadline = time.monotonic() + patience
    try:
        _put(path, request)
        while not answer.exists():
            if time.monotonic() > deadline:
                raise InputError(f"{folder}: the agent did not answer in {patience:g} s; see its log")
            time.sleep(POLL_SECONDS)
        reply = msgspec.json.decode(answer.read_bytes(), type=Reply)
    finally:
        for each in path, answer, path.with_suffix(".partial"):
            each.unlink(missing_ok=True)
    if reply.needs_confirming:
        raise NeedsConfirming(reply.text)
    if not reply.done:
        raise InputError(reply.text)
    return reply.text
