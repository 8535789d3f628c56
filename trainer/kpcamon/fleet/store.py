"""The folder of models, which remembers what each was trained from."""

from pathlib import Path

import msgspec

from kpcamon_agent.atomic import replacing
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model import content_hash

RECORDS = ".kpcamon-fleet"


class Record(msgspec.Struct):
    """It holds for one model file alone, so no order of writes, crashes or parallel runs can make it lie."""

    fingerprint: str
    model_sha256: str
    words: str


class ModelFolder:
    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file: give -o a folder for the models")
        self.folder = folder
        (folder / RECORDS).mkdir(parents=True, exist_ok=True)

    def model(self, name: str) -> Path:
        return self.folder / f"{name}.onnx"

    def held(self, name: str) -> Path:
        return self.folder / RECORDS / f"{name}.onnx"

    def _record(self, name: str) -> Path:
        return self.folder / RECORDS / f"{name}.json"

    def content(self, name: str) -> bytes | None:
        return self.model(name).read_bytes() if self.model(name).is_file() else None

    def current(self, name: str, fingerprint: str) -> Record | None:
        """The record, if the model is whole and was trained from this."""
        try:
            record = msgspec.json.decode(self._record(name).read_bytes(), type=Record)
            model_sha256 = content_hash(self.model(name).read_bytes())
        except (OSError, ValueError, msgspec.MsgspecError):
            return None
        return record if (record.fingerprint, record.model_sha256) == (fingerprint, model_sha256) else None

    def save(self, name: str, fingerprint: str, model: bytes, words: str) -> None:
        # The model goes last, so that after any failure the earlier one is still there.
        _write(self._record(name), msgspec.json.encode(Record(fingerprint, content_hash(model), words)))
        _write(self.model(name), model)
        self.held(name).unlink(missing_ok=True)

    def hold(self, name: str, model: bytes) -> None:
        """Keep a model where no agent reads it, for the user to look at."""
        _write(self.held(name), model)

    def is_edited(self, name: str) -> bool:
        """Whether the folder has this file, and not as `write_unless_edited` left it."""
        path = self.folder / name
        copy = self.folder / RECORDS / name
        return path.exists() and not (copy.is_file() and copy.read_bytes() == path.read_bytes())

    def write_unless_edited(self, name: str, text: str) -> Path:
        """Where the text went: under that name or, if the user has edited that file, beside it."""
        path = self.folder / name
        if self.is_edited(name):
            path = path.with_suffix(f".new{path.suffix}")
        else:
            _write(self.folder / RECORDS / name, text.encode())
        _write(path, text.encode())
        return path

    def orphans(self, names: list[str]) -> list[str]:
        """Model files of no asset."""
        present = {path.name for path in self.folder.glob("*.onnx")}
        return sorted(present - {self.model(name).name for name in names})


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
