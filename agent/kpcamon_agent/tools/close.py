"""`kpcamon-agent close`: say of a case that it was normal or a fault."""

import argparse
from pathlib import Path

from kpcamon_agent.service.requests import Request
from kpcamon_agent.tools.state_folder import add_note_argument, agent_of, one_line, user_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
    parser.add_argument("asset", metavar="ASSET")
    parser.add_argument(
        "case", type=int, metavar="CASE", help="its number, as `kpcamon-agent cases` lists it"
    )
    verdict = parser.add_mutually_exclusive_group(required=True)
    verdict.add_argument("--normal", action="store_true", help="the machine was healthy")
    verdict.add_argument(
        "--fault",
        nargs="?",
        const="",
        type=one_line,
        metavar="NAME",
        help="it had a fault, perhaps of this name",
    )
    add_note_argument(parser)


def run(args: argparse.Namespace) -> int:
    request = Request(
        "close",
        args.asset,
        user=user_name(),
        note=args.note,
        case=args.case,
        verdict="normal" if args.normal else "fault",
        name=args.fault or "",
    )
    with agent_of(args.config) as ask:
        print(ask(request))
    return 0
