import shutil
from collections import Counter
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kpcamon
from kpcamon.commands.cli import main as trainer
from kpcamon.demo.machine import SENSORS, simulate
from kpcamon_agent.cli import main
from kpcamon_agent.formats.case_table import case_csv
from kpcamon_agent.formats.cases import Accepted, Case, decode_case
from kpcamon_agent.service.cases.recent import Recent, rows_for
from kpcamon_agent.service.cases.recorder import STEPS_AFTER
from kpcamon_agent.tools.cases import DIGESTS
from tests.service import plant
from tests.service.commands import cases, run
from tests.service.rig import Rig

ROW = pl.int_range(pl.len())
FIXTURE = Path(__file__).with_name("case-format-1.case")


def table(case):
    return pl.read_csv(case["file"], try_parse_dates=True, infer_schema_length=None)


def on_disk(rig):
    return sum(path.stat().st_size for path in rig.fleet.store.folder.glob("cases/*"))


@pytest.mark.parametrize("batch", [1, 37, 600])
def test_a_case_has_what_replay_gives_from_before_the_alarm_until_after_it(tmp_path, entry, batch):
    frame = plant.shifted(plant.healthy(600), 200, 300, power_kw=2.0)
    rig = Rig(tmp_path, [entry])
    for part in frame.iter_slices(batch):
        rig.send(plant.objects(part))
    (case,) = cases(rig.config, "-o", tmp_path / "out")
    scores = kpcamon.replay(entry["model"], frame, expected=True)
    alarmed = np.flatnonzero(scores["alarm"])
    times = [datetime.fromisoformat(case[key]) for key in ("start", "end")]
    assert times == [frame["time"][int(alarmed[0])], frame["time"][int(alarmed[-1]) + 1]]
    assert (case["status"], case["sensors"], case["steps_left_out"]) == ("cleared", ["power_kw"], 0)
    assert case["severity"] == pytest.approx(scores["severity"].max())
    written, count = table(case), alarmed[-1] + 1 + STEPS_AFTER
    assert_frame_equal(written.select(frame.columns), frame[:count], check_exact=True)
    same = ["severity", "alarm", *(f"expected:{name}" for name in SENSORS)]
    assert_frame_equal(written.select(same), scores.select(same)[:count])


def test_the_trainer_reads_a_case_as_it_is(tmp_path, entry):
    rig, frame = Rig(tmp_path, [entry]), plant.shifted(plant.healthy(1200), 900, 1200, discharge_bar=0.5)
    rig.send(plant.objects(frame))
    file, new = cases(rig.config, "pump", "-o", tmp_path)[0]["file"], tmp_path / "new.onnx"
    assert trainer(["report", str(entry["model"]), file, "-o", str(tmp_path / "report.html")]) == 0
    assert "discharge_bar" in (tmp_path / "report.html").read_text()
    assert trainer(["rebaseline", str(entry["model"]), file, "-o", str(new)]) == 0
    (change,) = kpcamon.load(new).core.changes
    assert (change.moved, change.widened) == ({"discharge_bar": pytest.approx(0.5, abs=0.03)}, {})
    for options in ["--label", "label"], []:
        assert trainer(["train", file, "-o", str(new), *options]) == 0
        model = kpcamon.load(new).core
        assert (tuple(model.column_names), "discharge_bar" in model.mode_names) == (SENSORS, bool(options))


def test_states_held_values_and_a_sensor_called_alarm_come_back(tmp_path):
    def machine(rows, seed):
        state = pl.when(ROW // 21 % 2 == 0).then(pl.lit("high")).otherwise(pl.lit("low"))
        return simulate(rows, seed=seed).with_columns(state=state).rename({"power_kw": "alarm"})

    kpcamon.train(machine(1500, 1)).save(tmp_path / "m.onnx")
    rig = Rig(tmp_path, [{"name": "=a/b", "model": "m.onnx", "topic": "plant/pump", "hold": "forever"}])
    frame = plant.shifted(machine(150, 2), 50, vibration_mm_s=2.0)
    rig.send(plant.objects(frame.with_columns(state=pl.when(ROW % 7 == 0).then("state"))), then=5)
    rig.stop()
    (case,) = cases(rig.config, "-o", tmp_path / "out")
    assert Path(case["file"]).parent == tmp_path / "out"
    written = table(case)[:140]
    assert written["state"].to_list() == frame["state"].gather(np.arange(140) // 7 * 7).to_list()
    assert written["alarm"].to_list() == frame["alarm"][:140].to_list()
    assert kpcamon.replay(tmp_path / "m.onnx", case["file"])["alarm"][:140].equals(written["case:alarm"])


def test_one_case_lasts_through_a_stop_a_kill_a_restart_and_a_new_model(tmp_path, entry, stoppable):
    frame = plant.shifted(plant.healthy(700), 50, 400, vibration_mm_s=2.0)
    frame = plant.stopped(frame, ROW.is_between(150, 199))
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame[:100]))
    (path,) = rig.fleet.store.folder.glob("cases/*")
    with path.open("ab") as stream:
        stream.write(b"\xff\x00\x00\x00torn")
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    assert rig.page().by("case_start_timestamp_seconds", "case").keys() == {"1"}
    rig.send(plant.objects(frame[100:250]))
    rig.stop()
    rig = Rig(tmp_path, [entry | {"model": stoppable}])
    rig.send(plant.objects(frame[250:300]))
    rig.reload([entry])
    assert [case["status"] for case in cases(rig.config)] == ["open"]
    rig.send(plant.objects(frame[300:]))
    (case,) = cases(rig.config, "-o", tmp_path)
    assert (case["status"], rig.page().value("case_start_timestamp_seconds")) == ("cleared", None)
    assert_frame_equal(table(case).select(frame.columns)[:450], frame[:450])
    assert rig.fleet.store.errors == {"read": 0, "write": 0}


@pytest.mark.parametrize("limits", [{"max_cases": 3}, {"max_case_bytes": 100_000}])
def test_the_oldest_closed_cases_go_first(tmp_path, entry, limits):
    rig = Rig(tmp_path, [entry, entry | {"name": "standing", "topic": "other"}], limits=limits)
    rig.send(plant.objects(plant.faulty(80), "other"))
    frame = plant.healthy(1600).with_columns(pl.col("power_kw") + 2.0 * (ROW % 200).is_between(50, 70))
    for part in frame.iter_slices(100):
        rig.send(plant.objects(part))
        assert on_disk(rig) <= limits.get("max_case_bytes", np.inf)
    numbers = [case["case"] for case in cases(rig.config)]
    assert 3 <= len(numbers) <= limits.get("max_cases", 5)
    assert numbers == [1, *range(11 - len(numbers), 10)]


def test_a_long_alarm_keeps_its_beginning_and_its_end_and_writes_little(tmp_path, entry, monkeypatch):
    monkeypatch.setattr("kpcamon_agent.service.cases.recent.MOST_ROWS", 40)
    rig, frame = Rig(tmp_path, [entry], limits={"max_case_bytes": 1 << 16}), plant.faulty(6000)
    sizes = set()
    for part in frame.iter_slices(50):
        rig.send(plant.objects(part), then=50)
        sizes.add(on_disk(rig))
    rig.stop()
    assert max(sizes) <= 1 << 16
    assert len(sizes) < 20  # of 120 turns
    (case,) = cases(rig.config, "-o", tmp_path)
    times = table(case)["time"]
    assert times.is_sorted()
    assert set(frame["time"][30:150]) | set(frame["time"][-30:]) <= set(times)
    assert case["steps"] + case["steps_left_out"] == (frame["time"] >= times[0]).sum()


def test_a_full_disk_costs_no_monitoring_and_the_case_is_written_later(tmp_path, entry, monkeypatch):
    rig, frame = Rig(tmp_path, [entry]), plant.faulty(200)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
        rig.send(plant.objects(frame[:100]))
    plant.assert_equals_replay(rig.page(), entry["model"], frame[:100])
    assert (on_disk(rig), rig.fleet.store.errors["write"] > 0) == (0, True)
    rig.send(plant.objects(frame[100:]), then=700)
    assert [case["steps"] for case in cases(rig.config)] == [200]


def test_a_healthy_asset_writes_no_case_and_mistakes_are_named(tmp_path, entry, capsys):
    rig = Rig(tmp_path, [entry])
    rig.send(plant.objects(plant.healthy(300)))
    rig.stop()
    assert (run("cases", rig.config, "pump"), on_disk(rig)) == ("No cases\n", 0)
    assert main(["cases", "-c", str(rig.config), "pmup"]) == 2
    assert main(["cases", "-c", shutil.copy(rig.config, str(tmp_path / "other.yaml"))]) == 2
    unknown, elsewhere = capsys.readouterr().err.splitlines()
    assert "'pmup'" in unknown
    assert "the path that the agent was started with" in elsewhere


@pytest.mark.parametrize("seed", range(3))
def test_the_ring_is_the_end_of_what_was_added(seed):
    random, ring, added = np.random.default_rng(seed), Recent(1, 9), np.empty((0, 5))
    for count in random.integers(0, 14, 50):
        rows = random.normal(size=(count, 5))
        ring.add(rows)
        added = np.concatenate([added, rows])
        assert np.array_equal(ring.last(20), added[-9:])


def test_the_rings_of_a_large_fleet_are_small():
    assert 500 * rows_for(52, 500) * 107 * 8 < 9 << 20


def test_a_file_of_format_1_still_opens_and_any_cut_costs_only_its_end():
    whole = FIXTURE.read_bytes()
    content = decode_case(whole)
    accepted = Accepted(2000.0, "fedcba9876543210", "moved a +2")
    assert content.case == Case(
        asset="pump", start=61.0, end=62.0, severity=2.5, sensors=["a"], accepted=accepted, left_out=3
    )
    assert case_csv(content).decode().splitlines() == [
        "time,a,v,expected:a,expected:v is on,expected:v is an unseen state,severity,alarm,label",
        "1970-01-01T00:01:00Z,1.0,,,,,,0,",
        "1970-01-01T00:01:01Z,3.0,on,1.0,0.75,0.0,2.5,1,a",
    ]
    for size in range(len(whole)):
        try:
            assert decode_case(whole[:size]).size <= size
        except ValueError:
            assert size < 150
    with pytest.raises(ValueError, match="newer"):
        decode_case(whole.replace(b"case 1", b"case 9", 1))


@pytest.mark.parametrize("limits", [{"max_cases": 4}, {"max_case_bytes": 100_000}])
def test_an_asset_that_flaps_or_stands_in_alarm_evicts_only_its_own_cases(tmp_path, entry, limits):
    others = [entry | {"name": name, "topic": name} for name in ("once", "standing")]
    rig = Rig(tmp_path, [entry, *others], limits=limits)
    frame = plant.healthy(1600).with_columns(pl.col("power_kw") + 2.0 * (ROW % 200).is_between(50, 70))
    rig.send(plant.objects(frame[:200], "once"))
    for part in plant.faulty(1500).iter_slices(100):
        rig.send(plant.objects(part, "standing"), then=600)
    for part in frame.iter_slices(100):
        rig.send(plant.objects(part))
    held = Counter(case["asset"] for case in cases(rig.config))
    assert held["once"] == held["standing"] == 1 <= held["pump"] < 8
    assert rig.page().by("cases_waiting", "asset") == held


def test_an_exported_case_is_brought_up_to_date_unless_a_person_has_edited_it(tmp_path, entry):
    rig, frame = Rig(tmp_path, [entry, entry | {"name": "twin"}]), plant.faulty(200)
    rig.send(plant.objects(frame[:100]))
    rig.stop()
    edited, untouched = (Path(case["file"]) for case in cases(rig.config, "-o", tmp_path / "out"))
    labelled = edited.read_text().replace(",1,vibration_mm_s", ",1,loose foot")
    edited.write_text(labelled)
    rig.send(plant.objects(frame[100:]))
    rig.stop()
    for _ in range(2):
        assert f"{edited} has been edited" in run("cases", rig.config, "-o", tmp_path / "out")
        assert (edited.read_text(), len(pl.read_csv(untouched))) == (labelled, 200)
        (tmp_path / "out" / DIGESTS).unlink()  # as in a folder that an earlier version wrote


def test_a_file_of_format_2_still_opens():
    content = decode_case(FIXTURE.with_name("case-format-2.case").read_bytes())
    assert content.case == Case(
        asset="pump", start=61.0, end=62.0, severity=2.5, sensors=["a"], broken_limits=["a < 2"], left_out=3
    )
    assert case_csv(content) == case_csv(decode_case(FIXTURE.read_bytes()))
