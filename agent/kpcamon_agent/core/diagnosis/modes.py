"""Naming a fault: the likeliest of the learned signatures, or `unknown` when even that one does not fit."""

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import accumulate, pairwise

import msgspec
import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, require_shape
from kpcamon_agent.core.kpca.kernels import chunks
from kpcamon_agent.core.scores import UNKNOWN_MODE
from kpcamon_agent.core.smoothing import running_weights, smooth
from kpcamon_agent.core.streaks import after, carry, streak

NORMAL_MODE = "normal"
# The degrees of freedom of each signature's Student t.
TAILS = 20.0
# One step counts against a mode by at most this log-likelihood, so that neither a spike nor a fault that
# has ended outweighs the steps that follow.
MOST_EVIDENCE = 20.0
# A step of less than this share of the usual one is as good as none.
STILL = 0.05
# Spans for which a fault must fit to be confirmed.
CONFIRMING = 2
# A fault fits from this much smaller than it was recorded at, to this much larger.
SIZES = (-0.5, 2.0)
# The likeliest mode, for how many steps it has fitted, and the mode that was last confirmed.
MEMORY = 3


class Symptoms(Part, frozen=True):
    """Readings to 2R symptoms: R whitened surprises, then how lively each of the R columns is.

    A surprise is what a healthy machine would not have done after the step before. It points at a fault's
    cause, whereas the readings wander off with its effects. Liveliness shows a stuck or a noisy signal.
    """

    columns: tuple[int, ...]  # the R columns that are read
    centre: Floats  # (R,)
    now: Floats  # (R, R)
    before: Floats  # (R, R); zero where the order of the rows says nothing
    usual_step: Floats  # (R,)
    liveliness: Floats  # (2, R): its healthy mean, and the gain that standardises it
    level: float  # surprises level off at this many healthy deviations

    def __post_init__(self) -> None:
        size = len(self.columns)
        for name in ("centre", "usual_step"):
            require_shape(name, getattr(self, name), size)
        for name in ("now", "before"):
            require_shape(name, getattr(self, name), size, size)
        require_shape("liveliness", self.liveliness, 2, size)

    def of(self, readings: Floats, previous: Floats, first: Bools) -> Floats:
        """Symptoms (..., 2R) of readings (..., R). Where `first` (..., 1) is set there is no step before."""
        previous = np.where(first, readings, previous)
        surprise = (readings - self.centre) @ self.now - (previous - self.centre) @ self.before
        surprise /= np.sqrt(1 + np.vecdot(surprise, surprise) / (self.level**2 * len(self.columns)))[
            ..., None
        ]
        lively = (liveliness(readings - previous, self.usual_step) - self.liveliness[0]) * self.liveliness[1]
        return np.concatenate([surprise, np.where(first, 0.0, lively)], axis=-1)


def liveliness(step: Floats, usual: Floats) -> Floats:
    return np.log(np.minimum(np.abs(step) / usual, 1e3) + STILL)


class Signatures(Part, frozen=True):
    """For each of K modes, how single symptoms are spread, and how their moving average is."""

    means: Floats  # (K, 2R)
    roots: Floats  # (R, K, R): each mode's whitening of the surprises
    slopes: Floats  # (R, K): the log-likelihood of liveliness is linear
    offsets: Floats  # (K,)
    wander: Floats  # (K, Q, 2R): the directions in which an average may stray, scaled to what is forgiven

    def __post_init__(self) -> None:
        count, size = self.offsets.size, self.slopes.shape[0]
        require_shape("means", self.means, count, 2 * size)
        require_shape("roots", self.roots, size, count, size)
        require_shape("slopes", self.slopes, size, count)
        require_shape("wander", self.wander, count, self.wander.size // (2 * size * count), 2 * size)

    @cached_property
    def _centres(self) -> Floats:
        return np.einsum("kr,rks->ks", self.means[:, : len(self.roots)], self.roots)  # type: ignore[no-any-return]

    @cached_property
    def _gauges(self) -> tuple[Floats, Floats, Floats]:
        """Axes (2R, K·(Q + 2)), where each mode's mean lies on its own, and the size of its mean surprise.

        A mode's axes are its mean, the direction in which it grows, and those in which it wanders.
        """
        shifts = self.means - self.means[0]
        shifts[:, len(self.roots) :] = 0
        growth = shifts - np.einsum("kq,kqr->kr", np.vecdot(self.wander, shifts[:, None]), self.wander)
        sizes = np.sqrt(np.abs(np.vecdot(growth, shifts))) + 1e-9
        axes = np.concatenate([self.means[:, None], (growth / sizes[:, None])[:, None], self.wander], axis=1)
        return axes.reshape(-1, axes.shape[-1]).T, np.vecdot(axes, self.means[:, None]), sizes

    def evidence(self, symptoms: Floats) -> Floats:
        """Log-likelihoods (n, K) of symptoms (n, 2R), counted from the likeliest mode's."""
        size = len(self.roots)
        white = (symptoms[:, :size] @ self.roots.reshape(size, -1)).reshape(len(symptoms), -1, size)
        white -= self._centres
        logs = symptoms[:, size:] @ self.slopes + self.offsets
        logs -= (TAILS + size) / 2 * np.log1p(np.vecdot(white, white) / TAILS)
        return np.maximum(logs - logs.max(axis=1, keepdims=True), -MOST_EVIDENCE)  # type: ignore[no-any-return]

    def misfit(self, average: Floats) -> Floats:
        """Squared Mahalanobis distances (n, K) of averaged symptoms (n, 2R), at the size that fits best."""
        axes, centres, sizes = self._gauges
        away = (average @ axes).reshape(-1, *centres.shape) - centres
        plain = np.vecdot(average, average)[:, None] - 2 * away[..., 0] - centres[:, 0]
        beyond = away[..., 1] - away[..., 1].clip(SIZES[0] * sizes, SIZES[1] * sizes)
        return plain - np.vecdot(away[..., 1:], away[..., 1:]) + beyond**2  # type: ignore[no-any-return]


class Modes(Part, frozen=True):
    """In an alarm the answer is a fault or `unknown`. Outside one it is `normal`, unless a fault that fits
    leads `normal` by more than `margin`.

    Some faults develop beyond what was recorded of them. So one that has fitted for long enough is
    confirmed: it keeps its name within a wider limit, until another mode fits or `normal` leads.

    A stream's state is its count of steps, the MEMORY, its last readings, and its averages.
    """

    names: tuple[str, ...]  # normal, the K - 1 faults, unknown
    symptoms: Symptoms
    signatures: Signatures
    span: int  # steps over which evidence is averaged
    symptom_span: int
    limits: Floats  # (K, 2) of the misfit: to be named, and to keep the name
    margin: float

    def __post_init__(self) -> None:
        require_shape("limits", self.limits, len(self.names) - 1, 2)
        require_shape("means", self.signatures.means, len(self.limits), 2 * len(self.symptoms.columns))
        if (self.names[0], self.names[-1]) != (NORMAL_MODE, UNKNOWN_MODE) or min(
            self.span, self.symptom_span
        ) < 1:
            raise ValueError("modes run from normal to unknown, and their spans are 1 or more")
        if len({name.strip().casefold() for name in self.names} - {""}) != len(self.names):
            raise ValueError(f"each mode needs a name of its own, but they are {', '.join(self.names)}")

    def renamed(self, mapping: Mapping[str, str]) -> "Modes":
        """The same modes under new names. ValueError if an old name is no fault, or a new one is taken."""
        faults = self.names[1:-1]
        for old in mapping:
            if old not in faults:
                raise ValueError(f"there is no fault mode {old!r}: the model has {', '.join(faults)}")
        return msgspec.structs.replace(self, names=tuple(mapping.get(name, name) for name in self.names))

    @cached_property
    def _parts(self) -> list[slice]:
        edges = accumulate([0, 1, MEMORY, len(self._columns), *self.signatures.means.shape])
        return [slice(*edge) for edge in pairwise(edges)]

    @cached_property
    def _columns(self) -> Ints:
        return np.array(self.symptoms.columns)

    def start(self) -> Floats:
        return np.zeros(self._parts[-1].stop)

    def advance(self, state: Floats, values: Floats, live: Bools, alarm: Bools) -> Ints:
        """Indices (T, B) into `names`, for values (T, B, C). `state` (B, N) is updated in place."""
        mode = np.empty(live.shape, dtype=np.int64)
        for steps in chunks(len(live), live.shape[1] * self.signatures.means.size):
            mode[steps] = self._advance(state, values[steps][..., self._columns], live[steps], alarm[steps])
        return mode

    def _advance(self, state: Floats, readings: Floats, live: Bools, alarm: Bools) -> Ints:
        counted, memory, last, evidence, average = (state[:, part] for part in self._parts)
        count, weight = running_weights(live, counted[:, 0], np.array([self.span, self.symptom_span]))
        previous = after(last[:, None], carry(readings, live[..., None], last.copy()))[:-1]
        symptoms = self.symptoms.of(readings, previous, count <= 1)
        evidence = smooth(_by_row(self.signatures.evidence, symptoms), weight[..., :1], evidence)
        misfit = _by_row(self.signatures.misfit, smooth(symptoms, weight[..., 1:], average))
        return self.decide(memory, evidence, misfit, count[..., 0], live, alarm)

    def decide(
        self, memory: Floats, evidence: Floats, misfit: Floats, count: Floats, live: Bools, alarm: Bools
    ) -> Ints:
        """The verdicts (T, B) on evidence and misfit (T, B, K) that have been averaged for `count` steps."""
        unknown, best = len(self.limits), evidence.argmax(axis=-1)
        misfit = misfit * settled(count, self.symptom_span)[..., None]
        fits = _pick(misfit, best) <= self.limits[best, 0]
        changed = best != after(memory[:, :1, None], best[..., None].astype(float))[:-1, :, 0]
        confirmed = streak(live & fits, changed | ~fits, memory[:, 1]) >= CONFIRMING * self.span
        held = carry(best.astype(float), confirmed | (best == 0), memory[:, 2]).astype(np.int64)
        mode = np.where(fits, best, held * (_pick(misfit, held) <= self.limits[held, 1]))
        sure = (_pick(evidence, mode) - evidence[..., 0]) * settled(count, self.span) > self.margin
        return np.where((mode > 0) & (alarm | sure), mode, alarm * unknown)


def _by_row(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    return function(values.reshape(-1, values.shape[-1])).reshape(*values.shape[:-1], -1)


def _pick(values: Floats, mode: Ints) -> Floats:
    return values.reshape(mode.size, -1)[np.arange(mode.size), mode.ravel()].reshape(mode.shape)


def settled(count: Floats, span: int) -> Floats:
    """About the variance of a full average, as a share of that of one which has seen `count` steps."""
    return np.minimum(count / (2 * span - 1), 1.0)
