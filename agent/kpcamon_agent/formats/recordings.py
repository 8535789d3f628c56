"""A folder of long CSV files, one subfolder for each asset, that stays under a size.

Where the source says how long a value stands, its quality reads `good for 60s` or `good for ever`, so that
a replay holds it for as long as the running agent does.
"""

import csv
import errno
import io
import math
import mmap
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from kpcamon_agent.config.topics import CONTROL
from kpcamon_agent.core.sensors import BAD, to_number
from kpcamon_agent.throttle import Throttle

HEADER = b"time,tag,value,quality\n"
LARGEST_FILE = 16 << 20
MAX_TEXT = 256
_FILES_PER_ASSET = 8  # at least, so that making room costs an asset only the oldest part of its data
_MAX_PENDING = 1 << 20
_STAMP = "%Y%m%dT%H%M%S.%fZ"
_OURS = re.compile(r"kpcamon-\d{8}T\d{6}\.\d{6}Z\.csv")
_HELD = re.compile(rb'Z,("(?:[^"\n]|"")*"|[^,\n]*),.*,good for (ever|[0-9]+(?:\.[0-9]+)?(?=s))s?\r?\n')


def folder_name(asset: str) -> str:
    """A name from traffic must not reach another folder, nor share one with a different name."""
    plain = re.sub(r"[^\w-]+", "_", asset).strip("_-")[:48]
    return plain if plain == asset else f"{plain or 'asset'}-{zlib.crc32(asset.encode()):08x}"


def as_text(text: str) -> str:
    """One line, which a spreadsheet will not run as a formula."""
    line = CONTROL.sub(" ", text[:MAX_TEXT]).strip()
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line


def _cell(value: Any) -> str | None:
    """None where nothing was said, and empty for no value."""
    if isinstance(value, list):
        return msgspec.json.encode(list(map(to_number, value))).decode()
    number = to_number(value)
    if math.isnan(number):
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):  # as sent, since "007" may be a state
        return as_text(value) if number == BAD else value.strip()
    return "" if number == BAD else repr(number).removesuffix(".0")


def _good(hold: float | None) -> str:
    if hold is None:
        return "good"
    return "good for ever" if hold == math.inf else f"good for {f'{hold:f}'.rstrip('0').rstrip('.')}s"


def recorded_holds(sources: Iterable[object]) -> dict[str, float]:
    """The seconds for which each tag's value stands, as far as any of these is a recording that says."""
    holds = {}
    for source in sources:
        if not isinstance(source, str | Path) or not Path(source).is_file():
            continue
        with Path(source).open("rb") as stream:
            if stream.read(len(HEADER) - 1) != HEADER[:-1]:
                continue
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find(b",good for ") < 0:
                    continue
                said = {found[1]: found[2] for found in _HELD.finditer(content)}
        for cell, hold in said.items():
            tag = next(csv.reader([cell.decode(errors="replace") + ","]))[0]
            holds[re.sub(r"^'(?=[=+@-])", "", tag)] = math.inf if hold == b"ever" else float(hold)
    return holds


def last_time(path: Path) -> float:
    """The latest time among a recording's last rows."""
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - _MAX_PENDING, 0))
        stamp = max(re.findall(rb"\n([0-9T:.-]{26}Z),", stream.read()), default=None)
    return datetime.fromisoformat(stamp.decode()).timestamp() if stamp else -math.inf


def csv_rows(time: float, values: dict[str, Any], holds: Mapping[str, float | None]) -> bytes:
    stamp = datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        (stamp, as_text(tag), cell, _good(holds.get(tag)) if cell else "bad")
        for tag, value in values.items()
        if (cell := _cell(value)) is not None
    )
    return text.getvalue().encode()


class Recording:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._max_bytes = folder, max_bytes
        self.rows: Counter[str] = Counter()
        self.lost = 0
        # Oldest first. Earlier recordings count towards the size; no other file is ever touched.
        earlier = sorted(
            filter(lambda path: _OURS.fullmatch(path.name), folder.glob("*/*.csv")),
            key=lambda path: path.name,
        )
        self._sizes = {path: path.stat().st_size for path in earlier}
        self._total = sum(self._sizes.values())
        self._current: dict[str, Path] = {}
        self._pending: defaultdict[str, list[bytes]] = defaultdict(list)
        self._pending_bytes = 0
        self._throttle = Throttle()

    @property
    def files(self) -> list[Path]:
        """Oldest first."""
        return list(self._sizes)

    def add(
        self, asset: str, time: float, values: dict[str, Any], holds: Mapping[str, float | None] | None = None
    ) -> None:
        rows = csv_rows(time, values, holds or {})
        self._pending[asset].append(rows)
        self._pending_bytes += len(rows)
        if self._pending_bytes > min(_MAX_PENDING, self._file_size()):
            self.flush()

    def flush(self) -> None:
        """Write what has come. What a full disk refuses is counted, and the next flush tries afresh."""
        for asset, parts in self._pending.items():
            data = b"".join(parts)
            try:
                self._append(asset, data)
                self.rows[asset] += data.count(b"\n")
            except OSError as error:
                self.lost += data.count(b"\n")
                self._throttle.say("write", f"{self.folder}: {error.strerror}; readings are being lost")
        self._pending.clear()
        self._pending_bytes = 0

    def _file_size(self) -> int:
        return min(LARGEST_FILE, self._max_bytes // (_FILES_PER_ASSET * max(len(self._current), 1)))

    def _append(self, asset: str, data: bytes) -> None:
        self._make_room(len(HEADER) + len(data))
        path = self._current.get(asset)
        if (
            path is None
            or path not in self._sizes
            or self._sizes[path] >= self._file_size()
            or not path.exists()
        ):
            path = self.folder / folder_name(asset) / f"kpcamon-{datetime.now(UTC):{_STAMP}}.csv"
            path.parent.mkdir(parents=True, exist_ok=True)
            data = HEADER + data
        size = self._sizes.get(path, 0)
        try:
            with path.open("ab") as stream:
                stream.write(data)
        except OSError:  # half a line would be read as another value
            with suppress(OSError):
                os.truncate(path, size) if size else path.unlink()
            raise
        self._current[asset], self._sizes[path] = path, size + len(data)
        self._total += len(data)

    def _make_room(self, size: int) -> None:
        if size > self._max_bytes:
            raise OSError(errno.EFBIG, "one message is larger than --max-size")
        while self._total + size > self._max_bytes:
            oldest = next(iter(self._sizes))
            oldest.unlink(missing_ok=True)
            self._total -= self._sizes.pop(oldest)
            self._throttle.say("full", f"{self.folder} has reached --max-size: its oldest files are removed")
