"""`kpcamon-agent accept`: take an asset's present way of running as its new normal."""

import argparse
import os
import time
from pathlib import Path

from kpcamon_agent.config.schema import load_config
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.requests import Request, agent_runs, ask
from kpcamon_agent.throttle import muted
from kpcamon_agent.tools.state_folder import find_state


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    parser.add_argument("asset", metavar="ASSET")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--sensor", action="append", default=[], metavar="COL", help="let only this sensor move; repeatable"
    )
    either.add_argument("--undo", action="store_true", help="go back to the model before the last accept")


def run(args: argparse.Namespace) -> int:
    folder = find_state(args.config, load_config(args.config))
    request = Request("undo" if args.undo else "accept", args.asset, args.sensor)
    with agent_runs(folder) as runs:
        print(ask(folder, request) if runs else _in_its_place(args.config, folder, request))
    return 0


def _in_its_place(config: Path, folder: Path, request: Request) -> str:
    from kpcamon_agent.service.drops import Drops
    from kpcamon_agent.service.fleet import Fleet
    from kpcamon_agent.service.setup import load

    if folder.stat().st_uid != os.geteuid():  # it could not read what another user wrote
        raise InputError(f"{folder}: the agent is not running, and its state is another user's; start it")
    now, wall, drops = time.monotonic(), time.time(), Drops()
    with muted():
        return Fleet(load(config, drops)._replace(state_folder=folder), drops, now, wall).obey(
            request, now, wall
        )
