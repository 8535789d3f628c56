"""What is asked of a training process, and what it answers."""

import hashlib
from pathlib import Path

import msgspec

from kpcamon.training.settings import Settings
from kpcamon_agent import __version__


class File(msgspec.Struct):
    path: str
    sha256: str


class TrainingJob(msgspec.Struct):
    files: list[File]  # the history, and last the maintenance log if the settings name one
    settings: Settings
    current: bytes | None = None  # the model to be replaced, whose faults the new one must find too

    def fingerprint(self) -> str:
        """Of all that shapes the model. A file's name can name a sensor; its folder makes no difference."""
        files = [(Path(file.path).name, file.sha256) for file in self.files]
        return hashlib.sha256(msgspec.json.encode([__version__, files, self.settings])).hexdigest()


class Answer(msgspec.Struct):
    """A model and a line about it, or no model and the reason."""

    words: str
    model: bytes | None = None
    misses: bool = False  # a fault that the current model finds


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
