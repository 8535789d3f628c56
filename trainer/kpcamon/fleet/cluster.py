"""Training on a Dask cluster that someone else runs."""

import asyncio
import operator
import pkgutil
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from kpcamon.fleet.jobs import Answer, File, TrainingJob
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
        job = replace(job, files=[File(str(Path(file.path).absolute()), file.sha256) for file in job.files])
        answer = self._ask(job, [])
        if answer is None:
            paths = [Path(file.path) for file in job.files]
            with self._room_for(sum(path.stat().st_size for path in paths)):
                answer = self._ask(job, [path.read_bytes() for path in paths])
        return msgspec.msgpack.decode(answer, type=Answer)

    def _ask(self, job: TrainingJob, contents: list[bytes]) -> Any:
        """The files are part of the task, not scattered, so Dask can run it again when a worker dies."""
        from distributed import KilledWorker

        try:
            # The scheduler unpickles tasks, and need not have kpcamon: the function goes by name.
            function = self._client.submit(pkgutil.resolve_name, "kpcamon.fleet.remote:train", pure=False)
            arguments = function, __version__, msgspec.msgpack.encode(job), *contents
            return self._result(self._client.submit(operator.call, *arguments, pure=False))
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
                since = None if self._client.nthreads() else self._deserted_since or time.monotonic()
                self._deserted_since = since
                if since and time.monotonic() - since > NO_WORKER_SECONDS:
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
                f"its files have {size >> 20:,} MiB, and at most {MOST_SENT_BYTES >> 20:,} MiB are sent to a "
                "worker: put them on storage that the workers see at the same path"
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
