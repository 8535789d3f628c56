"""The folder of cases, which stays within a number and a size."""

import errno
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpcamon_agent.atomic import replacing
from kpcamon_agent.config.schema import Limits
from kpcamon_agent.formats.cases import MAGIC, Case, CaseContent, CaseSteps, Record, decode_case
from kpcamon_agent.formats.logbook import Logbook
from kpcamon_agent.formats.records import encode_records
from kpcamon_agent.service.store import Store, asset_key
from kpcamon_agent.throttle import log

LARGEST_CASE = 4 << 20
KEPT_FREE = 4 << 20  # of the disk, for the assets' state
_NAME = re.compile(r"(\d+)-(.+)\.(case|open)")


@dataclass(eq=False)
class CaseFile:
    """Its name ends in .open for as long as steps are added."""

    number: int
    key: str
    path: Path
    size: int = 0


def case_files(folder: Path) -> list[CaseFile]:
    """Those in an agent's state folder, oldest first."""
    files = []
    for path in (folder / "cases").glob("*"):
        if found := _NAME.fullmatch(path.name):
            with suppress(FileNotFoundError):
                files.append(CaseFile(int(found[1]), found[2], path, path.stat().st_size))
    return sorted(files, key=lambda file: file.number)


def read_cases(folder: Path, asset: str | None = None) -> Iterator[tuple[int, CaseContent]]:
    """The number and content of each case in a state folder, oldest first. The agent may be running."""
    for file in case_files(folder):
        if asset is not None and file.key != asset_key(asset):
            continue
        for path in file.path, file.path.with_suffix(".case"):  # it may have been closed meanwhile
            try:
                content = decode_case(path.read_bytes())
            except FileNotFoundError:
                continue
            except ValueError as error:
                log.warning("%s is left out: %s", path, error)
                break
            if not content.case.first_baseline:
                yield file.number, content
            break


class Book:
    """Never raises: monitoring goes on without its cases."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._limits = Limits()
        self._files: dict[CaseFile, None] = {}  # oldest first
        self._open: set[CaseFile] = set()
        self._unclaimed: dict[str, CaseFile] = {}
        self._waiting: defaultdict[str, set[int]] = defaultdict(set)  # by key: cases with no verdict
        self._holders: Counter[str] = Counter()  # by key: the number of cases
        self._total = self._number = 0
        self.evictions = 0

    def open(self) -> None:
        """Take stock of the store's folder."""
        self._files = {}
        self._open = set()
        with suppress(OSError):
            for partial in self._store.folder.glob("cases/.*.partial"):
                partial.unlink()
            self._files = dict.fromkeys(case_files(self._store.folder))
        self._unclaimed = {file.key: file for file in self._files if file.path.suffix == ".open"}
        self._holders = Counter(file.key for file in self._files)
        self._total = sum(file.size for file in self._files)
        self._number = max((file.number for file in self._files), default=0)

    def limit(self, limits: Limits) -> None:
        self._limits = limits
        self._make_room(0)

    @property
    def share(self) -> int:
        """The bytes that one open case may take."""
        assets = max(len(self._holders), len(self._open), 1)
        return min(LARGEST_CASE, self._limits.max_case_bytes // assets)

    def note_verdicts(self, logbook: Logbook) -> None:
        """The number of a case that has had a verdict is not used again, even once the case is gone."""
        key = asset_key(logbook.asset)
        kept = {file.number for file in [*self._files, *self._open] if file.key == key}
        self._waiting[key] = kept - logbook.judged_cases()
        self._number = max([self._number, *(verdict.case or 0 for verdict in logbook.verdicts)])

    def waiting(self, key: str) -> int:
        """How many of an asset's cases have no verdict."""
        return len(self._waiting[key])

    def resume(self, asset: str) -> tuple[CaseFile, CaseContent] | None:
        """The case that was being written when the agent last stopped."""
        file = self._unclaimed.pop(asset_key(asset), None)
        if not file or not (content := self.read(file)):
            return None
        if content.case.first_baseline:
            self.remove(file)
            return None
        self._resize(file, content.size)
        self._open.add(file)
        return file, content

    def names_in_open_cases(self, keys: set[str]) -> list[str]:
        """The names of the assets with these keys, where they have a case that is yet to be resumed."""
        contents = [self.read(file) for key, file in self._unclaimed.items() if key in keys]
        return [content.case.asset for content in contents if content]

    def cases_of(self, asset: str) -> dict[int, Case]:
        key = asset_key(asset)
        contents = {file.number: self.read(file) for file in self._files if file.key == key}
        return {number: content.case for number, content in contents.items() if content}

    def find(self, key: str, number: int) -> CaseFile | None:
        return next((file for file in self._files if file.key == key and file.number == number), None)

    def begin(self, asset: str) -> CaseFile:
        self._number += 1
        key = asset_key(asset)
        file = CaseFile(self._number, key, self._store.folder / "cases" / f"{self._number:06}-{key}.open")
        self._open.add(file)
        self._waiting[key].add(file.number)
        return file

    def read(self, file: CaseFile) -> CaseContent | None:
        try:
            return decode_case(file.path.read_bytes()) if file.size else None
        except (OSError, ValueError) as error:
            self._store.trouble("read", f"{file.path}: cannot read this case ({error})")
            return None

    def append(self, file: CaseFile, records: list[Record], sync: bool) -> bool:
        data = (b"" if file.size else MAGIC) + encode_records(*records)
        try:
            if not self._make_room(len(data), file):
                raise OSError(errno.EFBIG, "the open ones fill limits.max_cases or limits.max_case_bytes")
            file.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if shutil.disk_usage(file.path.parent).free < KEPT_FREE + len(data):
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            with file.path.open("ab") as stream:
                if stream.tell() < file.size:
                    self._resize(file, 0)
                    raise OSError(errno.ENOENT, "its file was removed")
                if stream.tell() > file.size:  # a torn record would hide all that follows it
                    stream.truncate(file.size)
                stream.write(data)
                if sync:
                    stream.flush()
                    os.fsync(stream.fileno())
        except OSError as error:
            self._cannot_write(error)
            return False
        if file not in self._files:
            self._files[file] = None
            self._holders[file.key] += 1
        self._resize(file, file.size + len(data))
        return True

    def shorten(self, file: CaseFile) -> int:
        """Cut the middle out of a case, down to three quarters of its share. Gives the steps cut."""
        if not (content := self.read(file)):
            return 0
        head: list[CaseSteps] = []
        tail: list[CaseSteps] = []
        steps = content.steps[::-1]
        room = self.share // 2
        while steps and (room := room - len(steps[-1].rows) - 64) >= 0:
            head.append(steps.pop())
        steps = steps[::-1]
        room = self.share // 4
        while steps and ((room := room - len(steps[-1].rows) - 64) >= 0 or not tail):
            tail.append(steps.pop())
        data = MAGIC + encode_records(content.case, *content.layouts.values(), *head, *tail[::-1])
        try:
            with replacing(file.path) as stream:
                stream.write(data)
        except OSError as error:
            self._cannot_write(error)
            return 0
        self._resize(file, len(data))
        return sum(each.count for each in steps)

    def set_aside(self, file: CaseFile) -> None:
        self._open.discard(file)
        self._unclaimed[file.key] = file

    def close(self, file: CaseFile) -> None:
        self._open.discard(file)
        if file not in self._files:  # the disk never had room for it
            self._waiting[file.key].discard(file.number)
        with suppress(OSError):
            file.path = file.path.replace(file.path.with_suffix(".case"))

    def remove(self, file: CaseFile) -> None:
        self._open.discard(file)
        del self._files[file]
        self._holders -= Counter([file.key])
        self._waiting[file.key].discard(file.number)
        self.evictions += 1
        if self._unclaimed.get(file.key) is file:
            del self._unclaimed[file.key]
        self._resize(file, 0)
        with suppress(OSError):
            file.path.unlink()

    def _make_room(self, size: int, file: CaseFile | None = None) -> bool:
        """Evict closed cases, so that `file` can grow by this size. Whether that was enough."""
        while True:
            count = len(self._files) + (file is not None and file not in self._files)
            too_many = count > self._limits.max_cases
            if not too_many and self._total + size <= self._limits.max_case_bytes:
                return True
            closed = [each for each in self._files if each not in self._open and each is not file]
            if not closed:
                return False
            # The asset that holds the most loses its oldest, so one that flaps evicts only its own.
            held: Counter[str] = Counter()
            for each in self._files:
                held[each.key] += 1 if too_many else each.size
            if file:
                held[file.key] += 1 if too_many else size
            self.remove(max(closed, key=lambda each: held[each.key]))

    def _resize(self, file: CaseFile, size: int) -> None:
        self._total = self._total + size - file.size
        file.size = size

    def _cannot_write(self, error: OSError) -> None:
        folder = self._store.folder / "cases"
        self._store.trouble("write", f"{folder}: cannot write a case ({error.strerror}); monitoring goes on")
