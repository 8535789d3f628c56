import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose

from kpcamon.training.diagnosis.countdown import healthy_rows, unit_seconds
from kpcamon.training.diagnosis.examples import Examples
from kpcamon.training.diagnosis.intervals import Errors, calibrate
from kpcamon.training.diagnosis.predictor import fit_predictor
from kpcamon.training.diagnosis.summaries import PredictionSummary, prediction_lines
from kpcamon_agent.errors import InputError
from tests.diagnosis.machines import CAP, life, predict, streamed, wander


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def covered(predicted, truth):
    return np.mean((predicted[:, 1] <= truth) & (truth <= predicted[:, 2]))


def fleet(count, seed):
    rng = np.random.default_rng(seed)
    return map(list, zip(*(life(rng) for _ in range(count)), strict=True))


@pytest.fixture(scope="module")
def fitted():
    return fit_predictor("left", *fleet(20, seed=0))


def test_new_machines_do_as_the_summary_says(fitted):
    predictor, summary = fitted
    runs, targets = fleet(60, seed=1)
    predicted, truth = np.concatenate([predict(predictor, run) for run in runs]), np.concatenate(targets)
    chosen = next(one for one in summary.candidates if one.regressor == summary.regressor)
    assert summary.countdown and summary.whole_runs
    assert rmse(predicted[:, 0] - truth) == pytest.approx(chosen.rmse, rel=0.3)
    assert rmse(predicted[:, 0] - truth) < 0.7 * chosen.raw_rmse
    assert 0.84 <= covered(predicted, truth) <= 0.96
    assert (np.diff(predicted[:, [1, 0, 2]]) >= 0).all() and predicted.min() >= 0 and predicted.max() <= CAP
    width = predicted[:, 2] - predicted[:, 1]
    assert width[truth < 10].mean() < 0.7 * width[(truth > 40) & (truth < 70)].mean()


def test_a_machine_first_seen_worn_is_not_taken_for_new(fitted):
    runs, targets = fleet(40, seed=2)
    predicted = np.concatenate([predict(fitted[0], run[-25:])[:5] for run in runs])
    truth = np.concatenate([target[-25:][:5] for target in targets])
    assert abs(np.mean(predicted[:, 0] - truth)) < 10
    assert covered(predicted, truth) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_interval_holds_for_as_long_as_a_late_start_is_remembered(seed):
    rng = np.random.default_rng(seed)
    estimate, age = rng.uniform(0, 100, 5000), np.round(256 ** rng.random(5000))
    usual, late = (
        Errors(estimate, estimate + rng.normal(scale=scale, size=5000), age)
        for scale in (1, 4 - 3 * age / 256)
    )
    bands = calibrate(usual, late, (-np.inf, np.inf), memory=256).around(estimate, age)
    for rows in age < 16, (age >= 16) & (age < 64), age >= 64:
        assert covered(bands[rows], late.truth[rows]) > 0.8


def test_a_stream_equals_a_batch(fitted):
    rng = np.random.default_rng(3)
    values = life(rng)[0]
    assert_allclose(streamed(fitted[0], values, rng=rng), predict(fitted[0], values), atol=1e-8)


def test_a_wild_reading_is_soon_forgotten(fitted):
    values = life(np.random.default_rng(4))[0]
    spiked = values.copy()
    spiked[20, 1] = 1e30
    assert np.abs(predict(fitted[0], spiked) - predict(fitted[0], values))[-30:].max() < 10


def test_the_summary_is_json_and_text(fitted):
    summary = fitted[1]
    assert msgspec.json.decode(msgspec.json.encode(summary), type=PredictionSummary) == summary
    lines = prediction_lines(summary)
    assert [line.split()[0] for line in lines[3:6]] == ["ridge", "pls", "svr"]
    assert sum("chosen" in line for line in lines) == 1


SOFT_SENSORS = {
    "a sharp bend among idle sensors": lambda x: np.sin(3 * x[:, 0]) + 0.5 * x[:, 1],
    "a lag": lambda x: np.convolve(x[:, 0] * np.tanh(x[:, 1]), 0.25 * 0.75 ** np.arange(30))[: len(x)],
}


@pytest.mark.parametrize("law", SOFT_SENSORS)
def test_a_soft_sensor_on_one_run_with_gaps_in_its_target(law):
    rng = np.random.default_rng(5)
    x = np.column_stack([wander(rng, 3000, 5), np.full(3000, 7.0)])
    y = SOFT_SENSORS[law](x) + 0.05 * rng.normal(size=3000)
    known = np.where(np.arange(2000) % 2, y[:2000], np.nan)
    predictor, summary = fit_predictor("y", [x[:2000]], [known], regressor="ridge")
    predicted = predict(predictor, x[2000:])
    assert not summary.countdown and not summary.whole_runs
    assert rmse(predicted[:, 0] - y[2000:]) < 0.45 * y.std()
    assert 0.82 <= covered(predicted, y[2000:]) <= 0.97


def test_a_target_that_cannot_be_predicted_is_owned_up_to():
    rng = np.random.default_rng(6)
    _, summary = fit_predictor("y", [wander(rng, 400, 12)], [wander(rng, 400)])
    assert "do not rely" in prediction_lines(summary)[-1]


def test_no_life_is_on_both_sides_of_a_fold():
    runs, targets = fleet(7, seed=7)
    unit = np.repeat(np.arange(7), [len(run) for run in runs])
    for history in (runs, targets), ([np.concatenate(runs)], [np.concatenate(targets)]):
        examples = Examples(*history, seed=0)
        units = unit[examples.rows[examples.source]]
        assert len(examples.folds) == 5
        for train, test in examples.folds:
            assert not set(units[train]) & set(units[test])


AWKWARD = {
    "the fewest rows": lambda rng: ([rng.normal(size=(20, 3))], [rng.normal(size=20)]),
    "constant sensors": lambda rng: ([np.ones((50, 2))], [rng.normal(size=50)]),
    "one switch": lambda rng: ([rng.integers(2, size=(50, 1)) * 1.0], [rng.normal(size=50)]),
    "runs of one row": lambda rng: (list(rng.normal(size=(40, 1, 2))), list(rng.normal(size=(40, 1)))),
    "a target that moves once": lambda rng: ([rng.normal(size=(60, 2))], [np.r_[np.zeros(59), 1]]),
    "a life of one row": lambda rng: ([rng.normal(size=(41, 2))], [np.r_[np.arange(40.0)[::-1], 9]]),
    "huge units": lambda rng: ([1e18 + 1e15 * rng.normal(size=(50, 2))], [1e-12 * rng.normal(size=50)]),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_histories_give_finite_predictions(case):
    runs, targets = AWKWARD[case](np.random.default_rng(8))
    predictor, summary = fit_predictor("y", runs, targets)
    assert np.isfinite(predict(predictor, np.concatenate(runs))).all()
    assert b"null" not in msgspec.json.encode(summary)


@pytest.mark.parametrize(
    ("target", "message"),
    [(np.full(50, np.nan), "has a number in 0 steps"), (np.full(50, 3.0), "is always 3")],
)
def test_a_useless_target_is_refused(target, message):
    with pytest.raises(InputError, match=message):
        fit_predictor("y", [np.zeros((50, 2))], [target])


LEFT = np.arange(300.0)[::-1]
COUNTDOWNS = {
    "uncapped": [LEFT, LEFT[60:]],
    "capped": [LEFT.clip(0, 125), LEFT[60:].clip(0, 125)],
    "whole days": [LEFT // 24, LEFT[60:] // 24],
    "a share of life": [LEFT / 299, LEFT[60:] / 239],
    "uneven steps": [np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, n))[::-1] for n in (300, 240)],
}


@pytest.mark.parametrize("shape", COUNTDOWNS)
@pytest.mark.parametrize("cuts", [[300], [], [50, 200, 300]])
def test_only_early_life_is_healthy_however_the_runs_are_cut(shape, cuts):
    healthy = healthy_rows(np.split(np.concatenate(COUNTDOWNS[shape]), cuts))
    assert np.flatnonzero(np.concatenate(healthy)).tolist() == [*range(101), *range(300, 381)]


def test_a_record_that_starts_worn_has_no_healthy_steps():
    healthy = healthy_rows([LEFT, LEFT, LEFT[-40:]])
    assert healthy[0].any() and not healthy[2].any()


@pytest.mark.parametrize(
    "target",
    [
        wander(np.random.default_rng(0), 500),
        np.abs(np.arange(500.0) % 100 - 50),
        50 + LEFT / 10,
        LEFT + np.random.default_rng(0).normal(0, 2, 300),
        np.exp(LEFT / 30),
        np.full(10, np.nan),
    ],
    ids=["noise", "a wave", "far from zero", "a measured level", "a decay", "unknown"],
)
def test_every_step_of_a_soft_sensor_is_healthy(target):
    assert healthy_rows([target])[0].all()


def test_the_unit_of_a_capped_life_in_whole_days_is_a_day():
    hours = np.arange(3000.0)
    days_left = np.minimum((999 - hours % 1000) // 24, 30)
    assert unit_seconds(3600 * hours, days_left) == pytest.approx(86_400, rel=0.02)
