"""`kpcamon-agent accept`: take an asset's present way of running as its new normal."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from kpcamon_agent.errors import EXIT_BAD_INPUT, InputError
from kpcamon_agent.service.requests import NeedsConfirming, Request
from kpcamon_agent.tools.state_folder import add_note_argument, agent_of, user_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("asset", nargs="?", metavar="ASSET")
    which.add_argument("--new", action="store_true", help="every asset that shows needs_baseline")
    parser.add_argument(
        "--sensor", action="append", default=[], metavar="COL", help="let only this sensor move; repeatable"
    )
    parser.add_argument("--dry-run", action="store_true", help="show what would move, and change nothing")
    parser.add_argument("--yes", action="store_true", help="accept even a gross change, without asking")
    parser.add_argument("--undo", action="store_true", help="go back to the model before the last accept")
    add_note_argument(parser)


def run(args: argparse.Namespace) -> int:
    if args.undo and (args.new or args.sensor or args.dry_run):
        raise InputError("--undo takes back one asset's last accept: give it ASSET and no other option")
    request = Request(
        "undo" if args.undo else "accept",
        args.asset or "",
        args.sensor,
        user=user_name(),
        note=args.note,
        confirmed=args.yes,
        dry_run=args.dry_run,
    )
    try:
        with agent_of(args.config) as ask:
            if args.new:
                return _accept_new(ask, request)
            print(ask(request))
    except NeedsConfirming as preview:
        # The question is put outside the block, which keeps a stopped agent from starting.
        print(preview, flush=True)
        if not _confirmed():
            raise InputError("nothing was accepted; if the machine is sound, confirm with --yes") from None
        with agent_of(args.config) as ask:
            print(ask(replace(request, confirmed=True)))
    return 0


def _confirmed() -> bool:
    if not sys.stdin or not sys.stdin.isatty():
        return False
    print("Is the machine sound, and is this its new normal? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _accept_new(ask: Callable[[Request], str], request: Request) -> int:
    """Each asset has a request of its own, so that the agent goes on scoring in between."""
    listed = ask(Request("list new"))
    if not listed:
        print("No asset shows needs_baseline")
        return 0
    names = listed.split("\n")
    left = 0
    for name in names:
        try:
            answer = ask(replace(request, action="accept new", asset=name))
            print(answer.split("\n")[0], flush=True)
        except InputError as error:
            left += 1
            print(error, file=sys.stderr)
    done = "Would accept" if request.dry_run else "Accepted"
    print(f"{done} {len(names) - left} of {len(names)}")
    return EXIT_BAD_INPUT if left else 0
