"""Which sensors were at fault during one alarm or warning, in turn, and the worst moment of each."""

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
NOTABLE = 0.05  # of an episode's blame
_SHARES = 3


class Moment(NamedTuple):
    """One step, and what the column with the largest contribution read in it."""

    time: float
    severity: float
    value: float
    expected: float
    broken_limit: int  # as in `Scores`


class Turn(NamedTuple):
    sensor: str
    column: int  # the one of its columns that was most to blame
    start: float
    end: float
    share: float = 1.0  # the sensor's, of the whole episode's blame
    worst: Moment | None = None  # of the episode's steps in which this column led


class Evidence(NamedTuple):
    """T steps of one stream. Severity and blame are 0 where a step was not scored."""

    times: Floats
    severity: Floats
    leader: Ints  # the sensor with most of the recent blame
    mode: Ints
    blame: Floats  # (T, C), weighted by severity
    column: Ints  # the one with the step's largest contribution
    value: Floats  # of that column; NaN if it was only estimated or the step was not scored
    expected: Floats  # of that column
    broken_limit: Ints


class EvidenceReader:
    """Turns the scores of one run into evidence."""

    def __init__(self, model: Model) -> None:
        self._first_columns = first_columns(model.sensors)
        self._recent_blame = np.zeros(len(model.sensors))

    def read(self, chunk: Chunk, scores: Scores) -> Evidence:
        scoring = scores.state[:, 0] == SCORING
        severity = np.where(scoring, scores.severity[:, 0], 0.0)
        blame = np.where(scoring[:, None], scores.blame[:, 0], 0.0)
        by_sensor = np.add.reduceat(blame, self._first_columns, axis=1)
        weights = scoring[:, None] * (2 / (TURN_STEPS + 1))
        leader = smooth(by_sensor, weights, self._recent_blame).argmax(axis=1)

        steps, column = np.arange(len(scoring)), blame.argmax(axis=1)
        sensor = np.searchsorted(self._first_columns, column, side="right") - 1
        # The scores' value may have been cut back to a bound, so the history's own comes first.
        read = chunk.values[steps, column]
        value = np.where(np.isfinite(read), read, scores.value[steps, 0, column])
        value[scores.estimated[steps, 0, sensor] | ~scoring] = np.nan
        return Evidence(
            times=chunk.times,
            severity=severity,
            leader=leader,
            mode=np.zeros(len(scoring), np.int64) if scores.mode is None else scores.mode[:, 0],
            blame=blame * severity[:, None],
            column=column,
            value=value,
            expected=scores.expected[steps, 0, column],
            broken_limit=scores.broken_limit[:, 0],
        )


class Culprits:
    """The evidence of one episode so far."""

    def __init__(self, model: Model, first_columns: Ints, start: float) -> None:
        self.start = start
        self.severity = 0.0
        self._model = model
        self._first_columns = first_columns
        self._blame = np.zeros(len(model.columns))
        self._modes = np.zeros(len(model.mode_names), np.int64)
        self._worst: dict[int, Moment] = {}  # by column
        self._worst_weights: dict[int, float] = {}
        self._turns: list[tuple[int, float]] = []  # the sensor, and when it took the lead
        self._leader = -1
        self._leading_since = start
        self._leading_steps = 0

    @property
    def mode(self) -> str:
        return self._model.mode_names[self._modes.argmax()] if self._modes.any() else ""

    def add(self, evidence: Evidence, steps: slice, telling: Bools) -> None:
        """Only the `telling` steps can name the mode or give a sensor its turn."""
        self.severity = max(self.severity, float(evidence.severity[steps].max()))
        self._blame += evidence.blame[steps].sum(axis=0)
        self._note_worst(evidence, steps.start + np.flatnonzero(~np.isnan(evidence.value[steps])))

        rows = steps.start + np.flatnonzero(telling[steps])
        if len(self._modes):
            self._modes += np.bincount(evidence.mode[rows], minlength=len(self._modes))
        for sensor, time in zip(evidence.leader[rows].tolist(), evidence.times[rows].tolist(), strict=True):
            if sensor != self._leader:
                self._leader = sensor
                self._leading_since = time
                self._leading_steps = 0
            self._leading_steps += 1
            has_the_turn = self._turns and self._turns[-1][0] == sensor
            if self._leading_steps == TURN_STEPS and not has_the_turn:
                self._turns.append((sensor, self._leading_since))

    def _note_worst(self, evidence: Evidence, rows: Ints) -> None:
        """Severity lags behind the readings, so its peak alone may come after they have recovered."""
        weights = evidence.severity[rows] * np.abs(evidence.value[rows] - evidence.expected[rows])
        for column in set(evidence.column[rows].tolist()):
            led = evidence.column[rows] == column
            step, weight = rows[led][weights[led].argmax()], float(weights[led].max())
            if weight > self._worst_weights.get(column, -1.0):
                self._worst_weights[column] = weight
                self._worst[column] = Moment(
                    float(evidence.times[step]),
                    float(evidence.severity[step]),
                    float(evidence.value[step]),
                    float(evidence.expected[step]),
                    int(evidence.broken_limit[step]),
                )

    def judged(self, end: float) -> tuple[tuple[Turn, ...], tuple[tuple[str, float], ...]]:
        """The turns, and the greatest shares. An episode with no scored step has neither."""
        if not (total := self._blame.sum()):
            return (), ()
        sensors = self._model.sensors
        shares = np.add.reduceat(self._blame, self._first_columns) / total
        ranked = np.argsort(-shares, kind="stable")[:_SHARES].tolist()
        # A sensor with next to none of the blame has no turn, unless it is the first or the latest.
        told: list[tuple[int, float]] = []
        for number, (sensor, since) in enumerate(self._turns):
            notable = shares[sensor] >= NOTABLE or number in (0, len(self._turns) - 1)
            if notable and not (told and told[-1][0] == sensor):
                told.append((sensor, since))
        leaders = [sensor for sensor, _ in told] or ranked[:1]
        edges = [self.start, *(since for _, since in told[1:]), end]
        turns = []
        for sensor, since, until in zip(leaders, edges, edges[1:], strict=False):
            first = self._first_columns[sensor]
            column = int(first + self._blame[first : first + len(sensors[sensor].columns)].argmax())
            share = float(shares[sensor])
            turns.append(Turn(sensors[sensor].name, column, since, until, share, self._worst.get(column)))
        return tuple(turns), tuple((sensors[each].name, float(shares[each])) for each in ranked)
