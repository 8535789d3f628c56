import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kpcamon
from kpcamon.demo.machine import FAULT_SENSOR, simulate
from kpcamon.reporting import entries, findings, thinning
from kpcamon.reporting.thinning import Means, Peaks
from kpcamon_agent.core.scores import OFF
from tests.reporting import pages, scenes
from tests.reporting.pages import ROW, Report

quick = settings(max_examples=100, deadline=None, derandomize=True)


def bursts(rows):
    """A short fault every 100 rows, each a little larger than the last."""
    return simulate(rows, seed=2).with_columns(pl.col(FAULT_SENSOR) + (0.6 + ROW / rows) * (ROW % 100 > 79))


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


@pytest.mark.parametrize("seed", range(3))
def test_means_are_of_the_marked_steps_where_a_part_has_any(seed):
    rng, means = np.random.default_rng(seed), Means(100, 1, 10, 2)
    rows, marked = rng.normal(size=(100, 2)), rng.random(100) < 0.1
    rows[20:30, 0] = np.nan
    for steps in np.array_split(np.arange(100), 7):
        means.add(steps.astype(float), rows[steps], marked[steps])
    parts = zip(np.split(rows, 10), np.split(marked, 10), strict=True)
    np.testing.assert_allclose(means.rows, [(r[m] if m.any() else r).mean(axis=0) for r, m in parts])


@pytest.mark.parametrize("groups", [7, 300])
def test_a_thinned_report_has_every_alarm_and_peak_of_the_replay(pump, tmp_path, monkeypatch, groups):
    for module, name in (findings, "GROUPS"), (findings, "CELLS"), (thinning, "POINTS"):
        monkeypatch.setattr(module, name, groups)
    history = bursts(6000)
    report, scores = Report(tmp_path, pump.model, history), kpcamon.replay(pump.model, history)
    edges = np.flatnonzero(np.diff(scores["alarm"], prepend=0, append=0)).reshape(-1, 2).tolist()
    assert len(edges) > 30
    assert report.spans("Alarm") == [*map(tuple, edges)]
    severities = {entry.start: entry.severity for entry in report.entries if entry.title == "Alarm"}
    assert severities == pytest.approx({a: scores["severity"][a:b].max() for a, b in edges}, abs=0.01)
    lines = [trace for trace in report.figures["control"][0]["data"] if trace["mode"] == "lines"]
    for line, statistic in zip(lines, ["drift", "spe", "t2"], strict=True):
        assert len(line["y"]) <= 2 * groups
        assert max(line["y"]) == pytest.approx(
            (scores[statistic] / scores[f"{statistic}_limit"]).max(), rel=1e-3
        )


def test_episodes_beyond_the_list_are_still_on_the_timeline(plant, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "MOST_LISTED", 5)
    report = pages.scripted(tmp_path, plant, scenes.crowded(plant))
    assert [entry.listed for entry in report.entries] == [True] * 5 + [False] * 7
    assert report.entries[0].live and len(report.spans("Alarm")) == 12
    assert "All are on the timeline, and the first 5 are listed" in report.text


def test_a_thinned_sample_has_every_step_around_an_alarm_however_the_scores_are_cut(plant):
    script = scenes.crowded(plant).state(OFF, 4000, 4100).dead(scenes.x(8), 5000)
    small, whole = (pages.findings([script], size) for size in (33, 10**6))
    steps = whole.sample.table(close_ups=True)["place"] / scenes.PERIOD
    assert set(range(300 - thinning.NEAR, 330 + thinning.NEAR)) <= set(steps) and len(steps) < 4000
    np.testing.assert_array_equal(*(each.sample.table(close_ups=True).view(float) for each in (small, whole)))
    np.testing.assert_allclose(small.residuals.rows, whole.residuals.rows)
    assert small.entries == whole.entries
