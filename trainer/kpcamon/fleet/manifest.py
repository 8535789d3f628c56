"""The manifest: which assets there are, where their history is, and how each is trained."""

import glob
import re
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from kpcamon.training.settings import Settings
from kpcamon_agent.config.yamlfile import load_yaml
from kpcamon_agent.errors import InputError

PLACEHOLDER = "{asset}"
MAX_NAME_BYTES = 128
# Models get copied to other systems, so a name must suit them all. Brackets would be read as a pattern.
_UNSAFE = re.compile(r'^(?!\w)|[. ]$|[][/\\:*?"<>|]|^(con|prn|aux|nul|com\d|lpt\d) *(\.|$)', re.IGNORECASE)
_ADDED_UP = "ignore", "exclude", "limits"  # as `kpcamon train` adds its options to a train.yaml's
_PATH_SETTINGS = "events", "previous"


class _ListedAsset(Settings, kw_only=True):
    name: str
    files: list[str] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            not self.name.isprintable()
            or _UNSAFE.search(self.name)
            or len(self.name.encode()) > MAX_NAME_BYTES
        ):
            raise InputError(
                f"{self.name[:60]!r} cannot name a model file: start it with a letter or a digit, leave out "
                f'/ \\ : * ? " < > | [ ] and a last dot, keep to {MAX_NAME_BYTES} bytes, '
                "and avoid the names of devices, such as AUX"
            )


class _Manifest(msgspec.Struct, kw_only=True):
    settings: Settings = msgspec.field(default_factory=Settings)
    files: list[str] = []
    assets: list[_ListedAsset]

    def __post_init__(self) -> None:
        if not self.assets:
            raise InputError("there are no assets: list each under `assets`, with a name and files")
        if self.files and not any(PLACEHOLDER in pattern for pattern in self.files):
            raise InputError(
                f"the shared files would give every asset one history: put {PLACEHOLDER} in them"
            )


class FleetAsset(NamedTuple):
    name: str
    folder: Path  # the manifest's
    patterns: list[str]
    settings: Settings

    def files(self) -> list[Path]:
        """In the order of the patterns, then by name. A file that matches twice is read once."""
        found: dict[Path, Path] = {}
        for pattern in self.patterns:
            for path in _matches(self.folder, pattern):
                found.setdefault(path.resolve(), path)
        return list(found.values())

    def setting_files(self) -> dict[str, Path]:
        """The file that each of its settings names, such as the maintenance log."""
        files = {}
        for key in _PATH_SETTINGS:
            if pattern := getattr(self.settings, key):
                found = _matches(self.folder, pattern, key)
                if len(found) > 1:
                    raise InputError(f"`{key}` matches {len(found)} files: name one")
                files[key] = found[0]
        return files


def _matches(folder: Path, pattern: str, key: str = "files") -> list[Path]:
    written = Path(PureWindowsPath(pattern).as_posix())
    if pattern.startswith(("~/", "~\\")):
        folder, written = Path.home(), Path(*written.parts[1:])
    if (folder / written).is_file():  # brackets are common in the names of exports
        return [folder / written]
    paths = [folder / name for name in sorted(glob.glob(str(written), root_dir=folder, recursive=True))]  # noqa: PTH207
    # Excel keeps ~$NAME beside an open workbook. A dangling link stays in, to be reported as lost history.
    files = [path for path in paths if not path.is_dir() and not path.name.startswith("~$")]
    if not files:
        remedy = "add /* for the files in it" if (folder / written).is_dir() else f"check `{key}`"
        raise InputError(f"no file matches {folder / written}: {remedy}")
    return files


def load_manifest(path: Path) -> list[FleetAsset]:
    manifest = load_yaml(path, _Manifest)
    # A Struct cannot tell a default from a value that was written, and only the latter overrides.
    written = load_yaml(path, _any_yaml(depth=8))["assets"]
    assets: dict[str, FleetAsset] = {}
    for entry, keys in zip(manifest.assets, written if isinstance(written, list) else [written], strict=True):
        where = f"{path}: asset {entry.name!r}"
        if twin := assets.get(entry.name.casefold()):
            raise InputError(f"{where} would share its model file with {twin.name!r}: rename one")
        patterns = [pattern.replace(PLACEHOLDER, entry.name) for pattern in entry.files or manifest.files]
        if not patterns:
            raise InputError(f"{where} has no history: give it `files`")
        try:
            settings = _overridden(manifest.settings, entry, keys)
        except ValueError as error:
            raise InputError(
                f"{where}, with the shared settings: {error} (null on an asset clears a shared setting)"
            ) from None
        for key in _PATH_SETTINGS:
            if pattern := getattr(settings, key):
                setattr(settings, key, pattern.replace(PLACEHOLDER, entry.name))
        if settings.events:
            settings.asset = settings.asset or (None if settings.run else entry.name)  # runs name their own
        assets[entry.name.casefold()] = FleetAsset(entry.name, path.parent, patterns, settings)
    return list(assets.values())


def _any_yaml(depth: int) -> Any:
    inner = _any_yaml(depth - 1) if depth > 1 else str
    return str | list[inner] | dict[str, inner] | None  # type: ignore[valid-type]


def _overridden(shared: Settings, entry: _ListedAsset, written: dict[str, Any]) -> Settings:
    """Mappings merge key by key. An empty value, such as null or [], goes back to the trainer's default."""
    fields = asdict(shared)
    for key in fields.keys() & written.keys():
        base, own = fields[key], getattr(entry, key)
        if written[key] and base:
            if key in _ADDED_UP:
                own = base + own
            elif isinstance(base, dict):
                own = base | own
            elif isinstance(base, msgspec.Struct):
                own = type(base)(**asdict(base) | {name: getattr(own, name) for name in written[key]})
        fields[key] = own
    return Settings(**fields)
