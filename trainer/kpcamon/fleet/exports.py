"""A gateway's export as the assets of a fleet, each to be trained from the model that it has."""

import re
from collections.abc import Sequence
from pathlib import Path

from kpcamon.fleet.manifest import FleetAsset
from kpcamon.history.names import key
from kpcamon.text.wording import listed
from kpcamon.training.settings import Settings
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.export import HISTORY_FILE, LOG_FILE, MODEL_FILE


def exported_assets(export: Path, older: Sequence[Path]) -> list[FleetAsset]:
    """`export` is what `kpcamon-agent export` wrote, or the folder of one asset in it."""
    export = export.absolute()
    folders = [export] if (export / HISTORY_FILE).is_file() else sorted(export.glob("*/"))
    folders = [folder for folder in folders if (folder / HISTORY_FILE).is_file()]
    if not folders:
        raise InputError(
            f"{export} holds no export: give the folder that `kpcamon-agent export -o FOLDER` wrote"
        )
    files: dict[str, list[str]] = {folder.name: [] for folder in folders}
    for path in older:
        if not path.is_file():
            raise InputError(f"{path}: no such file; check the path of the older history")
        files[owner_of(path, list(files))].append(str(path.absolute()))
    return [
        FleetAsset(
            folder.name,
            folder,
            [*files[folder.name], HISTORY_FILE],
            Settings(previous=MODEL_FILE, events=LOG_FILE, events_optional=True, asset=folder.name),
        )
        for folder in folders
    ]


def owner_of(path: Path, assets: list[str]) -> str:
    """The asset that the file, or else its folder, is named after. `pump-1` wins over `pump`."""
    if len(assets) == 1:
        return assets[0]
    for name in path.name, path.absolute().parent.name:
        named = [
            each for each in assets if re.search(rf"(?<![^\W_]){re.escape(key(each))}(?![^\W_])", key(name))
        ]
        longest = max(named, key=len, default="")
        if named and all(key(each) in key(longest) for each in named):
            return longest
    raise InputError(
        f"{path}: cannot tell whose history this is; put one asset's name in the file's name "
        f"({listed(assets)}), or retrain one asset's folder at a time"
    )
