"""Alarm episodes: when each began and ended, how bad it got, and which sensors were to blame."""

from array import array

import numpy as np

from kpcamon_agent.core.arrays import Floats
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import OFF, SCORING, Scores
from kpcamon_agent.core.sensors import first_columns

ENDINGS = ("cleared", "switched off", "still on")
CLEARED, SWITCHED_OFF, STILL_ON = range(3)
BLAMED = 3
# `start` and `end` are the places of its first and last step. `sensors` is padded with -1. `column` is the
# worst of the first sensor's, with `value` and `expected` from the step at which it was furthest out.
EPISODE = np.dtype(
    [(name, float) for name in ("start", "end", "ending", "severity", "mode", "column", "value", "expected")]
    + [("sensors", float, BLAMED), ("shares", float, BLAMED)]
)


class Episodes:
    """Collects them from scores that come a part at a time. How the parts are cut makes no difference."""

    def __init__(self, model: Model) -> None:
        self._edges = np.append(first_columns(model.sensors), len(model.columns))
        self._modes = max(len(model.mode_names), 1)
        self._closed = array("d")
        self._open: _Open | None = None
        self.blame = np.zeros(len(model.columns))  # by column, summed over all episodes

    def __len__(self) -> int:
        return self._closed.itemsize * len(self._closed) // EPISODE.itemsize

    @property
    def table(self) -> np.ndarray:
        return np.frombuffer(self._closed, EPISODE)

    def add(self, places: Floats, scores: Scores) -> None:
        alarm, state = scores.alarm[:, 0], scores.state[:, 0]
        if not (self._open or alarm.any()):
            return
        severity = np.where(state == SCORING, scores.severity[:, 0], 0.0)
        # The steps in which an alarm waits to clear say nothing of its cause.
        counted = (state == SCORING) & scores.over[:, 0].any(axis=1)
        blame = np.where(counted[:, None], scores.blame[:, 0], 0.0)
        evidence = blame * severity[:, None]
        mode = np.zeros(len(alarm), np.int64) if scores.mode is None else scores.mode[:, 0]
        if not alarm[0]:
            self.close(SWITCHED_OFF if state[0] == OFF else CLEARED)
        edges = np.flatnonzero(np.diff(alarm, prepend=False, append=False))
        for start, stop in edges.reshape(-1, 2).tolist():
            one = self._open = self._open or _Open(places[start], len(self.blame), self._modes)
            part = slice(start, stop)
            one.end, one.severity = places[stop - 1], max(one.severity, severity[part].max())
            one.blame += blame[part].sum(axis=0)
            one.modes += np.bincount(mode[part][counted[part]], minlength=self._modes)
            columns = np.flatnonzero(evidence[part].max(axis=0) > one.worst[0])
            steps = start + evidence[part, columns].argmax(axis=0)
            at = steps, 0, columns
            one.worst[:, columns] = evidence[steps, columns], scores.value[at], scores.expected[at]
            if stop < len(alarm):
                self.close(SWITCHED_OFF if state[stop] == OFF else CLEARED)

    def close(self, ending: int) -> None:
        """End the open episode, if there is one."""
        one, self._open = self._open, None
        if not one:
            return
        self.blame += one.blame
        shares = np.add.reduceat(one.blame, self._edges[:-1]) / one.blame.sum()
        sensors = np.argsort(-shares, kind="stable")[:BLAMED].tolist()
        first, last = self._edges[sensors[0] : sensors[0] + 2]
        column = int(first + one.blame[first:last].argmax())
        spare = BLAMED - len(sensors)
        self._closed.extend([one.start, one.end, ending, one.severity, int(one.modes.argmax()), column])
        self._closed.extend([*one.worst[1:, column], *sensors, *[-1] * spare, *shares[sensors], *[0] * spare])


class _Open:
    def __init__(self, start: float, columns: int, modes: int) -> None:
        self.start = self.end = start
        self.severity = 0.0
        self.blame, self.modes = np.zeros(columns), np.zeros(modes, np.int64)
        # Each column's strongest evidence, and its value and expected value then.
        self.worst = np.zeros((3, columns))
