"""A folder with a manifest and histories, and the `fleet` command run on it."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from kpcamon.commands.cli import main
from kpcamon.demo.machine import simulate

# Pins the search, so that a model takes a fraction of a second.
QUICK = {"anchors": 24}


class Plant:
    def __init__(self, folder, capsys):
        self.folder, self.models, self.manifest = folder, folder / "models", folder / "fleet.yaml"
        self._capsys = capsys

    def write(self, *names, extra=""):
        for seed, name in enumerate(names):
            if not self.history(name).exists():
                simulate(300, seed=seed).write_csv(self.history(name))
        assets = "".join(f"  - name: {name}\n" for name in names)
        self.manifest.write_text(f"settings: {QUICK}\nfiles: '{{asset}}.csv'\nassets:\n{assets}{extra}")

    def history(self, name):
        return self.folder / f"{name}.csv"

    def model(self, name):
        return self.models / f"{name}.onnx"

    def _arguments(self, options):
        return ["fleet", str(self.manifest), "-o", str(self.models), *options]

    def run(self, *options):
        """The exit status and each asset's result. What was printed is left in `out` and `err`."""
        status = main(self._arguments(options))
        self.out, self.err = self._capsys.readouterr()
        return status, results(self.out)

    def start(self, *options):
        command = [sys.executable, "-m", "kpcamon", *self._arguments(options)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def results(out):
    return dict(line.split()[:2] for line in out.split("\n\n")[0].splitlines()[1:])


def until(found, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def trainers(pid=None):
    """The training processes that this process, or the one given, has started."""
    found = []
    for child in psutil.Process(pid or os.getpid()).children():
        with suppress(psutil.Error):
            if "kpcamon.fleet.worker" in child.cmdline():
                found.append(child)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
