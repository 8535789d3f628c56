"""Which samples belong to an asset's stream, when clocks step, histories start again and times go astray.

A sample that is out of line is held for a moment. If the stream goes on without it, it was only out of
order. If the stream falls silent and more such samples come, they are the stream now.

`time` is a sample's own, `wall` is the gateway's clock, and `now` is monotonic.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.resample.arrival import ArrivalClock
from kpcamon_agent.core.resample.reorder import GRACE, ROW_OVERHEAD, Columns, ReorderBuffer, SavedBuffer
from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.sensors import BAD

# The ways in which a sample can be out of line.
BEHIND = "behind"  # well before the stream's newest
GAP = "gap"  # well after it
FUTURE = "future"  # and after the gateway's clock too

SLACK_STEPS = 3  # how far a sample may run ahead of the stream and be in line
HOLD_SECONDS = 1.0
FEW_TIMES = 3  # different times that show a stream, and not a stray sample
MANY_TIMES = 64  # more than a client redelivers
LASTING_SECONDS = 5.0  # after which an excursion is followed
STEPS_WHEN_SQUEEZED = 2
TICK = 1e-6  # sets apart samples that arrive together


class OutOfOrder(NamedTuple):
    time: float
    columns: Columns
    values: Sequence[float]
    at: float


@dataclass(slots=True)
class Excursion:
    """Samples that are out of line in one way, and what they have shown since the stream last moved on."""

    held: list[OutOfOrder] = field(default_factory=list)
    times: set[float] = field(default_factory=set)
    columns: set[int] = field(default_factory=set)
    began: float = 0.0
    lasted: float = 0.0


class SavedTimeline(msgspec.Struct):
    buffer: SavedBuffer
    shift: float
    silence: float  # seconds since the newest sample came
    arrival_interval: float


class Timeline:
    def __init__(
        self,
        grid: Grid,
        holds: Sequence[float],
        max_skew: float,
        drop: Callable[[str, float], None],
        now: float,
        gap: Callable[[float, float], None] = lambda start, end: None,
    ) -> None:
        """`holds` has the seconds for which each column's value stands.

        `drop` is told the reason and time of each sample that is discarded, and `gap` the times of the steps
        on either side of each silence that no hold covers.
        """
        self.max_skew = max_skew
        self.heard = now  # when a usable value last came, or the start
        self.wake = math.inf
        self._grid = grid
        self._width = len(holds)
        self._drop = drop
        self._gap = gap
        self._index = grid.index
        self._slack = SLACK_STEPS * grid.period
        self._buffer = ReorderBuffer(grid, holds)
        self._arrivals = ArrivalClock(grid.period, len(holds))
        self._last_step = math.inf  # the time of the latest step released
        self._broke_at = -math.inf  # where the stream stood at its latest break
        self._excursions: dict[str, Excursion] = {}
        self._timed = self._timed_at = -math.inf  # the newest payload time, and when it came
        self._doubtful = False  # the stream stands where one sample alone put it
        # The monitor needs rising times, so it sees a step back as a gap of the same length.
        self._shift = 0.0
        self._ready: list[tuple[Floats, Floats, float]] = []

    @property
    def size(self) -> int:
        """Values held, as a measure of memory."""
        held = len(self._arrivals.held)
        for excursion in self._excursions.values():
            held += len(excursion.held)
        return self._buffer.size + held * (self._width + ROW_OVERHEAD)

    @property
    def dead(self) -> bool:
        return self._buffer.dead

    @property
    def newest(self) -> tuple[float, float]:
        """The latest sample's time, and when it came."""
        return self._buffer.newest, self._buffer.newest_at

    def last_values(self) -> dict[int, float]:
        """Each column's latest value among those that are not yet released."""
        return self._buffer.last_values()

    def configure(self, holds: Sequence[float], max_skew: float) -> None:
        self._buffer.holdover.set_holds(holds)
        self.max_skew = max_skew

    def interrupt(self, columns: Sequence[int]) -> None:
        """Messages may have been missed, so these columns are unknown until they are heard again."""
        self._buffer.interrupt(columns)
        self._broke_at = self._buffer.newest

    def expect_backlog(self, now: float) -> None:
        """The broker is about to deliver what it has queued."""
        if not self._buffer.grace:  # or else the stream has payload times
            self._arrivals.expect_backlog(now)

    def take(
        self, time: float | None, columns: Columns, values: Sequence[float], now: float, wall: float
    ) -> None:
        total = sum(values)
        if math.isnan(total):
            pairs = zip(columns or range(self._width), values, strict=True)
            said = [(column, value) for column, value in pairs if not math.isnan(value)]
            if not said:
                return
            columns, values = zip(*said, strict=True)
        usable = total < BAD or min(values) < BAD
        if time is None:
            if not self._arrivals.holds(columns, values, now, wall):
                self._take_untimed(columns, values, usable, now, wall)
            elif usable:
                self.heard = now
            return
        if self._arrivals.held:
            self._spread_arrivals(now, final=True)
        if self._excursions and self._overtakes(time, now):
            self._adopt(BEHIND, now, wall)
        if not usable and self._cannot_place(time, now):
            self._buffer.end(columns)
        elif time > self._horizon(now) and time > self._buffer.newest:
            self._leap(OutOfOrder(time, columns, values, now), wall)
        elif time > self._buffer.newest:
            self._advance(time, columns, values, now)
        elif self._behind(time, columns):
            self._hold(BEHIND, OutOfOrder(time, columns, values, now))
        else:
            self._admit(time, columns, values, now)

    def release(self, now: float, wall: float, squeeze: bool = False) -> list[tuple[Floats, Floats, float]]:
        """Whole steps as (times, values, shift). `squeeze` stops waiting for stragglers, to free memory."""
        if self._arrivals.held and (squeeze or now >= self._arrivals.wake):
            self._spread_arrivals(now, final=False)
        for kind in list(self._excursions):
            self._judge(kind, now, wall, squeeze)
        self._release(now, wall, STEPS_WHEN_SQUEEZED if squeeze else None)
        self.wake = min(self._buffer.wake, self._arrivals.wake)
        for excursion in self._excursions.values():
            if excursion.held:
                self.wake = min(self.wake, excursion.held[0].at + HOLD_SECONDS)
        ready = self._ready
        self._ready = []
        return ready

    def give_verdicts(self, now: float, wall: float) -> None:
        """Use or discard every held sample now, since the agent is stopping."""
        if self._arrivals.held:
            self._spread_arrivals(now, final=True)
        while kinds := [kind for kind, excursion in self._excursions.items() if excursion.held]:
            self._judge(kinds[0], now, wall, final=True)

    def save(self, now: float) -> SavedTimeline:
        silence = now - self._buffer.newest_at
        return SavedTimeline(self._buffer.save(), self._shift, silence, self._arrivals.interval)

    def restore(self, saved: SavedTimeline, downtime: float, now: float) -> None:
        self._buffer.restore(saved.buffer, now - saved.silence - downtime, now)
        self._shift = saved.shift
        self._arrivals.restore(saved.arrival_interval)
        if saved.buffer.released > -math.inf:
            self._last_step = min(saved.buffer.newest, self._grid.start(saved.buffer.released + 1))

    def _take_untimed(
        self, columns: Columns, values: Sequence[float], usable: bool, now: float, wall: float
    ) -> None:
        if usable:
            self._admit(self._arrival_time(columns, now, wall), columns, values, now)
        else:
            self._buffer.end(columns)

    def _spread_arrivals(self, now: float, final: bool) -> None:
        for columns, values, wall in self._arrivals.spread(self._buffer.newest, now, final):
            self._take_untimed(columns, values, min(values) < BAD, now, wall)

    def _horizon(self, now: float) -> float:
        """The latest time that is in line."""
        return self._buffer.newest + (now - self._buffer.newest_at) + self._slack

    def _cannot_place(self, time: float, now: float) -> bool:
        """Whether the newest sample has a time that is too late or too early for any step."""
        buffer = self._buffer
        fits = self._index(time) > buffer.released and time <= self._horizon(now)
        return time >= buffer.newest > -math.inf and not fits

    def _arrival_time(self, columns: Columns, now: float, wall: float) -> float:
        """The time of a sample that has none: the gateway's, or that of the sensors beside it that do."""
        time = wall
        if now - self._timed_at < LASTING_SECONDS + self._slack:
            time = self._timed + (now - self._timed_at)
        elif wall < self._buffer.newest - self._slack - HOLD_SECONDS:
            self._rewind(wall, now, wall)
        buffer = self._buffer
        if time <= buffer.newest:
            time = buffer.newest
            for column in columns or range(self._width):
                if buffer.cadence.last[column] == time:
                    time += TICK
                    break
        if self._index(time) <= buffer.released:
            # Its step went early. An arrival time is only approximate, so it opens the next.
            return self._grid.start(buffer.released + 1.001)
        return time

    def _admit(self, time: float, columns: Columns, values: Sequence[float], now: float) -> None:
        reason = self._buffer.add(time, columns, values, now)
        if reason and not self._buffer.restate(time, columns, values, now):
            self._drop(reason, time)
        elif now > self.heard and (values[0] < BAD or min(values) < BAD):
            self.heard = now

    def _advance(self, time: float, columns: Columns, values: Sequence[float], now: float) -> None:
        self._timed = time
        self._timed_at = now
        self._doubtful = False
        self._buffer.grace = self._buffer.grace or GRACE
        if self._excursions:
            self._refute(columns, now)
        self._admit(time, columns, values, now)

    def _leap(self, sample: OutOfOrder, wall: float) -> None:
        """Take a sample that is too far ahead to be in line."""
        if sample.time > wall + self.max_skew:
            self._hold(FUTURE, sample)
        elif self._buffer.newest == -math.inf:
            self._advance(*sample)
        elif len(self._hold(GAP, sample).times) >= FEW_TIMES:
            self._adopt(GAP, sample.at, wall)

    def _hold(self, kind: str, sample: OutOfOrder) -> Excursion:
        excursion = self._excursions.setdefault(kind, Excursion())
        excursion.held.append(sample)
        excursion.columns.update(sample.columns or range(self._width))
        if not excursion.times:
            excursion.began = sample.at
        if sample.time not in excursion.times:
            excursion.lasted = sample.at - excursion.began
            if len(excursion.times) < MANY_TIMES:
                excursion.times.add(sample.time)
        return excursion

    def _behind(self, time: float, columns: Columns) -> bool:
        """Whether a sample that is not the newest is out of line, rather than a little out of order."""
        buffer = self._buffer
        if BEHIND in self._excursions and len(self._excursions[BEHIND].times) >= FEW_TIMES:
            return True
        if self._index(time) <= buffer.released:
            # A column that has not gone back on itself is only late, however late.
            return any(time < buffer.cadence.last[column] for column in columns or range(self._width))
        return time < buffer.cadence.last[columns[0] if columns else 0] - MANY_TIMES * self._grid.period

    def _overtakes(self, time: float, now: float) -> bool:
        """Whether another history that began behind the stream now runs past its end.

        That is no sign of life from the stream. One that holds the stream's latest row is only a resend.
        """
        excursion = self._excursions.get(BEHIND)
        return (
            excursion is not None
            and bool(excursion.held)
            and self._buffer.newest < time <= excursion.held[-1].time + self._slack
            and self._convincing(BEHIND, excursion, now, final=True)
            and not self._buffer.ended_with(sample[:3] for sample in excursion.held)
        )

    def _refute(self, columns: Columns, now: float) -> None:
        """The stream has moved on, so the held samples were strays. Those after a gap stay held."""
        for sample in self._excursions.pop(BEHIND, Excursion()).held:
            self._admit(sample.time, sample.columns, sample.values, now)
        for sample in self._excursions.pop(FUTURE, Excursion()).held:
            self._drop("future", sample.time)
        if excursion := self._excursions.get(GAP):
            # If most columns have jumped ahead, a few others that stay behind do not disprove the jump.
            outvoted = (
                columns and excursion.columns.isdisjoint(columns) and len(excursion.columns) > self._width / 2
            )
            if not outvoted:
                excursion.times.clear()

    def _judge(self, kind: str, now: float, wall: float, final: bool) -> None:
        """Follow an excursion that has lasted long enough. Else use or drop its samples as they expire."""
        excursion = self._excursions.get(kind)
        if excursion is None or not excursion.held:
            return
        if kind != GAP and self._convincing(kind, excursion, now, final):
            self._adopt(kind, now, wall)
            return
        # It is out of the table during the loop, or `_refute` would end it over one of its own samples.
        held = self._excursions.pop(kind).held
        excursion.held = []
        for sample in held:
            time, columns, values, at = sample
            if kind == GAP and time <= self._horizon(now):
                self.take(time, columns, values, now, wall)
            elif now < at + HOLD_SECONDS and not final:
                excursion.held.append(sample)
            elif kind == BEHIND:
                self._admit(time, columns, values, now)
            elif kind == GAP and excursion.times and time <= wall:  # a history that ends just after a gap
                self._advance(time, columns, values, now)
                self._doubtful = True
            else:
                self._drop("future", time)
        if excursion.held or excursion.times:
            self._excursions[kind] = excursion

    def _convincing(self, kind: str, excursion: Excursion, now: float, final: bool) -> bool:
        if len(excursion.times) < FEW_TIMES:
            return False
        if kind == BEHIND and self._doubtful:
            return True
        pace = min(self._buffer.pace or 0.0, 1.0)
        if now - self._timed_at < 2 * pace * self._grid.period:  # the stream is not even overdue
            return False
        burst = (
            kind == BEHIND
            and len(excursion.times) == MANY_TIMES
            and (final or now >= excursion.began + HOLD_SECONDS)
        )
        return burst or excursion.lasted >= LASTING_SECONDS

    def _adopt(self, kind: str, now: float, wall: float) -> None:
        """Make an excursion the stream."""
        first, *rest = sorted(self._excursions.pop(kind).held, key=lambda sample: sample.time)
        if kind == BEHIND:
            self._rewind(first.time, now, wall)
        self._advance(first.time, first.columns, first.values, now)
        for time, columns, values, _ in rest:
            self.take(time, columns, values, now, wall)

    def _rewind(self, time: float, now: float, wall: float) -> None:
        """Release all that is open, and start again at an earlier time."""
        self._release(now, wall, keep=0)
        steps_back = self._buffer.released - self._index(time)
        gap = max(steps_back, 1)
        self._shift += (steps_back + gap) * self._grid.period
        holdover = self._buffer.holdover
        self._buffer = ReorderBuffer(self._grid, holdover.holds, released=self._index(time) - gap)
        if ended := [column for column, (_, value) in holdover.carried.items() if value == BAD]:
            self._buffer.end(ended)

    def _release(self, now: float, wall: float, keep: int | None) -> None:
        if steps := self._buffer.release(now, wall, keep):
            self._ready.append((*steps, self._shift))
            self._report_gaps(steps[0].tolist())

    def _report_gaps(self, times: list[float]) -> None:
        for time in times:
            before = self._last_step
            silence = time - before
            self._last_step = time
            if silence > self._slack + self._grid.period / 2:
                spans_break = before <= self._broke_at < time
                if spans_break or silence > min(self._buffer.holdover.holds):
                    self._gap(before, time)
