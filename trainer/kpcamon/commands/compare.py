"""Score one history with the current model and a new one, and say what a rollout would change."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import options, progress
from kpcamon.history import layout
from kpcamon.training.settings import settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("current", metavar="CURRENT.onnx", type=Path)
    parser.add_argument("new", metavar="NEW.onnx", type=Path)
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="best with known faults in it")
    layout.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from kpcamon.evaluation.compare.rollout import describe_rollout
    from kpcamon.evaluation.compare.scores import compare

    with progress() as say:
        comparison = compare(args.current, args.new, args.files, settings_from(None, options(args)), say)
    print(describe_rollout(comparison))
    return 0
