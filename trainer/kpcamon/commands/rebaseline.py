"""Take a short stretch as the new normal, after a recalibration, a repair or a change of load."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import check_output, options
from kpcamon.history import layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path)
    add("files", metavar="FILE", nargs="+", type=Path, help="20 rows or more, all of them healthy")
    add("-o", "--output", metavar="NEW.onnx", type=Path, required=True)
    add("--sensor", metavar="COL", action="append", help="let only this sensor move; repeatable")
    layout.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, [args.model, *args.files])
    from kpcamon.evaluation.baseline import new_baseline
    from kpcamon.training.describe import lineage
    from kpcamon.training.settings import settings_from
    from kpcamon.training.trained import load

    model = new_baseline(load(args.model), args.files, args.sensor, settings_from(None, options(args)))
    model.save(args.output)
    print(*lineage(model.core), f"Wrote {args.output}", sep="\n")
    return 0
