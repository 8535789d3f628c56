"""A timeline on simulated clocks."""

import math
from collections import Counter

import msgspec
import numpy as np

from kpcamon_agent.core.resample.steps import Grid
from kpcamon_agent.core.resample.timeline import SavedTimeline, Timeline

WALL = 1_800_000_000.0
OLD = 1_700_000_000.0
NAN = math.nan


class Bench:
    """A timeline that is polled after every sample, which is the hardest case for it."""

    def __init__(self, period=1.0, width=2, regular=True, hold=0.0):
        self.grid, self.width = Grid(period, -period / 2, regular), width
        self.holds = [hold] * width
        self.now, self.clock_error = 100.0, 0.0
        self.drops, self.gaps = Counter(), []
        self.times, self.rows, self.monitor_times = [], [], []
        self.timeline = self._new()

    def _new(self):
        def drop(reason, _):
            self.drops[reason] += 1

        return Timeline(self.grid, self.holds, 300, drop, self.now, lambda *gap: self.gaps.append(gap))

    @property
    def wall(self):
        return WALL + self.now - 100 + self.clock_error

    def send(self, time, values, columns=None, then=0.001):
        self.timeline.take(time, columns, values, self.now, self.wall)
        self.poll()
        self.wait(then)

    def send_rows(self, times, then=0.001):
        for time in times:
            self.send(time, [time % 1000, 1.0], then=then)

    def poll(self, squeeze=False):
        for times, values, shift in self.timeline.release(self.now, self.wall, squeeze):
            self.times += times.tolist()
            self.rows += values.tolist()
            self.monitor_times += (times + shift).tolist()
        assert (np.diff(self.monitor_times[-50:]) > 0).all()

    def wait(self, seconds):
        end = self.now + seconds
        while self.timeline.wake <= end:
            self.now = max(self.timeline.wake, self.now + 1e-4)
            self.poll()
        self.now = max(self.now, end)

    def restart(self, downtime):
        self.timeline.give_verdicts(self.now, self.wall)
        saved = msgspec.msgpack.encode(self.timeline.save(self.now))
        self.now += downtime
        self.timeline = self._new()
        self.timeline.restore(msgspec.msgpack.decode(saved, type=SavedTimeline), downtime, self.now)
        self.poll()

    def assert_equals_replay(self, samples):
        self.wait(600)
        samples = sorted(samples, key=lambda sample: sample[0])
        rows = np.full((len(samples), self.width), NAN)
        for row, (_, columns, values) in zip(rows, samples, strict=True):
            row[list(columns)] = values
        times, values = self.grid.steps(np.array([sample[0] for sample in samples]), rows)
        assert self.times == times.tolist()
        np.testing.assert_allclose(self.rows, values, rtol=1e-12)


def span(start, count, step=1.0):
    return [start + step * n for n in range(count)]
