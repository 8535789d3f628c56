"""What training found. It travels in the model, for `inspect` and the report."""

from typing import Any, Literal

import msgspec

from kpcamon.history.quality import Quality
from kpcamon.training.diagnosis.summaries import ModeSummary, PredictionSummary
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.model import Model


class SetAside(msgspec.Struct, frozen=True):
    """A stretch of the history that was not learned as healthy."""

    start: float
    end: float
    steps: int
    sensor: str
    # "wear" is a slow rise that a repair ended, and a "failure" is one that the log has.
    why: Literal["abnormal", "wear", "failure"] = "abnormal"
    machine: str = ""  # where there are several


class Overhauled(msgspec.Struct, frozen=True):
    time: float
    moved: dict[str, float] | None  # None if too little has followed to tell
    machine: str = ""


class LastingStep(msgspec.Struct, frozen=True):
    """To take one out is to move the readings before it, so that the model stands at the latest level."""

    time: float
    sensor: str
    size: float  # after less before, in the sensor's own unit
    confirmed: bool  # by the log, or by an accept
    machine: str = ""


class Drift(msgspec.Struct, frozen=True):
    """Wear that was taken out of the readings, so that the model stands at the first healthy level."""

    sensor: str
    start: float
    end: float
    size: float  # how far the sensor is from that level at the end
    machine: str = ""


class Sensitivity(msgspec.Struct, frozen=True):
    column: str
    smallest_shift: float  # the least sudden shift that is an alarm for good, in the column's own unit
    slow: bool  # it wanders, so the history covers little of its range
    smallest_drift: float  # the same for a shift that comes slowly
    alarms_a_month: float | None = None  # what a shift that the user set costs in healthy noise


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
    label: str | None  # the column that named the faults
    budget: float
    held_out_share: float  # of healthy steps in alarm
    sensitivities: list[Sensitivity]
    notes: list[str]
    alarms_a_month: float | None = None  # in the forward test; None for a model from before there was one
    tested_days: float = 0.0  # of running, which the forward test covered
    slow_noise: dict[str, tuple[float, float]] = {}  # by column, as `ForwardTest` has it
    machines: int = 1  # whose histories were pooled
    own_steps: int | None = None  # of a machine that borrows from its sisters; the rest is about theirs
    overhauls: list[Overhauled] = []
    lasting_steps: list[LastingStep] = []  # but for those of the overhauls
    possible_steps: list[LastingStep] = []  # of a restless machine, which were left in the readings
    drifts: list[Drift] = []
    first_baseline: float | None = None  # the start of the first model's history, if this is a later model
    sisters: list[float] = []  # for each column, the deviation of pooled units' offsets, in its own unit
    prediction: PredictionSummary | None = None
    modes: ModeSummary | None = None
    settings: dict[str, Any] = {}  # the keys of train.yaml that were not at their defaults
    previous: str | None = None  # the id of the model that it was trained again from
    accepted: list[Change] = []  # by the models before it, oldest first
    log: list[dict[str, Any]] = []  # the maintenance log of a single machine, without its notes


def accepted_changes(model: Model) -> list[Change]:
    """All that was accepted as normal for this model and for those before it, oldest first."""
    return [*msgspec.convert(model.summary.get("accepted", []), list[Change]), *model.changes]


def first_baseline(model: Model) -> float:
    """When the history of the first model in its line began."""
    first = model.summary.get("first_baseline")
    return float(model.summary.get("start", 0.0) if first is None else first)
