"""Train each asset of a gateway's export again, with its verdicts, and say what changed.

A model that misses a known fault, or is much less sensitive, is held back, and the exit status is then 1.
"""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("export", metavar="FOLDER", type=Path, help="what `kpcamon-agent export` wrote")
    add("files", metavar="FILE", nargs="*", type=Path, help="older history, with its asset's name in its own")
    add("-o", "--output", metavar="MODELS", type=Path, required=True, help="gets ASSET.onnx for each")
    add("--jobs", metavar="N", type=int, help="assets at once (default: the cores)")
    add(
        "--accept",
        metavar="ASSET",
        action="append",
        default=[],
        help="write its model even if it would be held back; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    from kpcamon.fleet.exports import exported_assets
    from kpcamon.fleet.store import ModelFolder
    from kpcamon.fleet.table import closing_lines, exit_status
    from kpcamon.fleet.training import train_fleet

    assets = exported_assets(args.export, args.files)
    store = ModelFolder(args.output)
    with progress() as say:
        results = train_fleet(assets, store, jobs=args.jobs, accepted=args.accept, progress=say)
    for name, result in results.items():
        if result.result != "failed" and result.words:
            print(name, *(f"  {line}" for line in result.words.splitlines()), "", sep="\n")
            reason = result.words.splitlines()[0] if result.result == "held" else ""
            results[name] = result._replace(words=reason)
    print(*closing_lines(results, store), sep="\n")
    return exit_status(results)
