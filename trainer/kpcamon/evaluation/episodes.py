"""Scores → episodes: what the monitor said of a history, from when to when, and of which sensors."""

import math
from collections.abc import Iterable
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from kpcamon.evaluation.culprits import Culprits, Evidence, EvidenceReader, Turn
from kpcamon.history.reader import Chunk
from kpcamon_agent.core.arrays import Bools, Floats, Ints, stretches
from kpcamon_agent.core.model import Model
from kpcamon_agent.core.scores import (
    NO_LIMIT,
    NO_NOTICE,
    NOTICES,
    SCORING,
    STALE,
    STATES,
    WHOLE_ASSET,
    Scores,
)
from kpcamon_agent.core.sensors import first_columns

ALARM = "alarm"
WARNING = "warning"
LIMIT = "limit"
DEAD = "dead"
GAP = "gap"
_STATES = (*STATES, GAP)
UNSCORED = tuple(state for state in _STATES if state != STATES[SCORING])


class Episode(NamedTuple):
    """It holds from `start` until just before `end`, both in the history's own seconds. Its `kind` is one of

    ALARM      it stands through gaps and stops for as long as the scores say so
    WARNING    a warning with no alarm, so that a machine is at one level at a time
    LIMIT      a reading past a fixed limit, whether or not for long enough to raise the alarm
    NOTICES    one episode for each sensor that the notice names in turn
    DEAD       a sensor that had to be estimated for longer than the longest gap, or up to the run's end
    UNSCORED   warming_up, stale, off, or a GAP with no data. These never overlap, and the rest was watched
    """

    kind: str
    run: int
    start: float
    end: float
    standing: bool  # at the end of its run
    turns: tuple[Turn, ...] = ()  # the sensors at fault, in time order
    severity: float = math.nan  # its greatest
    mode: str = ""  # the one named most
    shares: tuple[tuple[str, float], ...] = ()  # the sensors with most of its blame, most first
    after_alarm: bool = False  # it began as an alarm cleared

    @property
    def seconds(self) -> float:
        return self.end - self.start

    @property
    def culprit(self) -> Turn | None:
        """The sensor to look at: the one at fault now or, once it is over, the one that was most so."""
        if self.standing and self.turns:
            return self.turns[-1]
        return max(self.turns, key=lambda turn: turn.share, default=None)


def find_episodes(model: Model, stream: Iterable[tuple[Chunk, Scores]]) -> list[Episode]:
    """Of a stream such as `replay.scored` gives. They are in the order of their runs, then their starts."""
    episodes = []
    for run, parts in groupby(stream, lambda part: part[0].run):
        first = next(parts)
        tracker = _RunTracker(model, run, first[0].times[0])
        for chunk, scores in chain([first], parts):
            tracker.add(chunk, scores)
        episodes += tracker.finish()
    return episodes


class _RunTracker:
    """How the steps are cut into parts makes no difference to what it finds."""

    def __init__(self, model: Model, run: int, start: float) -> None:
        self._model = model
        self._run = run
        self._last = start
        self._alarm_ends: set[float] = set()
        self._first_columns = first_columns(model.sensors)
        self._evidence = EvidenceReader(model)
        self._states = _Lanes(1)
        self._limits = _Lanes(1)
        self._notices = _Lanes(len(NOTICES))
        self._silences = _Lanes(len(model.sensors))
        self._open: dict[str, Culprits] = {}
        self._found: list[Episode] = []

    def add(self, chunk: Chunk, scores: Scores) -> None:
        times = chunk.times
        state = scores.state[:, 0]
        estimated = scores.estimated[:, 0]
        scoring = state == SCORING
        previous = np.append(self._last, times[:-1])
        self._last = times[-1]
        # A gap has no steps, so it is given one. Rows with nothing in them are a gap too.
        gaps = np.flatnonzero(times - previous > max(self._model.longest_gap, self._model.grid.period))
        codes = np.where((state == STALE) & estimated.all(axis=1), _STATES.index(GAP), state)
        codes = np.insert(np.where(scoring, NO_NOTICE, codes), gaps, _STATES.index(GAP))
        self._add_states(np.insert(times, gaps, previous[gaps] + self._model.grid.period), codes[:, None])
        self._add_notices(times, scores.notices[:, 0])
        self._add_limits(times, np.where(scores.broken_limit == NO_LIMIT, NO_NOTICE, scores.broken_limit))
        silent = ~np.isfinite(chunk.values[:, self._first_columns])
        self._add_silences(times, np.where(silent, 0, NO_NOTICE), estimated & scoring[:, None])

        evidence = self._evidence.read(chunk, scores)
        alarm = scores.alarm[:, 0]
        # The steps in which an alarm waits to clear say nothing of its cause.
        self._add_level(ALARM, alarm, scoring & (evidence.severity >= 1), evidence)
        self._add_level(WARNING, scores.warning[:, 0] & ~alarm, scoring, evidence)

    def finish(self) -> list[Episode]:
        end = self._last + self._model.grid.period
        for kind in [*self._open]:
            self._close(kind, end, standing=True)
        ends = np.array([end])
        nothing = np.array([[NO_NOTICE]])
        self._add_states(ends, nothing, standing=True)
        self._add_notices(ends, nothing, standing=True)
        self._add_limits(ends, nothing, standing=True)
        self._add_silences(ends, nothing, np.array([[False]]), standing=True)
        return sorted(self._found, key=lambda episode: (episode.start, episode.kind, episode.turns[:1]))

    def _add_states(self, times: Floats, codes: Ints, standing: bool = False) -> None:
        for _, code, start, end in self._states.advance(times, codes):
            self._found.append(Episode(_STATES[code], self._run, start, end, standing))

    def _add_notices(self, times: Floats, notices: Ints, standing: bool = False) -> None:
        for kind, column, start, end in self._notices.advance(times, notices):
            self._add_about(NOTICES[kind], column, start, end, standing)

    def _add_limits(self, times: Floats, broken: Ints, standing: bool = False) -> None:
        for _, limit, start, end in self._limits.advance(times, broken):
            self._add_about(LIMIT, self._model.fixed_limits[limit].column, start, end, standing)

    def _add_silences(self, times: Floats, codes: Ints, estimated: Bools, standing: bool = False) -> None:
        """A sensor that reports by exception is silent too, but its value holds and is not estimated."""
        least = 0 if standing else self._model.longest_gap / self._model.grid.period
        for sensor, _, start, end in self._silences.advance(times, codes, estimated, least):
            self._add_about(DEAD, int(self._first_columns[sensor]), start, end, standing)

    def _add_about(self, kind: str, column: int, start: float, end: float, standing: bool) -> None:
        turns = () if column == WHOLE_ASSET else (Turn(self._model.columns[column][0], column, start, end),)
        self._found.append(Episode(kind, self._run, start, end, standing, turns))

    def _add_level(self, kind: str, holds: Bools, telling: Bools, evidence: Evidence) -> None:
        times = evidence.times
        if kind in self._open and not holds[0]:
            self._close(kind, times[0])
        for steps in stretches(holds):
            if kind not in self._open:
                self._open[kind] = Culprits(self._model, self._first_columns, float(times[steps.start]))
            self._open[kind].add(evidence, steps, telling)
            if steps.stop < len(holds):
                self._close(kind, times[steps.stop])

    def _close(self, kind: str, end: float, standing: bool = False) -> None:
        culprits = self._open.pop(kind)
        turns, shares = culprits.judged(float(end))
        episode = Episode(kind, self._run, culprits.start, float(end), standing, turns, culprits.severity)
        after_alarm = culprits.start in self._alarm_ends
        if kind == ALARM:
            self._alarm_ends.add(episode.end)
        self._found.append(episode._replace(mode=culprits.mode, shares=shares, after_alarm=after_alarm))


class _Lanes:
    """The spans of time in which each of several lanes keeps one code, other than NO_NOTICE."""

    def __init__(self, lanes: int) -> None:
        self._codes = np.full(lanes, NO_NOTICE)
        self._starts, self._counts = np.zeros((2, lanes))  # of the open spans

    def advance(
        self, times: Floats, codes: Ints, counted: Bools | bool = True, least: float = 0
    ) -> Iterable[tuple[int, int, float, float]]:
        """The lane, code, start and end of each span that ends here with over `least` counted steps."""
        shape = len(times), len(self._codes)
        codes = np.concatenate([self._codes[None], np.broadcast_to(codes, shape)])
        if (codes == NO_NOTICE).all():
            return []
        totals = np.concatenate([self._counts[None], np.broadcast_to(counted, shape)]).cumsum(axis=0)
        lane, step = (codes[1:] != codes[:-1]).T.nonzero()
        first, last = np.diff(lane, prepend=-1) != 0, np.diff(lane, append=-1) != 0
        code = codes[step, lane]
        end = times[step]
        total = totals[step, lane]
        start = np.where(first, self._starts[lane], np.roll(end, 1))
        kept = (code != NO_NOTICE) & (total - np.where(first, 0, np.roll(total, 1)) > least)
        self._codes = codes[-1]
        self._counts = totals[-1]
        self._starts[lane[last]] = end[last]
        self._counts[lane[last]] -= total[last]
        return zip(*(each[kept].tolist() for each in (lane, code, start, end)), strict=True)
