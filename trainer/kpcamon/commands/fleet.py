"""Train a model for each asset in a manifest, skipping those that are unchanged."""

import argparse
from pathlib import Path

from kpcamon.commands.terminal import progress
from kpcamon_agent.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("manifest", metavar="manifest.yaml", type=Path, help="example: `kpcamon-agent files fleet.yaml`")
    add("-o", "--output", metavar="MODELS_DIR", type=Path, required=True, help="gets NAME.onnx for each")
    add("--jobs", metavar="N", type=int, help="assets at once (default: the cores, or the cluster's threads)")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster, such as tcp://HOST:8786")
    add("--force", action="store_true", help="train the unchanged assets too")
    add(
        "--accept",
        metavar="NAME",
        action="append",
        default=[],
        help="replace its model even if the new one misses a fault; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    from kpcamon.fleet.manifest import load_manifest
    from kpcamon.fleet.store import ModelFolder
    from kpcamon.fleet.table import closing_lines, exit_status
    from kpcamon.fleet.training import train_fleet

    if args.jobs is not None and args.jobs < 1:
        raise InputError(f"--jobs is {args.jobs}: give 1 or more")
    if args.scheduler == "":
        raise InputError("--scheduler is empty: give an address such as tcp://HOST:8786, or leave it out")
    assets = load_manifest(args.manifest)
    if unknown := sorted(set(args.accept) - {asset.name for asset in assets}):
        raise InputError(f"--accept: {args.manifest} has no asset {unknown[0]!r}; give a `name` from it")
    store = ModelFolder(args.output)
    with progress() as say:
        outcomes = train_fleet(
            assets,
            store,
            jobs=args.jobs,
            scheduler=args.scheduler,
            force=args.force,
            accepted=args.accept,
            progress=say,
        )
    print(*closing_lines(outcomes, store), sep="\n")
    return exit_status(outcomes)
