"""A model: all that changes a score."""

from functools import cached_property
from typing import Any

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Part, require_shape
from kpcamon_agent.core.diagnosis.modes import Modes
from kpcamon_agent.core.diagnosis.prediction import Predictor
from kpcamon_agent.core.drift.charts import Drift
from kpcamon_agent.core.drift.trend import Trend
from kpcamon_agent.core.kpca.projection import Projection
from kpcamon_agent.core.kpca.reference import Reference
from kpcamon_agent.core.kpca.windows import Whitening, Window
from kpcamon_agent.core.resample.off import OffCondition
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import Sensor


class Model(Part, frozen=True):
    """The fields stand in the order in which data passes through them."""

    sensors: tuple[Sensor, ...]
    grid: Grid
    patience: float  # seconds of silence that are bridged
    off: OffCondition | None
    reference: Reference
    window: Window
    whitening: Whitening
    projection: Projection
    drift: Drift
    trend: Trend
    limits: tuple[float, float, float]  # in the order of STATISTICS
    alarm: AlarmRule
    predictor: Predictor | None = None
    modes: Modes | None = None
    summary: dict[str, Any] = {}  # noqa: RUF012 (what training found; it changes no score)
    id: str = ""  # the file's content hash

    def __post_init__(self) -> None:
        columns = len(self.columns)
        require_shape("reference mean", self.reference.mean, columns)
        require_shape("drift noise", self.drift.noise, columns)
        shape = columns * self.window.blocks, self.projection.n_features
        require_shape("whitening matrix", self.whitening.matrix, *shape)
        if not min(*self.limits, self.patience) > 0:
            raise ValueError("limits and patience must be positive")
        if self.off and not 0 <= self.off.column < columns:
            raise ValueError("the off condition names no column")

    @cached_property
    def columns(self) -> tuple[tuple[str, str], ...]:
        return tuple((sensor.name, column) for sensor in self.sensors for column in sensor.columns)

    @property
    def mode_names(self) -> tuple[str, ...]:
        return self.modes.names if self.modes else ()

    @property
    def target(self) -> str | None:
        return self.predictor.target if self.predictor else None
