import argparse
import csv
import json
import math
import multiprocessing
import resource
import subprocess
import time

import numpy as np
import polars as pl
import pytest

import kpcamon
from kpcamon_agent.core.sensors import BAD
from kpcamon_agent.formats.recordings import Recording, folder_name, last_time, recorded_holds
from kpcamon_agent.tools.record import _held_earlier, size
from tests.payloads.wiretap import T, Wiretap
from tests.service import plant
from tests.support.agent import COMMAND, Agent
from tests.support.broker import wait_for


def files_in(folder):
    return sorted(folder.glob("*/kpcamon-*.csv"))


def rows_in(folder):
    return [row for path in files_in(folder) for row in list(csv.reader(path.read_text().splitlines()))[1:]]


def test_a_recording_scores_as_the_data_that_was_sent(tmp_path, broker, pump):
    config = tmp_path / "agent.yaml"
    config.write_text(f"mqtt: {{url: '{broker.url}'}}\nassets: [{{topic: 'plant/{{asset}}'}}]")
    frame = pl.read_csv(pump.faulty)
    with subprocess.Popen([COMMAND, "record", "-c", config], cwd=tmp_path, stdout=subprocess.PIPE) as record:
        try:
            record.stdout.readline()
            broker.publish([("plant/pump", "{"), *(("plant/pump", json.dumps(r)) for r in frame.to_dicts())])
            wait_for(lambda: len(rows_in(tmp_path / "recorded")) == 600 * 7)
        finally:
            record.terminate()
        said = record.stdout.read().decode()
    assert record.returncode == 0
    assert "pump: 4,200 readings" in said and "1 × malformed" in said
    recorded = kpcamon.replay(pump.model, files_in(tmp_path / "recorded"))
    assert recorded.equals(kpcamon.replay(pump.model, pump.faulty))


def test_a_recording_of_changes_replays_as_it_was_scored_live(tmp_path, broker, pump):
    """The broker restarts midway, and one tag is not sent again for a while."""
    frame = plant.healthy(300)
    frame = frame.with_columns(pl.col("suction_bar").gather(pl.int_range(300) // 100 * 100))
    messages = plant.changes(frame, deadband=4)
    assets = [{"name": "pump", "model": pump.model, "topic": "plant/pump", "format": "kepware"}]
    with (
        Agent(tmp_path, broker.url, assets) as agent,
        subprocess.Popen(
            [COMMAND, "record", "-c", agent.config], cwd=tmp_path, stdout=subprocess.PIPE
        ) as record,
    ):
        try:
            record.stdout.readline()
            for part in (messages[:150], messages[150:]):
                broker.publish(part)
                last = max(item["t"] for _, text in part for item in json.loads(text)["values"]) / 1000
                page = agent.until(lambda p, last=last: p.value("last_window_timestamp_seconds") == last)
                wait_for(
                    lambda last=last: [last_time(path) for path in files_in(tmp_path / "recorded")] == [last]
                )
                if part[0] is messages[0]:
                    broker.restart()
                    wait_for(lambda: broker.log.read_text().count("New client connected") == 2)
                    agent.until(lambda p: p.value("mqtt_connects_total") == 2 and p.value("mqtt_connected"))
                    time.sleep(0.5)  # for the recorder to subscribe
        finally:
            record.terminate()
    scores = kpcamon.replay(pump.model, files_in(tmp_path / "recorded"))
    assert page.value("windows_total") == (scores["state"] == "scoring").sum() > 200
    assert scores["sensors_lost"].sum() > 40
    for name in ("t2", "spe", "drift", "alarm"):
        assert page.value(name) == pytest.approx(scores[name][-1], rel=1e-9), name


def test_holds_are_read_back_and_an_earlier_recording_ends_in_a_break(tmp_path):
    holds = {'a, "b"': math.inf, "=c": 0.5, "d": 3600.0, "e": 0.0, "f": None}
    recording = Recording(tmp_path, 1 << 20)
    recording.add("m", T, dict.fromkeys(holds, "x, y"), holds)
    recording.flush()
    assert recorded_holds(files_in(tmp_path)) | {"f": None} == holds
    tags = _held_earlier(Recording(tmp_path, 1 << 20))["m"]
    assert list(tags.rows(T + 9, {"f": 1}, [])) == [(T + 9, {'a, "b"': BAD}), (T + 9, {"f": 1})]
    (when, values), _ = tags.rows(T, {'a, "b"': 2}, [])  # sent again with the time of its last change
    assert (T + 9 < when < T + 9.1, values) == (True, {'a, "b"': 2})


@pytest.mark.parametrize(("tag", "high"), [("A1-M1", "high"), ("=A1-M1", "-high")])
def test_a_model_trained_on_a_recording_reads_the_same_traffic(tmp_path, tag, high):
    chance, recording = np.random.default_rng(0), Recording(tmp_path, 1 << 20)
    listener = Wiretap(None).router
    for second in range(600):
        load, lit = chance.uniform(), chance.uniform() > 0.5
        message = {"time": T + second, tag: load, "io": {"oil, °C": 60 + load + chance.normal(0, 0.1)}}
        message |= {"lamp": bool(lit), "gear": "low" if load < 0.5 else high}
        message |= {"shaft": chance.normal(0, 1 + load, 64).round(2).tolist()}
        sent = message | ({"gear": {"value": "x", "quality": "bad"}} if second == 9 else {})
        for _, moment, values in listener.read("t", json.dumps(sent).encode(), False, T):
            recording.add("m", moment, values)
    recording.flush()
    assert len(files_in(tmp_path)) > 1
    sensors = kpcamon.train(files_in(tmp_path)).core.sensors
    assert {sensor.name for sensor in sensors} == {tag, "io.oil, °C", "lamp", "gear", "shaft"}
    assert {state for sensor in sensors for state in sensor.states} == {"low", high}
    ((_, values),) = Wiretap(list(sensors)).send(message)
    assert len(values) == sum(len(sensor.columns) for sensor in sensors) and BAD not in values.values()


def test_cells(tmp_path):
    recording = Recording(tmp_path, 1 << 20)
    values = {
        "a": -1.5,
        "b": "-2",
        "c": BAD,
        "d": math.nan,
        "e": None,
        "f": True,
        "=g\n": "@cmd",
        "h": 3.4e38,
    }
    recording.add("m", T + 0.25, values)
    recording.flush()
    assert rows_in(tmp_path)[0][0] == "2026-01-01T00:00:00.250000Z"
    assert [row[1:] for row in rows_in(tmp_path)] == [
        ["a", "-1.5", "good"],
        ["b", "-2", "good"],
        ["c", "", "bad"],
        ["f", "true", "good"],
        ["'=g", "'@cmd", "good"],
        ["h", "", "bad"],
    ]


def test_names_from_traffic_stay_inside_the_folder():
    names = ["..", ".", "../x", "/etc/x", "a b", "a_b", "a/b", "-rf", "\\", "水" * 128, "水" * 127]
    folders = [folder_name(name) for name in names]
    assert len(set(folders)) == len(names) and folder_name("pump-1") == "pump-1"
    assert all(f[0].isalnum() and not set(f) & set("./\\ ") and len(f.encode()) < 255 for f in folders)


def test_the_size_is_capped_across_runs_and_other_files_are_left(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "mine.csv").write_text("x" * 100_000)
    for start in (0, 1000):
        recording = Recording(tmp_path, 50_000)
        for second in range(start, start + 1000):
            recording.add("ab"[second % 2], T + second, {"x": second})
            assert sum(path.stat().st_size for path in files_in(tmp_path)) <= 50_000 or second % 50
        recording.flush()
    kept = sorted(float(row[2]) for row in rows_in(tmp_path))
    assert kept[-900:] == list(range(1100, 2000)) and len(kept) < 1300
    assert (tmp_path / "a" / "mine.csv").exists()


def fill_the_disk(folder):
    recording, (soft, hard) = Recording(folder, 1 << 20), resource.getrlimit(resource.RLIMIT_FSIZE)
    for second in range(10):
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft if second > 6 else 10 if second == 0 else 120, hard))
        recording.add("m", T + second, {"x": second})
        recording.flush()
    assert recording.lost == 5


def test_a_full_disk_leaves_whole_lines_and_recording_resumes(tmp_path):
    process = multiprocessing.get_context("spawn").Process(target=fill_the_disk, args=(tmp_path,))
    process.start()
    process.join()
    assert process.exitcode == 0
    assert [row[2:] for row in rows_in(tmp_path)] == [[str(n), "good"] for n in (1, 2, 7, 8, 9)]


def test_files_that_are_taken_away_are_begun_anew(tmp_path):
    recording = Recording(tmp_path, 1 << 20)
    for second in range(2):
        for path in files_in(tmp_path):
            path.unlink()
        recording.add("m", T + second, {"x": second})
        recording.flush()
    assert [row[2] for row in rows_in(tmp_path)] == ["1"]


def test_sizes():
    assert [size(text) for text in ("500MB", "1.5 GiB", "2k")] == [500 << 20, 3 << 29, 2048]
    with pytest.raises(argparse.ArgumentTypeError):
        size("500")
