import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.datasets import make_circles
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from kpcamon import KernelPCA
from kpcamon.training.kpca import transformer
from kpcamon.training.kpca.width import median_distance
from tests.kpca.cases import bent


@pytest.mark.parametrize(
    "estimator",
    [
        KernelPCA(),
        KernelPCA(2, kernel="poly"),
        KernelPCA(2, kernel="sigmoid", method="nystroem", n_anchors=10),
        KernelPCA(0.9, method="nystroem", n_anchors=10, linear_components=0.99),
        KernelPCA(2, method="random_features", n_anchors=20),
    ],
    ids=str,
)
def test_estimator_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("width", [6, 1200])
def test_it_can_stand_in_for_scikit_learn(kernel, width):
    x, new = bent(300, width), bent(20, width, seed=1)
    settings = {"kernel": kernel, "gamma": 0.3 / width if kernel == "rbf" else None}
    ours, theirs = KernelPCA(4, **settings), decomposition.KernelPCA(4, **settings)
    assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-7)
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-7)
    assert_allclose(ours.eigenvalues_, theirs.eigenvalues_)


def test_defaults_follow_the_data(monkeypatch):
    x = bent(200)
    assert KernelPCA(2).fit(x).gamma_ == pytest.approx(0.5 / median_distance(x) ** 2)
    assert KernelPCA(2).fit(x).method_ == "exact"
    monkeypatch.setattr(transformer, "MOST_EXACT_ROWS", 100)
    assert KernelPCA(2).fit(x).method_ == "nystroem"


def test_a_count_fixes_the_width_of_the_output():
    scores = KernelPCA(5, kernel="linear").fit(bent(50, 2)).transform(bent(7, 2))
    assert scores.shape == (7, 5) and scores[:, :2].all() and not scores[:, 2:].any()
    assert KernelPCA(kernel="linear").fit_transform(bent(50, 2)).shape == (50, 2)


def test_grid_search_finds_the_width_that_parts_two_circles():
    x, labels = make_circles(300, factor=0.3, noise=0.05, random_state=0)
    grid = {"kernelpca__gamma": [1e-3, 5.0], "kernelpca__method": ["exact", "nystroem"]}
    search = GridSearchCV(make_pipeline(KernelPCA(2, n_anchors=50), LogisticRegression()), grid, cv=3)
    assert search.fit(x, labels).best_params_["kernelpca__gamma"] == 5.0
    assert search.best_score_ > 0.98


def test_data_frames_keep_their_index_and_have_their_columns_checked():
    frame = pd.DataFrame(bent(40), columns=list("abcdef"), index=range(100, 140))
    fitted = KernelPCA(2).set_output(transform="pandas")
    for scores in (fitted.fit_transform(frame), pickle.loads(pickle.dumps(fitted)).transform(frame)):
        assert list(scores.columns) == ["kernelpca0", "kernelpca1"]
        assert scores.index.equals(frame.index)
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(frame[list("bacdef")])


@pytest.mark.parametrize("method", ["transform", "t2", "spe", "approximation_error", "diagnose"])
def test_bad_rows_are_refused(method):
    with pytest.raises(NotFittedError):
        getattr(KernelPCA(), method)(bent(3))
    call = getattr(KernelPCA(2).fit(bent(30)), method)
    for rows in (
        np.full((1, 6), np.nan),
        np.full((1, 6), np.inf),
        np.ones((1, 5)),
        np.ones(6),
        np.ones((0, 6)),
    ):
        with pytest.raises(ValueError, match=r"NaN|infinity|5 features|2D array|0 sample"):
            call(rows)


def test_t2_and_spe():
    x = bent(200)
    fitted = KernelPCA(0.9).fit(x)
    assert fitted.t2(x).mean() == pytest.approx(fitted.n_components_)
    assert fitted.spe(x + 20).min() > fitted.spe(x).max()


@pytest.mark.parametrize("count", [3, 0.8])
def test_the_linear_step_is_pca_first(count):
    x, new = bent(200), bent(20, seed=1)
    piped = make_pipeline(decomposition.PCA(count), decomposition.KernelPCA(3, kernel="rbf", gamma=0.2))
    ours = KernelPCA(3, gamma=0.2, linear_components=count)
    assert_allclose(ours.fit(x).transform(new), piped.fit(x).transform(new), atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_spe_sees_a_fault_in_a_direction_that_the_linear_step_drops(kernel):
    x = np.column_stack([bent(200, 2), np.zeros(200)])
    fitted = KernelPCA(0.999, kernel=kernel, linear_components=2).fit(x)
    assert fitted.spe(x + np.array([0, 0, 3])).min() > 5 * fitted.spe(x).max()


def test_very_wide_input_is_reduced_first_only_where_that_loses_little():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(400, 1100))
    x = bent(400) @ rng.normal(size=(6, 1100)) + 0.01 * noise
    fitted, exact = KernelPCA(3, method="nystroem", n_anchors=150).fit(x), KernelPCA(3).fit(x)
    assert fitted.linear_axes_.shape == (1100, 6) and exact.linear_axes_ is None
    assert_allclose(fitted.transform(x), exact.transform(x), atol=0.02)
    assert fitted.fit(noise).linear_axes_ is None


def run_example(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))
    return [float(line.rpartition(":")[2]) for line in capsys.readouterr().out.splitlines()]


def test_the_moons_example(capsys):
    right, wrong_centring, false_alarms, leaked = run_example("moons.py", capsys)
    assert right > 0.95 and wrong_centring < 0.7
    assert false_alarms < 0.03 and leaked > 2 * false_alarms


def test_the_spiral_example(capsys):
    linear, kernel = run_example("spiral.py", capsys)
    assert linear < 0.5 and kernel > 0.9


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n_components", [0, 0.0, 1.5, 2.0, "all"]),
        ("kernel", ["cosine", None, np.ones(2)]),
        ("gamma", [0, -1.0, np.inf, np.nan, "scale"]),
        ("method", ["dense"]),
        ("n_anchors", [0, 1.5, None]),
        ("degree", [0, 2.5]),
        ("coef0", [np.nan, None]),
        ("linear_components", ["all", 0, 1.5]),
    ],
)
def test_a_wrong_parameter_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            KernelPCA(**{name: value}).fit(bent(10))
