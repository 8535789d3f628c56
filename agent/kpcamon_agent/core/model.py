"""A model: all that changes a score."""

from functools import cached_property
from typing import Any

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Floats, Part, require_shape
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.diagnosis.modes import Modes
from kpcamon_agent.core.diagnosis.prediction import Predictor
from kpcamon_agent.core.drift.trend import Trend
from kpcamon_agent.core.fixed_limits import FixedLimit
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.phases import Phases
from kpcamon_agent.core.resample.off import OffCondition, Witnesses
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import Sensor


class Model(Part, frozen=True):
    """The fields stand in the order in which data passes through them."""

    sensors: tuple[Sensor, ...]
    grid: Grid
    patience: float  # the longest gap, in seconds, that is bridged
    off: OffCondition | None
    witnesses: Witnesses | None
    detector: Detector
    trend: Trend
    alarm: AlarmRule
    predictor: Predictor | None = None
    modes: Modes | None = None
    phases: Phases | None = None
    # (2C,): how much wider each residual's limits are for one of pooled units, until it has its own baseline
    unit_widening: Floats | None = None
    fixed_limits: tuple[FixedLimit, ...] = ()
    shifts: dict[str, float] = {}  # noqa: RUF012 (by column: the least lasting shift that is to alarm)
    changes: tuple[Change, ...] = ()  # since training, oldest first
    summary: dict[str, Any] = {}  # noqa: RUF012 (what training found; it changes no score)
    id: str = ""  # the file's content hash

    def __post_init__(self) -> None:
        columns = len(self.columns)
        require_shape("the columns' mean", self.detector.behaviour.mean, columns)
        if not self.patience > 0:
            raise ValueError("the longest gap must be positive")
        named = {each.column for each in self.witnesses.running} if self.witnesses else set()
        for condition in self.off, self.detector.starts and self.detector.starts.stopped:
            named |= condition.columns if condition else set()
        if not named | (self.phases.columns if self.phases else set()) <= set(range(columns)):
            raise ValueError("an off condition or a phase names no column")
        if self.unit_widening is not None:
            require_shape("unit_widening", self.unit_widening[self.unit_widening >= 1], 2 * columns)

    @cached_property
    def columns(self) -> tuple[tuple[str, str], ...]:
        """The name under which each is blamed, and its own. A timed phase is blamed by its own."""
        pairs = [(sensor.name, column) for sensor in self.sensors for column in sensor.columns]
        timed = self.phases.timed if self.phases else set()
        return tuple((column if i in timed else name, column) for i, (name, column) in enumerate(pairs))

    @property
    def column_names(self) -> list[str]:
        return [name for _, name in self.columns]

    @property
    def limits(self) -> tuple[float, float, float]:
        """In the order of STATISTICS. Drift is already a share of its limit."""
        return (*self.detector.limits, 1.0)

    @property
    def mode_names(self) -> tuple[str, ...]:
        return self.modes.names if self.modes else ()

    @property
    def target(self) -> str | None:
        return self.predictor.target if self.predictor else None
