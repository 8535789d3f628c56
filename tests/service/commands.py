"""The gateway's commands, in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from kpcamon_agent.cli import main


def run(command, config, *more):
    with redirect_stdout(io.StringIO()) as printed:
        assert main([command, "--config", str(config), *map(str, more)]) == 0
    return printed.getvalue()


def cases(config, *more):
    return json.loads(run("cases", config, "--json", *more))


def model_in(printed):
    return Path(printed.splitlines()[-1].removeprefix("Model: "))


def refusal(command, config, *more):
    """All that a command which is refused prints."""
    with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
        assert main([command, "--config", str(config), *map(str, more)]) == 2
    return printed.getvalue()
