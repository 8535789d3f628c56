"""What `probe` and `record` share: a spell of listening, and a count of what could not be used."""

import argparse
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kpcamon_agent.config.schema import Config
from kpcamon_agent.config.yamlfile import seconds
from kpcamon_agent.errors import InputError
from kpcamon_agent.mqtt.link import Link, Message
from kpcamon_agent.throttle import muted

CONNECT_SECONDS = 10.0


def _duration(text: str) -> float:
    try:
        return seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_listening_arguments(parser: argparse.ArgumentParser, span: float, said: str) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    parser.add_argument(
        "--duration", type=_duration, default=span, help=f"such as 90s or 2h (default: {said})"
    )


@contextmanager
def faults_of(path: Path) -> Iterator[None]:
    """A router knows the config but not its file, which an error has to name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def connect(config: Config, filters: Sequence[str]) -> Link:
    """A link with its own client id and a clean session, which leaves the service's alone."""
    link = Link(config.mqtt, filters, max_payload=config.limits.max_payload_bytes)
    with muted():
        link.wait_until_connected(CONNECT_SECONDS)
    return link


def batches(link: Link, span: float, outgoing: list[tuple[str, bytes]]) -> Iterator[list[Message]]:
    """Messages as they come, and an empty list now and then, until `span` is over or a signal says stop."""
    stopped: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: stopped.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        deadline = time.monotonic() + span
        while not stopped and (left := deadline - time.monotonic()) > 0:
            yield link.poll(min(left, 0.2))
            while outgoing:
                link.publish(*outgoing.pop())
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class DropExamples:
    """A router's `drop`: counts each reason and keeps its latest example."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def __call__(self, reason: str, detail: str) -> None:
        self.counts[reason] += 1
        self._examples[reason] = detail

    def lines(self) -> list[str]:
        return [
            f"Not used: {count:,} × {reason}, such as {self._examples[reason]}"
            for reason, count in self.counts.most_common()
        ]
