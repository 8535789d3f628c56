"""The faults that the current model finds and the new one does not.

Labels and logged failures say what a fault is. Any other alarm that the new model drops may have been false,
as it is after a recalibration. So it is a miss only if the new model also fails to find a shift of that
sensor and size, planted in the machine as it now is.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from kpcamon.evaluation.compare.changes import NOTABLE_RATIO
from kpcamon.evaluation.compare.sides import Side, Sides
from kpcamon.history.events import FAILURE, IGNORE, NORMAL, Event, read_events
from kpcamon.history.times.dates import DAY
from kpcamon.text.wording import count, listed
from kpcamon.training.settings import Settings
from kpcamon_agent.core.arrays import Bools
from kpcamon_agent.core.monitor import Monitor

# A shift is planted in this many steps. The slow charts fill in about a hundred.
FEWEST_STEPS, MOST_STEPS = 100, 300
FOUND = 0.1  # of those steps, in an alarm that the shift caused
LEAST_BLAME = 0.2  # of an alarm's rows, for a sensor to be tried


class DroppedAlarm(NamedTuple):
    """Something that the current model is in alarm for, and the new one is not."""

    row: int
    words: str
    missed: bool  # else it is taken for a false alarm of the current model


def dropped_alarms(sides: Sides, settings: Settings) -> list[DroppedAlarm]:
    """In the order of the history. Where it has labels, what has no label is healthy."""
    events = read_events(settings.events, sides.new.history, settings, settings.asset)
    explained = np.zeros(len(sides.rows), dtype=bool)
    for event in events:
        if event.kind == NORMAL or (event.kind == IGNORE and not event.sensor):
            for run in event.runs:
                explained[sides.rows.between(run, event.time, event.end)] = True
    faults = [*_labelled_faults(sides), *_logged_faults(sides, events)]
    for fault, _ in faults:
        explained[fault] = True
    dropped = _missed(sides, faults)
    if not settings.label:
        dropped += _tried(sides, sides.current.alarm & ~sides.new.alarm & ~explained)
    return sorted(dropped)


def missed_failures(sides: Sides, events: list[Event]) -> list[DroppedAlarm]:
    return _missed(sides, _logged_faults(sides, events))


def _missed(sides: Sides, faults: Iterable[tuple[slice, str]]) -> list[DroppedAlarm]:
    return [
        DroppedAlarm(fault.start, words, True)
        for fault, words in faults
        if _finds(sides.current, fault) and not _finds(sides.new, fault)
    ]


def describe_dropped(sides: Sides, dropped: list[DroppedAlarm]) -> list[str]:
    """A sentence on the faults that are missed, and one on the alarms that are taken for false."""
    missed = [f"{each.words} from {sides.rows.row_words(each.row)}" for each in dropped if each.missed]
    false = [f"{each.words} from {sides.rows.row_words(each.row)}" for each in dropped if not each.missed]
    lines = []
    if missed:
        faults = count(len(missed), "fault")
        lines.append(f"The new model misses {faults} that the current one finds: {listed(missed, 3)}.")
    if false:
        lines.append(
            f"The new model takes as normal {listed(false, 3)}, and still finds a planted shift of that size."
        )
    return lines


def _finds(side: Side, fault: slice) -> bool:
    """An alarm that merely lingers from before, and soon clears, has found nothing."""
    alarm = side.alarm[fault]
    before = fault.start > 0 and side.alarm[fault.start - 1]
    raised = alarm & ~np.append(before, alarm)[:-1]
    return bool(raised.any() or 2 * alarm.sum() > len(alarm))


def _labelled_faults(sides: Sides) -> Iterator[tuple[slice, str]]:
    labels = sides.current.labels
    for label in sorted(set(labels)):
        if label.strip().lower() not in ("", "normal"):
            for fault in sides.rows.stretches(labels == label):
                yield fault, f"the fault labelled {label.strip().lower()!r}"


def _logged_faults(sides: Sides, events: list[Event]) -> Iterator[tuple[slice, str]]:
    """A failure's own stretch, together with an alarm of the current model that lasts until it."""
    rows, alarms = sides.rows, sides.rows.stretches(sides.current.alarm)
    for event in (each for each in events if each.kind == FAILURE):
        for run in event.runs:
            fault = rows.between(run, event.time, event.end)
            for alarm in (each for each in alarms if rows.run[each.start] == run):
                # An export may end some hours before the time in the log.
                reach = DAY if alarm.stop == rows.firsts[run + 1] else rows.longest_gap
                if rows.times[alarm.start] < event.time <= rows.times[alarm.stop - 1] + reach:
                    fault = slice(alarm.start, fault.stop)
            yield fault, f"the logged failure {event.name!r}" if event.name else "a logged failure"


def _tried(sides: Sides, unexplained: Bools) -> Iterator[DroppedAlarm]:
    """For each alarm that the new model mostly drops, whether it finds a planted shift of that size."""
    current, names = sides.current, sides.current.model.core.column_names
    before, after = (
        {each.column: each for each in side.model.summary.sensitivities} for side in (current, sides.new)
    )
    beds: list[Testbed] = []
    for alarm in sides.rows.stretches(current.alarm):
        tried = []
        for column, share in current.blame(alarm):
            name = names[column]
            blamed = (
                (current.blamed[alarm] == column) & current.alarm[alarm] & np.isfinite(current.shift[alarm])
            )
            mostly_dropped = 2 * unexplained[alarm][blamed].sum() > blamed.sum()
            if share < LEAST_BLAME or name not in before or not mostly_dropped:
                continue
            beds = beds or [Testbed(sides, side) for side in (current, sides.new)]
            shift = float(np.median(current.shift[alarm][blamed]))
            # What the current model only just finds, an equally good one may just miss.
            size = max(abs(shift), NOTABLE_RATIO * beds[0].least_found(name, before[name].smallest_shift))
            # A baseline that may follow so far would take in the same shift if it came slowly.
            allowed = max(abs(shift), NOTABLE_RATIO * before[name].smallest_drift)
            followed = name in after and after[name].smallest_drift > allowed
            missed = followed or not beds[1].finds(name, float(f"{size:.2g}"))
            tried.append(DroppedAlarm(alarm.start + int(blamed.argmax()), f"{name} {shift:+.3g}", missed))
        if tried:
            yield max(tried, key=lambda each: each.missed)


def _quiet_stretch(sides: Sides) -> slice:
    """The machine as it now is: the last rows that either model scored with no alarm for a good while."""
    rows = sides.rows
    step = max(side.model.core.grid.period for side in (sides.current, sides.new)) if rows.timed else 1
    best, quiet = (0.0, 0), slice(0, 0)
    for side in sides.current, sides.new:
        for stretch in rows.stretches(~side.alarm):
            scored_since = np.cumsum((rows.lengths[stretch] * side.scored[stretch])[::-1])
            merit = min(scored_since[-1], FEWEST_STEPS * step), stretch.stop
            if merit > best:
                wanted = int(np.searchsorted(scored_since, MOST_STEPS * step)) + 1
                best, quiet = merit, slice(max(stretch.start, stretch.stop - wanted), stretch.stop)
    return quiet


class Testbed:
    """One model on the latest quiet stretch, with the baselines that it had followed by then."""

    def __init__(self, sides: Sides, side: Side) -> None:
        self._model = side.model.core
        self._monitor = Monitor(self._model, {sensor.name: sensor.hold for sensor in side.history.sensors})
        self._slots = np.array([self._monitor.open() for _ in range(3)])
        self._times, self._values = np.empty(0), np.empty((0, len(self._model.columns)))
        if (quiet := _quiet_stretch(sides)).stop:
            run = int(sides.rows.run[quiet.start])
            own = np.array([quiet.start, quiet.stop - 1]) - sides.rows.firsts[run]
            self._run_up(side, run, *side.history.runs[run].times[own])
        self._memory = self._monitor.save(self._slots[0])
        self.finds = cache(self._finds)

    def _run_up(self, side: Side, run: int, start: float, end: float) -> None:
        """Score the steps before the stretch, and keep those in it."""
        for chunk in side.history.steps(self._model.grid, 2048):
            if chunk.run != run:
                continue
            before = chunk.times < start
            if before.any():
                self._monitor.advance(self._slots[:1], chunk.times[before, None], chunk.values[before, None])
            within = ~before & (chunk.times <= end)
            self._times = np.concatenate([self._times, chunk.times[within]])
            self._values = np.concatenate([self._values, chunk.values[within]])

    def _finds(self, column: str, size: float) -> bool:
        """Whether a lasting shift of that size raises the alarm, both upward and downward."""
        if column not in self._model.column_names or not len(self._times):
            return False
        values = np.repeat(self._values[:, None], 3, axis=1)
        values[..., self._model.column_names.index(column)] += [0, size, -size]
        for slot in self._slots:
            self._monitor.restore(slot, self._memory)
        alarm = self._monitor.advance(self._slots, np.repeat(self._times[:, None], 3, axis=1), values).alarm
        return bool(((alarm[:, 1:] & ~alarm[:, :1]).mean(axis=0) >= FOUND).all())

    def least_found(self, column: str, guess: float) -> float:
        """To within a fifth, searching down from twice the guess. That is the answer if nothing is found."""
        least = guess
        for size in guess * 1.2 ** np.arange(4, -20, -1):
            if not self.finds(column, size):
                break
            least = size
        return least
