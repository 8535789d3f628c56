"""The stages that work on each column alone, for one model or for many side by side."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, force_setattr, replace

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Bools, Floats, Ints, Part, Start
from kpcamon_agent.core.charts.fixed import FixedLimitChart
from kpcamon_agent.core.charts.flatline import FlatlineChart
from kpcamon_agent.core.charts.noise import NoiseChart
from kpcamon_agent.core.charts.shift import ShiftChart
from kpcamon_agent.core.charts.trend import Trend
from kpcamon_agent.core.experience import Experience
from kpcamon_agent.core.kpca.statistics import KernelLimits
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.resample.holding import Holding
from kpcamon_agent.core.residuals.feed import Feed
from kpcamon_agent.core.residuals.spread import Spread
from kpcamon_agent.core.residuals.stops import Starts, Stops
from kpcamon_agent.core.sensors import first_columns


class Columns(Part, frozen=True):
    """Each array is (C,)."""

    watched: Bools
    mean: Floats
    scale: Floats
    sensor_columns: Ints  # where each sensor starts, and then zeros
    period: float

    def start(self) -> Start:
        """`grace` counts the steps before an alarm that another model raised may clear."""
        return {"muted": np.zeros(self.mean.size), "grace": 0.0}


class Stages(NamedTuple):
    holding: Holding
    columns: Columns
    stops: Stops
    starts: Starts
    feed: Feed
    spread: Spread
    given_others: ShiftChart
    given_inputs: ShiftChart
    noise: NoiseChart
    flatline: FlatlineChart
    fixed: FixedLimitChart
    kernel_limits: KernelLimits
    experience: Experience
    trend: Trend
    alarm: AlarmRule

    @classmethod
    def of(cls, model: Model, holds: Mapping[str, float] | None) -> "Stages":
        detector = model.detector.in_use
        behaviour = model.detector.behaviour
        sensor_columns = np.zeros(len(model.columns), dtype=np.int64)
        sensor_columns[: len(model.sensors)] = first_columns(model.sensors)
        kernel_limits = detector.kernel_limits
        if detector.pooled:  # a sister's offsets put it where no row of the history was
            kernel_limits = replace(kernel_limits, action=np.inf)
        return cls(
            Holding.of(model.sensors, model.longest_gap, holds),
            Columns(behaviour.watched, behaviour.mean, behaviour.scale, sensor_columns, model.grid.period),
            detector.stops,
            detector.starts,
            detector.feed,
            detector.spread,
            detector.given_others,
            detector.given_inputs,
            detector.noise,
            detector.flatline,
            FixedLimitChart.of(model.fixed_limits, behaviour.scale),
            kernel_limits,
            detector.experience,
            detector.trend,
            model.alarm,
        )

    def fields(self) -> dict[str, dict[str, Any]]:
        return {name: asdict(stage) for name, stage in self._asdict().items()}

    def with_fields(self, fields: Mapping[str, Mapping[str, Any]]) -> "Stages":
        """The same stages with arrays over many streams for fields, which their checks would not take."""
        stages = {name: copy.copy(stage) for name, stage in self._asdict().items()}
        for name, stage in stages.items():
            for field, values in fields[name].items():
                force_setattr(stage, field, values)
        return Stages(**stages)

    def start(self) -> dict[str, Start]:
        """The state of a new stream, by stage."""
        return {name: stage.start() for name, stage in self._asdict().items() if hasattr(stage, "start")}
