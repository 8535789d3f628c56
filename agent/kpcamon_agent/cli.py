"""kpcamon-agent. Each command imports what it needs when it is chosen, so that --help is quick."""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kpcamon_agent import __version__
from kpcamon_agent.errors import exit_status

PROGRAM = "kpcamon-agent"
# These have `add_arguments(parser)` and `run(args)`.
TOOLS = {
    "probe": ("tools.probe", "listen briefly and show what each sensor receives"),
    "record": ("tools.record", "write live data to files that `kpcamon train` reads"),
    "cases": ("tools.cases", "list the alarms that were kept, and write out their readings"),
    "accept": ("tools.accept", "take an asset's present way of running as its new normal"),
    "close": ("tools.close", "say of a case that it was normal or a fault"),
    "mute": ("tools.mute", "take a bad sensor out for a time, and go on watching the rest"),
    "export": ("tools.export", "write out each asset's history, verdicts and model for `kpcamon retrain`"),
    "files": ("tools.shipped_files", "print the example configs, alert rules, dashboard and systemd unit"),
}


def main(argv: Sequence[str] | None = None) -> int:
    # Before numpy is imported: the matrices are small, and idle BLAS threads would spin and take memory.
    for library in ("OPENBLAS", "OMP", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    words = sys.argv[1:] if argv is None else list(argv)
    args = _parser(words).parse_args(words)
    return exit_status(PROGRAM, lambda: args.handler(args))


def _parser(words: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        PROGRAM, description="Score MQTT sensor data and serve it to Prometheus."
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, handler, text in (
        ("run", _run, "monitor until stopped; SIGHUP reloads the config and the models"),
        ("check", _check, "load the config and its models as `run` would, and connect to nothing"),
    ):
        command = commands.add_parser(name, help=text, description=text)
        command.add_argument("-c", "--config", type=Path, required=True, metavar="agent.yaml")
        command.set_defaults(handler=handler)
    for name, (module_name, text) in TOOLS.items():
        command = commands.add_parser(name, help=text, description=text)
        if words[:1] == [name]:
            module = importlib.import_module(f"kpcamon_agent.{module_name}")
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    return parser


def _run(args: argparse.Namespace) -> None:
    from kpcamon_agent.service.signals import Signals

    signals = Signals()  # before the slow imports, since an early SIGHUP would otherwise kill
    from kpcamon_agent.service.loop import Agent

    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=logging.INFO, format=f"{stamp}%(levelname)s %(message)s", datefmt="%F %T")
    Agent(args.config).run(signals)


def _check(args: argparse.Namespace) -> None:
    from kpcamon_agent.service.drops import Drops
    from kpcamon_agent.service.setup import load

    setup = load(args.config, Drops())
    for settings, entry in zip(setup.config.assets, setup.entries, strict=True):
        model = entry.model
        print(
            f"{settings.name or settings.topics[0]}: model {model.id[:12]}, {len(model.sensors)} sensors, "
            f"a step of {model.grid.period:g} s, stale after {entry.stale_after:g} s\n"
            f"  It needs data at least every {model.longest_gap:g} s. "
            "If yours comes less often, train with --period."
        )
    print(f"{args.config} is valid")
