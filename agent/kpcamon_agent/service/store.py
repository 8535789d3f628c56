"""What outlives the process: one small file for each asset.

An alarm then costs one small write however large the fleet is, and a damaged file costs one asset.
A file is MessagePack: [format, CRC-32 of the body, body], where the body is a `SavedAsset`.
"""

import hashlib
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from kpcamon_agent.atomic import replacing
from kpcamon_agent.core.resample.timeline import SavedTimeline
from kpcamon_agent.throttle import Throttle

FORMAT = 1
KEPT_SECONDS = 30 * 86_400  # for the file of an asset that is not named in the config and has had no data


class SavedAsset(msgspec.Struct):
    name: str
    model_id: str
    topics: list[str]  # tells which entry an asset came from, where traffic gave its name
    wall: float
    last_window: float | None
    monitor: bytes  # little-endian float64
    timeline: SavedTimeline


def config_key(config_path: Path) -> str:
    """Tells apart the agents of one machine. Links are not followed, since a rollout may repoint them."""
    return _digest(os.path.abspath(config_path))  # noqa: PTH100


def folder_for(config_path: Path, state_dir: Path | None) -> Path:
    of_user = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "kpcamon")  # noqa: PTH111
    root = state_dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0] or of_user
    return Path(root, f"{config_path.stem}-{config_key(config_path)}")


class Store:
    """Never raises: monitoring goes on without its state."""

    def __init__(self) -> None:
        self.folder = Path()
        self.errors = {"read": 0, "write": 0}
        self._throttle = Throttle()

    def open(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for partial in folder.glob(".*.partial"):  # left by a kill during a write
                partial.unlink()
        except OSError as error:
            self._cannot_write(error)

    def write(self, saved: SavedAsset) -> bool:
        body = msgspec.msgpack.encode(saved)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path(saved.name)) as stream:
                stream.write(msgspec.msgpack.encode((FORMAT, zlib.crc32(body), body)))
        except OSError as error:
            self._cannot_write(error)
            return False
        return True

    def read(self, name: str) -> SavedAsset | None:
        return self._read(self._path(name))

    def others(self, names: set[str]) -> Iterator[SavedAsset]:
        """What is saved of any asset but these. Those long silent are forgotten."""
        with suppress(OSError):
            for path in sorted(set(self.folder.glob("*.state")) - {self._path(name) for name in names}):
                if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                    path.unlink()
                elif saved := self._read(path):
                    yield saved

    def unusable(self, name: str, why: object) -> None:
        self._unusable(self._path(name), why)

    def _read(self, path: Path) -> SavedAsset | None:
        try:
            version, checksum, body = msgspec.msgpack.decode(path.read_bytes(), type=tuple[int, int, bytes])
            if version != FORMAT:
                raise ValueError(f"it has format {version}, and this agent reads {FORMAT}")
            if checksum != zlib.crc32(body):
                raise ValueError("it is damaged")
            return msgspec.msgpack.decode(body, type=SavedAsset)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except msgspec.DecodeError:
            self._unusable(path, "it is damaged")
        except (OSError, ValueError) as error:
            self._unusable(path, error)
        return None

    def _path(self, name: str) -> Path:
        return self.folder / f"{re.sub(r'[^A-Za-z0-9-]', '_', name)[:64]}-{_digest(name)}.state"

    def _unusable(self, path: Path, why: object) -> None:
        self.errors["read"] += 1
        self._throttle.say("read", f"{path}: cannot use the saved state ({why}); its asset starts afresh")

    def _cannot_write(self, error: OSError) -> None:
        self.errors["write"] += 1
        self._throttle.say(
            "write",
            f"{self.folder}: cannot save state ({error.strerror}), so a restart would forget alarms; "
            "make room or set state_dir",
        )


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
