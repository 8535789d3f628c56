"""Show what a model learned, and what to expect of it."""

import argparse
from pathlib import Path

import msgspec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("--json", action="store_true", help="for programs")


def run(args: argparse.Namespace) -> int:
    from kpcamon.training.trained import load

    model = load(args.model)
    print(msgspec.json.format(msgspec.json.encode(model.facts())).decode() if args.json else model)
    return 0
