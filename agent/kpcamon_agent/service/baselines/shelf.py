"""The models that assets have of their own: ordinary model files, in a folder for each asset."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kpcamon_agent.atomic import replacing
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.model import load_model, parse_model
from kpcamon_agent.service.store import MODELS, Store, model_path

MOST_KEPT = 10  # for each asset, and so the most accepts that can be undone one by one


class Shelf:
    def __init__(self, store: Store) -> None:
        self._store = store

    def path(self, asset: str, model_id: str) -> Path:
        return model_path(self._store.folder, asset, model_id)

    def load(self, asset: str, model_id: str, configured: Model) -> Model | None:
        try:
            return _sharing(load_model(self.path(asset, model_id)), configured)  # type: ignore[no-any-return]
        except (InputError, OSError):
            line = f"{self.path(asset, model_id)} is missing or damaged, so {asset} has the configured model"
            self._store.trouble("read", line)
            return None

    def put(self, asset: str, model: Model, configured: Model, in_use: list[str]) -> tuple[Model, bool]:
        """The model just as its file has it, and whether that could be written."""
        from kpcamon_agent.formats.model_writer import serialise  # few gateways need it

        content = serialise(model)
        model = _sharing(parse_model(content, asset), configured)
        path = self.path(asset, model.id)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as stream:
                stream.write(content)
            kept = [*in_use, model.id][-MOST_KEPT:]
            files = sorted(path.parent.iterdir(), key=lambda file: (file.stem in kept, file.stat().st_mtime))
            for file in files[:-MOST_KEPT]:
                file.unlink()
        except OSError as error:
            self._store.trouble("write", f"{path}: cannot save the baseline of {asset} ({error.strerror})")
            return model, False
        return model, True

    def copy_from(self, folder: Path) -> None:
        """The state has moved from there."""
        with suppress(OSError):
            shutil.copytree(folder / MODELS, self._store.folder / MODELS, dirs_exist_ok=True)


def _sharing(own: Any, base: Any) -> Any:
    """`own`, in which each part that equals that of `base` is that very object, with its derived tables."""
    if type(own) is not type(base):
        return own
    if isinstance(own, np.ndarray):
        return base if np.array_equal(own, base) else own
    if isinstance(own, msgspec.Struct):
        fields = {name: _sharing(getattr(own, name), getattr(base, name)) for name in own.__struct_fields__}
        same = all(value is getattr(base, name) for name, value in fields.items())
        return base if same else msgspec.structs.replace(own, **fields)
    if isinstance(own, tuple | list) and len(own) == len(base):
        items = type(own)(map(_sharing, own, base))
        return base if all(mine is theirs for mine, theirs in zip(items, base, strict=True)) else items
    if isinstance(own, dict):
        shared = {key: _sharing(value, base.get(key)) for key, value in own.items()}
        return base if own.keys() == base.keys() and all(shared[key] is base[key] for key in own) else shared
    return base if not isinstance(own, tuple | list) and own == base else own
