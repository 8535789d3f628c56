"""`kpcamon-agent mute`: take a bad sensor out for a time, and go on watching the rest."""

import argparse
from pathlib import Path

from kpcamon_agent.config.yamlfile import seconds
from kpcamon_agent.errors import InputError
from kpcamon_agent.service.requests import Request
from kpcamon_agent.tools.state_folder import add_note_argument, agent_of, user_name

MOST_DAYS = 366


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    parser.add_argument("asset", metavar="ASSET")
    parser.add_argument("sensor", metavar="SENSOR")
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("--for", dest="duration", metavar="TIME", help="such as 12h or 7d")
    either.add_argument("--undo", action="store_true", help="watch it again from now on")
    add_note_argument(parser)


def run(args: argparse.Namespace) -> int:
    request = Request("unmute", args.asset, [args.sensor], user=user_name(), note=args.note)
    if not args.undo:
        request.action = "mute"
        request.seconds = seconds(args.duration)
        if not 0 < request.seconds <= MOST_DAYS * 86_400:
            raise InputError(
                f"--for {args.duration}: a mute lasts for more than 0 s and up to {MOST_DAYS} days; "
                "to do without a sensor for good, train a model with --ignore"
            )
    with agent_of(args.config) as ask:
        print(ask(request))
    return 0
