"""The figures that look inside the detector."""

import numpy as np

import kpcamon
from kpcamon.demo.machine import SENSORS, simulate
from tests.reporting.pages import Report


def components_of(model, rows):
    behaviour = model.detector.behaviour
    return model.detector.kernel.project(behaviour.scaled(rows))[0]


def test_the_loadings_agree_with_the_training_rows(stopping_pump, tmp_path):
    model, rows = kpcamon.load(stopping_pump).core, simulate(3000, seed=1).select(SENSORS).to_numpy()
    components = components_of(model, rows)[:, :3]
    true = np.corrcoef(components.T, rows.T)[:3, 3:]
    (shown,) = Report(tmp_path, stopping_pump).figures["loadings"]
    assert shown["layout"]["yaxis"]["ticktext"] == list(SENSORS)
    np.testing.assert_allclose(np.transpose(shown["data"][0]["z"])[:2], true[:2], atol=0.25)


def test_the_trajectory_is_the_projection_with_its_variance_on_the_axes(stopping_pump, tmp_path):
    model, history = kpcamon.load(stopping_pump).core, simulate(300, seed=2)
    true = components_of(model, history.select(SENSORS).to_numpy())
    shown = Report(tmp_path, stopping_pump, history).figures["trajectory-2d"][0]
    np.testing.assert_allclose([shown["data"][1][axis] for axis in "xy"], true.T[:2], 1e-4)
    assert f"{model.detector.kernel.projection.explained[1]:.1%}" in shown["layout"]["yaxis"]["title"]["text"]


def test_a_model_alone_claims_nothing_about_the_machine(stopping_pump, tmp_path):
    report = Report(tmp_path, stopping_pump)
    assert "says nothing about the machine's present condition" in report.verdict
    assert set(report.figures) == {"spectrum", "loadings"}
