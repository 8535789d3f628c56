"""Scores written by hand, for what reads scores and should not depend on the detector."""

from dataclasses import fields, replace
from types import SimpleNamespace

import numpy as np

from kpcamon.history.reader import Chunk
from kpcamon_agent.core.scores import NO_NOTICE, NOTICES, SCORING, WHOLE_ASSET, Scores


def part_of(scores, steps):
    arrays = {field.name: getattr(scores, field.name) for field in fields(scores)}
    return replace(scores, **{name: a[steps] for name, a in arrays.items() if isinstance(a, np.ndarray)})


class Script:
    """A healthy run in which every column reads about 10, until its methods say otherwise."""

    def __init__(self, model, times, run=0, seed=0):
        steps, columns, rng = len(times), len(model.columns), np.random.default_rng(seed)
        self.model, self.names = model, [column for _, column in model.columns]
        expected = 10 + np.sin(np.arange(steps)[:, None] / 40 + np.arange(columns))
        noise = rng.normal(0, 0.05, (steps, columns))
        self.chunk = Chunk(run, np.asarray(times, float), expected + noise, None, None)
        severity = rng.uniform(0.2, 0.5, steps)
        self.said = SimpleNamespace(
            time=self.chunk.times,
            state=np.full(steps, SCORING),
            statistics=severity[:, None] * model.limits,
            alarm=np.zeros(steps, bool),
            warning=np.zeros(steps, bool),
            broken_limit=np.full(steps, -1),
            notices=np.full((steps, len(NOTICES)), NO_NOTICE),
            severity=severity,
            time_to_limit=np.full(steps, np.nan),
            components=rng.normal(0, 0.1, (steps, 3)),
            estimated=np.zeros((steps, len(model.sensors)), bool),
            blame=rng.dirichlet(np.ones(columns), steps),
            value=expected + noise,
            expected=expected,
            residuals=2 * noise,
        )

    def fault(self, name, start, stop=None, size=3.0, level="alarm"):
        """The column reads `size` too high, and the severity is as great."""
        steps, column, said = slice(start, stop), self.names.index(name), self.said
        said.warning[steps], said.alarm[steps], said.severity[steps] = True, level == "alarm", abs(size)
        said.statistics[steps] = np.multiply(abs(size), self.model.limits)
        said.blame[steps] *= 0.2
        said.blame[steps, column] += 0.8
        for numbers in self.chunk.values, said.value, said.residuals:
            numbers[steps, column] += size
        return self

    def state(self, state, start, stop=None):
        self.said.state[start:stop] = state
        for numbers in self.said.severity, self.said.blame, self.said.expected, self.said.residuals:
            numbers[start:stop] = np.nan
        return self

    def notice(self, kind, name, start, stop=None):
        self.said.notices[start:stop, NOTICES.index(kind)] = self.names.index(name) if name else WHOLE_ASSET
        return self

    def dead(self, name, start, stop=None):
        self.chunk.values[start:stop, self.names.index(name)] = np.nan
        self.said.estimated[start:stop, self.names.index(name)] = True
        return self

    def stream(self, size=10**9):
        given = {name: array[:, None] for name, array in vars(self.said).items()}
        scores = Scores(**dict.fromkeys(Scores.__annotations__) | given | {"columns": [self.model.columns]})
        for start in range(0, len(self.chunk.times), size):
            steps = slice(start, start + size)
            yield self.chunk.part(steps), part_of(scores, steps)
