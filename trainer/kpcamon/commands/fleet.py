"""Train a model for each machine in a site's export, or for each asset in a manifest."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from kpcamon.commands.terminal import options, progress
from kpcamon.commands.train import add_training_arguments
from kpcamon.training.settings import settings_from
from kpcamon_agent.config.presets import FormatName
from kpcamon_agent.errors import InputError

if TYPE_CHECKING:
    from kpcamon.fleet.manifest import FleetAsset, Site


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s FILE... --tags 'North.{asset}.{sensor}' -o MODELS [options]\n"
        "       %(prog)s fleet.yaml -o MODELS [--jobs N] [--scheduler ADDRESS] [--force] [--accept NAME]"
    )
    add = parser.add_argument
    add("-o", "--output", metavar="MODELS", type=Path, required=True, help="gets NAME.onnx for each")
    add("--tags", metavar="PATTERN", help="how the export's tags name the machine and the sensor")
    add(
        "--shared",
        metavar="TAG",
        action="append",
        help="an input to every machine; takes * and ?; repeatable",
    )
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
    add_training_arguments(parser)
    add = parser.add_argument_group("for the agent.yaml that --tags writes").add_argument
    add("--url", "--broker", metavar="URL", help="the broker (default: mqtt://127.0.0.1:1883)")
    add("--topic", help="where the live tags come; may hold {asset} and {sensor} (default: plant/tags)")
    add("--format", choices=get_args(FormatName), metavar="NAME", help="of the messages, such as kepware")
    add("--live-tags", metavar="PATTERN", help="what the messages call the tags, if not as the export does")
    add("--shared-topic", metavar="TOPIC", help="where the shared tags come, if elsewhere")
    add("--username", metavar="NAME")
    add("--password-file", type=Path, metavar="FILE")
    add("--ca-file", type=Path, metavar="FILE", help="the authority that signed the broker's certificate")


def run(args: argparse.Namespace) -> int:
    from kpcamon.fleet.manifest import Site
    from kpcamon.fleet.site.files import manifest_text
    from kpcamon.fleet.site.plan import findings, plan_site, write_agent
    from kpcamon.fleet.store import ModelFolder
    from kpcamon.fleet.table import closing_lines, exit_status
    from kpcamon.fleet.training import train_fleet

    fleet = _from_manifest(args) if args.tags is None else _from_options(args)
    store = ModelFolder(args.output)
    if args.tags and store.is_edited("fleet.yaml"):
        manifest = args.output / "fleet.yaml"
        raise InputError(
            f"{manifest} has your edits, which this run would lose: run `kpcamon fleet {manifest} -o "
            f"{args.output}` to use them, or delete that file to start again"
        )

    with _progress(logged=isinstance(fleet, Site)) as say:
        if isinstance(fleet, Site):
            sorting, assets = plan_site(fleet, say)
            if args.tags:
                store.write_unless_edited("fleet.yaml", manifest_text(fleet, sorting.machines, args.output))
        else:
            assets = fleet
        results = train_fleet(
            assets,
            store,
            jobs=args.jobs,
            scheduler=args.scheduler,
            force=args.force,
            accepted=args.accept,
            progress=say,
        )
    lines = closing_lines(results, store)
    if isinstance(fleet, Site):
        lines += [*findings(sorting), *write_agent(fleet, sorting.machines, store)]
    print(*lines, sep="\n")
    return exit_status(results)


def _from_manifest(args: argparse.Namespace) -> list[FleetAsset] | Site:
    from kpcamon.fleet.manifest import load_manifest

    first = args.files[0]
    if len(args.files) > 1 or first.suffix.lower() in (".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".xls"):
        raise InputError(
            f"{first} is no manifest: for an export, say how its tags name the machines, as in "
            "--tags 'North.{asset}.{sensor}'"
        )
    given = options(args) | _agent_options(args) | {"config": args.config}
    if stray := [name for name, value in given.items() if value is not None]:
        raise InputError(f"with a manifest, `{stray[0]}` is no option: write the setting in {first}")
    return load_manifest(first)


def _from_options(args: argparse.Namespace) -> Site:
    from kpcamon.fleet.manifest import AgentOptions, Site
    from kpcamon.training.tags import TagPattern

    settings = settings_from(args.config, options(args))
    if settings.run or settings.asset:
        raise InputError(
            "--tags tells the machines apart, so leave out --run and --asset. If a column names the machine, "
            "join it to the tag: --tag unit --tag sensor --tags '{asset}.{sensor}'"
        )
    try:
        agent = AgentOptions(**_agent_options(args))
    except ValueError as error:
        raise InputError(str(error)) from None
    return Site(Path(), list(map(str, args.files)), TagPattern(args.tags), settings, agent, assets=[])


def _agent_options(args: argparse.Namespace) -> dict[str, Any]:
    from kpcamon.fleet.manifest import AgentOptions

    given = {name: getattr(args, name) for name in AgentOptions.__struct_fields__}
    return {name: value for name, value in given.items() if value is not None}


def _progress(logged: bool) -> AbstractContextManager[Callable[[str], None]]:
    """A site takes minutes, so its progress goes to a log too, a line at a time."""
    if logged and not sys.stderr.isatty():
        return nullcontext(partial(print, file=sys.stderr, flush=True))
    return progress()
