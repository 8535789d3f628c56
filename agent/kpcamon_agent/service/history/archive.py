"""The folder of all assets' histories, which stays within a number of bytes.

Each block is a file. Making room deletes whole files, so nothing is ever written twice.
"""

import errno
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from kpcamon_agent.formats.history import decode_block
from kpcamon_agent.service.history.thinning import blocks_to_keep, sketch
from kpcamon_agent.service.store import Store, asset_key

HISTORY = "history"
MOST_PER_ASSET = 16 << 20  # about as many values as a training takes
SMALLEST_BLOCK, LARGEST_BLOCK = 16 << 10, 64 << 10
BLOCKS_PER_ASSET = 256  # where those sizes allow
THINNED_TO = 0.8
MOST_THINNINGS = 4  # for one write, so that a lowered limit is reached without stalling the agent
KEPT_FREE = 64 << 20  # of the disk, since the assets' state and cases matter more
KEPT_SECONDS = 365 * 86_400  # for an asset that the agent no longer has


def history_folder(state_folder: Path, asset: str) -> Path:
    return state_folder / HISTORY / asset_key(asset)


def block_files(folder: Path) -> list[Path]:
    """In the order in which they were begun."""
    return [folder / entry.name for entry in _entries(folder)]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        blocks = [each for each in entries if each.name.endswith(".steps") and each.name[:-6].isdecimal()]
        return sorted(blocks, key=lambda each: int(each.name[:-6]))
    return []


def _room_taken(folder: Path) -> int:
    """A small file counts as the smallest block, which bounds the number of files too."""
    return sum(max(entry.stat().st_size, SMALLEST_BLOCK) for entry in _entries(folder))


class Archive:
    """Never raises: monitoring goes on without its history."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._root: Path | None = None
        self._sizes: dict[str, int] = {}  # by the name of each asset's folder
        self._total = self.max_bytes = 0

    def configure(self, max_bytes: int, assets: Collection[str]) -> None:
        """Take stock of the store's folder, if it is another than before. With 0 bytes nothing is touched."""
        self.max_bytes = max_bytes
        if not max_bytes or self._root == self._store.folder / HISTORY:
            return
        self._root = self._store.folder / HISTORY
        self._sizes = {}
        in_use = {asset_key(name) for name in assets}
        with suppress(OSError):
            for folder in self._root.iterdir():
                if folder.name not in in_use and time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                    shutil.rmtree(folder)
                else:
                    self._sizes[folder.name] = _room_taken(folder)
        self._total = sum(self._sizes.values())

    @property
    def share(self) -> int:
        """The bytes that each asset has when all are full."""
        return min(MOST_PER_ASSET, self.max_bytes // max(len(self._sizes), 1))

    @property
    def block_bytes(self) -> int:
        return min(max(self.share // BLOCKS_PER_ASSET, SMALLEST_BLOCK), LARGEST_BLOCK)

    def size_of(self, key: str) -> int:
        return self._sizes.get(key, 0)

    def begin(self, key: str, data: bytes) -> Path | None:
        """The file of a new block that starts with `data`, or None if it cannot be written."""
        folder = self._store.folder / HISTORY / key
        try:
            self._make_room(key, max(len(data), SMALLEST_BLOCK))
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(folder).free < KEPT_FREE:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            last = max((int(entry.name[:-6]) for entry in _entries(folder)), default=0)
            path = folder / f"{last + 1:08}.steps"
            self._count(key, max(len(data), SMALLEST_BLOCK))
            path.write_bytes(data)
        except OSError as error:
            self._cannot_write(error)
            return None
        return path

    def append(self, key: str, path: Path, size: int, data: bytes) -> bool:
        """Add to a block that has `size` bytes. After a failure the block must be left as it is."""
        growth = max(size + len(data), SMALLEST_BLOCK) - max(size, SMALLEST_BLOCK)
        try:
            self._make_room(key, growth)
            with path.open("r+b") as stream:
                stream.seek(size)
                self._count(key, growth)
                stream.write(data)
        except FileNotFoundError:  # it was thinned out, or the state was moved
            return False
        except OSError as error:
            self._cannot_write(error)
            return False
        return True

    def _count(self, key: str, size: int) -> None:
        self._sizes[key] = self.size_of(key) + size
        self._total += size

    def _make_room(self, key: str, size: int) -> None:
        if size > min(self.max_bytes, MOST_PER_ASSET):
            raise OSError(errno.EFBIG, "limits.max_history_bytes is too small for this model")
        while self.size_of(key) + size > MOST_PER_ASSET:
            self._thin(key)
        for _ in range(MOST_THINNINGS):
            if self._total + size <= self.max_bytes:
                return
            self._thin(max(self._sizes, key=self.size_of))

    def _thin(self, key: str) -> None:
        """Delete a part of one asset's blocks: at least one, and any that cannot be read."""
        folder = self._store.folder / HISTORY / key
        if _room_taken(folder) >= self.size_of(key):  # else someone has already made room by hand
            sketches = {}
            for path in block_files(folder):
                try:
                    sketches[path] = sketch(decode_block(path.read_bytes()))
                except ValueError as error:
                    self._store.trouble("read", f"{path} is deleted to make room: {error}", "history")
                    path.unlink()
            kept = blocks_to_keep([*sketches.values()], int(THINNED_TO * len(sketches)))
            for number, path in enumerate(sketches):
                if number not in kept:
                    path.unlink()
        self._count(key, _room_taken(folder) - self.size_of(key))
        if not self.size_of(key):
            del self._sizes[key]

    def _cannot_write(self, error: OSError) -> None:
        line = f"{self._store.folder / HISTORY}: cannot keep history ({error.strerror}); monitoring goes on"
        self._store.trouble("write", line, "history")
