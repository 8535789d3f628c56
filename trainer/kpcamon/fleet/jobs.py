"""What is asked of a training process, and what it answers."""

import hashlib
from pathlib import Path
from typing import Self

import msgspec
from msgspec.structs import replace

from kpcamon.history.export import Export
from kpcamon.training.settings import Settings
from kpcamon_agent import __version__

PATH_SETTINGS = "events", "previous"


class File(msgspec.Struct):
    path: str
    sha256: str

    @classmethod
    def at(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(str(path), hashlib.file_digest(file, "sha256").hexdigest())


class Lender(msgspec.Struct):
    """A sister whose history a machine borrows."""

    part: Export
    settings: Settings
    log: File | None


class Share(msgspec.Struct):
    """A machine's part of a site's export, which has been read once for all of them."""

    part: Export
    origin: list[File]
    lenders: list[Lender]


class TrainingJob(msgspec.Struct):
    settings: Settings
    history: list[File]  # none if it has a share
    setting_files: dict[str, File]  # by the setting that names each, such as `events`
    share: Share | None = None
    current: bytes | None = None  # the model to be replaced, whose faults the new one must find too

    @property
    def files(self) -> list[File]:
        """All that training will open."""
        logs = [lender.log for lender in self.share.lenders if lender.log] if self.share else []
        return [*self.history, *self.setting_files.values(), *logs]

    def fingerprint(self) -> str:
        """Of all that shapes the model. A file's name can name a sensor; its folder makes no difference."""
        files = self.files
        settings = [self.settings]
        if self.share:
            files += self.share.origin
            settings += [lender.settings for lender in self.share.lenders]
        contents = [(Path(file.path).name, file.sha256) for file in files]
        pathless = [replace(each, **dict.fromkeys(PATH_SETTINGS)) for each in settings]
        return hashlib.sha256(msgspec.json.encode([__version__, contents, pathless])).hexdigest()


class Answer(msgspec.Struct):
    """A model and any remarks on it, or no model and the reason."""

    words: str
    model: bytes | None = None
    misses: bool = False  # a fault that the current model finds
