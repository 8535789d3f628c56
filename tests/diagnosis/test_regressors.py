import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import Ridge
from sklearn.svm import SVR

from kpcamon.training.diagnosis.regressors import PENALTIES, PLS_COMPONENTS, SVR_PENALTIES, SVR_TUBE, Problem


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)) @ rng.normal(size=(8, 8)) / 8 + 1
    y = x @ rng.normal(size=8) + 0.2 * rng.standard_t(3, size=300)
    return x, y / y.std()


def fitted(x, y, regressor):
    weights, offsets = Problem(x, y).solve(regressor)
    return (x @ weights + offsets).T


def test_ridge_is_scikit_learns(data):
    x, y = data
    for ours, penalty in zip(fitted(x, y, "ridge"), PENALTIES, strict=True):
        assert_allclose(ours, Ridge(penalty * len(x)).fit(x, y).predict(x), atol=1e-8)


def test_pls_is_scikit_learns(data):
    x, y = data
    for ours, count in zip(fitted(x, y, "pls"), PLS_COMPONENTS, strict=True):
        assert_allclose(ours, PLSRegression(min(count, 8), scale=False).fit(x, y).predict(x), atol=1e-4)


def test_svr_is_close_to_libsvms(data):
    x, y = data
    for ours, penalty in zip(fitted(x, y, "svr")[:3], SVR_PENALTIES, strict=False):
        oracle = SVR(kernel="linear", C=1 / (penalty * len(x)), epsilon=SVR_TUBE).fit(x, y)
        assert_allclose(ours, oracle.predict(x), atol=0.03)
