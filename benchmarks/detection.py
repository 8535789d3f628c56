"""Detection on the public data and on simulated machines, through the commands, beside the rivals."""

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
from benchmarks.table import Row, show
from kpcamon.commands.cli import main as command
from kpcamon.training.drift.limits import alarms
from kpcamon_agent.formats.model import load_model


class Commands:
    """`kpcamon train` and `kpcamon replay` on CSV files, with a train.yaml if there is one."""

    def __init__(self, folder: Path, config: str = "", kernel_alone: bool = False) -> None:
        self.folder, self.config, self.kernel_alone = folder, config, kernel_alone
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
        scores = pl.read_csv(
            self.folder / "scores.csv", infer_schema_length=None, schema_overrides={"top_sensor": str}
        )
        if not self.kernel_alone:
            return scores
        core = load_model(model)
        ratios = scores.select("t2", "spe", drift=0).fill_null(0).to_numpy() / core.limits
        return pl.DataFrame({"alarm": alarms(ratios, core.alarm, core.window)})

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


def targets(ours: Commands) -> Iterator[Row]:
    far, fdr, every = protocols.tennessee(ours)
    yield Row(
        "TEP: FAR / FDR",
        f"{far:.1%} / {fdr:.1%} ({every:.1%} of 21)",
        "",
        "≤ 1% / ≥ 95.5%",
        far <= 0.01 and fdr >= 0.955,
    )
    yield Row("TEP: training, CPU", f"{ours.seconds:.1f} s", "", "≤ 10 s", ours.seconds <= 10)
    f1, far = protocols.skab(ours)
    yield Row("SKAB: F1 / FAR", f"{f1:.3f} / {far:.2%}", "", "≥ 0.82 / ≤ 7%", f1 >= 0.82 and far <= 0.07)
    far, first, blamed = protocols.ims(ours)
    met = far <= 0.01 and (first or 9999) <= 540 and blamed == "0"
    yield Row(
        "IMS: FAR / first alarm / blame", f"{far:.1%} / {first} / {blamed}", "", "≤ 1% / ≤ 540 / 0", met
    )
    far, lower, low = protocols.wind(ours)
    met = far <= 0.02 and lower >= 0.85 and low >= 0.5
    yield Row(
        "Wind: FAR / FDR at 0.70 / at 0.85",
        f"{far:.1%} / {lower:.1%} / {low:.1%}",
        "",
        "≤ 2% / ≥ 85% / ≥ 50%",
        met,
    )
    yield Row("Wind: training, CPU", f"{ours.seconds:.1f} s", "", "≤ 30 s", ours.seconds <= 30)
    right, least = protocols.blame(ours)
    yield Row(
        "TEP, 5σ bias: blamed first", f"{right:.1%} (worst sensor {least:.1%})", "", "≥ 95%", right >= 0.95
    )
    spiked = protocols.tennessee(ours, protocols.spiked_history())[1]
    yield Row("TEP, 2% spikes: FDR", f"{spiked:.1%}", "", "falls ≤ 2 points", fdr - spiked <= 0.02)
    scored, far = protocols.one_lost(ours)
    yield Row(
        "TEP, one sensor lost: scored / worst FAR",
        f"{scored:.0%} / {far:.1%}",
        "",
        "100% / ≤ 2%",
        scored == 1 and far <= 0.02,
    )


def side_by_side(detectors: dict[str, Detector]) -> None:
    print("| Detector | TEP FAR / FDR | SKAB F1 / FAR | IMS FAR / first alarm | Wind FAR / FDR |")
    print("|---|---|---|---|---|")
    for name, detector in detectors.items():
        cells = (
            "{:.1%} / {:.1%}".format(*protocols.tennessee(detector)),
            "{:.2f} / {:.1%}".format(*protocols.skab(detector)),
            "{:.1%} / {}".format(*protocols.ims(detector)),
            "{:.1%} / {:.0%} / {:.0%}".format(*protocols.wind(detector)),
        )
        print("|", " | ".join([name, *cells]), "|", flush=True)


def elsewhere(ours: Commands) -> None:
    """Other splits, and the simulated machines from a seed of their own."""
    print("| Case | FAR | FDR |\n|---|---|---|")
    far, lower, low = protocols.wind(ours, learned=10, judged=9)
    print(f"| Wind, from October to September | {far:.1%} | {lower:.0%} / {low:.0%} |")
    score = ours(tep("d00_te"))
    found = np.mean([score(tep(f"d{fault:02}"))["alarm"][20:].mean() for fault in protocols.TEP_FAULTS])
    print(f"| TEP, from `d00_te` to `dNN` | {score(tep('d00'))['alarm'].mean():.1%} | {found:.0%} |")
    for machine in MACHINES:
        case = machine(np.random.default_rng(2027))
        score = ours(case.history)
        far, fdr = (score(rows)["alarm"].mean() for rows in (case.healthy, case.faulty))
        print(f"| Simulated: {machine.__name__.replace('_', ' ')} | {far:.1%} | {fdr:.0%} |", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, linear = Path(name), "kernel: linear\nregions: 1"
        show(targets(Commands(folder)))
        print()
        side_by_side(
            {
                "kpcamon": Commands(folder),
                "kpcamon, all linear": Commands(folder, linear),
                "kpcamon's T² and SPE alone": Commands(folder, kernel_alone=True),
                "Linear PCA, calibrated alike": Commands(folder, linear, kernel_alone=True),
                "Textbook kernel PCA": rival(rivals.textbook_kpca),
                "PyOD KPCA": rival(rivals.pyod_kpca),
                "Hotelling T²": rival(rivals.hotelling),
            }
        )
        print()
        elsewhere(Commands(folder))


if __name__ == "__main__":
    main()
