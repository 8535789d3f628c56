"""What one machine's detector consists of, and the steps in it that need that model's own matrices."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from kpcamon_agent.core.arrays import Bools, Floats, Part, some, within
from kpcamon_agent.core.charts.contributions import Contributions
from kpcamon_agent.core.charts.flatline import FlatlineChart
from kpcamon_agent.core.charts.noise import NoiseChart
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.charts.trend import Trend
from kpcamon_agent.core.experience import Experience
from kpcamon_agent.core.kpca.statistics import KernelLimits, KernelModel
from kpcamon_agent.core.residuals.behaviour import FURTHEST, Comparison, NormalBehaviour, Residuals
from kpcamon_agent.core.residuals.feed import Feed
from kpcamon_agent.core.residuals.spread import Spread
from kpcamon_agent.core.residuals.stops import Starts, Stops

SHOWN_COMPONENTS = 3


class Examined(NamedTuple):
    """What a row says by itself, with no memory of earlier ones. The first two are (n, C)."""

    scaled: Floats  # within the bounds, and with an estimate for each lost reading
    uncut: Floats  # before the bounds
    compared: Comparison
    kernel: Floats  # (n, 2 + SHOWN_COMPONENTS): T², SPE and the leading scores


class Detector(Part, frozen=True):
    """The fields stand in the order in which data passes through them."""

    stops: Stops
    starts: Starts
    behaviour: NormalBehaviour
    kernel: KernelModel
    feed: Feed
    spread: Spread
    given_others: ShiftChart
    given_inputs: ShiftChart
    noise: NoiseChart
    flatline: FlatlineChart
    kernel_limits: KernelLimits
    experience: Experience
    trend: Trend
    shifts: Floats  # (C,): the least lasting shift that the user wants an alarm for, in its unit; else 0

    @property
    def pooled(self) -> bool:
        """Whether it was trained on several units, and still has the wide limits that suit any of them."""
        return some(self.spread.sister_others > 1)

    def examine(self, readings: Floats, unknown: Bools | None = None, aside: Bools | None = None) -> Examined:
        """Finite rows (n, C). `unknown` readings are estimated, and those set `aside` explain nothing."""
        behaviour = self.behaviour
        if unknown is not None and behaviour.added_modes:  # what is lost must not decide on the mode
            readings = np.where(unknown, behaviour.mean, readings)
        uncut = behaviour.scaled(readings)
        scaled = within(uncut, *behaviour.bounds)
        if unknown is not None:
            scaled = behaviour.complete(scaled, unknown)

        rows = scaled
        if aside is not None:
            rows = behaviour.complete(scaled, aside if unknown is None else aside | unknown)
        compared = behaviour.compare(rows)
        if self._has_shifts:  # a shift that the user tolerates must not show in the other sensors, T² or SPE
            tolerated = within(compared.given_others, -self._scaled_shifts, self._scaled_shifts)
            compared = behaviour.compare(rows - tolerated)
            compared.given_others[...] += tolerated
        for_kernel = compared.inside  # an input beyond its range counts as at the end of it
        if some(compared.excess):
            for_kernel = for_kernel + compared.excess * behaviour.watched
        if aside is not None:
            set_aside = (scaled - rows) * aside
            for_kernel = for_kernel + set_aside
            compared = compared._replace(
                given_others=compared.given_others + set_aside, given_inputs=compared.given_inputs + set_aside
            )

        scores, t2, spe = self.kernel.project(for_kernel)
        kernel = np.zeros((len(scores), 2 + SHOWN_COMPONENTS))
        kernel[:, 0] = t2
        kernel[:, 1] = spe
        kernel[:, 2 : 2 + scores.shape[1]] = scores[:, :SHOWN_COMPONENTS]
        return Examined(scaled, uncut, compared, kernel)

    @cached_property
    def _has_shifts(self) -> bool:
        return some(self.shifts)

    @cached_property
    def _scaled_shifts(self) -> Floats:
        return np.minimum(self.shifts / self.behaviour.scale, FURTHEST)

    @cached_property
    def in_use(self) -> "Detector":
        """With the user's shifts in place of the trained limits, which are kept for an undo."""
        if not self._has_shifts:
            return self
        chosen, chart = self.shifts > 0, self.given_others
        # A shift is in the reading's own unit, so its spread must be the same at every load.
        spread = replace(
            self.spread,
            varies=self.spread.varies & ~chosen,
            sister_others=np.where(chosen, 1.0, self.spread.sister_others),
        )
        sizes = self._scaled_shifts / spread.usual.given_others
        chart = replace(
            chart,
            baseline_limits=np.where(chosen, 0.0, chart.baseline_limits),
            slow_limits=np.where(chosen, sizes, chart.slow_limits),
            fast_limits=chart.fast_limits + sizes,
            jump_limits=chart.jump_limits + sizes,
            slow_cuts=chart.slow_cuts + sizes,
            warning_limits=np.where(chosen, 0.75 * sizes, chart.warning_limits),
        )
        noise = replace(self.noise, limits=self.noise.limits + sizes)
        return replace(self, spread=spread, given_others=chart, noise=noise)

    def scaled_limits(self, name: str) -> Residuals:
        """One kind of the two charts' limits, such as "fast_limits", in scaled units."""
        detector = self.in_use
        usual = detector.spread.usual
        return Residuals(
            getattr(detector.given_others, name) * usual.given_others,
            getattr(detector.given_inputs, name) * usual.given_inputs,
        )

    @cached_property
    def smallest_shifts(self) -> Floats:
        """(C,): the least sudden shift of each column that is an alarm for good, in its own unit."""
        return self._smallest("step_limits")

    @cached_property
    def smallest_drifts(self) -> Floats:
        """(C,): the same for a shift that comes slowly. It is larger only for a column that wanders."""
        return self._smallest("drift_limits")

    def _smallest(self, limits: str) -> Floats:
        scaled = Contributions(self.behaviour, self.scaled_limits(limits)).smallest_shifts()
        return np.where(self.shifts > 0, self.shifts, scaled * self.behaviour.scale)

    @cached_property
    def contributions(self) -> Contributions:
        return Contributions(self.behaviour, self.scaled_limits("fast_limits"))

    def kernel_contributions(self, scaled: Floats) -> Floats:
        """(n, C): how far each sensor is from the nearest healthy row, in the kernel's own distance."""
        projection, weights = self.kernel.projection, self.kernel.weights
        healthy = projection.anchors
        if projection.method == "random_features":  # its anchors are frequencies
            healthy = self.behaviour.operating_points * weights
        rows = scaled * weights
        nearest = (2 * rows @ healthy.T - np.vecdot(healthy, healthy)).argmax(axis=1)
        distances: Floats = np.abs(rows - healthy[nearest]) * self.behaviour.watched
        return distances
