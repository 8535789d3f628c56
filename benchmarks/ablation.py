"""What each mechanism of the detector earns: the corpus and the simulated machines with it switched off."""

import argparse
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import kpcamon
from benchmarks import corpus, histories
from benchmarks.machines import MACHINES
from benchmarks.plants import PLANTS
from benchmarks.table import markdown
from kpcamon_agent.core.charts import Charted
from kpcamon_agent.core.residuals.feed import Noise
from kpcamon_agent.core.residuals.stops import Stops
from kpcamon_agent.fitting.behaviour import fit_behaviour
from kpcamon_agent.fitting.constants import Constants

SEED = 7
_CORE, _FITTING, _TRAINING = "kpcamon_agent.core.", "kpcamon_agent.fitting.", "kpcamon.training."
_MOST_FALSE, _LEAST_FOUND = 0.02, 0.9  # on a simulated machine


def _constants(**changed: float) -> dict[str, Any]:
    return {_TRAINING + "trainer.Constants": lambda: Constants(**changed)}


def _silent(_chart: object, _state: object, series: np.ndarray, _judged: object) -> Charted:
    return Charted(np.zeros(series.shape))


def _quiet_feed(_feed: object, _state: object, seen: Any, _echoes: object) -> Noise:
    never = np.zeros_like(seen.live)
    return Noise(never, never, None)


def _straight(values: np.ndarray, columns: Any, constants: Constants, _: bool, **rest: Any) -> Any:
    return fit_behaviour(values, columns, constants, False, **rest)


def _no_stops(values: np.ndarray, *_: object) -> Stops:
    return Stops(np.zeros(values.shape[1]), np.full(values.shape[1], -1), 1e30, 0.0)


# For each mechanism, what to patch in order to switch it off.
SWITCHES: dict[str, dict[str, Any]] = {
    "kernel regression": {_TRAINING + "detector.fit_behaviour": _straight},
    "local spread": {_FITTING + "regression._local_spread": lambda weights, _: np.ones(weights.shape[:2])},
    "choice of shrinkage": {
        _FITTING + "behaviour._choose_shrinkage": lambda v, *_: np.full(v.shape[1], 0.01)
    },
    "unfamiliar rows not held out": {
        _FITTING + "behaviour._familiar_rows": lambda values, _, folds: np.arange(folds[0][0], len(values))
    },
    "following set points": {_TRAINING + "detector._following_set_points": lambda behaviour: behaviour},
    "stops": {_TRAINING + "dataset.training_set.fit_stops": _no_stops},
    "idle parts": {_FITTING + "stops._partners": lambda zero: np.full(zero.shape[1], -1)},
    "starts": {_TRAINING + "detector.fit_starts": lambda detector, *_: detector.starts},
    "extrapolation variance": _constants(slope_error=0.0, input_slope_error=0.0),
    "new conditions": {_CORE + "residuals.spread.Spread._new_conditions": lambda *_: None},
    "quantisation": {_CORE + "residuals.feed.Feed._rounding": lambda *_: None},
    "noisy feed": {_CORE + "residuals.feed.Feed.noise": _quiet_feed},
    "tolerance": _constants(tolerance=0.0),
    "room to wander": _constants(baseline_gain=0.0),
    "wandering as the plant does": {_FITTING + "shift_limits._as_the_plant": lambda wandering, _: wandering},
    "room for a short history": _constants(short_history=0.0),
    "room for a sudden move": _constants(sudden_share=0.0),
    "holding a jump": _constants(healthy_jump=0.0),
    "healthy jumps": _constants(healthy_jump=np.inf),
    "margin on the range": _constants(range_margin=1.0),
    "recurring peaks": {_FITTING + "shift_limits._BLOCK_CHANCE": np.inf},
    "joint limit": _constants(joint_margin=1e6),
    "noise chart": {_CORE + "charts.noise.NoiseChart.advance": _silent},
    "flatline chart": {_CORE + "charts.flatline.FlatlineChart.advance": _silent},
    "time for a slow sensor to stick": {_FITTING + "detector._STUCK_DEVIATIONS": 0.0},
    "SPE's alarm": {_TRAINING + "kernel._above_routine": lambda *_: 1e30},
    "loops": {_TRAINING + "kernel._LOOP_CORRELATION": -2.0},
    "choice of width": {_TRAINING + "kernel.WIDTHS": (2.0,)},
    **histories.SWITCHES,
}


@contextmanager
def switched_off(name: str | None) -> Iterator[None]:
    with ExitStack() as stack:
        for target, replacement in SWITCHES[name].items() if name else ():
            stack.enter_context(mock.patch(target, replacement))
        yield


def on_corpus(name: str | None, folder: Path) -> corpus.Figures:
    with switched_off(name):
        return corpus.unattended(folder)


def fails(name: str | None, number: int) -> str:
    """The name of a simulated machine, if it cries wolf or its fault is missed."""
    make = [*MACHINES, *PLANTS][number]
    scenario = make(SEED) if make in PLANTS else make(np.random.default_rng(SEED))
    with switched_off(name):
        model = kpcamon.train(scenario.history)
        false, found = (kpcamon.replay(model, rows)["alarm"].to_numpy().mean() for rows in scenario[1:])
    return make.__name__ if false > _MOST_FALSE or found < _LEAST_FOUND else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="MECHANISM", nargs="*", help=f"of {', '.join(SWITCHES)}")
    parser.add_argument("--jobs", metavar="N", type=int, help="cases at once (default: the cores)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SWITCHES):
        parser.error(f"there is no mechanism {min(unknown)!r}")

    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        cases = corpus.Corpus(corpus.case_folders(parser, []), pool)

        def row(name: str | None) -> list[str]:
            figures = corpus.means(cases.cases(partial(on_corpus, name)))[[*corpus.MEANS, "kernel"]]
            failed = pool.map(partial(fails, name), range(len(MACHINES) + len(PLANTS)))
            return [name or "nothing", *(f"{each:.1f}" for each in figures), ", ".join(filter(None, failed))]

        header = ["Switched off", *corpus.MEANS, "kernel", "Simulated machines that fail"]
        markdown(header, map(row, [None, *(args.names or SWITCHES)]))


if __name__ == "__main__":
    main()
