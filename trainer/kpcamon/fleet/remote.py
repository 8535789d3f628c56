"""What runs on a Dask worker."""

import socket
import tempfile
from pathlib import Path

import msgspec
from distributed import get_worker

from kpcamon.fleet.jobs import Answer, File, TrainingJob, sha256_of
from kpcamon.fleet.processes import Processes
from kpcamon_agent import __version__


def train(version: str, packed: bytes, *contents: bytes) -> bytes | None:
    """A packed Answer, or None if this worker cannot see the files and their contents were not sent."""
    if version != __version__:  # it joined after the workers were checked
        words = f"the worker on {socket.gethostname()} has kpcamon {__version__}: install {version} there"
        return msgspec.msgpack.encode(Answer(words))
    job = msgspec.msgpack.decode(packed, type=TrainingJob)
    if not contents and not all(map(_is_here, job.files)):
        return None
    scratch = get_worker().local_directory  # Dask clears it, also after a worker was killed
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Processes() as processes:
        originals = {}
        for number, (file, content) in enumerate(zip(job.files, contents, strict=False)):
            copy = Path(folder, str(number), Path(file.path).name)
            copy.parent.mkdir()
            copy.write_bytes(content)
            originals[str(copy)], file.path = file.path, str(copy)
        answer = processes.train(job)
    for stand_in, original in originals.items():
        answer.words = answer.words.replace(stand_in, original)
    return msgspec.msgpack.encode(answer)


def _is_here(file: File) -> bool:
    """The same path is not enough: it may hold last month's copy."""
    try:
        return sha256_of(Path(file.path)) == file.sha256
    except OSError:
        return False
