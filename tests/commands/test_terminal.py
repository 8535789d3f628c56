import os
import pty
import subprocess
import sys

LONG_WORK = """
import time
from kpcamon.commands.terminal import progress
with progress() as say:
    later = time.monotonic() + 3600
    time.monotonic = lambda: later
    say("Reading the history")
"""


def test_progress_goes_to_a_terminal_and_never_to_a_pipe():
    command, env = [sys.executable, "-c", LONG_WORK], os.environ | {"TERM": "xterm"}
    piped = subprocess.run(command, capture_output=True, check=True, env=env | {"FORCE_COLOR": "1"})
    assert piped.stdout == piped.stderr == b""
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as stderr:
        subprocess.run(command, stderr=stderr, check=True, env=env)
        assert b"Reading the history" in shown.read(4096)
