"""The folder of models, which remembers what each was trained from."""

from pathlib import Path

import msgspec

from kpcamon.fleet.jobs import sha256_of
from kpcamon_agent.atomic import replacing
from kpcamon_agent.formats.model import content_hash, parse_model

RECORDS = ".kpcamon-fleet"


class Record(msgspec.Struct):
    """It holds for one model file alone, so no order of writes, crashes or parallel runs can make it lie."""

    fingerprint: str
    model_sha256: str
    model_id: str
    words: str


class ModelFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / RECORDS).mkdir(parents=True, exist_ok=True)

    def model(self, name: str) -> Path:
        return self.folder / f"{name}.onnx"

    def held(self, name: str) -> Path:
        return self.folder / RECORDS / f"{name}.onnx"

    def _record(self, name: str) -> Path:
        return self.folder / RECORDS / f"{name}.json"

    def current(self, name: str, fingerprint: str) -> Record | None:
        """The record, if the model is whole and was trained from this."""
        try:
            record = msgspec.json.decode(self._record(name).read_bytes(), type=Record)
            fits = record.fingerprint == fingerprint and record.model_sha256 == sha256_of(self.model(name))
        except (OSError, ValueError, msgspec.MsgspecError):
            return None
        return record if fits else None

    def save(self, name: str, fingerprint: str, model: bytes, words: str) -> Record:
        record = Record(fingerprint, content_hash(model), parse_model(model, "the new model").id, words)
        # The model goes last, so that after any failure the earlier one is still there.
        for path, content in (self._record(name), msgspec.json.encode(record)), (self.model(name), model):
            with replacing(path) as file:
                file.write(content)
        self.held(name).unlink(missing_ok=True)
        return record

    def hold(self, name: str, model: bytes) -> None:
        """Keep a model where no agent reads it, for the user to look at."""
        with replacing(self.held(name)) as file:
            file.write(model)

    def orphans(self, names: list[str]) -> list[str]:
        """Model files of no asset."""
        return sorted(
            {path.name for path in self.folder.glob("*.onnx")} - {self.model(n).name for n in names}
        )
