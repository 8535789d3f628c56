"""The whole round, through the installed commands and a real broker."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

from kpcamon.demo.machine import NOISE, simulate, true_readings
from tests.service.plant import objects, reach, shifted
from tests.support.agent import Agent
from tests.support.broker import Broker


def flushed(life, first, count=200):
    """A harmless routine that the history lacks: the pump runs at one speed with a bypass open."""
    steady = true_readings(speed=np.array(0.9), valve=np.array(0.9), wear=np.array(0.0))
    bypass = {"flow_m3h": 12.0, "discharge_bar": -0.5, "power_kw": 1.5}
    noise = np.random.default_rng(first)
    readings = {name: noise.normal(steady[name] + bypass.get(name, 0), NOISE[name], count) for name in NOISE}
    return pl.concat(
        [life[:first], life[first : first + count].with_columns(**readings), life[first + count :]]
    )


def test_a_false_alarm_is_taught_away_and_a_real_fault_is_still_found(tmp_path):
    def command(program, *words):
        path = Path(sys.executable).with_name(program)
        done = subprocess.run([path, *words], cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_until(first, last):
        for start in range(first, last, 500):  # mosquitto queues 1,000 messages
            part = life[start : min(start + 500, last)]
            broker.publish(objects(part))
            page = reach(agent, part)
        return page

    life = flushed(flushed(simulate(5600, seed=1), 2600), 4700)
    life = shifted(life, 3400, discharge_bar=0.4)  # a recalibration
    life = life.with_columns(pl.col("vibration_mm_s") + (pl.int_range(pl.len()) - 5300).clip(0) / 300)
    life[:2000].write_csv(tmp_path / "history.csv")
    command("kpcamon", "train", "history.csv", "-o", "pump.onnx")

    entry = {"name": "pump", "model": "pump.onnx", "topic": "plant/pump"}
    with Broker(tmp_path) as broker, Agent(tmp_path, broker.url, [entry], state_dir="state") as agent:
        config = "--config", agent.config
        page = run_until(2000, 3400)
        assert (page.value("alarms_total"), page.value("alarm")) == (1, 0)
        command("kpcamon-agent", "close", *config, "pump", "1", "--normal", "--note", "flushing")
        assert run_until(3400, 3700).value("alarm") == 1
        command("kpcamon-agent", "accept", *config, "pump", "--yes")
        assert run_until(3700, 4300).value("alarm") == 0

        command("kpcamon-agent", "export", *config, "-o", "export")
        assert "discharge_bar +0." in command("kpcamon", "retrain", "export", "-o", "models")
        shutil.copy(tmp_path / "models/pump.onnx", tmp_path / "pump.onnx")
        agent.reload()

        alarms = agent.scrape().value("alarms_total")
        page = run_until(4300, 5300)
        assert (page.value("alarms_total"), page.value("alarm")) == (alarms, 0)
        page = run_until(5300, 5600)
        shares = page.by("contribution_ratio", "sensor")
        assert (page.value("alarm"), max(shares, key=shares.get)) == (1, "vibration_mm_s")
