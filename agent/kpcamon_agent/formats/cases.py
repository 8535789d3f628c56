"""A case: what one asset read around one alarm.

A file is MAGIC and then records, as in records.py. The last `Case` in it counts.
The classes here are the format, and change only with MAGIC.
"""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.formats.records import decode_records

_NAME = b"kpcamon case "
MAGIC = _NAME + b"2\n"
_READABLE = (_NAME + b"1\n", MAGIC)  # format 2 adds a field, and no longer writes two
# A row of steps begins with these. Each column's reading follows, and then each one's expected value.
TIME, SEVERITY, ALARM, READINGS = range(4)


class Accepted(Struct):
    time: float  # by the gateway's clock
    model_id: str
    change: str  # what moved, in words
    undone: bool = False


class Case(Struct, tag="case", kw_only=True, omit_defaults=True):
    """Times are those of the data."""

    asset: str
    start: float
    end: float | None = None
    severity: float = 0.0  # the highest
    sensors: list[str] = []  # to blame, beginning with the one most to blame when it was worst
    broken_limits: list[str] = []  # fixed ones, as `--limit` takes them
    left_out: int = 0  # steps that were not kept

    # Only format 1 has these.
    accepted: Accepted | None = None  # the logbook now has it
    first_baseline: bool = False  # no alarm, but a new asset's first steps


class CaseSensor(Struct):
    name: str
    columns: list[str]
    states: list[str] = []


class CaseLayout(Struct, tag="layout"):
    """The columns of the steps that a model scored."""

    model_id: str
    sensors: list[CaseSensor]

    @property
    def columns(self) -> list[str]:
        return [column for sensor in self.sensors for column in sensor.columns]


class CaseSteps(Struct, tag="steps"):
    """Severity is NaN where a step was not scored, and a reading where it is lost."""

    model_id: str
    count: int
    rows: bytes  # little-endian float64

    @property
    def table(self) -> Floats:
        return np.frombuffer(self.rows, "<f8").reshape(self.count, -1)


Record = Case | CaseLayout | CaseSteps
_DECODER = msgspec.msgpack.Decoder(Record)


class CaseContent(NamedTuple):
    case: Case
    layouts: dict[str, CaseLayout]  # by model
    steps: list[CaseSteps]
    size: int  # of the part of the file that is sound

    def rows_with(self, columns: list[str]) -> Floats:
        """The steps that were scored with these columns, under whichever model."""
        tables = [each.table for each in self.steps if self.layouts[each.model_id].columns == columns]
        return np.concatenate([np.empty((0, READINGS + 2 * len(columns))), *tables])


def steps_of(model_id: str, rows: Floats) -> CaseSteps:
    return CaseSteps(model_id, len(rows), rows.astype("<f8", copy=False).tobytes())


def decode_case(content: bytes) -> CaseContent:
    """All that comes before any damage. ValueError says why there is nothing."""
    if content.startswith(_NAME) and not content.startswith(_READABLE):
        raise ValueError("it has a newer format than this agent reads")
    case = None
    layouts = {}
    steps = []
    size = 0
    records = decode_records(content, len(MAGIC), _DECODER) if content.startswith(_READABLE) else ()
    for record, size in records:  # noqa: B007
        if isinstance(record, Case):
            case = record
        elif isinstance(record, CaseLayout):
            layouts[record.model_id] = record
        elif record.model_id in layouts:
            steps.append(record)
    if case is None:
        raise ValueError("it is damaged")
    return CaseContent(case, layouts, steps, size)
