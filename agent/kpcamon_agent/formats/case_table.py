"""A case as a CSV file that the trainer reads as a history."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from kpcamon_agent.formats.cases import ALARM, READINGS, SEVERITY, TIME, CaseContent, CaseLayout
from kpcamon_agent.formats.logbook import Verdict
from kpcamon_agent.formats.recordings import as_text

EXPECTED = "expected:"
OWN_COLUMNS = ("severity", "alarm", "label")


def iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat().replace("+00:00", "Z")


def case_csv(content: CaseContent, verdicts: Sequence[Verdict] = ()) -> bytes:
    """A step in alarm is labelled by its verdict, or else with the sensor most to blame.

    A sensor keeps a name that is also one of our columns'.
    """
    blamed = next(iter(content.case.sensors), "alarm")
    names = ["time"]
    for layout in content.layouts.values():
        names += [name for name, _ in _readings(layout, [math.nan] * len(layout.columns))]
    taken = {name.casefold() for name in names}
    own = [f"case:{name}" if name in taken else name for name in OWN_COLUMNS]
    names += [EXPECTED + column for layout in content.layouts.values() for column in layout.columns]
    names = [*dict.fromkeys(names), *own]

    text = io.StringIO()
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writerow({name: as_text(name) for name in names})
    for steps in content.steps:
        layout = content.layouts[steps.model_id]
        expected = [EXPECTED + column for column in layout.columns]
        for row in steps.table.tolist():
            cells = dict(_readings(layout, row[READINGS:]), time=iso(row[TIME]))
            cells.update(zip(expected, map(_number, row[-len(expected) :]), strict=True))
            label = _label(row[TIME], verdicts, blamed) if row[ALARM] else ""
            marks = _number(row[SEVERITY]), str(int(row[ALARM])), as_text(label)
            writer.writerow(cells | dict(zip(own, marks, strict=True)))
    return text.getvalue().encode()


def _label(time: float, verdicts: Sequence[Verdict], blamed: str) -> str:
    for verdict in verdicts:
        if verdict.start <= time <= verdict.end:
            return "" if verdict.kind == "normal" else verdict.name or blamed
    return blamed


def _readings(layout: CaseLayout, values: list[float]) -> Iterator[tuple[str, str]]:
    """A text state is its word again. Of a waveform only the features were kept."""
    at = 0
    for sensor in layout.sensors:
        own = values[at : at + len(sensor.columns)]
        at = at + len(sensor.columns)
        if not sensor.states:
            yield from zip(sensor.columns, map(_number, own), strict=True)
        elif math.isnan(own[0]):
            yield sensor.name, ""
        else:
            yield sensor.name, as_text([*sensor.states, "an unseen state"][own.index(max(own))])


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else ""
