"""Fit a machine's kernel PCA: weigh its columns, choose the kernel's width, and set the limits."""

from typing import NamedTuple

import numpy as np

from kpcamon.training.kpca.fit import fit_projection
from kpcamon.training.settings import Settings, count_or_share
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.core.kpca.kernels import Kernel
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.kpca.statistics import KernelLimits, KernelModel
from kpcamon_agent.core.residuals.behaviour import NormalBehaviour
from kpcamon_agent.fitting.behaviour import thinned
from kpcamon_agent.fitting.constants import Constants
from kpcamon_agent.fitting.detector import RANGE_SLACK
from kpcamon_agent.fitting.regression import k_means, squared_distances
from kpcamon_agent.fitting.shift_limits import recurring_peak

# σ over the median distance between anchors, widest first. A wide kernel is the smoother outside the history.
WIDTHS = (2.0, 0.5, 0.25)
_LEAST_GAIN = 0.1  # in the share of decoys that is caught, for which a narrower kernel is taken
_TRIED_ON = 0.7  # of the history. The rest is held out
_FEWEST_INSIDE = 0.2  # of the held-out rows
_VARIANCE_KEPT = 0.999
_FEWEST_ANCHORS, _MOST_ANCHORS, _ANCHOR_VALUES = 48, 128, 1024  # anchors times columns bounds a step's cost
_ROWS_PER_ANCHOR = 5
_UNEXPLAINED = 0.3  # of a column's deviation, which its residual keeps
_LOOP_CORRELATION = -0.5  # it is -0.9 on a clean loop, and seldom negative otherwise
_BESIDE_A_LOOP = 0.5  # the weight of all other columns together
_CONTROL_CHANCE = 6  # T² and SPE pass their control limits this many times as often as a chart passes its own
_ROUNDING = 1e-9  # a statistic under this share of its scale says nothing
_SAMPLE, _MOST_IN_ORDER = 1000, 20_000  # rows


class _Trial(NamedTuple):
    width: float
    projection: Projection
    caught: float  # the share of decoys


def fit_kernel(
    settings: Settings, constants: Constants, behaviour: NormalBehaviour, values: Floats, room: Floats
) -> tuple[KernelModel, KernelLimits]:
    """From healthy rows (n, C) in order. `room` is how far each scaled column may wander with no alarm.

    Each width is fitted to the first part of the history. The rest sets its limits, and gives the decoys:
    rows in which one sensor reads what it read at another time, so that only the combination is wrong.
    """
    sample = behaviour.bounded(thinned(values, _SAMPLE))
    looped = _on_loops(behaviour, sample)
    room = np.where(looped, 0.0, room)  # what looks like wandering there is the way round the loop
    weights = _weights(behaviour, sample, room, looped)
    cut = int(_TRIED_ON * len(values))
    past = behaviour.bounded(thinned(values[:cut])) * weights
    later = behaviour.bounded(values[cut:][-_MOST_IN_ORDER:]) * weights
    later = _within_range(later, past)
    # No result may depend on the order of the columns in the file.
    sensors = np.flatnonzero(behaviour.watched)
    sensors = sensors[np.argsort((behaviour.mean / behaviour.scale)[sensors], kind="stable")]
    rng = np.random.default_rng(settings.seed)
    decoys, wandered = thinned(later, _SAMPLE).copy(), thinned(later, _SAMPLE).copy()
    swapped = rng.choice(sensors[looped[sensors]] if looped.any() else sensors, len(decoys))
    decoys[np.arange(len(decoys)), swapped] = past[rng.integers(len(past), size=len(decoys)), swapped]
    wandered[:, sensors] += rng.choice([-1, 1], (len(wandered), len(sensors))) * (room * weights)[sensors]

    centres = _centres(past, settings)
    trials = []
    for width in _widths(settings):
        projection = _project(past, centres, width, settings)
        # The budget moves the limits, and must not change the kernel under them.
        control, action = _limits(projection, later, wandered, Constants())
        caught = projection.project(decoys)[2] > (action if looped.any() else control[1])
        trials.append(_Trial(width, projection, float(caught.mean())))
    most_caught = max(trial.caught for trial in trials)
    best = next(trial for trial in trials if trial.caught >= most_caught - _LEAST_GAIN)
    control, action = _limits(best.projection, later, wandered, constants)

    rows = behaviour.bounded(thinned(values)) * weights
    projection = _project(rows, _centres(rows, settings), best.width, settings)
    whole = behaviour.bounded(values[-_MOST_IN_ORDER:]) * weights
    action = max(action, _above_routine(projection.project(whole)[2], constants))
    if not looped.any():  # the charts then follow every sensor, and SPE need only alarm for what is gross
        action *= constants.margin**2
    t2, spe = control.tolist()
    limits = KernelLimits((t2, spe), action, constants.slow_weight)
    return KernelModel(weights, projection), limits


def _within_range(later: Floats, past: Floats) -> Floats:
    """The statistics judge only rows within the trained range, so only such rows set their limits."""
    low, high = past.min(axis=0), past.max(axis=0)
    slack = RANGE_SLACK * (high - low)
    inside = ((later >= low - slack) & (later <= high + slack)).all(axis=1)
    return later[inside] if inside.mean() > _FEWEST_INSIDE else later


def _on_loops(behaviour: NormalBehaviour, scaled: Floats) -> Bools:
    """(C,): the columns that go round a closed curve, as a temperature does that lags its daily load.

    Each then has two right values given the other, so no expected value can follow it, and only SPE sees
    the loop shrink. The sign is a large residual that vanishes where the other column is at its ends.
    """
    residuals = behaviour.compare(scaled).given_others
    unexplained = np.flatnonzero(behaviour.watched & (residuals.std(axis=0) > _UNEXPLAINED))
    pairs = _correlations(np.abs(residuals[:, unexplained]), np.abs(scaled)) < _LOOP_CORRELATION
    looped: Bools = pairs.any(axis=0) & behaviour.having("sensor", "input")
    looped[unexplained[(pairs & looped).any(axis=1)]] = True
    return looped


def _weights(behaviour: NormalBehaviour, scaled: Floats, room: Floats, looped: Bools) -> Floats:
    """(C,): what each scaled column counts for in the kernel's distance.

    Columns that all show one thing, such as the load, count as one together. What the charts let a column
    wander is a short distance at most. And a loop must not be lost among the rest, which the charts watch.
    """
    used = behaviour.having("sensor", "input")
    used[[column for column in behaviour.angles if not behaviour.watched[column]]] = False
    likeness = np.square(_correlations(scaled, scaled)) * used
    weights: Floats = used / np.sqrt(np.maximum(likeness.sum(axis=1), 1.0)) / (1 + 2 * room)
    # An input may go where it likes, and matters only as far as some sensor follows it.
    weights *= np.where(behaviour.watched, 1.0, np.sqrt(likeness[:, behaviour.watched].max(axis=1)))
    if looped.any():
        weights = np.where(looped, 1.0, _BESIDE_A_LOOP * weights / np.linalg.norm(weights))
    return weights


def _correlations(rows: Floats, others: Floats) -> Floats:
    """Of each column of `rows` with each of `others`."""
    left, right = (each - each.mean(axis=0) for each in (rows, others))
    lengths = np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0))
    correlations: Floats = left.T @ right / (lengths + 1e-12)
    return correlations


def _widths(settings: Settings) -> tuple[float, ...]:
    if settings.width:
        return (settings.width,)
    return WIDTHS if settings.kernel == "rbf" and not settings.sigma else WIDTHS[:1]


def _centres(rows: Floats, settings: Settings) -> Floats:
    count = settings.anchors or np.clip(_ANCHOR_VALUES // rows.shape[1], _FEWEST_ANCHORS, _MOST_ANCHORS)
    return k_means(rows, max(2, min(int(count), len(rows) // _ROWS_PER_ANCHOR)))


def _project(rows: Floats, centres: Floats, width: float, settings: Settings) -> Projection:
    squares = squared_distances(centres, centres)
    apart = squares[squares > 1e-12]
    sigma = settings.sigma or width * (float(np.sqrt(np.median(apart))) if apart.size else 1.0)
    kernel = Kernel(
        settings.kernel,
        0.5 / sigma**2,
        settings.degree or 3,
        1.0 if settings.coef0 is None else settings.coef0,
    )
    # A kernel of x·y has few features, and to keep nearly all of them would leave nothing for SPE.
    share = _VARIANCE_KEPT if settings.kernel == "rbf" else 0.9
    components = count_or_share(settings.components) if settings.components else share
    if settings.method == "exact":  # every row is an anchor, and is stored in the model
        return fit_projection(
            thinned(rows, settings.anchors or 4 * _MOST_ANCHORS), kernel, components=components
        )
    method = "nystroem" if settings.method == "auto" else settings.method
    features = settings.anchors or 4 * _MOST_ANCHORS
    return fit_projection(
        rows,
        kernel,
        components=components,
        method=method,
        n_anchors=features,
        seed=settings.seed,
        anchors=centres,
    )


def _limits(
    projection: Projection, later: Floats, wandered: Floats, constants: Constants
) -> tuple[Floats, float]:
    """The control limits of T² and SPE, and SPE's action limit, which allows what the charts allow."""
    statistics = np.column_stack(projection.project(later)[1:])
    passed = np.quantile(statistics, 1 - min(_CONTROL_CHANCE * constants.chance, 0.5), axis=0)
    control = np.maximum(passed, [_ROUNDING, _ROUNDING * (projection.total_variance or 1.0)])
    recurring = _above_routine(statistics[:, 1], constants)
    tolerated = np.quantile(projection.project(wandered)[2], 0.9)
    return control, float(max(constants.margin * control[1], recurring, tolerated))


def _above_routine(spe: Floats, constants: Constants) -> float:
    """SPE is a squared distance, so the margin is squared too. Its tail is long, so the chance is smaller."""
    return constants.margin**2 * float(recurring_peak(spe[:, None], constants.chance / 2)[0])
