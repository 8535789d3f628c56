"""Score one history with the current model and a new one, and say what a rollout would change.

The exit status is 1 if the new model misses a fault that the current one finds.
"""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import options, progress
from kpcamon.history import layout
from kpcamon.training.settings import settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("current", metavar="CURRENT.onnx", type=Path)
    parser.add_argument("new", metavar="NEW.onnx", type=Path)
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="best with known faults in it")
    parser.add_argument(
        "--label", metavar="COL", help="the column that names the faults; the rest is healthy"
    )
    parser.add_argument(
        "--events", metavar="log.csv", type=Path, help="the maintenance log, for its failures"
    )
    parser.add_argument("--asset", metavar="NAME", help="whose rows of the log count")
    layout.add_arguments(parser)
    layout.add_log_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from kpcamon.evaluation.compare.misses import dropped_alarms
    from kpcamon.evaluation.compare.rollout import describe_rollout
    from kpcamon.evaluation.compare.sides import score_both
    from kpcamon.training.trained import load

    settings = settings_from(None, options(args))
    with progress() as say:
        sides = score_both(load(args.current), load(args.new), args.files, settings, say)
        dropped = dropped_alarms(sides, settings)
    print(describe_rollout(sides, dropped))
    return int(any(each.missed for each in dropped))
