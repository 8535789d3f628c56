"""Go through a history as if live, and say how early each failure was seen and at what cost in alarms."""

import argparse
import json
from pathlib import Path

from kpcamon.commands import train
from kpcamon.commands.terminal import check_output, options, progress
from kpcamon.text.wording import listed
from kpcamon.training.settings import settings_from
from kpcamon_agent.config.yamlfile import seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="report.html", type=Path, help="also write a report")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--train-on", metavar="90d", help="the first training's length (default: 90d, or a quarter if less)")
    train.add_training_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if args.output:
        check_output(args.output, [*args.files, args.config, args.events])
    from threadpoolctl import threadpool_limits

    from kpcamon.evaluation.backtest import backtest
    from kpcamon.reporting.backtest import facts, page, text
    from kpcamon.reporting.page import write

    settings = settings_from(args.config, options(args))
    first = args.train_on and seconds(args.train_on)
    with progress() as say, threadpool_limits(1, "blas"):
        result = backtest(args.files, settings, settings.events, first, say)
        if args.output:
            say("Drawing the report")
            write(page(result, listed([path.name for path in args.files], 3)), args.output)
    print(json.dumps(facts(result), indent=2) if args.json else text(result))
    if args.output and not args.json:
        print(f"\nWrote {args.output}")
    return 0
