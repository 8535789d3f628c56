"""What is asked of a training process, and what it answers."""

import hashlib
from pathlib import Path
from typing import Self

import msgspec

from kpcamon.training.settings import Settings
from kpcamon_agent import __version__


class File(msgspec.Struct):
    path: str
    sha256: str

    @classmethod
    def at(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(str(path), hashlib.file_digest(file, "sha256").hexdigest())


class TrainingJob(msgspec.Struct):
    settings: Settings
    history: list[File]
    setting_files: dict[str, File]  # by the setting that names each, such as `events`
    current: bytes | None = None  # the model to be replaced, whose faults the new one must find too

    @property
    def files(self) -> list[File]:
        return [*self.history, *self.setting_files.values()]

    def fingerprint(self) -> str:
        """Of all that shapes the model. A file's name can name a sensor; its folder makes no difference."""
        files = [(Path(file.path).name, file.sha256) for file in self.files]
        return hashlib.sha256(msgspec.json.encode([__version__, files, self.settings])).hexdigest()


class Answer(msgspec.Struct):
    """A model and any remarks on it, or no model and the reason."""

    words: str
    model: bytes | None = None
    misses: bool = False  # a fault that the current model finds
