"""Whole visits to each phase. They come from all steps, since a sampled block may be shorter than one."""

from typing import NamedTuple

import numpy as np

from kpcamon_agent.core.arrays import Bools, Floats, one_stream
from kpcamon_agent.core.phases import NO_PHASE, PhaseClock
from kpcamon_agent.core.resample.holding import Held

_MOST_VISITS = 200  # of each phase, spread over the history
_MOST_ROWS = 32  # of each visit


class Visit(NamedTuple):
    start: float
    ages: Floats  # (n,): some of its steps, with the first and the last
    values: Floats  # (n, C), NaN where lost


class Visits:
    def __init__(self, clock: PhaseClock) -> None:
        self.clock = clock
        self.by_phase: list[list[Visit]] = [[] for _ in range(clock.count)]
        self._seen = [0] * clock.count
        self._strides = [1] * clock.count
        self.start_run()

    def start_run(self) -> None:
        self._state = one_stream(self.clock.start())
        self._phase = NO_PHASE
        self._parts: list[Visit] = []
        self._whole = False

    def add(self, times: Floats, held: Held, healthy: Bools) -> None:
        """The next steps (n,) of one stream. A visit is whole if other phases adjoin it at both ends."""
        phase, age = (each[:, 0] for each in self.clock.advance(self._state, times[:, None], held))
        phase = np.where(healthy, phase, NO_PHASE)
        begins = (np.diff(phase, prepend=self._phase) != 0) | ((age == 0) & (phase != NO_PHASE))
        firsts = np.union1d(np.flatnonzero(begins), [0]).tolist()
        for first, stop in zip(firsts, [*firsts[1:], len(times)], strict=True):
            if begins[first]:
                follows = NO_PHASE not in (self._phase, phase[first]) and not held.gap[first, 0]
                if self._whole and follows:
                    self._keep()
                self._phase = int(phase[first])
                self._parts = []
                self._whole = follows
            if self._whole:
                rows = np.linspace(first, stop - 1, min(stop - first, _MOST_ROWS)).astype(int)
                values = np.where(held.lost[rows, 0], np.nan, held.values[rows, 0])
                self._parts.append(Visit(float(times[first]), age[rows], values))

    def _keep(self) -> None:
        phase = self._phase
        starts, ages, values = zip(*self._parts, strict=True)
        if self._seen[phase] % self._strides[phase] == 0:
            self.by_phase[phase].append(Visit(starts[0], np.concatenate(ages), np.concatenate(values)))
        self._seen[phase] += 1
        if len(self.by_phase[phase]) > _MOST_VISITS:
            del self.by_phase[phase][1::2]
            self._strides[phase] *= 2
