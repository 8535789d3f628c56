"""What every benchmark shares: a row of results, timing, and the command line."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    rival: str = ""


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median CPU time of `work`, which a busy machine disturbs less than it does wall time."""
    taken = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        taken.append(time.process_time() - start)
    return statistics.median(taken)


class Cost(NamedTuple):
    cpu: float  # seconds
    wall: float
    peak: float  # MiB


def command(*arguments: object, package: str = "kpcamon") -> Cost:
    """What a `kpcamon` command costs.

    A child's peak starts at its parent's size, so a small process stands between this one and it.
    """
    script = (
        "import resource, subprocess, sys, time; start = time.monotonic(); "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); "
        "print(used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss / 1024)"
    )
    line = [sys.executable, "-c", script, sys.executable, "-m", package, *map(str, arguments)]
    return Cost(*map(float, subprocess.check_output(line).split()))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row is printed as soon as it has been measured."""
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for cells in rows:
        print("|", " | ".join(cells), "|", flush=True)
    print()


def main(rows: Callable[[bool], Iterator[Row]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="small inputs, to check that it runs")
    markdown(["Work", "kpcamon", "Rival"], rows(parser.parse_args().quick))
