"""What the commands share: their options as settings, the output's path, and a line of progress."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kpcamon.training.settings import Settings
from kpcamon_agent.errors import InputError


def options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in Settings.__struct_fields__}


def check_output(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse before the work is done, rather than after."""
    if output.is_dir() or not output.absolute().parent.is_dir():
        raise InputError(f"{output} cannot be written: give -o a file name in a folder that exists")
    if output.is_file() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is one of the inputs and would be lost: give -o another name")


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal. A pipe or a log gets nothing."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("") as status:
        yield lambda message: status.update(Text(message))
