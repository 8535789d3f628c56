"""Guards on four public data sets, with room. benchmarks/detection.py runs them through the commands."""

from functools import cache, partial

import kpcamon
from benchmarks import protocols
from benchmarks.datasets import tep
from tests.support.needs import public_data


def defaults(history):
    return partial(kpcamon.replay, kpcamon.train(history))


@cache
def tep_model():
    public_data("tep")
    return kpcamon.train(tep("d00"))


def trained_on_tep(_):
    return partial(kpcamon.replay, tep_model())


def test_tennessee_eastman():
    assert len(tep_model().content) <= 1.5 * 2**20
    far, fdr, _ = protocols.tennessee(trained_on_tep)
    assert (far <= 0.01, fdr >= 0.93) == (True, True), (far, fdr)
    assert fdr - protocols.tennessee(defaults, protocols.spiked_history())[1] <= 0.02


def test_tennessee_eastman_blame_and_lost_sensors():
    tep_model()
    assert protocols.blame(trained_on_tep)[0] >= 0.95
    scored, far = protocols.one_lost(trained_on_tep)
    assert (scored, far <= 0.02) == (1, True)


def test_skab():
    public_data("skab")
    f1, far = protocols.skab(defaults)
    # An alarm that is always on has an F1 of 0.70, and Hotelling's T² a FAR of 39%.
    assert (f1 > 0.76, far < 0.25) == (True, True), (f1, far)


def test_ims():
    public_data("ims")
    far, first, blamed = protocols.ims(defaults)
    assert (far <= 0.01, first <= 560, blamed) == (True, True, "0"), (far, first)


def test_wind():
    public_data("wind")
    far, lower, low = protocols.wind(defaults)
    assert (far <= 0.02, lower >= 0.85, round(low, 2) >= 0.5) == (True, True, True), (far, lower, low)
    assert protocols.wind_kernel(defaults) >= 0.5
