import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.machine import FAULT_SENSOR, SENSORS, simulate
from kpcamon.reporting.findings import examine
from kpcamon.reporting.learned import component_map
from kpcamon.reporting.trajectory import local_means
from kpcamon.training.settings import Settings
from tests.reporting.pages import ROW, Report, blank


def test_an_estimate_is_not_drawn_as_a_reading(stopping_pump, tmp_path):
    history = blank(simulate(300, seed=2), [FAULT_SENSOR], ROW >= 200)
    views = Report(tmp_path, stopping_pump, history).figures["readings"]
    (shown,) = [view for view in views if view["heading"] == FAULT_SENSOR]
    (read,) = [trace["y"] for trace in shown["data"] if trace.get("name") == "Read"]
    assert read[:200] == pytest.approx(history[FAULT_SENSOR][:200].to_list())
    assert set(read[210:]) == {None}


def test_the_surface_follows_a_plane_and_stops_where_the_points_do():
    x, y = np.random.default_rng(0).random((2, 20_000))
    across, along, z = local_means(np.column_stack([x, y, 3 * x - y])[x + y < 1])
    np.testing.assert_allclose(z[4:12, 4:12], (3 * across - along[:, None])[4:12, 4:12], atol=0.03)
    assert np.isnan(z[-1, -1])


def test_the_models_target_is_used_where_the_file_has_it(tmp_path):
    kpcamon.train(simulate(600, seed=1), target="power_kw", regressor="ridge").save(
        model := tmp_path / "m.onnx"
    )
    history = simulate(300, seed=2)
    error = kpcamon.replay(model, history)["prediction"] - history["power_kw"]
    report = Report(tmp_path, model, history.rename({"power_kw": "Power_kW"}))
    assert f"In this history it was off by {(error**2).mean() ** 0.5:.3g}," in report.text
    assert ">Target: power_kw</option>" in report.text

    report = Report(tmp_path, model, history.drop("power_kw"))
    assert "Target: " not in report.text and "In this history it was off" not in report.text
    assert {"prediction", "surface", "accuracy"} <= set(report.figures)
    assert "The latest estimate of power_kw is" in report.verdict


def test_the_models_label_is_used_where_the_file_has_it(stopping_pump, tmp_path):
    core = kpcamon.load(stopping_pump).core
    model, file = core.with_summary({"label": "fault"}), tmp_path / "history.csv"
    for columns, label in ({"fault": pl.lit("wear")}, "fault"), ({}, None):
        simulate(50, seed=2).with_columns(**columns).write_csv(file)
        found = examine(model, [file], Settings(), lambda _: None)
        assert (found.label, found.sample.labels) == (label, ["wear"] if label else [])


def saved(frame, path, how):
    """In the zone of Kolkata and with units, as different programs write them."""
    frame = frame.with_columns(pl.col("time").dt.convert_time_zone("Asia/Kolkata"))
    if how == "parquet":
        return frame.with_columns(pl.col(FAULT_SENSOR).round(4).cast(str) + " mm/s").write_parquet(path)
    stamps = frame.with_columns(pl.col("time").dt.strftime("%F %T" + "%:z" * (how == "long")))
    if how == "long":
        unit = pl.when(pl.col("tag") == FAULT_SENSOR).then(pl.lit("mm/s")).otherwise(pl.lit("bar"))
        return stamps.unpivot(index="time", variable_name="tag").with_columns(unit=unit).write_csv(path)
    names, rows = stamps.rename({"time": "Time (GMT+05:30)"}).write_csv().split("\n", 1)
    return path.write_text(f"{names}\n,rpm,m3/h,bar,bar,kW,[mm/s],°C\n{rows}", "utf-8")


@pytest.mark.parametrize(
    ("how", "zone"), [("parquet", "Asia/Kolkata"), ("long", "UTC+05:30"), ("header", "UTC+05:30")]
)
def test_the_zone_and_the_units_are_the_historys_own(stopping_pump, tmp_path, how, zone):
    path = tmp_path / ("history.parquet" if how == "parquet" else "history.csv")
    saved(simulate(400, seed=3, fault_from=100), path, how)
    report = Report(tmp_path, stopping_pump, path)
    assert f"2026-01-01 05:30:00 to 2026-01-01 05:36:39, {zone}</p>" in report.text
    assert "began at 2026-01-01 05:3" in report.verdict and " mm/s at 2026-01-01 05:3" in report.verdict
    assert ", UTC-01:00</p>" in Report(tmp_path, stopping_pump, path, options=["--timezone=-01:00"]).text


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (SENSORS[:1], {}),
        (SENSORS, {"components": 1}),
        (SENSORS, {"components": 2, "kernel": "linear"}),
        ((*SENSORS, "valve", "fixed"), {}),
    ],
)
def test_every_shape_of_model_has_a_report(tmp_path, columns, settings):
    def history(rows, **how):
        valve = pl.when(pl.col("flow_m3h") > 80).then(pl.lit("open")).otherwise(pl.lit("half"))
        return simulate(rows, **how).with_columns(valve=valve, fixed=1.5).select("time", *columns)

    kpcamon.train(history(800, seed=1), **settings).save(model := tmp_path / "m.onnx")
    faulty = history(300, seed=3).with_columns(pl.col("speed_rpm") + 50_000 * (ROW > 200), wear=ROW)
    report = Report(tmp_path, model, faulty, options=["--target", "wear"])
    assert "In alarm: check speed_rpm" in report.verdict
    components = len(component_map(kpcamon.load(model).core).shares)
    assert ("trajectory-2d" in report.figures) == ("surface" in report.figures) == (components >= 2)
    assert ("trajectory-3d" in report.figures) == (components >= 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--label", "fault"], "--label names 'fault'"), (["-o", "{history}"], "would be lost")],
)
def test_a_mistake_gets_one_line_and_no_report(stopping_pump, tmp_path, capsys, options, words):
    simulate(50, seed=2).write_csv(history := tmp_path / "history.csv")
    options = [option.format(history=history) for option in options]
    assert main(["report", str(stopping_pump), str(history), "-o", str(tmp_path / "r.html"), *options])
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert [path.name for path in tmp_path.iterdir()] == ["history.csv"]
