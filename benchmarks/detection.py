"""Detection on the public data and on simulated machines, through the commands, beside the rivals.

The exit status is 1 if a figure has fallen outside its guard.
"""

import argparse
import contextlib
import io
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import protocols, rivals
from benchmarks.datasets import tep
from benchmarks.machines import MACHINES
from benchmarks.protocols import Detector, Scorer
from benchmarks.table import markdown
from kpcamon.commands.cli import main as command


class Commands:
    """`kpcamon train` and `kpcamon replay` on CSV files, with a train.yaml if there is one."""

    def __init__(self, folder: Path, config: str = "") -> None:
        self.folder, self.config = folder, config
        self.numbers, self.seconds = itertools.count(), 0.0

    def __call__(self, history: pl.DataFrame) -> Scorer:
        model, config = self.folder / f"{id(self)}-{next(self.numbers)}.onnx", self.folder / "train.yaml"
        config.write_text(self.config)
        start = time.process_time()
        self._run("train", self._saved(history), "-o", model, *(["--config", config] if self.config else []))
        self.seconds = time.process_time() - start
        return lambda rows: self._replay(model, rows)

    def _replay(self, model: Path, rows: pl.DataFrame) -> pl.DataFrame:
        self._run("replay", model, self._saved(rows), "-o", self.folder / "scores.csv")
        return pl.read_csv(
            self.folder / "scores.csv", infer_schema_length=None, schema_overrides={"top_sensor": str}
        )

    def _saved(self, rows: pl.DataFrame) -> Path:
        rows.write_csv(self.folder / "rows.csv")
        return self.folder / "rows.csv"

    @staticmethod
    def _run(*arguments: object) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            status = command(list(map(str, arguments)))
        assert status == 0, errors.getvalue()


def rival(fit: Callable[[np.ndarray], rivals.Judge]) -> Detector:
    def detector(history: pl.DataFrame) -> Scorer:
        judge = fit(history.drop("time").to_numpy())
        return lambda rows: pl.DataFrame({"alarm": judge(rows.drop("time").to_numpy())})

    return detector


def public_sets(ours: Commands, linear: Commands) -> Iterator[tuple[str, str, bool]]:
    """Each figure, and whether it is within its guard."""
    far, fdr, every = protocols.tennessee(ours)
    yield "TEP: FAR / FDR", f"{far:.1%} / {fdr:.1%} ({every:.1%} of 21)", far <= 0.01 and fdr >= 0.93
    yield "TEP: training, CPU", f"{ours.seconds:.1f} s", True
    right, least = protocols.blame(ours)
    yield "TEP, 5σ bias: blamed first", f"{right:.1%} (worst sensor {least:.1%})", right >= 0.95
    spiked = protocols.tennessee(ours, protocols.spiked_history())[1]
    yield "TEP, 2% spikes: FDR", f"{spiked:.1%}", fdr - spiked <= 0.02
    scored, far = protocols.one_lost(ours)
    yield "TEP, one sensor lost: scored / worst FAR", f"{scored:.0%} / {far:.1%}", scored == 1 and far <= 0.02
    f1, far = protocols.skab(ours)
    yield "SKAB: F1 / FAR", f"{f1:.3f} / {far:.1%}", f1 >= 0.79 and far <= 0.1
    far, first, blamed = protocols.ims(ours)
    held = far <= 0.01 and first is not None and first <= 560
    yield "IMS: FAR / first alarm / blame", f"{far:.1%} / {first} / {blamed}", held
    far, lower, low = protocols.wind(ours)
    held = far <= 0.02 and lower >= 0.85 and low >= 0.5
    yield "Wind: FAR / FDR at 0.70 / at 0.85", f"{far:.1%} / {lower:.1%} / {low:.1%}", held
    yield "Wind: training, CPU", f"{ours.seconds:.1f} s", True
    over, light = protocols.wind_kernel(ours), protocols.light_wind(ours)
    yield "Wind at 0.70: T² or SPE over its limit", f"{over:.1%}", over >= 0.7
    yield "Wind at 0.70, 18 to 21 October alone: FDR", f"{light:.1%}", light >= 0.4
    straight = protocols.wind(linear)[1]
    yield "Wind at 0.70: FDR with `kernel: linear`", f"{straight:.1%}", lower - straight >= 0.4


def side_by_side(detectors: dict[str, Detector]) -> Iterator[list[str]]:
    for name, detector in detectors.items():
        yield [
            name,
            "{:.1%} / {:.1%}".format(*protocols.tennessee(detector)),
            "{:.2f} / {:.1%}".format(*protocols.skab(detector)),
            "{:.1%} / {}".format(*protocols.ims(detector)),
            "{:.1%} / {:.0%} / {:.0%}".format(*protocols.wind(detector)),
        ]


def elsewhere(ours: Commands) -> Iterator[tuple[str, str, str]]:
    """Other splits, and the simulated machines from a seed of their own."""
    far, lower, low = protocols.wind(ours, learned=10, judged=9)
    yield "Wind, from October to September", f"{far:.1%}", f"{lower:.0%} / {low:.0%}"
    score = ours(tep("d00_te"))
    found = np.mean([score(tep(f"d{fault:02}"))["alarm"][20:].mean() for fault in protocols.TEP_FAULTS])
    yield "TEP, from `d00_te` to `dNN`", f"{score(tep('d00'))['alarm'].mean():.1%}", f"{found:.0%}"
    for machine in MACHINES:
        case = machine(np.random.default_rng(2027))
        score = ours(case.history)
        far, fdr = (score(rows)["alarm"].mean() for rows in (case.healthy, case.faulty))
        yield f"Simulated: {machine.__name__.replace('_', ' ')}", f"{far:.1%}", f"{fdr:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-rivals", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        ours, linear = Commands(Path(name)), Commands(Path(name), "kernel: linear")
        figures = list(public_sets(ours, linear))
        markdown(["Work", "kpcamon"], [row[:2] for row in figures])
        markdown(["Case", "FAR", "FDR"], elsewhere(ours))
        if not args.no_rivals:
            detectors = {
                "kpcamon": ours,
                "kpcamon, `kernel: linear`": linear,
                "Textbook kernel PCA": rival(rivals.textbook_kpca),
                "PyOD KPCA": rival(rivals.pyod_kpca),
                "Hotelling T²": rival(rivals.hotelling),
            }
            header = ["Detector", "TEP FAR / FDR", "SKAB F1 / FAR", "IMS FAR / first alarm", "Wind FAR / FDR"]
            markdown(header, side_by_side(detectors))
    if broken := [work for work, _, held in figures if not held]:
        raise SystemExit("Outside its guard:\n  " + "\n  ".join(broken))


if __name__ == "__main__":
    main()
