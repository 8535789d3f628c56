"""Learn a machine's healthy behaviour from its history, and write one model file."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import check_output, options, progress
from kpcamon.history import layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL.onnx", type=Path, required=True)
    parser.add_argument(
        "--from",
        metavar="MODEL.onnx",
        type=Path,
        dest="previous",
        help="keep this model's settings, roles, limits and accepted changes; "
        "with no FILE, change only its --shift and --limit",
    )
    add_training_arguments(parser, files="*")


def add_training_arguments(parser: argparse.ArgumentParser, files: str = "+") -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs=files, type=Path, help="CSV, TSV, gzip, Parquet or xlsx; wide or long")
    add("--config", metavar="train.yaml", type=Path, help="pins what the trainer would otherwise choose")
    add("--period", metavar="10s", help="the length of a step (default: the history's own)")
    add("--false-alarm-budget", metavar="0.1%", help="how far out limits lie; more is more sensitive")
    add("--off-when", metavar="'speed < 100'", help="while this holds the machine is off, and is not scored")
    add(
        "--shift",
        metavar="vib=0.3",
        action="append",
        dest="shifts",
        help="the smallest lasting shift of that sensor that is an alarm, in its own unit; repeatable",
    )
    add(
        "--limit",
        metavar="'vib < 4.5'",
        action="append",
        dest="limits",
        help="a fixed limit, with < or >, which the running machine must keep; repeatable",
    )
    add("--settle", metavar="2h", help="the time to steady after a start (default: learned)")
    add(
        "--input",
        metavar="COL",
        action="append",
        dest="inputs",
        help="explains the rest and is never blamed; repeatable",
    )
    add(
        "--angle",
        metavar="COL",
        action="append",
        dest="angles",
        help="a column that wraps at 360; repeatable",
    )
    add(
        "--phase",
        metavar="COL",
        help="a column that names the stage of a batch or cycle, which is then timed",
    )
    add("--exclude", metavar="FROM..TO", action="append", help="dates or times not to learn from; repeatable")
    add(
        "--events",
        metavar="log.csv",
        type=Path,
        help="the maintenance log: failures, overhauls and times to ignore",
    )
    add("--asset", metavar="NAME", help="whose rows of the log count (default: by the file's or run's name)")
    add("--target", metavar="COL", help="a column to predict, such as remaining life")
    add("--label", metavar="COL", help="a column that names faults; normal or empty is healthy")
    add("--seed", type=int, help="for the trainer's random choices (default: 0)")
    layout.add_arguments(parser)
    layout.add_log_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, [*args.files, args.config, args.events])
    from kpcamon.api import train

    with progress() as say:
        model = train(args.files or None, args.config, progress=say, **options(args))
    model.save(args.output)
    print(f"{model}\n\nWrote {args.output} ({len(model.content) / 1024:,.0f} KiB)")
    return 0
