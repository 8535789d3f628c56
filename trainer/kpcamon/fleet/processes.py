"""Training in processes of its own, so that a crash or a kill costs one asset and nothing else.

No pool serves here. Those of the standard library, loky and Pebble all stand on `multiprocessing`, which
refuses to start a process from a daemon, and Dask's workers are daemons.
"""

import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

from kpcamon.fleet.jobs import Answer, TrainingJob

Process = subprocess.Popen[bytes]


class Processes:
    """A process for each thread that calls `train`. They are reused, since their imports are slow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: list[Process] = []
        self._idle: list[Process] = []
        self._closed = False

    def train(self, job: TrainingJob) -> Answer:
        process = self._take()
        assert process.stdin and process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            answer: Answer = pickle.load(process.stdout)
            self._idle.append(process)
            return answer
        status = _reap(process)
        if status == -9:
            return Answer("its process was killed, perhaps for lack of memory: try again with fewer --jobs")
        return Answer(f"its process crashed with {'signal' if status < 0 else 'exit status'} {abs(status)}")

    def _take(self) -> Process:
        with self._lock:
            if self._closed:
                raise InterruptedError("the run was stopped")
            while self._idle:
                if (process := self._idle.pop()).poll() is None:
                    return process
                _reap(process)
            # -P keeps files in the working folder from posing as modules. Ctrl-C is for the parent alone.
            command = [sys.executable, "-P", "-m", "kpcamon.fleet.worker"]
            process = Process(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
            self._started.append(process)
            return process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for process in self._started:
                process.kill()
            while self._idle:
                _reap(self._idle.pop())


def _reap(process: Process) -> int:
    """Close the pipes, which ends a process that still runs, and return its exit status."""
    with suppress(OSError), process:
        pass
    return process.wait()
