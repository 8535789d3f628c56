"""Which sensors were at fault during one alarm or warning, in turn, and what they read at their worst."""

import math
from typing import NamedTuple

import numpy as np

from kpcamon.history.reader import Chunk
from kpcamon_agent.core.arrays import Bools, Floats, Ints
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import SCORING, Scores
from kpcamon_agent.core.sensors import first_columns
from kpcamon_agent.core.smoothing import smooth

# Blame flickers between sensors that explain each other. So it is averaged over about this many steps,
# and a sensor takes its turn once it has led for as many.
TURN_STEPS = 5
_SHARES = 3


class Turn(NamedTuple):
    sensor: str
    column: int  # the one of its columns that was most to blame
    start: float
    end: float
    share: float = 1.0  # the sensor's, of the whole episode's blame
    # Its worst reading in the episode: the highest if it mostly read high, and else the lowest.
    time: float = math.nan
    value: float = math.nan
    expected: float = math.nan


class Evidence(NamedTuple):
    """T steps of one stream. Severity and blame are 0 where a step was not scored."""

    times: Floats
    severity: Floats
    leader: Ints  # the sensor with most of the recent blame
    mode: Ints
    blame: Floats  # (T, C), weighted by severity
    value: Floats  # (T, C), NaN where the sensor was lost: an estimate is no reading
    expected: Floats  # (T, C)


class Weigher:
    """Scores → evidence, for one run."""

    def __init__(self, model: Model) -> None:
        self._first_columns, self._recent = first_columns(model.sensors), np.zeros(len(model.sensors))
        self._widths = [len(sensor.columns) for sensor in model.sensors]

    def weigh(self, chunk: Chunk, scores: Scores) -> Evidence:
        scoring = scores.state[:, 0] == SCORING
        severity = np.where(scoring, scores.severity[:, 0], 0.0)
        blame = np.where(scoring[:, None], scores.blame[:, 0], 0.0)
        by_sensor = np.add.reduceat(blame, self._first_columns, axis=1)
        leader = smooth(by_sensor, scoring[:, None] * (2 / (TURN_STEPS + 1)), self._recent).argmax(axis=1)
        mode = np.zeros(len(scoring), np.int64) if scores.mode is None else scores.mode[:, 0]
        # The scores' value may have been cut back to a bound, so the history's own comes first.
        value = np.where(np.isfinite(chunk.values), chunk.values, scores.value[:, 0])
        value[scores.estimated[:, 0].repeat(self._widths, axis=1)] = np.nan
        blame *= severity[:, None]
        return Evidence(chunk.times, severity, leader, mode, blame, value, scores.expected[:, 0])


class Culprits:
    """The evidence of one episode so far."""

    def __init__(self, model: Model, first_columns: Ints, start: float) -> None:
        self.start, self.severity = start, 0.0
        self._model, self._first_columns = model, first_columns
        self._blame, self._lean = np.zeros((2, len(model.columns)))
        self._modes = np.zeros(len(model.mode_names), np.int64)
        # For the highest and the lowest reading of each column: its size, its time and what was expected.
        self._extremes = np.full((3, 2, len(model.columns)), -np.inf)
        self._turns: list[tuple[int, float]] = []  # the sensor, and when it took the lead
        self._leader, self._since, self._lead = -1, start, 0

    @property
    def mode(self) -> str:
        return self._model.mode_names[self._modes.argmax()] if self._modes.any() else ""

    def add(self, evidence: Evidence, steps: slice, telling: Bools) -> None:
        """Only the `telling` steps can name the mode or give a sensor its turn."""
        rows = steps.start + np.flatnonzero(telling[steps])
        if len(self._modes):
            self._modes += np.bincount(evidence.mode[rows], minlength=len(self._modes))
        for sensor, time in zip(evidence.leader[rows].tolist(), evidence.times[rows].tolist(), strict=True):
            if sensor != self._leader:
                self._leader, self._since, self._lead = sensor, time, 0
            self._lead += 1
            if self._lead == TURN_STEPS and not (self._turns and self._turns[-1][0] == sensor):
                self._turns.append((sensor, self._since))

        blame, value, expected = evidence.blame[steps], evidence.value[steps], evidence.expected[steps]
        self.severity = max(self.severity, float(evidence.severity[steps].max()))
        self._blame += blame.sum(axis=0)
        suspect = blame > blame.max(axis=1, keepdims=True) / 4  # else a peak of load would pass for its worst
        suspect &= ~np.isnan(value)
        self._lean += np.where(suspect, blame * np.sign(value - expected), 0.0).sum(axis=0)
        sizes = np.where(suspect, [value, -value], -np.inf)
        side, column = (sizes.max(axis=1) > self._extremes[0]).nonzero()
        step = sizes[side, :, column].argmax(axis=1)
        found = sizes[side, step, column], evidence.times[steps][step], expected[step, column]
        self._extremes[:, side, column] = found

    def judged(self, end: float) -> tuple[tuple[Turn, ...], tuple[tuple[str, float], ...]]:
        """The turns, and the greatest shares. An episode with no scored step has neither."""
        if not (total := self._blame.sum()):
            return (), ()
        sensors, shares = self._model.sensors, np.add.reduceat(self._blame, self._first_columns) / total
        ranked = np.argsort(-shares, kind="stable")[:_SHARES].tolist()
        leaders = [sensor for sensor, _ in self._turns] or ranked[:1]
        edges = [self.start, *(since for _, since in self._turns[1:]), end]
        turns = []
        for sensor, since, until in zip(leaders, edges, edges[1:], strict=False):
            first, name = self._first_columns[sensor], sensors[sensor].name
            column = int(first + self._blame[first : first + len(sensors[sensor].columns)].argmax())
            low = int(self._lean[column] < 0)
            size, time, expected = self._extremes[:, low, column].tolist()
            worst = (time, -size if low else size, expected) if size > -math.inf else ()
            turns.append(Turn(name, column, since, until, float(shares[sensor]), *worst))
        return tuple(turns), tuple((sensors[each].name, float(shares[each])) for each in ranked)
