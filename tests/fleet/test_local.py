import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import kpcamon
from kpcamon.fleet import jobs
from kpcamon.fleet.jobs import Answer
from kpcamon.fleet.processes import Processes
from tests.fleet.plant import QUICK, has_ended, results, trainers, until


def test_bad_data_and_a_killed_process_fail_their_assets_alone(plant):
    plant.write("killed", "short", "good", extra="  - name: lost\n  - {name: own, files: good.csv, seed: 1}")
    plant.history("short").write_text("x,y\n1,2\n3,5\n")
    plant.models.mkdir()
    for name in "killed", "short", "retired":
        plant.model(name).write_bytes(b"earlier")

    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: until(trainers)[0].kill())
        status, found = plant.run("--jobs", "1")

    assert status == 1
    assert found == {
        "killed": "failed",
        "short": "failed",
        "good": "trained",
        "lost": "failed",
        "own": "trained",
    }
    for words in (
        "was killed",
        "short.csv has too little history",
        "no file matches",
        "manifest: retired.onnx",
    ):
        assert words in plant.out
    assert plant.model("killed").read_bytes() == plant.model("short").read_bytes() == b"earlier"
    assert plant.model("good").read_bytes() == kpcamon.train(plant.history("good"), **QUICK).content
    assert plant.model("own").read_bytes() == kpcamon.train(plant.history("good"), seed=1, **QUICK).content
    assert not trainers()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_is_taken_up_again(plant, stop, instant):
    plant.write("first", "stuck", "last")
    # Reading a pipe that nobody writes to holds the run at the second asset, however quick the machine.
    plant.history("stuck").unlink()
    os.mkfifo(plant.history("stuck"))
    with plant.start("--jobs", "1") as run:
        try:
            until(plant.model("first").exists)
            (trainer,) = trainers(run.pid)
            plant.history("stuck").write_text("read for its hash")
            run.send_signal(stop)
            out, err = run.communicate(timeout=60)
        finally:
            run.kill()
    until(lambda: has_ended(trainer))
    assert "Traceback" not in err
    if stop == signal.SIGINT:
        assert run.returncode == 130
        assert results(out) == {"first": "trained", "stuck": "interrupted", "last": "interrupted"}
    plant.history("stuck").unlink()
    plant.write("first", "stuck", "last")
    assert plant.run() == (0, {"first": "unchanged", "stuck": "trained", "last": "trained"})


@pytest.fixture(scope="module")
def some_model():
    from kpcamon.demo.machine import simulate

    return kpcamon.train(simulate(300, seed=0), **QUICK).content


@pytest.fixture
def instant(monkeypatch, some_model):
    """For tests of what gets trained, rather than how."""
    monkeypatch.setattr(Processes, "train", lambda *_: Answer("", some_model))


def replace_in(path, old, new):
    """The size and the time stay as they were, so only the content tells."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "content": lambda plant: replace_in(plant.history("b"), b"flow", b"flux"),
    "setting": lambda plant: plant.write("a", "b", extra="    seed: 1"),
    "another file": lambda plant: plant.write("a", "b", extra="    files: '*.csv'"),
    "model deleted": lambda plant: plant.model("b").unlink(),
    "model damaged": lambda plant: replace_in(plant.model("b"), b"flow", b"flux"),
    "record damaged": lambda plant: (plant.models / ".kpcamon-fleet/b.json").write_bytes(b'{"\xff'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_rerun_trains_what_has_changed(plant, instant, change):
    plant.write("a", "b")
    plant.run()
    CHANGES[change](plant)
    assert plant.run() == (0, {"a": "unchanged", "b": "trained"})
    assert plant.run() == (0, {"a": "unchanged", "b": "unchanged"})


def test_force_and_another_version_train_all(plant, instant, monkeypatch):
    plant.write("a")
    plant.run()
    assert plant.run("--force") == (0, {"a": "trained"})
    monkeypatch.setattr(jobs, "__version__", "99")
    assert plant.run() == (0, {"a": "trained"})


def test_moving_the_folder_or_spelling_out_a_default_changes_nothing(plant, instant, tmp_path_factory):
    plant.write("a")
    plant.run()
    plant.write("a", extra="    false_alarm_budget: 0.1%")
    plant.history("a").touch()
    moved = plant.folder.rename(tmp_path_factory.mktemp("other") / "moved")
    plant.manifest, plant.models = moved / "fleet.yaml", moved / "models"
    assert plant.run() == (0, {"a": "unchanged"})


def test_a_model_that_cannot_be_written_fails_alone(plant, instant):
    plant.write("a", "b")
    plant.model("a").mkdir(parents=True)
    assert plant.run() == (1, {"a": "failed", "b": "trained"})


@pytest.mark.parametrize("options", [("--jobs", "0"), ("--scheduler", "")])
def test_bad_options_are_refused(plant, options):
    plant.write("a")
    assert plant.run(*options) == (2, {})
    assert plant.err.startswith(f"kpcamon: {options[0]} is")
