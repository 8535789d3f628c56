"""`kpcamon publish`: play a history file to a broker, as the machine would have sent it."""

from __future__ import annotations

import argparse
import itertools
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from kpcamon_agent.errors import InputError

if TYPE_CHECKING:
    from kpcamon.history.reader import History
    from kpcamon_agent.config.schema import Mqtt

EPOCH = datetime.fromtimestamp(0, UTC)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from kpcamon.history import layout

    add = parser.add_argument
    add("file", type=Path, metavar="FILE")
    add("--url", required=True, help="the broker, such as mqtt://HOST:1883 or mqtts://HOST:8883")
    add("--topic", required=True, help="gets a JSON object for each row, or with {sensor} one for each value")
    add(
        "--speed", type=float, default=1.0, metavar="X", help="times real time; 0 for no waiting (default: 1)"
    )
    add("--period", metavar="DURATION", help="between the rows of a file with no time column (default: 1s)")
    add = parser.add_argument_group("connecting").add_argument
    add("--username", metavar="NAME")
    add("--password-file", type=Path, metavar="FILE")
    add("--ca-file", type=Path, metavar="FILE", help="the authority that signed the broker's certificate")
    add("--cert-file", type=Path, metavar="FILE", help="a client certificate")
    add("--key-file", type=Path, metavar="FILE", help="its private key")
    layout.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rich.console import Console
    from rich.progress import track

    from kpcamon.commands.terminal import options
    from kpcamon.history.reader import open_history
    from kpcamon.publish import readings
    from kpcamon.publish.sender import BrokerSender
    from kpcamon.training.settings import settings_from
    from kpcamon_agent.throttle import muted

    if not args.speed >= 0:
        raise InputError("--speed must be 0 (no waiting) or more")
    speed, broker = args.speed or math.inf, _broker(args)
    layout = settings_from(None, options(args))
    history = open_history([args.file], layout)
    _check(history, args.file, args.topic)
    first, last = history.runs[0].times[0], history.runs[-1].times[-1]
    # Rows with no times of their own end now, on whole periods as in training, so that none is in the future.
    period = layout.period or 1
    shift = 0.0 if history.timed else (time.time() - last) // period * period

    console, sent = Console(stderr=True, markup=False, highlight=False, soft_wrap=True), 0
    with muted(), BrokerSender(broker) as sender:
        if (span := (last - first) / speed) > 60:
            console.print(
                f"At --speed {speed:g} this takes {timedelta(seconds=round(span))}; 0 does not wait."
            )
        began, rows = time.monotonic(), readings.rows(history)
        quiet = not console.is_terminal
        for when, said in track(
            rows, "Sending", history.rows, console=console, transient=True, disable=quiet
        ):
            sender.wait_until(began + (when - first) / speed)
            for topic, payload in messages(args.topic, when + shift, said):
                sender.send(topic, payload)
                sent += 1
        sender.flush()
    print(f"Sent {history.rows:,} rows as {sent:,} messages to {broker.url}")
    return 0


def messages(topic: str, when: float, said: dict[str, object]) -> Iterator[tuple[str, bytes]]:
    from msgspec.json import encode

    stamp = EPOCH + timedelta(seconds=when)
    if "{sensor}" not in topic:
        yield topic, encode({"time": stamp, **said})
        return
    for name, value in said.items():
        yield topic.replace("{sensor}", name), encode({"time": stamp, "value": value})


def _broker(args: argparse.Namespace) -> Mqtt:
    from kpcamon_agent.config.schema import Mqtt

    keys = "url", "username", "password_file", "ca_file", "cert_file", "key_file"
    try:
        return Mqtt(**{key: getattr(args, key) for key in keys})
    except ValueError as error:
        raise InputError(str(error)) from None


def _check(history: History, file: Path, topic: str) -> None:
    """Refuse before the first message what would go wrong after some."""
    if not topic or "{asset}" in topic or not _may_be_published(topic):
        raise InputError(f"--topic {topic!r}: name one machine's topic, with no +, # or {{asset}}")
    for name in (sensor.name for sensor in history.sensors):
        if "{sensor}" in topic and not _may_be_published(name):
            raise InputError(f"{file}: {name!r} cannot be part of a topic; take {{sensor}} out of --topic")
        if "{sensor}" not in topic and name == "time":
            raise InputError(
                f"{file}: a sensor is called 'time', as the message's time is; add --ignore time"
            )
    for earlier, later in itertools.pairwise(history.runs):
        if later.times[0] <= earlier.times[-1]:
            raise InputError(
                f"{file}: run {later.name} begins before run {earlier.name} ends, and an agent would drop "
                "its rows as late; publish each run from a file of its own"
            )


def _may_be_published(text: str) -> bool:
    return text.isprintable() and not {"+", "#"} & set(text)
