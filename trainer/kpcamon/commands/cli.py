"""The `kpcamon` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from kpcamon_agent import __version__
from kpcamon_agent.errors import InputError, exit_status

# Each module has add_arguments(parser) and run(args).
COMMANDS = {
    "demo": ("kpcamon.demo.command", "watch a simulated pump fail, from training to the alarm"),
    "train": ("kpcamon.commands.train", "learn healthy behaviour from a history"),
    "backtest": ("kpcamon.commands.backtest", "show whether it would have warned of past failures"),
    "replay": ("kpcamon.commands.replay", "score a history as the agent would"),
    "rebaseline": ("kpcamon.commands.rebaseline", "take a short stretch as the new normal"),
    "retrain": ("kpcamon.commands.retrain", "train again from what a gateway saw and was told"),
    "inspect": ("kpcamon.commands.inspect", "show what a model learned"),
    "report": ("kpcamon.commands.report", "show alarms and the model in one HTML file"),
    "fleet": ("kpcamon.commands.fleet", "train a model for each asset in a manifest"),
    "compare": ("kpcamon.commands.compare", "show what a new model would change, before a rollout"),
    "publish": ("kpcamon.publish.command", "send a history to an MQTT broker"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    return exit_status("kpcamon", lambda: _run(arguments))


def _run(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kpcamon", description="Condition monitoring for industrial machines."
    )
    parser.add_argument("--version", action="version", version=f"kpcamon {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    try:
        for name, (path, summary) in COMMANDS.items():
            command = commands.add_parser(name, help=summary)
            if arguments[:1] == [name]:  # only the one that is wanted is imported
                module = import_module(path)
                command.description = module.__doc__
                module.add_arguments(command)
        args = parser.parse_args(arguments)
        return int(module.run(args))
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs {error.name}, which comes with the `train` extra: "
            "install kpcamon again with it, as in `pip install '.[train]'` in a checkout"
        ) from None
