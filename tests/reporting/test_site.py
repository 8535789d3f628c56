"""`kpcamon report` on a folder of models."""

import re
import shutil
from urllib.parse import unquote

import polars as pl

from kpcamon.commands.cli import main
from kpcamon.demo.machine import FAULT_SENSOR, simulate
from kpcamon_agent.formats.export import LogRow, log_csv
from tests.reporting.chromium import NO_WEBGL, opened, texts
from tests.reporting.pages import Written, words

HEALTHY, FAULTY = simulate(400, seed=2), simulate(400, seed=3, fault_from=100)


def site(folder, *arguments):
    """The page, and by machine its row's text and its report."""
    assert main(["report", *map(str, arguments), "-o", str(folder / "site.html")]) == 0
    page, rows = Written(folder / "site.html"), {}
    for row in re.findall(r"<tr class=.*?</tr>", page.text, re.S):
        name, state, reason, *_ = map(words, re.findall(r"<td.*?</td>", row, re.S))
        link = re.search(r'href="(.*?)"', row)
        rows[name] = f"{state}: {reason}", link and Written(folder / unquote(link[1]))
    return page, rows


def copies(pump, folder, *names):
    folder.mkdir()
    for name in names:
        shutil.copy(pump.model, folder / f"{name}.onnx")
    return folder


def long_export(path, **machines):
    tagged = []
    for name, frame in machines.items():
        tags = {sensor: f"North.{name}.{sensor}" for sensor in frame.columns if sensor != "time"}
        tagged.append(frame.rename(tags).unpivot(index="time", variable_name="tag"))
    pl.concat(tagged).write_csv(path)
    return path


def test_a_sites_export_gives_one_page_with_the_most_urgent_first_and_links_that_work(tmp_path):
    history = {f"P{number}": simulate(1500, seed=number) for number in (4, 5, 6)}
    export, models = long_export(tmp_path / "old.csv", **history), tmp_path / "models"
    assert main(["fleet", str(export), "--tags", "North.{asset}.{sensor}", "-o", str(models)]) == 0
    later = long_export(tmp_path / "later.csv", P4=HEALTHY, P5=HEALTHY[:200], P6=FAULTY)
    page, rows = site(tmp_path, models, later)
    assert [(name, said) for name, (said, _) in rows.items()] == [
        ("P6", f"In alarm: check {FAULT_SENSOR}"),
        ("P5", "Condition unknown: its readings end before those of other machines"),
        ("P4", "Healthy: no alarm was raised"),
    ]
    with opened(page, NO_WEBGL, linked=[rows["P6"][1]]) as browser:
        assert browser.inner_text("h1") == "In alarm: P6 (1 of 3 machines)"
        browser.press("#machines a", "Enter")
        browser.wait_for_selector(f"h1:text-is('In alarm: check {FAULT_SENSOR}')")
        browser.wait_for_selector("body[data-drawn]")
        assert "P6.onnx" in texts(browser, "footer")[0]


def test_files_are_matched_by_name_and_a_machine_that_fails_is_never_healthy(pump, tmp_path):
    models = copies(pump, tmp_path / "models", "pump", "pump 2", "<b>#3", "idle")
    (models / "torn.onnx").write_bytes(b"no model")
    files = {"pump.csv": HEALTHY, "june pump 2.csv": FAULTY, "<b>#3.csv": HEALTHY[:, :2], "torn.csv": HEALTHY}
    for name, frame in files.items():
        frame.write_csv(tmp_path / name)
    page, rows = site(tmp_path, models, *(tmp_path / name for name in files))
    assert list(rows) == ["pump 2", "<b>#3", "idle", "torn", "pump"] and "<b>#3" not in page.text
    assert [rows[name][1].level for name in ("pump 2", "idle", "pump")] == ["alarm", "model", "healthy"]
    assert "lacks too many" in rows["<b>#3"][0] and "no readings were given" in rows["idle"][0]
    assert rows["torn"][0].startswith("Condition unknown") and not rows["torn"][1]


def test_sisters_in_one_file_are_told_apart_by_the_run_column_or_refused(pump, tmp_path, capsys):
    models, file = copies(pump, tmp_path / "models", "east", "west"), tmp_path / "all.csv"
    both = HEALTHY.with_columns(unit=pl.lit("East")), FAULTY.with_columns(unit=pl.lit("West"))
    pl.concat(both).write_csv(file)
    _, rows = site(tmp_path, models, file, "--run", "unit")
    assert [(name, report.level) for name, (_, report) in rows.items()] == [
        ("west", "alarm"),
        ("east", "healthy"),
    ]
    HEALTHY.write_csv(file)
    assert main(["report", str(models), str(file), "-o", str(tmp_path / "other.html")])
    assert "cannot tell the readings of east from those of west" in capsys.readouterr().err


def test_a_gateways_export_is_reported_with_its_verdicts_and_mutes(pump, tmp_path):
    (folder := tmp_path / "export" / "pump").mkdir(parents=True)
    shutil.copy(pump.model, folder / "model.onnx")
    FAULTY.write_csv(folder / "history.csv")
    start, end = (FAULTY["time"][row].timestamp() for row in (150, 200))
    log = [LogRow(start, end, "failure", name="bearing"), LogRow(start, end, "ignore", sensor="flow_m3h")]
    (folder / "events.csv").write_bytes(log_csv(log))
    _, rows = site(tmp_path, folder.parent)
    report = rows["pump"][1]
    assert report.spans("Failure") == report.spans("Muted") == [(150, 200)]


def test_a_folder_with_no_model_is_refused(tmp_path, capsys):
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "site.html")])
    assert "holds no .onnx model" in capsys.readouterr().err and not list(tmp_path.iterdir())
