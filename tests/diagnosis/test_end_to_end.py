"""Training, the model file, `replay` and the live agent together."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kpcamon
from tests.diagnosis.bearings import START, recording
from tests.diagnosis.machines import SENSORS, life
from tests.support.agent import Agent
from tests.support.broker import Broker


def messages(frame):
    return [("plant/machine", json.dumps(row)) for row in frame.iter_rows(named=True)]


def agent_for(model, folder, broker):
    model.save(folder / "model.onnx")
    return Agent(folder, broker.url, [{"name": "machine", "model": "model.onnx", "topic": "plant/machine"}])


def worn_out(rng, unit):
    values, left = life(rng)
    return pl.DataFrame(values, schema=SENSORS).with_columns(
        time=START + 60 * np.arange(len(left)), unit=unit, left=left, fault=np.where(left < 50, "wear", "")
    )


def test_the_agent_predicts_and_names_as_replay_does(tmp_path):
    rng = np.random.default_rng(0)
    history = pl.concat(worn_out(rng, unit) for unit in range(8))
    model = kpcamon.train(history, run="unit", target="left", label="fault")
    new = worn_out(rng, 0).select("time", *SENSORS)
    scores = kpcamon.replay(model, new)
    assert (scores["mode"][20], scores["mode"][-1], scores["alarm"][-1]) == ("normal", "wear", 1)
    assert scores["prediction"][-1] < 10

    with Broker(tmp_path) as broker, agent_for(model, tmp_path, broker) as agent:
        sent = 0
        for count in [*range(10, len(new), 7), len(new)]:
            broker.publish(messages(new[sent:count]))
            sent, expected = count, scores.row(count - 1, named=True)
            time = new["time"][count - 1]
            page = agent.until(lambda page, time=time: page.value("last_window_timestamp_seconds") == time)
            assert page.by("mode", "mode") == {expected["mode"]: 1}
            for name in ("prediction", "prediction_low", "prediction_high"):
                assert page.value(name) == pytest.approx(expected[name], rel=1e-9, abs=1e-8)
        assert "scipy" not in Path(f"/proc/{agent.process.pid}/maps").read_text().replace(
            "libscipy_openblas", ""
        )


def test_a_bearing_defect_hidden_from_the_rms_is_found_over_mqtt(tmp_path):
    healthy, new = recording(300, seed=1), recording(90, seed=2, defect=0.15, defect_from=60, swing=0.15)
    usual, now = ([np.std(burst) for burst in frame["drive_end"].to_list()] for frame in (healthy, new[60:]))
    assert min(usual) < min(now) and max(now) < max(usual)

    with Broker(tmp_path) as broker, agent_for(kpcamon.train(healthy), tmp_path, broker) as agent:
        broker.publish(messages(new[:60]))
        page = agent.until(lambda page: page.value("last_window_timestamp_seconds") == new["time"][59])
        assert page.value("alarms_total") == 0
        broker.publish(messages(new[60:]))
        page = agent.until(lambda page: page.value("last_window_timestamp_seconds") == new["time"][-1])
    blame = page.by("contribution_ratio", "sensor")
    assert page.value("alarm") == 1 and max(blame, key=blame.get) == "drive_end"


def test_the_gearbox_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gearbox.py"))
    pattern = r"(.+): first alarm (\d+) h before failure.* reads '(.+)', .* predicts (\d+) h"
    found = re.findall(pattern, capsys.readouterr().out)
    assert len(found) == 3
    for fault, warning, mode, hours in found:
        assert mode == fault and 70 < int(warning) < 170 and abs(int(hours) - 50) < 15
