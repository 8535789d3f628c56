"""The models that assets have of their own: ordinary model files, in a folder for each asset."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kpcamon_agent.atomic import replacing
from kpcamon_agent.core.model import Model
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.logbook import Logbook
from kpcamon_agent.formats.model import load_model, parse_model
from kpcamon_agent.service.store import Store, model_path

# An asset keeps the models of so many accepts, and its baseline under each of so many configured models.
MOST_KEPT = 10


class ModelStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def path(self, asset: str, model_id: str) -> Path:
        return model_path(self._store.folder, asset, model_id)

    def in_use(self, logbook: Logbook, configured: Model) -> Model:
        """That of the asset's latest accept under this configured model, or else the configured one."""
        self._forget_trouble(logbook)
        if not (accepted := logbook.acceptances(configured.id)):
            return configured
        path = self.path(logbook.asset, accepted[-1].model_id)
        try:
            own: Model = _sharing(load_model(path), configured)
        except (InputError, OSError):
            self._store.note_unreadable(
                path,
                f"{path} is missing or damaged, so {logbook.asset} has the configured model; "
                "restore the file and restart the agent, or use `kpcamon-agent accept` or `accept --undo`",
            )
            return configured
        return own

    def readable(self, asset: str, model_ids: list[str]) -> dict[str, Model]:
        models = {}
        for model_id in model_ids:
            path = self.path(asset, model_id)
            try:
                models[model_id] = load_model(path)
            except (InputError, OSError):
                self._store.note_unreadable(path, f"{path} is missing or damaged, so that baseline is lost")
        return models

    def put(self, logbook: Logbook, model: Model, configured: Model) -> Model:
        """The model just as its file has it. InputError if that cannot be written."""
        from kpcamon_agent.formats.model_writer import serialise  # few gateways need it

        content = serialise(model)
        stored: Model = _sharing(parse_model(content, logbook.asset), configured)
        path = self.path(logbook.asset, stored.id)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as stream:
                stream.write(content)
        except OSError as error:
            line = (
                f"{path} cannot be written ({error.strerror}), so nothing was accepted: make room on the disk"
            )
            self._store.trouble("write", line)
            raise InputError(line) from None
        self._forget_trouble(logbook)
        with suppress(OSError):
            self._prune(path, logbook)
        return stored

    def _forget_trouble(self, logbook: Logbook) -> None:
        for verdict in logbook.verdicts:
            if verdict.accepted:
                self._store.note_readable(self.path(logbook.asset, verdict.accepted.model_id))

    def _prune(self, newest: Path, logbook: Logbook) -> None:
        """The models of accepts that were undone stay while there is room, since they have scored cases."""
        standing = logbook.acceptances()
        latest_by_configured: dict[str, str] = {}
        for each in reversed(standing):
            latest_by_configured.setdefault(each.configured_id, each.model_id)
        needed = {newest.stem, *list(latest_by_configured.values())[:MOST_KEPT]}
        needed |= {each.model_id for each in standing[-(MOST_KEPT - 1) :]}
        spare = [file for file in newest.parent.iterdir() if file.stem not in needed]
        spare.sort(key=lambda file: file.stat().st_mtime, reverse=True)
        for file in spare[max(MOST_KEPT - len(needed), 0) :]:
            file.unlink()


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
