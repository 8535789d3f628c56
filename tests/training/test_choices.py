"""What the trainer makes of a history, and what a user can pin."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import kpcamon
from benchmarks.machines import SENSORS
from kpcamon import InputError
from kpcamon.demo.machine import simulate
from kpcamon.training.dataset import sampling
from tests.support.frames import START, blanked, during, quick, readings, shifted, timed

HISTORY = readings(600, seed=0)


def test_training_is_repeatable():
    assert kpcamon.train(HISTORY).content == kpcamon.train(HISTORY).content


def test_every_choice_can_be_pinned(tmp_path):
    config = tmp_path / "train.yaml"
    config.write_text(
        "sigma: 2.5\ncomponents: 3\nanchors: 10\nsmoothing: 0.2\nsettle: 2h\nalarm: {raise_after: 9}\n"
    )
    model = kpcamon.train(HISTORY, config)
    assert model.facts()["kernel"]["gamma"] == pytest.approx(0.5 / 2.5**2)
    facts = model.facts()
    assert [facts[key] for key in ("components", "anchors", "smoothing", "settle")] == [3, 10, 0.2, 7200]
    assert facts["alarm"]["raise_after"] == 9


@pytest.mark.parametrize("name", ["whiten", "pca", "lags", "window", "regions"])
def test_a_setting_that_has_no_effect_is_refused(name, tmp_path):
    (config := tmp_path / "train.yaml").write_text(f"{name}: 1\n")
    for given in {name: 1}, {"config": config}:
        with pytest.raises(InputError, match=f"{name} has no effect: remove it"):
            kpcamon.train(HISTORY, **given)


@pytest.mark.parametrize(
    "settings",
    [
        {"degree": 2},
        {"coef0": 0},
        {"kernel": "linear", "width": 1},
        {"kernel": "linear", "method": "random_features"},
    ],
)
def test_a_setting_of_another_kernel_is_refused(settings):
    with pytest.raises(InputError, match="kernel"):
        kpcamon.train(HISTORY, **settings)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial", "sigmoid"])
def test_each_kernel_makes_a_working_monitor(kernel):
    model = quick(readings(2000, seed=0), kernel=kernel)
    alarm = kpcamon.replay(model, shifted(readings(600, seed=1), "flow", 10, 300))["alarm"]
    assert (alarm[:300].sum(), alarm[320:].mean()) == (0, 1)


def test_labelled_faults_stay_out_of_the_limits():
    labelled = shifted(HISTORY, "flow", 30, 450).with_columns(fault=pl.when(during(450)).then(pl.lit("leak")))
    assert quick(labelled, label="fault").core.limits == quick(HISTORY[:450]).core.limits


def test_a_smaller_budget_raises_every_limit():
    budgets = "0.01%", "0.1%", "1%", "5%"
    models = [kpcamon.train(simulate(3000, seed=1), false_alarm_budget=each).core for each in budgets]
    assert (np.diff([each.detector.smallest_shifts for each in models], axis=0) < 0).all()
    assert (np.diff([each.limits[:2] for each in models], axis=0) < 0).all()


def test_what_is_set_aside_is_named():
    dirty = shifted(shifted(readings(2000, seed=0), "power", 40, 500, 540), "flow", 900, 1200, 1201)
    summary = quick(dirty).summary
    (episode,) = summary.set_aside
    assert (episode.sensor, summary.spikes) == ("power", 1)
    assert_allclose([episode.start - START, episode.end - START], [500, 539], atol=5)
    assert quick(dirty, clean=False).summary.learned_from == 2000


def test_excluded_time_is_not_learned():
    rows = timed(shifted(HISTORY, "flow", 500, 48, 240), 3600 * np.arange(600))
    model = quick(rows, exclude=["2026-03-03..2026-03-09", "2026-03-10"])
    assert (model.summary.excluded, model.core.sensors[1].high < 200) == (192, True)


def test_counters_and_empty_tags_are_dropped_and_cost_no_rows():
    rows = HISTORY.with_columns(hours=pl.int_range(pl.len()) / 60, spare=pl.when(during(0, 30)).then("flow"))
    model = quick(blanked(rows, "power", 100, 200))
    assert (model.sensors, model.summary.learned_from + model.summary.spikes) == (SENSORS, 600)
    assert {each.name: each.reason[:9] for each in model.summary.quality.dropped} == {
        "hours": "a counter",
        "spare": "mostly em",
    }


@pytest.mark.parametrize("period", [1 / 15, 0.98, 7, 180, 86400])
@pytest.mark.parametrize(("phase", "jitter"), [(0, 0), (0.5, 0), (0.37, 0.05), (0.5, 0.05), (0, 0.2)])
def test_a_regular_file_gives_one_step_for_each_row(period, phase, jitter):
    seconds = period * (np.arange(200) + phase + np.random.default_rng(0).uniform(-jitter, jitter, 200))
    rows = timed(HISTORY[:200], seconds)
    model = quick(rows, clean=False)
    assert kpcamon.replay(model, rows)["time"].equals(rows["time"])
    assert model.core.grid.period == pytest.approx(period, rel=0.01)


def test_a_longer_period_averages_the_rows():
    rows = readings(3000, seed=0)
    model = quick(rows, period="10s")
    means = rows.group_by_dynamic("time", every="10s").agg(pl.all().mean(), last=pl.col("time").last())
    found, expected = kpcamon.replay(model, rows), kpcamon.replay(model, means.drop("time"))
    assert found["time"].equals(expected["time"])
    assert_allclose(found["t2"], expected["t2"], rtol=1e-9)


def test_a_slow_tag_is_held_and_staggered_tags_share_a_period():
    slow = HISTORY.with_columns(pl.when(pl.int_range(pl.len()) % 20 == 0).then("ambient"))
    assert [sensor.hold for sensor in quick(slow).core.sensors] == [0, 0, 0, 0, 0, 50]
    tags = [timed(HISTORY.select(name), 10 * np.arange(600) + 1.3 * i) for i, name in enumerate(SENSORS)]
    staggered = quick(pl.concat(tags, how="diagonal"))
    assert (staggered.core.grid.period, staggered.summary.steps) == (10, 600)


def test_the_sample_of_a_long_history_keeps_a_rare_way_of_running(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_STEPS", 4000)
    sampler, rng = sampling.Sampler(200_000, 3, 1, target=False), np.random.default_rng(0)
    values = rng.normal(size=(200_000, 3))
    rare = np.isin(np.arange(200_000) // 20, [3001, 6502, 9103])
    values[rare] += 8
    kept = np.concatenate([sampler.keep(0, part, part == part) for part in np.split(values, 20)])
    assert kept[rare].all()
    assert 4000 <= kept.sum() <= 6000


@pytest.mark.parametrize(
    ("history", "settings", "message"),
    [
        (HISTORY[:20], {}, r"too little history: 20 healthy steps of 1 s\. Training needs at least 50 rows"),
        (HISTORY[:1], {}, "too little history"),
        (HISTORY, {"off_when": "speed < 1e9"}, r"0 healthy steps of 1 s \(besides 600 switched off\)"),
        (HISTORY, {"off_when": "sped < 1"}, "did you mean 'speed'"),
        (HISTORY, {"off_when": "speed = 1"}, "is not a condition"),
        (HISTORY, {"exclude": ["March"]}, "is not a range of time"),
        (HISTORY, {"hold": {"flo": 5}}, "did you mean 'flow'"),
        (HISTORY, {"false_alarm_budget": 1}, "is not a share"),
        (HISTORY, {"sigma": 1, "width": 1}, "give one of them"),
        (HISTORY, {"kernal": "rbf"}, "unknown field `kernal`"),
        (HISTORY.select("time", a=pl.lit(1.0)), {}, "every sensor is constant"),
        (HISTORY.select("time", a=pl.int_range(pl.len()) * 1.5), {}, "no sensor to learn from"),
    ],
)
def test_what_cannot_be_learned_from_is_said_plainly(history, settings, message):
    with pytest.raises(InputError, match=message):
        quick(history, **settings)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(16))
def test_odd_histories_give_finite_scores(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([50, 61, 300]))
    noise = rng.normal(size=rows)
    kinds = [noise, noise * 2 + 1, noise * 1e-12, 1e15 + 1e9 * rng.normal(size=rows), np.zeros(rows)]
    kinds += [rng.normal(size=rows).cumsum(), rng.integers(2, size=rows), np.arange(rows) == 17]
    kinds += [
        rng.standard_cauchy(rows),
        np.where(rng.random(rows) < 0.3, np.nan, noise),
        np.arange(rows) // 25 % 2,
    ]
    picked = [0, *rng.choice(len(kinds), int(rng.choice([0, 1, 3, 70])))]
    history = pl.DataFrame({f"s{i}": kinds[kind].astype(float) for i, kind in enumerate(picked)})
    scores = kpcamon.replay(kpcamon.train(history), history).filter(state="scoring")
    assert len(scores) > rows / 2
    assert np.isfinite(scores.select("t2", "spe", "drift", "severity").to_numpy()).all()
    assert scores["alarm"].mean() < 0.2


def test_tags_that_report_at_times_of_their_own_are_held():
    rng, rows = np.random.default_rng(0), readings(9000, seed=0)
    tags = [rows.select("time", name).filter(rng.random(9000) < 0.2) for name in SENSORS[:2]]
    jittered = [
        tag.with_columns(pl.col("time") + pl.duration(milliseconds=300 * i)) for i, tag in enumerate(tags)
    ]
    history = pl.concat(jittered, how="diagonal")
    scores = kpcamon.replay(quick(history), history)
    assert set(scores["state"][10:]) == {"scoring"}
    assert scores["alarm"].mean() < 0.005


def test_a_history_that_runs_into_long_wear_is_pointed_out():
    worn = HISTORY.with_columns(pl.col("ambient") + (pl.int_range(pl.len()) - 350).clip(0) / 5)
    (note,) = quick(worn).summary.notes
    assert note.startswith("ambient ends the history near 6")
    assert not quick(HISTORY).summary.notes


@pytest.mark.parametrize("timezone", ["+01:00", "UTC+1", "Europe/Berlin"])
def test_excluded_time_takes_every_spelling_of_a_zone(timezone):
    rows = shifted(HISTORY, "flow", 500, 60, 120)
    model = quick(rows, timezone=timezone, exclude=["2026-03-01 01:01..2026-03-01 01:02"], clean=False)
    assert (model.summary.excluded, model.core.sensors[1].high < 200) == (60, True)
