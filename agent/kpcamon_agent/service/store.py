"""What outlives the process: one small file for each asset.

An alarm then costs one small write however large the fleet is, and a damaged file costs one asset.
"""

import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kpcamon_agent.atomic import replacing
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.logbook import Logbook, decode_logbook
from kpcamon_agent.formats.state import SavedAsset, decode_state, encode_state
from kpcamon_agent.throttle import Throttle

KEPT_SECONDS = 30 * 86_400  # for the file of an asset that is not named in the config and has had no data
MODELS = "models"
LOGBOOKS = "logbooks"


def config_key(config_path: Path) -> str:
    """Tells apart the agents of one machine. Links are not followed, since a rollout may repoint them."""
    return _digest(os.path.abspath(config_path))  # noqa: PTH100


def folder_for(config_path: Path, state_dir: Path | None) -> Path:
    of_user = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "kpcamon")  # noqa: PTH111
    root = state_dir or os.environ.get("STATE_DIRECTORY", "").split(":")[0] or of_user
    return Path(root, f"{config_path.stem}-{config_key(config_path)}")


def asset_key(name: str) -> str:
    """For the names of files."""
    return f"{re.sub(r'[^A-Za-z0-9-]', '_', name)[:64]}-{_digest(name)}"


def state_path(folder: Path, name: str) -> Path:
    return folder / f"{asset_key(name)}.state"


def model_path(folder: Path, name: str, model_id: str) -> Path:
    return folder / MODELS / asset_key(name) / f"{model_id}.onnx"


def logbook_path(folder: Path, name: str) -> Path:
    return folder / LOGBOOKS / f"{asset_key(name)}.json"


def read_logbook(folder: Path, name: str) -> Logbook:
    """It is empty if nothing has been said of this asset. InputError if it cannot be read."""
    path = logbook_path(folder, name)
    try:
        return decode_logbook(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Logbook(asset=name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path}: cannot read the verdicts and mutes of {name} ({error}); "
            "mend the file or move it away, and restart the agent"
        ) from None


def own_model_path(folder: Path, logbook: Logbook, configured_id: str) -> Path | None:
    """The file of the model that an asset has in place of the configured one, if it has accepted one."""
    accepted = logbook.acceptances(configured_id)
    return model_path(folder, logbook.asset, accepted[-1].model_id) if accepted else None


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
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self._path(saved.name)) as stream:
                stream.write(encode_state(saved))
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
                    shutil.rmtree(self.folder / MODELS / path.stem, ignore_errors=True)
                elif saved := self._read(path):
                    yield saved

    def unusable(self, name: str, why: object) -> None:
        self._unusable(self._path(name), why)

    def trouble(self, operation: str, line: str, subject: str = "") -> None:
        self.errors[operation] += 1
        self._throttle.say((operation, subject), line)

    def _read(self, path: Path) -> SavedAsset | None:
        try:
            return decode_state(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError) as error:
            self._unusable(path, error)
        return None

    def _path(self, name: str) -> Path:
        return state_path(self.folder, name)

    def _unusable(self, path: Path, why: object) -> None:
        self.trouble("read", f"{path}: cannot use the saved state ({why}); its asset starts afresh", "state")

    def _cannot_write(self, error: OSError) -> None:
        self.trouble(
            "write",
            f"{self.folder}: cannot save state ({error.strerror}), so a restart would forget alarms; "
            "make room or set state_dir",
            "state",
        )


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
