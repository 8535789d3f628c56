"""`kpcamon-agent export`, and what `kpcamon retrain` makes of it."""

import json
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.machine import NOISE, START, simulate
from kpcamon_agent.cli import main as agent_main
from tests.service.commands import run
from tests.service.plant import objects, rows, shifted
from tests.service.rig import Rig

SHAKE, PRESSURE = "vibration_mm_s", "discharge_bar"


def live(count, seed=2):
    return simulate(count, seed=seed, start=START + timedelta(days=1))


def send(rig, messages):
    for start in range(0, len(messages), 100):
        rig.send(messages[start : start + 100])
    rig.wait(2)


def exported(rig, folder, *more):
    rig.stop()
    return run("export", rig.config, *more, "-o", folder)


@pytest.fixture(scope="module")
def export(pump, tmp_path_factory):
    """Case 1 is a named fault, case 2 has no verdict, and case 3 is a recalibration that was accepted."""
    folder = tmp_path_factory.mktemp("gateway")
    rig = Rig(folder, [{"name": "pump", "model": pump.model, "topic": "plant/pump"}])
    seen = shifted(live(4000), 500, 700, vibration_mm_s=1.0)
    seen = shifted(shifted(seen, 1500, 1600, power_kw=3.0), 2500, discharge_bar=0.4)
    send(rig, objects(seen[:2800]))
    rig.obey("close", "pump", case=1, verdict="fault", name="bearing", note="=inner race")
    rig.obey("accept", "pump", confirmed=True)
    send(rig, objects(seen[2800:]))
    exported(rig, folder / "export")
    return folder / "export", seen


def test_the_export_has_every_step_the_verdicts_and_the_model_in_use(export):
    folder, seen = export
    assert_frame_equal(pl.read_csv(folder / "pump/history.csv", try_parse_dates=True), seen, check_exact=True)
    log = pl.read_csv(folder / "pump/events.csv", try_parse_dates=True)
    row_of = {time: row for row, time in enumerate(seen["time"])}
    (fault,) = log.filter(kind="failure").to_dicts()
    assert (fault["name"], row_of[fault["time"]] // 50) == ("bearing", 10)
    assert log.filter(kind="change")["sensor"].to_list() == [PRESSURE]
    assert 2500 <= row_of[log.filter(kind="normal")["time"].item()] < 2800
    for row, unjudged in (600, False), (1000, False), (1550, True), (2790, False):
        spans = log.filter(
            pl.col("time") <= seen["time"][row], pl.col("end") > seen["time"][row], kind="ignore"
        )
        assert len(spans) == unjudged
    assert list(kpcamon.load(folder / "pump/model.onnx").core.changes[0].moved) == [PRESSURE]


def test_retraining_keeps_the_faults_and_takes_the_step_out(export, pump, tmp_path, capsys):
    assert main(["retrain", str(export[0]), "-o", str(tmp_path), "--jobs", "1"]) == 0
    assert "The smallest shifts that alarm are about the same" in capsys.readouterr().out
    model, today = kpcamon.load(tmp_path / "pump.onnx"), shifted(live(600, seed=5), discharge_bar=0.4)
    assert kpcamon.replay(model, today)["alarm"].mean() < 0.02
    for fault in {SHAKE: 1.0}, {"power_kw": 3.0}, {PRESSURE: -0.4}:
        assert kpcamon.replay(model, shifted(today, **fault))["alarm"].mean() > 0.9
    assert "bearing" in kpcamon.replay(model, shifted(today, vibration_mm_s=1.0))["mode"].mode()


def test_a_machine_that_never_alarmed_is_retrained(pump, tmp_path):
    rig = Rig(tmp_path, [{"name": "pump", "model": pump.model, "topic": "plant/pump"}])
    send(rig, objects(live(1500)))
    exported(rig, tmp_path / "export")
    assert main(["retrain", str(tmp_path / "export/pump"), "-o", str(tmp_path / "models")]) == 0
    assert kpcamon.load(tmp_path / "models/pump.onnx").summary.steps == 1500


def test_older_history_may_overlap_and_have_its_own_layout(export, tmp_path):
    older = pl.concat([simulate(1000, seed=1), export[1][:300]]).rename({"time": "Stamp"})
    older.write_csv(path := tmp_path / "old pump.csv", separator=";", decimal_comma=True)
    first = kpcamon.train(path, time="Stamp", decimal="comma")
    again = kpcamon.train([path, export[0] / "pump/history.csv"], previous=first)
    assert (again.summary.machines, again.summary.steps) == (1, 5000)
    assert again.core.sensors[1].high < 200


def test_a_model_is_held_back_if_it_misses_a_known_fault_or_is_much_less_sensitive(export, tmp_path, capsys):
    for name in "noisy", "mistaken":
        shutil.copytree(export[0] / "pump", tmp_path / "export" / name)
    noise = 10 * NOISE["bearing_temp_c"] * np.random.default_rng(0).standard_normal(4000)
    export[1].with_columns(pl.col("bearing_temp_c") + noise).write_csv(tmp_path / "export/noisy/history.csv")
    # The same readings as in the fault are called normal at another time.
    shifted(export[1], 1000, 1400, vibration_mm_s=1.0).write_csv(tmp_path / "export/mistaken/history.csv")
    with (tmp_path / "export/mistaken/events.csv").open("a") as log:
        log.write("{},{},normal,,,\n".format(*(export[1]["time"][row].isoformat() for row in (1000, 1400))))
    command = ["retrain", str(tmp_path / "export"), "-o", str(tmp_path / "models"), "--jobs", "1"]
    assert main(command) == 1
    said = capsys.readouterr().out
    assert "much less sensitive to bearing_temp_c" in said
    assert "the logged failure 'bearing'" in said
    assert not list((tmp_path / "models").glob("*.onnx"))


def test_a_step_that_no_verdict_covers_is_held_back(pump, tmp_path, capsys):
    """An alarm that comes and goes leaves such steps in the history."""
    (folder := tmp_path / "pump").mkdir()
    shutil.copy(pump.model, folder / "model.onnx")
    seen = shifted(live(4000), 2500, discharge_bar=0.4)
    seen.write_csv(folder / "history.csv")
    verdict = "{},{},normal\n".format(*(seen["time"][row].isoformat() for row in (2600, 2700)))
    for rows_of_log, status in ("", 1), (verdict, 0):
        (folder / "events.csv").write_text(f"time,end,kind\n{rows_of_log}")
        assert main(["retrain", str(folder), "-o", str(tmp_path / "models")]) == status
        assert (f"no verdict covers: {PRESSURE} +0." in capsys.readouterr().out) == bool(status)


def test_states_waveforms_and_a_mute_come_through_for_an_asset_that_traffic_named(tmp_path):
    def machine(frame, seed):
        bursts = np.random.default_rng(seed).standard_normal((len(frame), 64))
        gear = pl.when(pl.int_range(pl.len()) % 100 < 50).then(pl.lit("low")).otherwise(pl.lit("=high"))
        return frame.with_columns(gear=gear, burst=pl.Series(bursts.tolist()))

    first = kpcamon.train(machine(simulate(600, seed=1), 1))
    first.save(tmp_path / "pump.onnx")
    seen = machine(live(600), 2)
    rig = Rig(tmp_path, [{"model": "pump.onnx", "topic": "plant/{asset}"}], wall=rows(seen)[0]["time"] + 500)
    messages = [("plant/P.1", json.dumps(row)) for row in rows(seen)]
    send(rig, messages[:500])
    rig.obey("mute", "P.1", [SHAKE], seconds=3600)
    send(rig, messages[500:])
    exported(rig, tmp_path / "export")
    (history,) = (tmp_path / "export").glob("*/history.csv")
    assert 90 <= pl.read_csv(history)[SHAKE].null_count() <= 100
    assert_frame_equal(kpcamon.replay(first, history)[:500], kpcamon.replay(first, seen)[:500])
    again = kpcamon.train(history, previous=first, events=history.with_name("events.csv"))
    assert sorted(again.core.column_names) == sorted(first.core.column_names)


def test_what_cannot_be_exported_or_retrained_is_refused(pump, export, tmp_path, capsys):
    entry = {"name": "pump", "model": pump.model, "topic": "plant/pump"}
    rig = Rig(tmp_path, [entry], limits={"max_history_bytes": 0})
    send(rig, objects(live(100)))
    rig.stop()
    for more, message in ([], "holds no history"), (["pmup"], "it has pump"):
        assert agent_main(["export", "-c", str(rig.config), *more, "-o", str(tmp_path / "out")]) == 2
        assert message in capsys.readouterr().err
    for name in "a", "b":
        shutil.copytree(export[0] / "pump", tmp_path / "two" / name)
    for words, message in (
        ([tmp_path], "holds no export"),
        ([tmp_path / "two", pump.healthy], "whose history"),
    ):
        assert main(["retrain", *map(str, words), "-o", str(tmp_path / "models")]) == 2
        assert message in capsys.readouterr().err
