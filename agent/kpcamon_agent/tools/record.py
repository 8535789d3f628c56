"""`kpcamon-agent record`: live data → files that `kpcamon train` reads. It needs no model."""

import argparse
import math
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kpcamon_agent.config.schema import AssetConfig, load_config
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.formats.recordings import Recording, folder_name, last_time, recorded_holds
from kpcamon_agent.payloads.router import Reading, Router
from kpcamon_agent.tools.listening import DropExamples, add_listening_arguments, batches, connect, faults_of

FLUSH_SECONDS = 1.0
EXPLAIN_SECONDS = 30.0  # with nothing recorded by then, say why


class HeldTags:
    """One asset's changes-only tags. A break in the stream ends their values, as in the running agent.

    The tags of an earlier recording begin as unheard.
    """

    def __init__(self, earlier: Iterable[str] = (), newest: float = -math.inf) -> None:
        self._tags = set(earlier)
        self._newest = newest
        self._unheard = set(self._tags)
        self._ended: set[str] = set()

    def interrupt(self) -> None:
        self._unheard = self._tags - self._ended

    def rows(
        self, time: float, values: dict[str, Any], held: Iterable[str]
    ) -> Iterator[tuple[float, dict[str, Any]]]:
        """What to write for a reading, of whose tags those in `held` come only when they change."""
        self._tags.update(held)
        self._unheard -= values.keys()
        if self._unheard and time > self._newest:
            yield time, dict.fromkeys(sorted(self._unheard), BAD)
            self._ended |= self._unheard
            self._unheard = set()
        if time <= self._newest and (restated := self._ended & values.keys()):
            # Under its old time it would stand before the row that ended it.
            self._newest += 1e-5
            yield self._newest, {tag: value for tag, value in values.items() if tag in restated}
            values = {tag: value for tag, value in values.items() if tag not in restated}
            self._ended -= restated
        self._ended -= values.keys()
        self._newest = max(self._newest, time)
        yield time, values


def size(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt])i?b?", text.strip().lower())
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write it like 500MB or 2GB")
    return int(float(found[1]) * 1024 ** (1 + "kmgt".index(found[2])))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_listening_arguments(parser, math.inf, "until stopped")
    add = parser.add_argument
    add("-o", "--output", type=Path, default=Path("recorded"), metavar="FOLDER", help="default: ./recorded")
    add(
        "--max-size",
        type=size,
        default="1GB",
        metavar="SIZE",
        help="of all recordings in the folder; past it the oldest file is removed (default: 1GB)",
    )


def run(args: argparse.Namespace) -> int:
    """Exits with 1 if nothing was recorded, or if the disk refused some of it."""
    config, drops = load_config(args.config), DropExamples()
    with faults_of(args.config):
        router = Router(config, [None] * len(config.assets), drops)
    recording = Recording(args.output, args.max_size)
    held = _held_earlier(recording)
    with connect(config, router.filters) as link:
        connects = link.connects
        print(f"Recording {config.mqtt.url} to {args.output}; Ctrl-C stops.", flush=True)
        flush_at, explain_at = 0.0, time.monotonic() + EXPLAIN_SECONDS
        for messages in batches(link, args.duration, router.outgoing):
            if link.connects != connects:
                connects = link.connects
                router.interrupt()
                for tags in held.values():
                    tags.interrupt()
            for message in [*messages, None]:
                now = time.time()
                for reading in router.read(*message, now) if message else router.read_overdue(now):
                    _add(recording, reading, config.assets[reading.machine.entry], held, now)
            if time.monotonic() > flush_at:
                recording.flush()
                flush_at = time.monotonic() + FLUSH_SECONDS
                if flush_at > explain_at and not recording.rows:
                    explain_at = math.inf
                    print("Nothing recorded so far.", *drops.lines(), sep="\n", flush=True)
        recording.flush()
    print(*_summary(recording), *drops.lines(), sep="\n")
    return int(not recording.rows or recording.lost > 0)


def _held_earlier(recording: Recording) -> defaultdict[str, HeldTags]:
    """By each asset's folder. The time since an earlier recording is a break like any other."""
    files = defaultdict(list)
    for path in recording.files:
        files[path.parent.name].append(path)
    held: defaultdict[str, HeldTags] = defaultdict(HeldTags)
    for folder, paths in files.items():
        if tags := [tag for tag, hold in recorded_holds(paths).items() if hold == math.inf]:
            held[folder] = HeldTags(tags, last_time(paths[-1]))
    return held


def _add(
    recording: Recording, reading: Reading, asset: AssetConfig, held: dict[str, HeldTags], now: float
) -> None:
    name, holds = reading.machine.name, {tag: asset.hold_of(tag) for tag in reading.values}
    changes_only = [tag for tag, hold in holds.items() if hold and asset.ends_at_a_break(hold)]
    moment = now if reading.time is None else reading.time
    for row in held[folder_name(name)].rows(moment, reading.values, changes_only):
        recording.add(name, *row, holds)


def _summary(recording: Recording) -> list[str]:
    lines = []
    for asset, rows in sorted(recording.rows.items()):
        folder = shlex.quote(str(recording.folder / folder_name(asset)))
        lines.append(
            f"{asset}: {rows:,} readings. Next: kpcamon train {folder}/*.csv -o {folder_name(asset)}.onnx"
        )
    if recording.lost:
        lines.append(f"{recording.lost:,} readings could not be written.")
    return lines or ["Nothing was recorded; `kpcamon-agent probe` shows what the broker has."]
