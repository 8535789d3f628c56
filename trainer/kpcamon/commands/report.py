"""Write one HTML file that shows a history's episodes and what the model learned. It needs no network."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import check_output, options, progress
from kpcamon.history import layout
from kpcamon.training.settings import settings_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path, help="a model, or a folder of them for one page on the site")
    add("files", metavar="FILE", nargs="*", type=Path, help="history to judge (default: the model alone)")
    add("-o", "--output", metavar="report.html", type=Path, required=True)
    add("--events", metavar="log.csv", type=Path, help="a maintenance log to show on the timeline")
    add("--asset", metavar="NAME", help="whose rows of the log count (default: by the file's or run's name)")
    add("--target", metavar="COL", help="a column of numbers to colour by (default: the model's)")
    add("--label", metavar="COL", help="a column of names to colour by (default: the model's)")
    layout.add_arguments(parser)
    layout.add_log_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, [args.model, *args.files, args.events])
    from kpcamon.fleet.reports import write_site_report
    from kpcamon.reporting.condition import write_report

    settings = settings_from(None, options(args))
    with progress() as say:
        if args.model.is_dir():
            page = write_site_report(args.model, args.files, settings, args.output, say)
            extent = "which links to a report for each machine"
        else:
            page, _ = write_report(args.model, args.files, settings, args.output, say)
            extent = f"{args.output.stat().st_size / 1e6:.1f} MB"
    if args.output.is_file():  # else it may be standard output
        print(f"{page.verdict.headline}\nWrote {args.output} ({extent})")
    return 0
