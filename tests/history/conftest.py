from typing import NamedTuple

import numpy as np
import pytest

from kpcamon.history.layout import Layout
from kpcamon.history.reader import History, open_history


class Read(NamedTuple):
    history: History
    times: np.ndarray
    values: np.ndarray

    @property
    def names(self):
        return [sensor.name for sensor in self.history.sensors]

    @property
    def quality(self):
        return self.history.quality

    def column(self, name):
        columns = [column for sensor in self.history.sensors for column in sensor.columns]
        return self.values[:, columns.index(name)].tolist()


@pytest.fixture
def read(tmp_path):
    """Open text, bytes, paths or frames, and join the chunks: tiny ones, to test their edges."""

    def read(*sources, sensors=None, **layout):
        sources = list(sources)
        for i, source in enumerate(sources):
            if isinstance(source, str | bytes):
                sources[i] = tmp_path / f"{'abcdefgh'[i]}.csv"
                sources[i].write_bytes(source.encode() if isinstance(source, str) else source)
        history = open_history(sources, Layout(**layout), sensors)
        chunks = list(history.chunks(2 + history.rows // 7))
        times = np.concatenate([chunk.times for chunk in chunks])
        assert times.tolist() == [time for run in history.runs for time in run.times]
        assert len(times) == history.rows
        return Read(history, times, np.concatenate([chunk.values for chunk in chunks]))

    return read
