import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpcamon
from kpcamon.demo.machine import FAULT_SENSOR, simulate
from kpcamon.evaluation import replay as replaying
from kpcamon.history.layout import Layout
from kpcamon.reporting import findings, sample, tables
from kpcamon.reporting.thinning import Peaks, Stretches
from tests.reporting.pages import ROW, Report, blank

quick = settings(max_examples=100, deadline=None, derandomize=True)


def bursts(rows):
    """A short fault every 40 rows, each a little larger than the last."""
    return simulate(rows, seed=2).with_columns(pl.col(FAULT_SENSOR) + (0.6 + ROW / rows) * (ROW % 40 < 5))


@quick
@given(
    st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.0, 7.0]), min_size=1), st.integers(1, 9), st.integers(1, 9)
)
def test_peaks_keep_the_first_greatest_of_each_group_however_the_steps_come(keys, most, parts):
    keys, peaks = np.array(keys), Peaks(len(keys), most, 1)
    for steps in np.array_split(np.arange(len(keys)), min(parts, len(keys))):
        peaks.add(keys[steps], steps[:, None].astype(float))
    firsts = [
        first + keys[first : first + peaks.stride].argmax() for first in range(0, len(keys), peaks.stride)
    ]
    assert peaks.rows[:, 0].tolist() == [step for step in firsts if keys[step] > -np.inf]
    assert len(peaks.rows) <= most


@quick
@given(
    st.lists(st.tuples(st.integers(0, 500), st.integers(0, 9)), min_size=1),
    st.integers(0, 20),
    st.integers(1, 5),
)
def test_stretches_cover_every_interval_and_no_hole_wider_than_the_resolution(intervals, resolution, parts):
    starts, lengths = np.array(intervals, dtype=float).T
    ends, joined = starts + lengths, Stretches(resolution)
    for some in np.array_split(np.arange(len(starts)), parts):
        joined.add(starts[some], ends[some])
    assert ((joined.starts <= starts[:, None]) & (ends[:, None] <= joined.ends)).any(axis=1).all()
    assert (joined.starts[1:] - joined.ends[:-1] > resolution).all()
    for start, end in zip(joined.starts, joined.ends, strict=True):
        for point in np.arange(start, end):
            assert np.maximum(starts - point, point - ends).min() <= resolution / 2


@pytest.mark.parametrize("groups", [7, 300])
def test_a_thinned_report_has_every_alarm_and_peak_of_the_replay(pump, tmp_path, monkeypatch, groups):
    for module, name in (findings, "GROUPS"), (findings, "STRETCHES"), (sample, "POINTS"):
        monkeypatch.setattr(module, name, groups)
    history = bursts(6000)
    report, scores = Report(tmp_path, pump.model, history), kpcamon.replay(pump.model, history)
    times, alarm = scores["time"].dt.epoch("ms").to_numpy(), scores["alarm"].to_numpy()

    edges = np.flatnonzero(np.diff(alarm, prepend=0, append=0)).reshape(-1, 2)
    assert len(edges) > 100
    assert np.cumsum(report.episodes["start"]).tolist() == times[edges[:, 0]].tolist()
    assert report.episodes["length"] == (times[edges[:, 1] - 1] - times[edges[:, 0]]).tolist()
    worst = [scores["severity"][int(start) : int(stop)].max() for start, stop in edges]
    assert report.episodes["severity"] == pytest.approx(worst, rel=0.01)

    drawn = np.array(report.stretches("Alarm"), dtype="datetime64[ms]").astype(np.int64)
    alarmed = times[alarm > 0, None]
    assert len(drawn) <= groups
    assert ((drawn[:, 0] <= alarmed) & (alarmed <= drawn[:, 1])).any(axis=1).all()
    for axis, statistic in ("y2", "drift"), ("y3", "spe"), ("y4", "t2"):
        (line,) = [trace for trace in report.figures["control"][0]["data"] if trace.get("yaxis") == axis]
        assert len(line["y"]) <= 2 * groups
        assert max(line["y"]) == pytest.approx(
            (scores[statistic] / scores[f"{statistic}_limit"]).max(), rel=1e-3
        )


def test_alarms_beyond_the_table_are_counted_and_the_worst_are_listed(pump, tmp_path, monkeypatch):
    every = Report(tmp_path, pump.model, bursts(1000)).episodes["severity"]
    monkeypatch.setattr(tables, "MOST_EPISODES", 5)
    report = Report(tmp_path, pump.model, bursts(1000))
    assert sorted(report.episodes["severity"]) == sorted(every)[-5:]
    assert f"All {len(every)} are marked in the charts; the 5 worst are listed" in report.text
    assert len(report.stretches("Alarm")) == len(every)
    assert f"Most often to blame: {FAULT_SENSOR} (" in report.verdict


def test_findings_do_not_depend_on_how_the_scores_are_cut(pump, tmp_path, monkeypatch):
    history = blank(bursts(2000), simulate(1, seed=0).columns[1:5], ROW.is_between(600, 700))
    history.filter(~ROW.is_between(1270, 1350)).write_csv(tmp_path / "history.csv")
    model, found = kpcamon.load(pump.model).core, []
    for cells in 1, 10**6:
        monkeypatch.setattr(replaying, "_CELLS", cells)
        found.append(findings.examine(model, [tmp_path / "history.csv"], Layout(), lambda _: None))
    small, whole = found
    assert small.outcomes[0].alarms == len(whole.episodes) > 30
    np.testing.assert_allclose(small.seconds, whole.seconds)
    np.testing.assert_allclose(small.episodes.table.view(float), whole.episodes.table.view(float), 1e-6)
    np.testing.assert_allclose(small.sample.table().view(float), whole.sample.table().view(float), 1e-6, 1e-9)
