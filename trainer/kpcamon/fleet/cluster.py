"""Training on a Dask cluster that someone else runs."""

import asyncio
import operator
import pickle
import pkgutil
import socket
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from kpcamon.fleet.jobs import Answer, File, TrainingJob
from kpcamon.fleet.processes import Processes
from kpcamon.text.wording import duration, listed
from kpcamon_agent import __version__
from kpcamon_agent.errors import InputError

CONNECT_SECONDS = 10.0
NO_WORKER_SECONDS = 120.0
# What is sent stays in the memory of the client and the scheduler until its job ends.
MOST_SENT_BYTES = 1 << 30


class Cluster:
    def __init__(self, address: str) -> None:
        self._address = address
        self._client = _connect(address)
        self._room = threading.Condition()
        self._sent = 0
        self._deserted_since: float | None = None

    def __enter__(self) -> Self:
        try:
            self._result(self._client.submit(int, pure=False))  # a task makes an adaptive cluster grow
            self._check_workers()
            self.slots = max(1, sum(self._client.nthreads().values()))
        except BaseException:
            self._client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _check_workers(self) -> None:
        versions = self._client.run(pkgutil.resolve_name, "kpcamon:__version__", on_error="return")
        wrong = [
            f"{worker} has {version if isinstance(version, str) else 'none'}"
            for worker, version in sorted(versions.items())
            if version != __version__
        ]
        if wrong:
            raise InputError(
                f"the workers of {self._address} need kpcamon {__version__}, but {listed(wrong, 3)}: "
                "install this version there, with the `dask` extra, and restart them"
            )

    def train(self, job: TrainingJob) -> Answer:
        """Files are sent only if the worker does not find the very same ones at the same paths."""
        for file in job.files:
            file.path = str(Path(file.path).absolute())
        packed = pickle.dumps(job)
        with self._room_for(len(packed)):  # which holds a machine's part of a site's export
            answer = self._ask(packed, [])
        if answer is None:
            paths = [Path(file.path) for file in job.files]
            with self._room_for(sum(path.stat().st_size for path in paths)):
                answer = self._ask(packed, [path.read_bytes() for path in paths])
        return msgspec.msgpack.decode(answer, type=Answer)

    def _ask(self, packed: bytes, contents: list[bytes]) -> Any:
        """The files are part of the task, not scattered, so Dask can run it again when a worker dies."""
        from distributed import KilledWorker

        try:
            # The scheduler unpickles tasks, and need not have kpcamon: the function goes by name.
            function = self._client.submit(pkgutil.resolve_name, f"{__name__}:train_on_worker", pure=False)
            task = self._client.submit(operator.call, function, __version__, packed, *contents, pure=False)
            return self._result(task)
        except InputError:
            raise
        except KilledWorker:
            raise InputError("each Dask worker that tried it died: see the workers' logs") from None
        except Exception as error:  # whatever the worker or the connection raised
            if self._client.status != "running":
                raise self._lost() from None
            raise InputError(f"the Dask worker could not run it ({error!r}): see its log") from None

    def _result(self, future: Any) -> Any:
        """Dask would wait for ever for a cluster that has no workers left."""
        try:
            while True:
                with suppress(TimeoutError):
                    result = future.result(timeout=1)
                    self._deserted_since = None
                    return result
                since = self._deserted_since  # which other threads set too
                if self._client.nthreads():
                    self._deserted_since = None
                elif since is None:
                    self._deserted_since = time.monotonic()
                elif time.monotonic() - since > NO_WORKER_SECONDS:
                    raise InputError(
                        f"the Dask scheduler at {self._address} has had no workers for "
                        f"{duration(NO_WORKER_SECONDS)}: start some with `dask worker {self._address}`"
                    )
        except CancelledError:
            raise self._lost() from None

    def _lost(self) -> InputError:
        return InputError(f"the Dask scheduler at {self._address} was lost or dropped the job: run again")

    @contextmanager
    def _room_for(self, size: int) -> Iterator[None]:
        if size > MOST_SENT_BYTES:
            raise InputError(
                f"its history has {size >> 20:,} MiB, and at most {MOST_SENT_BYTES >> 20:,} MiB are sent to "
                "a worker: give it files of its own, and put them on storage that the workers see too"
            )
        with self._room:
            self._room.wait_for(lambda: self._sent + size <= MOST_SENT_BYTES)
            self._sent += size
        try:
            yield
        finally:
            with self._room:
                self._sent -= size
                self._room.notify_all()


async def _greet(address: str) -> None:
    """A Client's timeout leaves out the handshake, so it would wait for ever on a port that is silent."""
    from distributed.comm.core import connect
    from distributed.security import Security

    security = Security().get_connection_args("client")  # type: ignore[no-untyped-call]
    link = await connect(address, timeout=CONNECT_SECONDS, **security)  # type: ignore[no-untyped-call]
    await link.close()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise InputError(
            "--scheduler needs Dask, which comes with the `dask` extra: "
            "install kpcamon again with it, as in `pip install '.[dask]'` in a checkout"
        ) from None
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        asyncio.run(asyncio.wait_for(_greet(address), CONNECT_SECONDS))
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except OSError:
        problem = f"no Dask scheduler answers at {address}"
    except (ValueError, TypeError, RuntimeError) as error:
        problem = f"cannot connect to {address!r} ({error})"
    raise InputError(f"{problem}: give the address that `dask scheduler` prints, like tcp://HOST:8786")


def train_on_worker(version: str, packed: bytes, *contents: bytes) -> bytes | None:
    """A packed Answer, or None if this worker cannot see the files and their contents were not sent."""
    from distributed import get_worker

    if version != __version__:  # it joined after the workers were checked
        words = f"the worker on {socket.gethostname()} has kpcamon {__version__}: install {version} there"
        return msgspec.msgpack.encode(Answer(words))
    job: TrainingJob = pickle.loads(packed)
    if not contents and not all(map(_is_here, job.files)):
        return None
    scratch = get_worker().local_directory  # Dask clears it, also after a worker was killed
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Processes() as processes:
        originals = {}
        for number, (file, content) in enumerate(zip(job.files, contents, strict=False)):
            copy = Path(folder, str(number), Path(file.path).name)
            copy.parent.mkdir()
            copy.write_bytes(content)
            originals[str(copy)] = file.path
            file.path = str(copy)
        answer = processes.train(job)
    for stand_in, original in originals.items():
        answer.words = answer.words.replace(stand_in, original)
    return msgspec.msgpack.encode(answer)


def _is_here(file: File) -> bool:
    """The same path is not enough: it may hold last month's copy."""
    try:
        return File.at(Path(file.path)).sha256 == file.sha256
    except OSError:
        return False
