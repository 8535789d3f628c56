"""What every benchmark shares: a row of results, timing, and the command line."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple


class Row(NamedTuple):
    work: str
    ours: str
    rival: str = ""
    target: str = ""
    met: bool | None = None


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median CPU time of `work`, which a busy machine disturbs less than it does wall time."""
    taken = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        taken.append(time.process_time() - start)
    return statistics.median(taken)


def show(rows: Iterable[Row]) -> None:
    print("| Work | kpcamon | Rival | Target | Met |\n|---|---|---|---|---|")
    for *cells, met in rows:
        print("|", " | ".join([*cells, {True: "yes", False: "**no**", None: ""}[met]]), "|", flush=True)


def main(rows: Callable[[bool], Iterator[Row]]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="small inputs, to check that it runs")
    show(rows(parser.parse_args().quick))
