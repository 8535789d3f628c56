import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.training.settings import Settings, settings_from
from tests.support.frames import quick, readings, shifted
from tests.support.needs import ROOT

COLUMNS = "time,state,t2,t2_limit,spe,spe_limit,drift,drift_limit,alarm,top_sensor"
FAULTY = shifted(readings(300, seed=1), "flow", 20, 100)


@pytest.fixture
def folder(tmp_path, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    model.save("m.onnx")
    FAULTY.write_csv("faulty.csv")
    return tmp_path


def test_train_replay_and_inspect_do_what_python_does(folder, capsys):
    history = readings(400, seed=0)
    history.with_columns(note=pl.lit(1.0)).write_csv("history.csv")
    assert main(["train", "history.csv", "-o", "new.onnx", "--ignore", "note"]) == 0
    said = capsys.readouterr().out
    assert all(part in said for part in ("History", "Watched", "a month", "vibration ±", "Wrote new.onnx"))

    assert main(["replay", "new.onnx", "faulty.csv", "-o", "scores.csv"]) == 0
    assert "blamed: flow" in capsys.readouterr().out
    assert Path("scores.csv").read_text().startswith(COLUMNS)
    assert "\n2026-03-01T00:00:05Z,scoring," in Path("scores.csv").read_text()
    expected = kpcamon.replay(kpcamon.train(history), FAULTY)
    assert_frame_equal(pl.read_csv("scores.csv", schema=expected.schema), expected, rel_tol=1e-9)

    assert main(["inspect", "new.onnx"]) == 0
    assert said.startswith(capsys.readouterr().out)
    assert main(["inspect", "new.onnx", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["id"], facts["limits"]["t2"]) == (kpcamon.load("new.onnx").id, expected["t2_limit"][0])


def test_pandas_in_gives_pandas_out(model):
    scores = kpcamon.replay(model, FAULTY.to_pandas().set_index("time"))
    pd.testing.assert_frame_equal(scores, kpcamon.replay(model, FAULTY).to_pandas())


def test_replay_matches_columns_by_name_and_says_which_are_absent(folder, capsys):
    FAULTY.select(pl.lit(3).alias("extra"), *reversed(FAULTY.columns)).write_csv("shuffled.csv")
    FAULTY.drop("power").write_csv("short.csv")
    for name in "faulty", "shuffled", "short":
        assert main(["replay", "m.onnx", f"{name}.csv", "-o", f"{name}.out"]) == 0
    assert Path("shuffled.out").read_text() == Path("faulty.out").read_text()
    said = capsys.readouterr().out
    assert "estimated from the others: power" in said
    assert "300 steps scored with a lost sensor estimated" in said


def test_a_sensor_named_like_a_formula_stays_text(folder):
    quick(readings(400, seed=0).rename({"flow": "=1+1"})).save("m.onnx")
    FAULTY.rename({"flow": "=1+1"}).write_csv("faulty.csv")
    assert main(["replay", "m.onnx", "faulty.csv", "-o", "scores.csv"]) == 0
    assert pl.read_csv("scores.csv")["top_sensor"][-1] == "'=1+1"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nowhere.csv -o new.onnx", "nowhere.csv"),
        ("train faulty.csv -o faulty.csv", "is one of the inputs and would be lost"),
        ("train faulty.csv -o nowhere/new.onnx", "a folder that exists"),
        ("train faulty.csv -o m.onnx --period soon", "is not a duration"),
        (
            "train faulty.csv -o m.onnx --config typo.yaml",
            "typo.yaml, line 1: unknown key 'kernal'; did you mean",
        ),
        ("replay nowhere.onnx faulty.csv -o s.csv", "nowhere.onnx: no such model file"),
        ("replay faulty.csv faulty.csv -o s.csv", "not a kpcamon model"),
        ("replay m.onnx two.csv -o s.csv", "lacks too many of the model's sensors"),
        ("inspect cut.onnx", "cut.onnx is truncated"),
    ],
)
def test_a_mistake_is_one_line_and_loses_nothing(folder, capsys, model, command, message):
    Path("typo.yaml").write_text("kernal: rbf")
    Path("cut.onnx").write_bytes(model.content[:5000])
    FAULTY.select("time", "flow", "speed").write_csv("two.csv")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_imports_nothing_heavy():
    script = (
        "import sys, kpcamon.commands.cli as c\ntry: c.main(['train', '-h'])\nfinally: print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"scipy", "polars", "sklearn", "onnx"} & set(loaded)


def test_the_example_and_the_manual_cover_every_setting(tmp_path):
    example = (ROOT / "configs" / "train.yaml").read_text()
    assert str(settings_from(ROOT / "configs" / "train.yaml", {})) == str(Settings())
    manual = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in ("training", "history-files"))
    for key in Settings.__struct_fields__:
        assert f"`{key}`" in manual or f"`--{key.replace('_', '-')}" in manual, key
    for number, line in enumerate(
        line[2:] for line in example.splitlines() if line.startswith("# ") and line[2].islower()
    ):
        (tmp_path / f"{number}.yaml").write_text(line)
        assert str(settings_from(tmp_path / f"{number}.yaml", {})) != str(Settings()), line
