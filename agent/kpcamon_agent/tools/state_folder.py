"""Reach an agent and its state from outside its service, whose environment a command does not have."""

import argparse
import getpass
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kpcamon_agent.config.schema import Config, load_config
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.requests import Request, agent_runs, ask
from kpcamon_agent.service.store import folder_for
from kpcamon_agent.throttle import muted

LONGEST_TEXT = 1000
OF_THE_UNIT = Path("/var/lib/kpcamon")


def find_state(path: Path, config: Config) -> Path:
    """The folder of the agent that runs on this config, or else of the one that last did."""
    places = [folder_for(path, config.state_dir)]
    if not config.state_dir and not os.environ.get("STATE_DIRECTORY"):
        places.append(folder_for(path, OF_THE_UNIT))
    found = [place for place in places if os.access(place, os.R_OK | os.X_OK)]
    for place in found:
        with agent_runs(place) as runs:
            if runs:
                return place
    if not found:
        raise InputError(
            f"{path}: no state can be read in {' or '.join(map(str, places))}; "
            "give the path that the agent was started with, and use sudo if it is a service"
        )
    return max(found, key=lambda place: place.stat().st_mtime)


@contextmanager
def agent_of(config: Path) -> Iterator[Callable[[Request], str]]:
    """Yield what answers requests: the running agent, or else this process in its place."""
    folder = find_state(config, load_config(config))
    with agent_runs(folder) as runs:
        if runs:
            yield lambda request: ask(folder, request)
            return
        from kpcamon_agent.service.drops import Drops
        from kpcamon_agent.service.fleet import Fleet
        from kpcamon_agent.service.setup import load

        if folder.stat().st_uid != os.geteuid():  # it could not read what another user wrote
            raise InputError(f"{folder}: the agent is not running, and its state is another user's; start it")
        drops = Drops()
        with muted():
            setup = load(config, drops)._replace(state_folder=folder)
            fleet = Fleet(setup, drops, time.monotonic(), time.time())
            yield lambda request: fleet.obey(request, time.monotonic(), time.time())


def user_name() -> str:
    """Of the person who gives this command, also under sudo."""
    try:
        return one_line(os.environ.get("SUDO_USER") or getpass.getuser())
    except (KeyError, OSError):  # as in a container
        return f"uid {os.getuid()}"


def one_line(text: str) -> str:
    """A note or a name, as it may stand in a log and in a table."""
    if len(text) > LONGEST_TEXT:
        raise argparse.ArgumentTypeError(f"it has {len(text):,} characters, and the most is {LONGEST_TEXT:,}")
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())


def add_note_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--note",
        type=one_line,
        default="",
        metavar="TEXT",
        help="why; it is kept with your name and the time",
    )
