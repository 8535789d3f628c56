"""Show what a model learned, and what to expect of it."""

import argparse
from pathlib import Path

import msgspec


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("--json", action="store_true", help="for programs")
    parser.add_argument("--details", action="store_true", help="add the anchors, components and limits")


def run(args: argparse.Namespace) -> int:
    from kpcamon.training.describe import describe
    from kpcamon.training.trained import load

    model = load(args.model)
    if args.json:
        print(msgspec.json.format(msgspec.json.encode(model.facts())).decode())
    else:
        print(describe(model.core, model.summary, args.details))
    return 0
