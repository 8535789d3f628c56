"""Default settings on the corpus of public sources, beside the rivals. docs/detection.md has the protocol.

Each case is a folder `corpus/SOURCE/CASE` under KPCAMON_DATA, with a history (train.parquet) and what came
later (test.parquet), whose `fault` column is 1 for faulty, 0 for healthy and -1 for unknown.
"""

import argparse
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import kpcamon
from benchmarks import rivals
from benchmarks.datasets import FOLDER
from benchmarks.table import markdown
from kpcamon_agent.core.arrays import Bools, Ints

MEANS = ["false", "found", "events", "planted"]
FEWEST_HEALTHY = 30  # rows, for a false share to count
FEWEST_TO_PLANT_IN = 600
MOST_ACCEPTS = 12
STANDING = 30  # healthy rows. A fault earns nothing from an alarm that stood for that many before it
# The design was made without these, and then corrected on them. docs/detection.md reports them apart.
SET_ASIDE = {"3w-slow", "campusboiler", "canary", "cobot", "edp", "gasturbine", "lbnl-ahu", "papermill"}

Figures = dict[str, float]
# Later rows, and which of them are healthy → which are in alarm.
Watch = Callable[[pd.DataFrame, Bools], Bools]


def spans(mask: Bools) -> Ints:
    """The start and the stop of each unbroken stretch, (n, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def percent(mask: Bools) -> float:
    return 100 * float(np.mean(mask)) if len(mask) else np.nan


class CorpusCase:
    """One case of the corpus."""

    def __init__(self, folder: Path) -> None:
        self.name = f"{folder.parent.name}/{folder.name}"
        self.history = pd.read_parquet(folder / "train.parquet")
        self.later = pd.read_parquet(folder / "test.parquet")
        labels = self.later.pop("fault").to_numpy()
        self.healthy, self.faulty = labels == 0, labels == 1

    def figures(self, alarm: Bools, watch: Watch) -> Figures:
        """Of a detector that gave `alarm` on the later rows as they are."""
        spoiled, planted = self._spoiled()
        earned = alarm.copy()
        for start, stop in spans(self.faulty):
            before = np.flatnonzero(self.healthy[:start])[-STANDING:]
            if len(before) and alarm[before].all():
                earned[start:stop] = False
        return {
            "false": percent(alarm[self.healthy]) if self.healthy.sum() >= FEWEST_HEALTHY else np.nan,
            "found": percent(earned[self.faulty]),
            "events": percent(np.array([earned[start:stop].any() for start, stop in spans(self.faulty)])),
            # Rows that are in alarm anyway earn nothing, so a standing alarm scores no better than silence.
            "planted": percent((watch(spoiled, self.healthy & ~planted) & ~alarm)[planted])
            if planted.any()
            else np.nan,
        }

    def _analogue_sensors(self) -> list[str]:
        """Those with many values and few gaps that are no counters."""
        return [
            name
            for name, values in self.history.select_dtypes("number").items()
            if values.nunique() >= 50
            and min(values.notna().mean(), self.later[name].notna().mean()) > 0.9
            and not values.dropna().is_monotonic_increasing
        ]

    def _spoiled(self) -> tuple[pd.DataFrame, Bools]:
        """The later rows with six faults, evenly spaced: a step of 2σ, a ramp to 4σ, a stuck value, twice."""
        rows, sensors = np.flatnonzero(self.healthy), self._analogue_sensors()
        spoiled, planted = self.later.copy(), np.zeros(len(self.later), bool)
        if len(rows) < FEWEST_TO_PLANT_IN or not sensors:
            return spoiled, planted
        rng, length = (
            np.random.default_rng(zlib.crc32(self.name.encode())),
            np.clip(len(rows) // 40, 40, 2000),
        )
        for number, kind in enumerate(["step", "ramp", "stuck"] * 2):
            first = int((number + 0.4) * len(rows) / 6)
            at, sensor = rows[first : first + length], sensors[rng.integers(len(sensors))]
            low, high = self.history[sensor].quantile([0.05, 0.95])
            sigma = rng.choice([-1, 1]) * (high - low) / 3.29  # that of a normal with these quantiles
            values = spoiled[sensor].to_numpy(float, copy=True)
            if kind == "stuck":
                values[at] = values[at[0]]
            else:
                values[at] += 2 * sigma if kind == "step" else np.linspace(0, 4 * sigma, length)
            spoiled[sensor], planted[at] = values, True
        return spoiled, planted


def scores_by_row(model: kpcamon.TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
    """What the agent would show at each row's time."""
    steps = kpcamon.replay(model, rows)
    steps["time"] = steps["time"].dt.tz_localize(None).dt.as_unit("ns")
    newest = steps.drop_duplicates("time", keep="last").set_index("time").sort_index()
    return newest.reindex(rows["time"].dt.as_unit("ns"), method="ffill")


def in_alarm(model: kpcamon.TrainedModel, rows: pd.DataFrame) -> Bools:
    return scores_by_row(model, rows)["alarm"].to_numpy() == 1


def unattended(folder: Path) -> Figures:
    trial = CorpusCase(folder)
    model = kpcamon.train(trial.history)
    scores = scores_by_row(model, trial.later)
    alarm = scores["alarm"].to_numpy() == 1
    figures = trial.figures(alarm, lambda rows, _: in_alarm(model, rows))
    over = (scores["t2"] > scores["t2_limit"]) | (scores["spe"] > scores["spe_limit"])
    unwatched = ~scores["state"].isin(["scoring", "off"]).to_numpy()
    return figures | {
        "kernel": percent(over.to_numpy()[alarm & trial.faulty]),
        "unwatched": percent(unwatched),
    }


def with_operator(folder: Path) -> Figures:
    """Each false alarm that has lasted 2% of the history's length is accepted as the new normal."""
    trial = CorpusCase(folder)
    trained, wait = kpcamon.train(trial.history), max(20, len(trial.history) // 50)

    def attend(rows: pd.DataFrame, healthy: Bools) -> tuple[Bools, int]:
        model, alarm, now = trained, np.zeros(len(rows), bool), 0
        for accepts in range(MOST_ACCEPTS + 1):
            alarm[now:] = in_alarm(model, rows[now:])
            starts, stops = spans((alarm & healthy)[now:]).T
            lasting = starts[stops - starts > wait]
            if not len(lasting) or accepts == MOST_ACCEPTS:
                break
            now += lasting[0] + wait
            model = kpcamon.rebaseline(model, rows[now - wait : now])
        return alarm, accepts

    alarm, accepts = attend(trial.later, trial.healthy)
    return trial.figures(alarm, lambda rows, healthy: attend(rows, healthy)[0]) | {"accepts": accepts}


def with_rival(folder: Path, name: str) -> Figures:
    trial = CorpusCase(folder)
    usual = trial.history.select_dtypes("number").median().dropna()

    def filled(rows: pd.DataFrame) -> np.ndarray:
        return rows[usual.index].ffill().fillna(usual).to_numpy(float)

    with threadpool_limits(1):
        judge = rivals.HELD_OUT[name](filled(trial.history))
        return trial.figures(judge(filled(trial.later)), lambda rows, _: judge(filled(rows)))


class Corpus:
    def __init__(self, folders: list[Path], pool: Executor) -> None:
        self._folders, self._pool = folders, pool

    def cases(self, judge: Callable[[Path], Figures]) -> pd.DataFrame:
        names = pd.MultiIndex.from_tuples(
            [each.parts[-2:] for each in self._folders], names=["Source", "Case"]
        )
        return pd.DataFrame(self._pool.map(judge, self._folders), names)


def means(cases: pd.DataFrame) -> pd.Series:
    """Each source weighs the same, however many cases it has."""
    return cases.groupby("Source").mean().mean()


def show(title: str, columns: Iterable[str], rows: Iterable[tuple[str, Iterable[float]]]) -> None:
    cells = ([name, *("" if np.isnan(each) else f"{each:.1f}" for each in row)] for name, row in rows)
    markdown([title, *columns], cells)


def show_sources(cases: pd.DataFrame, each_case: bool) -> None:
    if each_case:
        show("Case", cases, (("/".join(name), row) for name, row in cases.iterrows()))
    aside = cases.index.get_level_values("Source").isin(SET_ASIDE)
    groups = {
        "Mean of the open sources": cases[~aside],
        "Mean of those set aside": cases[aside],
        "Mean": cases,
    }
    totals = [(name, means(group)) for name, group in groups.items()]
    show("Source", cases, [*cases.groupby("Source").mean().iterrows(), *totals])


def case_folders(parser: argparse.ArgumentParser, sources: list[str]) -> list[Path]:
    found = sorted(path.parent for path in FOLDER.glob("corpus/*/*/test.parquet"))
    known = {folder.parent.name for folder in found}
    if not found or not known.issuperset(sources):
        parser.error(f"{FOLDER / 'corpus'} has {', '.join(sorted(known)) or 'no cases: set KPCAMON_DATA'}")
    return [each for each in found if each.parent.name in (sources or known)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", metavar="SOURCE", nargs="*", help="default: all")
    parser.add_argument("--cases", action="store_true", help="also show each case")
    parser.add_argument("--jobs", metavar="N", type=int, help="cases at once (default: the cores)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-rivals", action="store_true")
    mode.add_argument("--operator", action="store_true", help="accept each lasting false alarm as normal")
    args = parser.parse_args()
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        corpus = Corpus(case_folders(parser, args.sources), pool)
        ours = corpus.cases(with_operator if args.operator else unattended)
        show_sources(ours, args.cases)
        if not (args.operator or args.no_rivals):
            theirs = [(name, means(corpus.cases(partial(with_rival, name=name)))) for name in rivals.HELD_OUT]
            show("Detector", MEANS, [("kpcamon", means(ours)[MEANS]), *theirs])


if __name__ == "__main__":
    main()
