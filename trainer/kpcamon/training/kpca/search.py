"""Choose the kernel's settings: the candidate that finds most faults at the same chance of a false alarm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kpcamon.training.dataset.gather import Steps
from kpcamon.training.drift.limits import kernel_limits
from kpcamon.training.folds import Fold
from kpcamon.training.kpca.candidates import Candidate, Fitted
from kpcamon.training.kpca.width import sample
from kpcamon.training.settings import Settings, count_or_share
from kpcamon.training.summary import Trial
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.kpca.windows import Window

WIDTHS = (3.0, 1.0, 0.3, 0.1)
LAGS = (0, 1, 2)
COMPONENTS = (3, 6, 12, 25, 50, 100)
# A more elaborate candidate must find this much more of the faults to win.
CLEAR_GAIN = 0.01
# And this much more for each lag, since a longer window makes every alarm later.
LAG_COST = 0.1
_SEARCH_ROWS, _SEARCH_ANCHORS, _FINAL_ROWS, _FAULTS = 1500, 256, 20_000, 200
_SHOWN = 300


class Final(NamedTuple):
    fitted: Fitted
    features: Floats  # that it was fitted to
    held_out: Floats  # (n, 2): T² and SPE, NaN where no window ends
    training_scores: Floats  # leading scores under one fold's fit, of rows that it saw
    held_out_scores: Floats  # and of rows that it did not


@dataclass
class Search:
    """Healthy steps, with wanderings added, and the folds over them. Each fold fits its own kernel."""

    steps: Steps
    offsets: Floats  # (n, C)
    spread: Floats  # (C,): of each column, given the others
    watched: Bools
    folds: list[Fold]
    settings: Settings
    faulty: Steps  # labelled faults, if any, which replace the made-up ones

    def run(self, progress: Callable[[str], None]) -> tuple[Candidate, list[Trial]]:
        """Whitening and width first, from the plainest; then lags, for the best of those."""
        settings = self.settings
        lags = LAGS if settings.lags is None else (settings.lags,)
        windows = [settings.window] if settings.window else [Window(lag + 1) for lag in lags]
        widths = (
            (settings.width or 1.0,)
            if settings.width or settings.sigma or settings.kernel == "linear"
            else WIDTHS
        )
        whitens = (True, False) if settings.whiten is None else (settings.whiten,)
        most = count_or_share(settings.components or min(COMPONENTS[-1], len(self.steps) // 4))
        tried: list[tuple[Candidate, float]] = []
        best = 0

        def plan() -> Iterator[Candidate]:
            yield from (Candidate(windows[0], whiten, width, most) for whiten in whitens for width in widths)
            yield from (replace(tried[best][0], window=window, components=most) for window in windows[1:])

        for candidate in plan():
            progress(f"Trying kernel {len(tried) + 1} of {len(whitens) * len(widths) + len(windows) - 1}")
            tried.append(self._judge(candidate))
            longer = candidate.window.length - tried[best][0].window.length
            if tried[-1][1] > tried[best][1] + CLEAR_GAIN + LAG_COST * longer:
                best = len(tried) - 1
        trials = [
            Trial(each.width, each.whiten, each.window.length, int(each.components), found, number == best)
            for number, (each, found) in enumerate(tried)
        ]
        return tried[best][0], trials

    def finish(self, candidate: Candidate) -> Final:
        window, held_out = candidate.window, np.full((len(self.steps), 2), np.nan)
        for train, test in self.folds:
            features = self._features(candidate, train, _FINAL_ROWS)
            fitted, ends = self._fit(candidate, features), self._ends(window, test)
            for part in np.array_split(ends, 1 + len(ends) * window.length // 20_000):
                scores, t2, spe = fitted.project(window.rows(self._windows(window, part)))
                held_out[part, 0], held_out[part, 1] = t2, spe
        seen, unseen = fitted.project(sample(features, _SHOWN, 0))[0], sample(scores, _SHOWN, 0)
        features = self._features(candidate, np.ones(len(self.steps), dtype=bool), _FINAL_ROWS)
        return Final(self._fit(candidate, features, tries=3), features, held_out, seen[:, :3], unseen[:, :3])

    def _judge(self, candidate: Candidate) -> tuple[Candidate, float]:
        """The candidate with its best number of components, and the share of faulty windows that it finds."""
        window, healthy, faulty = candidate.window, [], []
        for number, (train, test) in enumerate(self.folds):
            features = self._features(candidate, train, _SEARCH_ROWS)
            ends = sample(self._ends(window, test), _SEARCH_ROWS // 2, number)
            if len(features) < 10 or not len(ends):
                return replace(candidate, components=1), 0.0
            fitted = candidate.fit(
                features, self.watched, self.settings, min(_SEARCH_ANCHORS, self.settings.anchors)
            )
            if not fitted.projection.n_components:
                return replace(candidate, components=1), 0.0
            healthy.append(fitted.statistics(window.rows(self._windows(window, ends))))
            faulty.append(fitted.statistics(window.rows(self._faults(window, ends, number))))
        most = min(statistics.shape[2] for statistics in healthy)
        counts = np.array(
            [most] if self.settings.components else [*(k for k in COMPONENTS if k < most), most]
        )
        held_out = np.concatenate([each[..., counts - 1] for each in healthy])
        limits = kernel_limits(held_out, counts, self.settings.false_alarm_budget)
        found = (np.concatenate([each[..., counts - 1] for each in faulty]) > limits).any(axis=1).mean(axis=0)
        fewest = int(np.argmax(found >= found.max() - CLEAR_GAIN))
        return replace(candidate, components=int(counts[fewest])), float(found[fewest])

    def _faults(self, window: Window, ends: Ints, seed: int) -> Floats:
        """Labelled windows, or held-out ones in which one column is biased, off in gain, stuck or noisy."""
        rng = np.random.default_rng([self.settings.seed, seed])
        if len(labelled := np.flatnonzero(self.faulty.depth >= window.length - 1)):
            ends = rng.choice(labelled, _FAULTS)
            return self.faulty.windows(ends, window.length)
        windows = self._windows(window, ends[(rng.random(_FAULTS) * len(ends)).astype(int)])
        rows, column = np.arange(_FAULTS), rng.choice(np.flatnonzero(self.watched), _FAULTS)
        reading = windows[rows, :, column]
        size = (rng.choice([-1, 1], _FAULTS) * rng.uniform(3, 12, _FAULTS) * self.spread[column])[:, None]
        elsewhere = self.steps.values[rng.integers(len(self.steps), size=_FAULTS), column][:, None]
        gain = rng.uniform(-0.5, 0.5, (_FAULTS, 1)) * (reading - elsewhere)
        noise = size * rng.standard_normal(reading.shape)
        kinds = reading + size, reading + gain, elsewhere, reading + noise
        windows[rows, :, column] = np.choose(rows[:, None] % len(kinds), kinds)
        return windows

    def _fit(self, candidate: Candidate, features: Floats, tries: int = 1) -> Fitted:
        return candidate.fit(features, self.watched, self.settings, self.settings.anchors, tries)

    def _features(self, candidate: Candidate, among: Bools, most: int) -> Floats:
        if self.settings.method == "exact":
            most = min(most, 5000)
        most = min(most, max(1000, 4_000_000 // (candidate.window.length * len(self.spread))))
        ends = sample(self._ends(candidate.window, among), most, self.settings.seed)
        return candidate.window.rows(self._windows(candidate.window, ends))

    def _ends(self, window: Window, among: Bools) -> Ints:
        return np.flatnonzero(among & (self.steps.depth >= window.length - 1))

    def _windows(self, window: Window, ends: Ints) -> Floats:
        return self.steps.windows(ends, window.length) + self.offsets[ends, None]
