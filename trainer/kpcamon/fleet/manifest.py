"""The manifest: which assets there are, where their history is, and how each is trained."""

import glob
import re
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from kpcamon.fleet.jobs import PATH_SETTINGS, Share
from kpcamon.training.settings import Settings
from kpcamon.training.tags import ASSET, SENSOR, TagPattern
from kpcamon_agent.config.presets import FormatName
from kpcamon_agent.config.schema import Mqtt
from kpcamon_agent.config.yamlfile import load_yaml
from kpcamon_agent.errors import InputError

MAX_NAME_BYTES = 128
# Models get copied to other systems, so a name must suit them all. Brackets would be read as a pattern.
_UNSAFE = re.compile(r'^\W|[. ]$|[][/\\:*?"<>|]')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
_ADDED_UP = "ignore", "exclude", "limits"  # as `kpcamon train` adds its options to a train.yaml's
# A site's export is read once, so these cannot differ between its assets.
_READING = (
    "time",
    "timezone",
    "date_order",
    "time_unit",
    "decimal",
    "encoding",
    "sheet",
    "tag",
    "value",
    "quality",
)


class AgentOptions(msgspec.Struct, kw_only=True):
    """What a site's agent.yaml is to read."""

    url: str = "mqtt://127.0.0.1:1883"
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    topic: str = "plant/tags"
    shared_topic: str | None = None
    format: FormatName | None = None
    live_tags: str | None = None

    def __post_init__(self) -> None:
        if "@" in self.url:
            raise InputError("the url would put the login in plain text: give username and password_file")
        if self.live_tags is not None and SENSOR not in self.live_tags:
            raise InputError(f"live_tags {self.live_tags!r} must have {SENSOR} in it")
        Mqtt(**self.broker)  # which refuses what the agent would

    @property
    def broker(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("url", "username", "password_file", "ca_file")}


class _ListedAsset(Settings, kw_only=True):
    name: str
    files: list[str] = msgspec.field(default_factory=list)
    tagged: str | None = None
    borrow_from: list[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if as_file_name(self.name) != self.name:
            raise InputError(
                f"{self.name[:60]!r} cannot name a model file: start it with a letter or a digit, leave out "
                f'/ \\ : * ? " < > | [ ] and a last dot, keep to {MAX_NAME_BYTES} bytes, '
                "and avoid the names of devices, such as AUX"
            )


class _Manifest(msgspec.Struct, kw_only=True):
    settings: Settings = msgspec.field(default_factory=Settings)
    files: list[str] = []
    tags: str | None = None
    agent: AgentOptions | None = None
    assets: list[_ListedAsset]

    def __post_init__(self) -> None:
        if not self.assets:
            raise InputError("there are no assets: list each under `assets`, with a name and files")
        if self.tags is not None:
            TagPattern(self.tags)
        elif self.agent or any(each.tagged or each.borrow_from for each in self.assets):
            raise InputError("agent, tagged and borrow_from are for a site's export: give its `tags` too")
        elif self.files and not any(ASSET in pattern for pattern in self.files):
            raise InputError(
                f"the shared files would give every asset one history: put {ASSET} in them, "
                "or say with `tags` how the tags in them name the assets"
            )


class FleetAsset(NamedTuple):
    name: str
    folder: Path  # the manifest's
    patterns: list[str]
    settings: Settings
    # The rest is for a machine of a site.
    tagged: str = ""  # what its tags call it
    borrow_from: list[str] | None = None  # None leaves the choice to us
    share: Callable[[], Share] | None = None  # once the export has been read

    def files(self) -> list[Path]:
        return _files(self.folder, self.patterns)

    def setting_files(self) -> dict[str, Path]:
        """The file that each of its settings names, such as the maintenance log."""
        files = {}
        for key in PATH_SETTINGS:
            if pattern := getattr(self.settings, key):
                found = _matches(self.folder, pattern.replace(ASSET, self.name), key)
                if len(found) > 1:
                    raise InputError(f"`{key}` matches {len(found)} files: name one")
                files[key] = found[0]
        return files


class Site(NamedTuple):
    """An export that holds the tags of many machines."""

    folder: Path
    patterns: list[str]
    tags: TagPattern
    settings: Settings
    agent: AgentOptions
    assets: list[FleetAsset]  # if none is listed, every machine that the tags name

    def files(self) -> list[Path]:
        return _files(self.folder, self.patterns)


def as_file_name(text: str) -> str:
    """The text itself if it can name a model file, and else a name like it that can."""
    name = "".join(letter if letter.isprintable() else "_" for letter in text)
    if len(name.encode()) > MAX_NAME_BYTES:  # cut with room for a number that tells two apart
        name = name.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore")
    name = _UNSAFE.sub("_", name)
    return f"_{name}" if not name or _DEVICE.match(name) else name


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    """In the order of the patterns, then by name. A file that matches twice is read once."""
    found: dict[Path, Path] = {}
    for pattern in patterns:
        for path in _matches(folder, pattern):
            found.setdefault(path.resolve(), path)
    return list(found.values())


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


def load_manifest(path: Path) -> list[FleetAsset] | Site:
    """Assets that each have files of their own or, if the manifest has `tags`, a site."""
    manifest = load_yaml(path, _Manifest)
    # A Struct cannot tell a default from a value that was written, and only the latter overrides.
    written = load_yaml(path, _any_yaml(depth=8))["assets"]
    assets: dict[str, FleetAsset] = {}
    for entry, keys in zip(manifest.assets, written if isinstance(written, list) else [written], strict=True):
        try:
            if twin := assets.get(entry.name.casefold()):
                raise InputError(f"would share its model file with {twin.name!r}: rename one")
            assets[entry.name.casefold()] = _asset(path.parent, manifest, entry, keys)
        except InputError as error:
            raise InputError(f"{path}: asset {entry.name!r} {error}") from None
    if manifest.tags is None:
        return list(assets.values())
    agent = manifest.agent or AgentOptions()
    return Site(
        path.parent, manifest.files, TagPattern(manifest.tags), manifest.settings, agent, [*assets.values()]
    )


def _asset(folder: Path, manifest: _Manifest, entry: _ListedAsset, written: dict[str, Any]) -> FleetAsset:
    if manifest.tags and (own := [key for key in ("files", *_READING) if key in written]):
        raise InputError(f"sets `{own[0]}`, but a site's export is read once: set it for all the assets")
    patterns = [pattern.replace(ASSET, entry.name) for pattern in entry.files or manifest.files]
    if not patterns:
        raise InputError("has no history: give it `files`")
    try:
        settings = _overridden(manifest.settings, entry, written)
    except ValueError as error:
        raise InputError(f"clashes with the shared settings: {error} (null on an asset clears one)") from None
    tagged = entry.tagged or entry.name
    if settings.events and not settings.asset and not settings.run:  # runs name their own
        settings.asset = tagged
    settings.events_optional = bool(settings.events)  # not every machine has had work done
    return FleetAsset(entry.name, folder, patterns, settings, tagged, entry.borrow_from)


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
