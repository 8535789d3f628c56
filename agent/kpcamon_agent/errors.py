"""Faults that the user can mend, and how a command reports them."""

import io
import re
import sys
from collections.abc import Callable

# The systemd unit does not restart on this status, so a bad config cannot loop.
EXIT_BAD_INPUT = 2
# What the loader, Python and polars say under a memory cap, when they do not raise MemoryError.
_NO_MEMORY = re.compile("failed to map segment|[Cc]annot allocate|start new thread|(not|to) spawn .*thread")


class InputError(ValueError):
    """Bad input. The message is one line that names the file, the place and the remedy."""


def exit_status(program: str, command: Callable[[], int | None]) -> int:
    """Run a command; a fault that the user can mend becomes one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # σ, ² and sensor names, on a terminal that lacks them
    try:
        return command() or 0
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except InputError as error:
        message = str(error)
    except BaseException as error:  # a panic in polars is no Exception
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            message = "out of memory: allow it more, or give it a shorter history or fewer sensors"
        elif isinstance(error, OSError):
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        else:
            raise
    print(f"{program}: {' '.join(message.splitlines())}", file=sys.stderr)
    return EXIT_BAD_INPUT
