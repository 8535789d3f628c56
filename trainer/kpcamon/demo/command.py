"""`kpcamon demo`: its options. The work is in `show`, which is slow to import."""

import argparse

from kpcamon_agent.errors import InputError

LONGEST = 3600


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration",
        type=float,
        default=45,
        metavar="SECONDS",
        help="how long the pump runs, after training (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    if not 0 < args.duration <= LONGEST:
        raise InputError(f"--duration must be above 0 and at most {LONGEST} seconds")
    from kpcamon.demo.show import show

    return show(args.duration)
