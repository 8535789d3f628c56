"""What outlives the process: one small file for each asset.

An alarm then costs one small write however large the fleet is, and a damaged file costs one asset.
"""

import copy
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kpcamon_agent.atomic import replacing
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.logbook import Logbook, decode_logbook, encode_logbook
from kpcamon_agent.formats.state import SavedAsset, decode_state, encode_state
from kpcamon_agent.throttle import Throttle

KEPT_SECONDS = 30 * 86_400  # for the file of an asset that is not named in the config and has had no data
MODELS = "models"
LOGBOOKS = "logbooks"
SET_ASIDE = ".unreadable"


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
    """Only `changing_logbook` raises: monitoring goes on without its state."""

    def __init__(self) -> None:
        self.folder = Path()
        self.errors = {"read": 0, "write": 0}
        self._unreadable: frozenset[Path] = frozenset()  # replaced whole, since the scraper reads it
        self._unwritten: dict[str, Logbook] = {}  # by asset
        self._throttle = Throttle()

    def open(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for partial in folder.glob(".*.partial"):  # left by a kill during a write
                partial.unlink()
            self._unreadable |= frozenset(folder.glob(f"*{SET_ASIDE}"))
        except OSError as error:
            self._cannot_write(error)

    def copy_from(self, folder: Path) -> None:
        """The state has moved from there. What people have said comes along."""
        for name in MODELS, LOGBOOKS:
            try:
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, self.folder / name, dirs_exist_ok=True)
            except OSError as error:
                self.trouble("write", f"{folder / name}: cannot copy it to {self.folder} ({error})")

    def unreadable_files(self) -> list[str]:
        """A state file that was set aside counts until a person deletes it."""
        return sorted(
            str(path) for path in self._unreadable if path.suffix != SET_ASIDE or os.path.lexists(path)
        )

    def note_unreadable(self, path: Path, line: str) -> None:
        self._unreadable |= {path}
        self.trouble("read", line, path.suffix)

    def note_readable(self, path: Path) -> None:
        """It has been mended, or is no longer needed."""
        self._unreadable -= {path}

    def logbook(self, name: str) -> Logbook:
        """It is empty if it cannot be read."""
        try:
            return self._latest_logbook(name)
        except InputError as error:
            self.note_unreadable(logbook_path(self.folder, name), str(error))
            return Logbook(asset=name)

    @contextmanager
    def changing_logbook(self, name: str) -> Iterator[Logbook]:
        """Yield a copy, and write it if the block ends well. InputError if it cannot be read or written."""
        logbook = copy.deepcopy(self._latest_logbook(name))
        yield logbook
        if not self._write_logbook(logbook):
            path = logbook_path(self.folder, name)
            raise InputError(f"{path} cannot be written, so nothing has changed: make room on the disk")

    def keep_logbook(self, logbook: Logbook) -> None:
        """For a change that no person waits for. If it cannot be written, each save tries again."""
        if logbook_path(self.folder, logbook.asset) not in self._unreadable:
            self._unwritten[logbook.asset] = logbook
            self._write_logbook(logbook)

    def _latest_logbook(self, name: str) -> Logbook:
        return self._unwritten.get(name) or read_logbook(self.folder, name)

    def _write_logbook(self, logbook: Logbook) -> bool:
        path = logbook_path(self.folder, logbook.asset)
        written = self._write(path, encode_logbook(logbook))
        if written:
            self._unwritten.pop(logbook.asset, None)
            self.note_readable(path)
        return written

    def write(self, saved: SavedAsset) -> bool:
        """The logbook goes first, since it may hold what only an older state file had."""
        if saved.name in self._unwritten and not self._write_logbook(self._unwritten[saved.name]):
            return False
        return self._write(self._path(saved.name), encode_state(saved))

    def _write(self, path: Path, content: bytes) -> bool:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as stream:
                stream.write(content)
        except OSError as error:
            self._cannot_write(error)
            return False
        return True

    def read(self, name: str) -> SavedAsset | None:
        return self._read(self._path(name))

    def others(self, names: set[str]) -> Iterator[SavedAsset]:
        """What is saved of any asset but these. The state of one that is healthy and long silent goes."""
        for path in sorted(set(self.folder.glob("*.state")) - {self._path(name) for name in names}):
            if not (saved := self._read(path)):
                continue
            has_baselines = saved.earlier_baselines and saved.earlier_baselines.model_ids
            with suppress(OSError):
                long_silent = time.time() - path.stat().st_mtime > KEPT_SECONDS
                if long_silent and not (saved.alarm or saved.warning or has_baselines):
                    path.unlink()
                    continue
            yield saved

    def lost_keys(self) -> set[str]:
        """The `asset_key` of each asset that has had a state which could not be read."""
        return {path.stem for path in self._unreadable if path.suffix in (".state", SET_ASIDE)}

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
        """Set the file aside, where the next save does not overwrite it and the next start still sees it."""
        kept = path
        with suppress(OSError):
            kept = path.replace(path.with_suffix(SET_ASIDE))
        self.note_unreadable(
            kept,
            f"{path}: cannot use the saved state ({why}), so its asset's drift and warning start afresh; "
            f"look at the machine, and then delete {kept.name}",
        )

    def _cannot_write(self, error: OSError) -> None:
        self.trouble(
            "write",
            f"{self.folder}: cannot save state ({error.strerror}), so a restart would forget alarms; "
            "make room on its disk, and note that the systemd unit may write only under /var/lib/kpcamon",
            "state",
        )


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
