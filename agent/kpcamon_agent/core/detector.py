"""Readings → residuals → statistics → how far each stands towards an alarm and a warning."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, Part, every, require_shape, some
from kpcamon_agent.core.constants import Constants
from kpcamon_agent.core.drift.charts import Charted, Charts
from kpcamon_agent.core.drift.contributions import Contributions
from kpcamon_agent.core.drift.flatline import Flatline
from kpcamon_agent.core.drift.noise import MovingRange
from kpcamon_agent.core.drift.starts import Starts
from kpcamon_agent.core.kpca.behaviour import Comparison, NormalBehaviour
from kpcamon_agent.core.kpca.trajectory import Trajectory
from kpcamon_agent.core.resample.holding import Held
from kpcamon_agent.core.scores import SCORING
from kpcamon_agent.core.smoothing import ewma

SHOWN_COMPONENTS = 3
_TROUBLED = 0.8  # of the limit of an alarm or a warning, from which blame is worked out in full


class Detected(NamedTuple):
    """Arrays whose first two axes are (T, B)."""

    statistics: Floats  # (T, B, 3): T², SPE and drift
    ratios: Floats  # (T, B, 2): the worst evidence for an alarm and for a warning, 1 at the limit
    components: Floats
    residuals: Floats  # (T, B, C): each column's worst chart over its limit, with the sign of its shift
    blame: Floats  # (T, B, C): each column's share, summing to 1
    wear: Floats  # drift by its slow charts alone
    frozen: Bools
    noisy: Bools
    widening: Floats  # the largest factor by which a noisy feed has widened a limit


class Detector(Part, frozen=True):
    """The fields stand in the order in which data passes through them."""

    constants: Constants
    behaviour: NormalBehaviour
    flatline: Flatline
    starts: Starts | None
    moving_range: MovingRange
    trajectory: Trajectory
    limits: tuple[float, float]  # of T² and SPE; being over one for most of the time is a warning
    action_limits: tuple[float, float]  # where they raise the alarm
    charts: Charts

    def __post_init__(self) -> None:
        count = len(self.behaviour.roles)
        require_shape("flatline limits", self.flatline.limits, count)
        require_shape("moving range limits", self.moving_range.limits, count)
        require_shape("gains", self.trajectory.gains, 2 * count)
        require_shape("allowances", self.charts.allowances, 2 * count)
        rows, size = count + len(self.behaviour.anchors.points), self.trajectory.centre.size
        require_shape("components", self.trajectory.components, rows, size)
        if self.starts:
            require_shape("reach", self.starts.reach, count)
        if not min(*self.limits, *self.action_limits) > 0:
            raise ValueError("limits must be positive")

    @cached_property
    def smallest_shifts(self) -> Floats:
        """(C,): the least lasting shift of each column that is an alarm for good, in its own unit."""
        return (
            Contributions(self.behaviour, self.charts.lasting_limits).smallest_shifts() * self.behaviour.scale
        )

    @cached_property
    def _contributions(self) -> Contributions:
        return Contributions(self.behaviour, self.charts.fast_limits)

    @cached_property
    def _wandering(self) -> Bools:
        return self.charts.fast_limits <= self.constants.sudden_share * self.charts.allowances

    def start(self) -> dict[str, Floats]:
        starts = self.starts.start() if self.starts else {}
        parts = self.flatline.start() | starts | self.moving_range.start() | self.charts.start()
        return parts | {"over_limits": np.zeros(2)}

    def advance(self, state: dict[str, Floats], held: Held, scaled: Floats, compared: Comparison) -> Detected:
        """`scaled` and `compared` have a row for each of the T·B steps."""
        steps, streams, count = held.values.shape
        live, residuals = held.state == SCORING, compared.residuals.reshape(steps, streams, -1)
        known = live[..., None] & ~held.lost
        still = self.flatline.advance(state, held.values, held.fresh & live[..., None], held.lost)
        frozen = np.asarray(still.frozen.any(axis=2)) if still else np.zeros_like(live)
        if still:  # a value that is only being repeated is no fresh evidence
            known &= ~still.frozen
        valid = None if every(known) else np.tile(known, 2)

        unchanged = known & (still.unchanged | ~held.fresh) if still else None
        noise = self.moving_range.advance(state, residuals, valid, unchanged, self.behaviour, self.constants)
        widening = np.ones(live.shape)
        if noise.widening is not None:
            residuals /= noise.widening
            widening = noise.widening[..., :count].max(axis=2)
        if some(held.lost):
            residuals *= ~np.tile(held.lost, 2)

        scores, t2, spe = self.trajectory.project(residuals.reshape(steps * streams, -1), compared.weights)
        charted = self.charts.advance(state, residuals, valid, self.constants)
        given_others, level = charted.alarm[..., :count], charted.alarm[..., count:]
        signed = np.where(np.abs(level) > np.abs(given_others), level, given_others)
        own = np.maximum(noise.ratios, still.ratios) if still else noise.ratios
        worst = np.maximum(np.abs(signed), own)
        if some(held.gone):  # the last word of a sensor that is gone can keep an alarm up, but not raise one
            np.minimum(worst, 1.0, out=worst, where=held.gone)

        statistics = np.empty((steps, streams, 3))
        statistics[..., 0], statistics[..., 1] = t2.reshape(live.shape), spe.reshape(live.shape)
        worst.max(axis=2, out=statistics[..., 2])
        both, counted = statistics[..., :2], None if every(live) else live[..., None]
        over = ewma(
            (both > self.limits).astype(float), self.constants.slow_weight, counted, state["over_limits"]
        )
        ratios = np.empty((steps, streams, 2))
        np.maximum(statistics[..., 2], np.sqrt((both / self.action_limits).max(axis=2)), out=ratios[..., 0])
        np.maximum(charted.warning.max(axis=2), 2 * over.max(axis=2), out=ratios[..., 1])
        evidence = self._evidence(ratios, worst, own, charted, held.lost, scaled, compared.errors)
        components = scores[:, :SHOWN_COMPONENTS].reshape(steps, streams, -1)
        return Detected(
            statistics,
            ratios,
            components,
            np.copysign(worst, signed),
            evidence,
            charted.wear,
            frozen,
            noise.lasting & ~frozen,
            widening,
        )

    def _evidence(
        self,
        ratios: Floats,
        worst: Floats,
        own: Floats,
        charted: Charted,
        lost: Bools,
        scaled: Floats,
        errors: Floats,
    ) -> Floats:
        """Well within the limits, the worst chart will do. `own` are the charts that move no other."""
        evidence = worst.reshape(scaled.shape).copy()
        troubled = ratios.reshape(-1, 2) > _TROUBLED
        if len(rows := np.flatnonzero(troubled.any(axis=1))):
            known = ~lost.reshape(scaled.shape)[rows]
            fast, slow, tracked = (
                each.reshape(len(scaled), -1)[rows] for each in (charted.fast, charted.slow, charted.tracked)
            )
            # The slow EWMA has less noise. It serves once it shows the trouble, unless it is left behind.
            sudden = (np.abs(fast - slow) > self.charts.fast_limits).any(axis=1, keepdims=True)
            sudden |= (charted.wear.reshape(-1, 1)[rows] <= _TROUBLED) & ~troubled[rows, 1:]
            shifts = np.where(sudden, fast, slow)
            # Where a sensor has wandered to may be the cause of a warning, but is none of an alarm.
            shifts -= tracked * (self._wandering & troubled[rows, :1])
            found = self._contributions.of(
                shifts / self.charts.fast_limits, scaled[rows], errors[rows], known
            )
            evidence[rows] = np.where(
                known, np.maximum(found, own.reshape(scaled.shape)[rows]), evidence[rows]
            )
        np.square(evidence, out=evidence)
        evidence += self.behaviour.watched * 1e-300
        evidence /= evidence.sum(axis=1, keepdims=True)
        return evidence.reshape(worst.shape)
