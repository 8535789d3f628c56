"""A model: all that changes a score."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from kpcamon_agent.core.alarm import AlarmRule
from kpcamon_agent.core.arrays import Part
from kpcamon_agent.core.charts.fixed import FixedLimit
from kpcamon_agent.core.detector import Detector
from kpcamon_agent.core.diagnosis.modes import Modes
from kpcamon_agent.core.diagnosis.prediction import Predictor
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.phases import Phases
from kpcamon_agent.core.resample.off import OffCondition, RunIndicators
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import Sensor, first_columns


class Model(Part, frozen=True):
    """The fields stand in the order in which data passes through them."""

    sensors: tuple[Sensor, ...]
    grid: Grid
    longest_gap: float  # in seconds, that is bridged
    off: OffCondition | None
    run_indicators: RunIndicators | None
    detector: Detector
    alarm: AlarmRule
    predictor: Predictor | None = None
    modes: Modes | None = None
    phases: Phases | None = None
    fixed_limits: tuple[FixedLimit, ...] = ()
    changes: tuple[Change, ...] = ()  # since training, oldest first
    summary_json: bytes = b"{}"  # a gateway holds many and seldom reads one, so it is kept as text
    id: str = ""  # the file's content hash

    @property
    def summary(self) -> dict[str, Any]:
        """What training found. It changes no score."""
        found: dict[str, Any] = msgspec.json.decode(self.summary_json)
        return found

    def with_summary(self, fields: dict[str, Any]) -> "Model":
        """With these fields of the summary added or replaced."""
        text = msgspec.json.encode(self.summary | fields, enc_hook=np.generic.item)
        return msgspec.structs.replace(self, summary_json=text)

    @cached_property
    def columns(self) -> tuple[tuple[str, str], ...]:
        """The name under which each is blamed, and its own. A timed phase is blamed by its own."""
        pairs = [(sensor.name, column) for sensor in self.sensors for column in sensor.columns]
        timed = self.phases.timed if self.phases else set()
        return tuple((column if i in timed else name, column) for i, (name, column) in enumerate(pairs))

    @cached_property
    def state_columns(self) -> list[tuple[slice, int]]:
        """For each text state: the columns of its known values, and the column for any other."""
        return [
            (slice(first, first + len(sensor.states)), first + len(sensor.states))
            for sensor, first in zip(self.sensors, first_columns(self.sensors).tolist(), strict=True)
            if sensor.states
        ]

    @property
    def column_names(self) -> list[str]:
        return [name for _, name in self.columns]

    @property
    def limits(self) -> tuple[float, float, float]:
        """In the order of STATISTICS. Drift is already a share of its limit."""
        return (*self.detector.kernel_limits.control, 1.0)

    @property
    def shifts(self) -> dict[str, float]:
        """By column: the least lasting shift that is to alarm, where the user has set one."""
        sizes = self.detector.shifts.tolist()
        return {name: size for name, size in zip(self.column_names, sizes, strict=True) if size}

    @property
    def mode_names(self) -> tuple[str, ...]:
        return self.modes.names if self.modes else ()

    @property
    def target(self) -> str | None:
        return self.predictor.target if self.predictor else None
