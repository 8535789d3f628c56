"""What happened to one machine: faults to set aside, and steps and wear to take out of its readings."""

import numpy as np

from kpcamon.history.events import CHANGE, FAILURE, NORMAL, OVERHAUL
from kpcamon.training.dataset.baselines import SLIP, Baseline, Hints, Step, restless, trace_baselines
from kpcamon.training.dataset.blocks import FEWEST_BLOCKS, SHORTEST_BLOCK, Blocks
from kpcamon.training.dataset.faults import MOST_FAULTY, Fault, find_faults, joined
from kpcamon.training.dataset.gather import Steps
from kpcamon.training.dataset.known import Known
from kpcamon.training.dataset.offsets import FEWEST_STEPS
from kpcamon.training.dataset.shapes import BACK
from kpcamon.training.summary import Drift, LastingStep, Overhauled, SetAside
from kpcamon_agent.core.arrays import Bools, Floats
from kpcamon_agent.fitting.behaviour import Columns

_MOST_ROUNDS = 6  # of the search for faults, each of which sets aside those of one sensor
_MATTERS = 0.25  # of the shift at which the previous model raises the alarm


class Life:
    """Of one machine's `steps`, which are in time order.

    `running` leaves out stops and spikes, and `restarts` are the times at which it started again. Without
    `unlogged`, nothing is looked for but what is `known`.
    """

    def __init__(
        self, steps: Steps, running: Bools, restarts: Floats, columns: Columns, known: Known, unlogged: bool
    ) -> None:
        self._steps = steps
        self._running = running
        self._columns = columns
        self._known = known
        self._unlogged = unlogged
        self._baselines: dict[int, Baseline] = {}
        self.faults = self._logged_failures(restarts)
        self.offsets = np.zeros_like(steps.values)  # what to take off each step
        self.drifts: list[Drift] = []
        self.possible_steps: list[LastingStep] = []  # that were left in the readings
        blocks = self._find_faults()
        # In a restless machine levels come and go, so only a stop shows that there was a repair.
        doubtful = [fault for fault in self.faults if fault.why != "failure" and not fault.ends_at(restarts)]
        if doubtful and blocks and restless(blocks):
            self.faults = [fault for fault in self.faults if fault not in doubtful]
            blocks = self._blocks()
        if blocks:
            self._trace_baselines(blocks)
            self._add_later_accepts()
            for column, inherited in enumerate(self._inherited_wear().tolist()):
                if inherited or column in self._baselines:
                    self._level(column, inherited)

    @property
    def faulty(self) -> Bools:
        faulty = np.zeros(len(self._steps), dtype=bool)
        for fault in self.faults:
            faulty |= self._steps_of(fault)
        return faulty & ~self._known.normal(self._steps.times)

    @property
    def sound(self) -> Bools:
        return self._running & ~self.faulty

    @property
    def fault_names(self) -> np.ndarray:
        """For each step, the name of the logged failure that it shows, or "".

        That is the stretch that the log gives. If it gives only a time, the wear's later half counts.
        """
        names = np.full(len(self._steps), "", dtype=object)
        times = self._steps.times
        failures = {fault.time: fault for fault in self.faults}
        for event in self._known.of_kind(FAILURE):
            if event.name and (fault := failures.get(event.time)):
                start = event.time if event.end > event.time else (fault.onset + fault.time) / 2
                names[self._running & (times >= start) & (times <= fault.end)] = event.name
        return names

    @property
    def set_aside(self) -> list[SetAside]:
        found = []
        for fault in self.faults:
            start = max(fault.onset, float(self._steps.times[0]))
            sensor = "" if fault.column is None else self._known.names[fault.column]
            found.append(SetAside(start, fault.end, int(self._steps_of(fault).sum()), sensor, fault.why))
        return found

    @property
    def lasting_steps(self) -> list[LastingStep]:
        """The steps that no overhaul caused. One may have stood for weeks before somebody confirmed it."""
        found = []
        for column, baseline in self._baselines.items():
            named = [event.time for event in self._known.about(column, CHANGE) if event.sensor]
            for step in baseline.steps:
                if not step.logged or self._known.cause(column, step.time).kind == CHANGE:
                    confirmed = step.logged or any(time >= step.time for time in named)
                    found.append(LastingStep(step.time, self._known.names[column], step.size, confirmed))
        return sorted(found, key=lambda step: step.time)

    @property
    def overhauls(self) -> list[Overhauled]:
        found = []
        times = self._steps.times[self.sound]
        for event in self._known.of_kind(OVERHAUL):
            moved = {
                self._known.names[column]: step.size
                for column, baseline in self._baselines.items()
                for step in baseline.steps
                if step.logged and self._known.cause(column, step.time) is event
            }
            before = int(np.searchsorted(times, event.time))
            if before >= FEWEST_STEPS:
                found.append(Overhauled(event.time, moved if len(times) - before >= FEWEST_STEPS else None))
        return found

    def _steps_of(self, fault: Fault) -> Bools:
        """The stop that follows a trip is not counted in, since the history may have no other stop."""
        times = self._steps.times
        return (times >= fault.onset) & (times <= fault.end) & (self._running | (times < fault.time))

    def _logged_failures(self, restarts: Floats) -> list[Fault]:
        """Each lasts until its `end` or, with none, until the machine is overhauled or starts again."""
        faults = []
        times = self._steps.times
        repairs = np.append(restarts, [event.time for event in self._known.of_kind(OVERHAUL)])
        for event in self._known.of_kind(FAILURE):
            end = event.end
            if end == event.time and (repairs > end).any():
                end = float(np.nextafter(repairs[repairs > end].min(), 0))
            if event.end >= times[0] and event.time <= times[-1] + SLIP:
                faults.append(Fault(event.time, event.time, end, "failure"))
        return faults

    def _find_faults(self) -> Blocks | None:
        """Adds to `faults`, and gives the blocks of what is left."""
        events = self._known.events
        for _ in range(_MOST_ROUNDS):
            blocks = self._blocks()
            searching = self._unlogged and self.faulty.mean() < MOST_FAULTY
            if not blocks or not (found := find_faults(blocks, events, searching)):
                return blocks
            for fault in found:
                self.faults = joined(self.faults, fault)
            traced = {fault.time for fault in found}
            events = [event for event in events if not (event.kind == FAILURE and event.time in traced)]
        return self._blocks()

    def _blocks(self) -> Blocks | None:
        sound = self.sound
        if sound.sum() < FEWEST_BLOCKS * SHORTEST_BLOCK or not (self._unlogged or self._known.events):
            return None
        steps = self._steps.where(sound)
        return Blocks(steps, self._columns, self._known.normal(steps.times))

    def _trace_baselines(self, blocks: Blocks) -> None:
        """In a restless machine a step that nobody has confirmed is listed, but left in the readings."""
        hints = [self._hints(column) for column in range(len(self._known.names))]
        self._baselines = trace_baselines(blocks, hints)
        doubtful = [step for step in self.lasting_steps if not step.confirmed]
        if doubtful and restless(blocks) and (as_read := self._blocks()):
            for column, hint in enumerate(hints):
                drifted = self._baselines.get(column, Baseline()).trend is not None
                hints[column] = hint._replace(may_step=hint.named, may_drift=drifted)
            self._baselines = trace_baselines(as_read, hints)
            taken_out = {step.sensor for step in self.lasting_steps}
            self.possible_steps = [step for step in doubtful if step.sensor not in taken_out]

    def _hints(self, column: int) -> Hints:
        known = self._known
        changes = [event.time for event in known.about(column, CHANGE, OVERHAUL)]
        matters = 0.0 if known.names[column] in known.wearing else _MATTERS * float(known.alarming[column])
        named = any(event.sensor for event in known.about(column, CHANGE))
        return Hints(changes, self._unlogged, self._unlogged, named, known.until, matters)

    def _add_later_accepts(self) -> None:
        """A step from after the history cannot be measured in it, so it keeps its accepted size."""
        last = self._steps.times[self.sound][-FEWEST_STEPS]
        for column, time, size in self._known.accepted_offsets(after=last):
            baseline = self._baselines.get(column, Baseline())
            if not any(
                abs(step.size - size) < BACK * abs(size) for step in baseline.steps if not step.logged
            ):
                self._baselines[column] = baseline._replace(steps=(*baseline.steps, Step(time, size, True)))

    def _inherited_wear(self) -> Floats:
        """(C,): how far each column already was from the first healthy baseline when this history began."""
        if not self._unlogged or not self._known.began_before(float(self._steps.times[0])):
            return np.zeros(len(self._known.names))
        times = self._steps.times[self.sound]
        values = self._steps.values[self.sound]
        for column, baseline in self._baselines.items():
            level_then = baseline.stepped(self._known.until)
            values[:, column] -= baseline.drifted(times) + baseline.stepped(times) - level_then
        wear = self._known.distances(values) * self._columns.watched
        for column in np.flatnonzero(wear).tolist():
            changes = self._known.about(column, CHANGE)
            if any(self._known.until < event.time <= times[FEWEST_STEPS] for event in changes):
                wear[column] = 0.0  # the step came between the two histories
        return wear

    def _level(self, column: int, inherited: float) -> None:
        """Bring a column to the latest level of its steps, and take off the wear that nobody has accepted."""
        times = self._steps.times
        baseline = self._baselines.get(column, Baseline())
        wear = baseline.drifted(times) + inherited - self._accepted_wear(column, baseline, inherited)
        self.offsets[:, column] = wear + baseline.stepped(times) - baseline.stepped(np.inf)
        unseen = self._known.previous and abs(wear[-1]) < _MATTERS * self._known.alarming[column]
        if wear[-1] and not unseen:
            start = baseline.trend.onset if baseline.trend and not inherited else times[0]
            self.drifts.append(
                Drift(self._known.names[column], float(start), float(times[-1]), float(wear[-1]))
            )

    def _accepted_wear(self, column: int, baseline: Baseline, inherited: float) -> float:
        """The wear that there was when the sensor was last called healthy, or had just been repaired."""
        known = self._known

        def wear_at(time: float) -> float:
            return float(baseline.drifted(time)) + inherited

        healthy = [event.time for event in known.about(column, OVERHAUL)]
        for event in known.about(column, NORMAL):
            # A verdict that names no sensor is about those that could have raised the alarm.
            if event.sensor or not known.previous or abs(wear_at(event.end)) >= known.alarming[column] / 2:
                healthy.append(event.end)
        for step in baseline.steps:
            if abs(wear_at(step.time) + baseline.stepped(step.time)) < BACK * abs(wear_at(step.time)):
                healthy.append(step.time)
        # What was said before both this history and the previous model's end is in that model already.
        since = min(float(self._steps.times[0]), known.until)
        healthy = [time for time in healthy if time >= since]
        return wear_at(max(healthy)) if healthy else 0.0
