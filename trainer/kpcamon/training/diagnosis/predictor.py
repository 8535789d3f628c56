"""Fitting a Predictor: how to read the sensors, the kernel and the regressor, all by cross-validation."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from kpcamon.training.diagnosis.examples import Examples, FeatureSettings
from kpcamon.training.diagnosis.folds import thinned
from kpcamon.training.diagnosis.intervals import Errors, calibrate
from kpcamon.training.diagnosis.regressors import REGRESSORS, Components, Problem, first_directions
from kpcamon.training.diagnosis.summaries import Candidate, PredictionSummary
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.diagnosis.prediction import Interval, Predictor
from kpcamon_agent.errors import InputError

FEWEST_ROWS = 20
MEMORIES = ((1,), (1, 2, 4, 16), (4, 16, 64, 256))
WIDTHS = (1.0, 0.4, 2.5)
MOST_ROUNDS = 6
SEARCH_ROWS = 2500
SEARCH_ANCHORS = 128
ANCHORS = 256
# A later, more elaborate choice must lower the error by this much to displace an earlier one.
WORTH = 0.98
PAIRS = 400

Choice = TypeVar("Choice")


class RidgeTrial(NamedTuple):
    """Ridge regression under one choice of features, after each round of refining the directions."""

    settings: FeatureSettings
    features: Floats
    directions: list[Floats]  # for each fold
    strengths: list[int]  # the best penalty of each round before this one
    rmse: float


def fit_predictor(
    name: str, runs: list[Floats], targets: list[Floats], *, regressor: str | None = None, seed: int = 0
) -> tuple[Predictor, PredictionSummary]:
    """Learn `targets` (n,), NaN where unknown, from the runs (n, C) of consecutive steps."""
    _check(name, np.concatenate([np.empty(0), *targets]), regressor)
    search = Search(Examples(runs, targets, seed), seed)
    examples = search.examples
    trial = search.best_trial()
    width = _first_good({width: search.rmse(search.ridge(trial, width)).min() for width in WIDTHS})
    names = [regressor] if regressor else list(REGRESSORS)
    on_kernel = search.held_out(names, search.inputs(trial, width, ANCHORS))
    raw = examples.raw()
    on_raw = search.held_out(names, lambda _: raw)
    errors = {name: search.rmse(on_kernel[name]) for name in names}
    chosen = _first_good({name: errors[name].min() for name in names})
    strength = int(errors[chosen].argmin())

    estimate = search.in_units(on_kernel[chosen][:, strength])
    held_out = Errors(estimate, examples.target[search.tested], examples.age[search.tested])

    def interval(rows: Bools) -> Interval:
        usual, late = held_out.where(rows & search.usual), held_out.where(rows & ~search.usual)
        return calibrate(usual, late, examples.limits, max(trial.settings.spans))

    components, dual, slopes, offset = search.final(trial, width, chosen, strength)
    predictor = Predictor(
        name,
        examples.averages(trial.settings),
        components.directions,
        components.projection.kernel,
        components.projection.anchors,
        dual * search.scale,
        slopes * search.scale,
        search.centre + offset * search.scale,
        interval(search.fold >= 0),
    )
    # Coverage is held out too: each fold's interval is calibrated on the others.
    parts = [held_out.where(search.usual & (search.fold == fold)) for fold in range(len(search.test))]
    bands = [interval(search.fold != fold).around(part.estimate, part.age) for fold, part in enumerate(parts)]
    (middle, low, high) = np.concatenate(bands).T
    truth = held_out.truth[search.usual]
    shown = thinned(np.arange(len(truth)), PAIRS)
    summary = PredictionSummary(
        target=name,
        countdown=examples.countdown,
        rows=len(truth),
        folds=len(examples.folds),
        whole_runs=bool(examples.whole),
        spans=trial.settings.spans,
        components=components.projection.n_components,
        regressor=chosen,
        candidates=[
            Candidate(name, *search.marks(on_kernel[name]), *search.marks(on_raw[name])) for name in names
        ],
        coverage=float(np.mean((low <= truth) & (truth <= high))),
        interval_width=float(np.mean(high - low)),
        true=truth[shown].tolist(),
        predicted=middle[shown].tolist(),
    )
    return predictor, summary


class Search:
    """Held-out estimates of the standardised target. Whatever sees the target is refitted in each fold."""

    def __init__(self, examples: Examples, seed: int) -> None:
        self.examples = examples
        self.seed = seed
        self.centre, self.scale = float(examples.target.mean()), float(examples.target.std())
        self.y = (examples.target - self.centre) / self.scale
        self.train = [np.flatnonzero(fold.train) for fold in examples.folds]
        self.few = [thinned(rows, SEARCH_ROWS) for rows in self.train]
        self.test = [np.flatnonzero(fold.test) for fold in examples.folds]
        self.tested = np.concatenate(self.test)
        self.usual = ~examples.late[self.tested]
        self.truth = examples.target[self.tested[self.usual]]
        self.fold = np.repeat(np.arange(len(self.test)), [len(rows) for rows in self.test])

    def in_units(self, estimates: Floats) -> Floats:
        return self.centre + self.scale * estimates

    def rmse(self, estimates: Floats) -> Floats:
        """For each column of estimates (n, P)."""
        errors = self.in_units(estimates[self.usual]).clip(*self.examples.limits) - self.truth[:, None]
        return np.sqrt(np.square(errors).mean(axis=0))  # type: ignore[no-any-return]

    def marks(self, estimates: Floats) -> tuple[float, float]:
        """RMSE and R² of the best column."""
        rmse = float(self.rmse(estimates).min())
        return rmse, 1 - rmse**2 / float(self.truth.var())

    def best_trial(self) -> RidgeTrial:
        best = None
        for spans in MEMORIES:
            for whitened in (False, True):
                for trial in self._trials(FeatureSettings(spans, whitened)):
                    if best is None or trial.rmse < WORTH * best.rmse:
                        best = trial
        assert best
        return best

    def _trials(self, settings: FeatureSettings) -> list[RidgeTrial]:
        features = self.examples.features(settings)
        directions = [self._start(settings, features, rows) for rows in self.few]
        strengths: list[int] = []
        trials: list[RidgeTrial] = []
        for _ in range(MOST_ROUNDS + 1):
            fits = [self._ridge(features, *fold, 1.0) for fold in zip(self.few, directions, strict=True)]
            rmse = self.rmse(self._estimates(features, fits))
            trials.append(RidgeTrial(settings, features, directions, strengths, float(rmse.min())))
            if len(trials) > 2 and trials[-1].rmse > WORTH * trials[-2].rmse:
                break
            strengths = [*strengths, int(rmse.argmin())]
            directions = [
                components.refined(features[rows], weights[:, strengths[-1]])
                for rows, (components, weights, _) in zip(self.few, fits, strict=True)
            ]
        return trials[1:]  # the first has a direction for every feature, which is too many to export

    def _start(self, settings: FeatureSettings, features: Floats, rows: Ints) -> Floats:
        return (
            np.eye(features.shape[1]) if settings.whitened else first_directions(features[rows], self.y[rows])
        )

    def _ridge(
        self, features: Floats, rows: Ints, directions: Floats, width: float
    ) -> tuple[Components, Floats, Floats]:
        x = features[rows]
        components = Components(x, directions, width, SEARCH_ANCHORS, self.seed)
        return components, *Problem(components(x), self.y[rows]).solve("ridge")

    def _estimates(self, features: Floats, fits: list[tuple[Components, Floats, Floats]]) -> Floats:
        pairs = zip(self.test, fits, strict=True)
        return np.concatenate(
            [read(features[rows]) @ weights + offsets for rows, (read, weights, offsets) in pairs]
        )

    def ridge(self, trial: RidgeTrial, width: float) -> Floats:
        folds = zip(self.few, trial.directions, strict=True)
        return self._estimates(trial.features, [self._ridge(trial.features, *fold, width) for fold in folds])

    def inputs(self, trial: RidgeTrial, width: float, anchors: int) -> Callable[[int], Floats]:
        def of_fold(fold: int) -> Floats:
            x = trial.features[self.few[fold]]
            return Components(x, trial.directions[fold], width, anchors, self.seed)(trial.features)

        return of_fold

    def held_out(self, regressors: list[str], inputs: Callable[[int], Floats]) -> dict[str, Floats]:
        found: dict[str, list[Floats]] = {name: [] for name in regressors}
        for fold, (train, test) in enumerate(zip(self.train, self.test, strict=True)):
            x = inputs(fold)
            problem = Problem(x[train], self.y[train])
            for name in regressors:
                weights, offsets = problem.solve(name)
                found[name].append(x[test] @ weights + offsets)
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def final(
        self, trial: RidgeTrial, width: float, regressor: str, strength: int
    ) -> tuple[Components, Floats, Floats, float]:
        """The same steps on every example."""
        features = trial.features
        rows = np.arange(len(self.y))
        directions = self._start(trial.settings, features, rows)
        for penalty in trial.strengths:
            components, weights, _ = self._ridge(features, rows, directions, 1.0)
            directions = components.refined(features, weights[:, penalty])
        components = Components(features, directions, width, ANCHORS, self.seed)
        weights, offsets = Problem(components(features), self.y).solve(regressor)
        dual, slopes, offset = components.unfold(weights[:, strength])
        return components, dual, slopes, offset + float(offsets[strength])


def _first_good(errors: dict[Choice, float]) -> Choice:
    return next(choice for choice, error in errors.items() if WORTH * error <= min(errors.values()))


def _check(name: str, target: Floats, regressor: str | None) -> None:
    if regressor is not None and regressor not in REGRESSORS:
        raise InputError(f"the regressor is {regressor!r}: choose one of {', '.join(REGRESSORS)}")
    known = target[np.isfinite(target)]
    if len(known) < FEWEST_ROWS:
        raise InputError(
            f"the target {name!r} has a number in {len(known)} steps: give at least {FEWEST_ROWS}"
        )
    if not np.ptp(known):
        raise InputError(f"the target {name!r} is always {known[0]:g}: choose a column that varies")
