"""What training found. It travels in the model, for `inspect` and the report."""

import msgspec

from kpcamon.history.quality import Quality
from kpcamon.training.diagnosis.summaries import ModeSummary, PredictionSummary


class Trial(msgspec.Struct, frozen=True):
    """One candidate of the kernel search."""

    width: float  # σ over the median distance
    whiten: bool
    window: int  # steps
    components: int
    found: float  # share of the faulty windows that passed a limit
    chosen: bool


class SetAside(msgspec.Struct, frozen=True):
    """A stretch of the history that was not learned as healthy."""

    start: float
    end: float
    steps: int
    sensor: str


class Sensitivity(msgspec.Struct, frozen=True):
    column: str
    smallest_shift: float  # the least lasting shift that raises the alarm, in the column's own unit
    slow: bool  # the history covers little of its range
    constant: bool


class Summary(msgspec.Struct, kw_only=True):
    quality: Quality
    timed: bool  # else times are row numbers times the period
    start: float
    end: float
    steps: int  # in the whole history
    learned_from: int
    off: int
    excluded: int
    stale: int
    spikes: int
    set_aside: list[SetAside]
    trials: list[Trial]
    label: str | None  # the column that named the faults
    judged_by_labels: bool
    smoothing_trials: list[tuple[float, float]]  # weight, and the share of faulty steps in alarm
    approximation_error: float
    budget: float
    held_out_share: float  # of healthy steps in alarm
    alarms_per_week: float
    sensitivities: list[Sensitivity]
    training_scores: list[list[float]]  # a sample of leading coordinates, of rows in the fit
    held_out_scores: list[list[float]]  # and of rows that the same fit never saw
    notes: list[str]
    prediction: PredictionSummary | None = None
    modes: ModeSummary | None = None
