"""Score a history just as the agent would, and write a row for each step."""

import argparse
import sys
from pathlib import Path

from kpcamon.commands.terminal import check_output, options, progress
from kpcamon.history import layout
from kpcamon.text.wording import listed
from kpcamon.training.settings import settings_from
from kpcamon_agent.atomic import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path)
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path)
    parser.add_argument("-o", "--output", metavar="scores.csv", type=Path, required=True)
    parser.add_argument("--expected", action="store_true", help="add a column expected:NAME for each sensor")
    layout.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, [args.model, *args.files])
    from kpcamon.evaluation.replay import Totals, open_for, tables, write_csv
    from kpcamon_agent.formats.model import load_model

    model, totals = load_model(args.model), Totals()
    with progress() as say:
        say("Reading the history")
        history = open_for(model, args.files, settings_from(None, options(args)))
        with replacing(args.output) as file:
            for rows in tables(model, history, bool(args.run), args.expected):
                write_csv(rows, file, header=not totals.steps)
                totals.add(rows)
                say(f"Scored {totals.steps:,} steps")
    stream = sys.stdout if args.output.is_file() else sys.stderr
    if history.absent:
        print(f"Not in the history, so estimated from the others: {listed(history.absent)}", file=stream)
    for warning in history.warnings:
        print(warning, file=stream)
    print(f"{totals}\nWrote {args.output}", file=stream)
    return 0
