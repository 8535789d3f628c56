"""The faults that the current model finds and the new one does not.

Labels and logged failures say what a fault is. Any other alarm that the new model drops may have been false,
as it is after a recalibration. So it is a miss only if the new model also fails to find a shift of that
sensor and size, planted in the machine as it now is.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kpcamon.evaluation.compare.changes import NOTABLE_RATIO
from kpcamon.evaluation.compare.planting import Testbed, quiet_stretch
from kpcamon.evaluation.compare.sides import Side, Sides
from kpcamon.evaluation.episodes import ALARM, Episode
from kpcamon.history.events import FAILURE, Event, read_events
from kpcamon.history.times.dates import DAY
from kpcamon.training.settings import Settings


class DroppedAlarm(NamedTuple):
    """Something that the current model is in alarm for, and the new one is not."""

    start: float  # on the axis
    words: str
    missed: bool  # else it is taken for a false alarm of the current model


def dropped_alarms(sides: Sides, settings: Settings) -> list[DroppedAlarm]:
    """In the order of the history. Where it has labels, what has no label is healthy."""
    found, others = [*_labelled(sides)], []
    events = read_events(settings.events, sides.new.history, settings, settings.asset)
    failures = [event for event in events if event.kind == FAILURE]
    for alarm in sides.current.alarms:
        if (failure := _ends_in(sides, alarm, failures)) is None:
            others.append(alarm)
        elif not _finds(sides.new, alarm.start, min(failure, alarm.end)):
            found.append(DroppedAlarm(alarm.start, "the run-up to a logged failure", True))
    return sorted([*found, *([] if settings.label else _tried(sides, others))])


def _finds(side: Side, start: float, end: float) -> bool:
    """An alarm that merely lingers from before, and soon clears, has found nothing."""
    raised = any(start <= alarm.start < end for alarm in side.alarms)
    return raised or 2 * side.spans(ALARM).within(start, end) >= end - start


def _labelled(sides: Sides) -> Iterator[DroppedAlarm]:
    for label, spans in sides.current.labelled.items():
        for start, reach in spans:
            end = max(reach - sides.axis.slack, start) + sides.axis.step
            if _finds(sides.current, start, end) and not _finds(sides.new, start, end):
                yield DroppedAlarm(start, f"the fault labelled {label!r}", True)


def _ends_in(sides: Sides, alarm: Episode, failures: Sequence[Event]) -> float | None:
    """The failure that an alarm lasts until. An export may end some hours before the time in the log."""
    reach = alarm.end + (DAY if alarm.standing else sides.axis.slack)
    places = (float(sides.current.place(alarm.run, each.time)) for each in failures if alarm.run in each.runs)
    return next((place for place in places if alarm.start < place <= reach), None)


def _tried(sides: Sides, alarms: list[Episode]) -> Iterator[DroppedAlarm]:
    current, new = sides.current, sides.new
    alone, stretch = current.in_alarm - new.in_alarm, quiet_stretch(sides)
    smallest, new_smallest = (
        {each.column: each.smallest_shift for each in side.model.summary.sensitivities}
        for side in (current, new)
    )
    beds: list[Testbed] = []
    for alarm in alarms:
        tried = []
        for turn in alarm.turns:
            column = current.model.core.column_names[turn.column]
            mostly_alone = 2 * alone.within(turn.start, turn.end) > current.in_alarm.within(
                turn.start, turn.end
            )
            if column not in smallest or not mostly_alone:
                continue
            beds = beds or [Testbed(side, stretch) for side in (current, new)]
            shift = current.shift(turn.column, turn.start, turn.end)
            # What the current model only just finds, an equally good one may just miss.
            size = max(abs(shift), NOTABLE_RATIO * beds[0].least_found(column, smallest[column]))
            # A baseline that may follow so far would take in the same shift if it came slowly.
            followed = new_smallest.get(column, 0) > max(abs(shift), NOTABLE_RATIO * smallest[column])
            missed = followed or not beds[1].finds(column, float(f"{size:.2g}"))
            tried.append(
                (missed, turn.end - turn.start, DroppedAlarm(turn.start, f"{column} {shift:+.3g}", missed))
            )
        if tried:
            yield max(tried)[2]
