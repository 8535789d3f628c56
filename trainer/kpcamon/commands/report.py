"""Write one HTML file that shows a history's episodes and what the model learned. It needs no network."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import check_output, options, progress
from kpcamon.history import layout
from kpcamon.training.settings import settings_from
from kpcamon_agent.atomic import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", type=Path)
    add(
        "files", metavar="FILE", nargs="*", type=Path, help="history to judge (default: show the model alone)"
    )
    add("-o", "--output", metavar="report.html", type=Path, required=True)
    add("--target", metavar="COL", help="a column of numbers to colour by (default: the model's)")
    add("--label", metavar="COL", help="a column of names to colour by (default: the model's)")
    layout.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    check_output(args.output, [args.model, *args.files])
    from kpcamon.reporting.condition import condition_page
    from kpcamon.reporting.findings import examine
    from kpcamon.reporting.page import render
    from kpcamon.training.trained import load

    model, findings = load(args.model), None
    with progress() as say:
        if args.files:
            findings = examine(model.core, args.files, settings_from(None, options(args)), say)
        say("Drawing the report")
        page = condition_page(model, findings, [path.name for path in (args.model, *args.files)])
        content = render(page)
    with replacing(args.output) as file:
        file.write(content)
    if args.output.is_file():  # else it may be standard output
        print(f"{page.verdict.headline}\nWrote {args.output} ({len(content) / 1e6:.1f} MB)")
    return 0
