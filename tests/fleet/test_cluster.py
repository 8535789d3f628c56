"""On a real Dask scheduler and workers, on loopback."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

import kpcamon
from kpcamon.fleet import cluster
from kpcamon.fleet.jobs import Answer
from tests.fleet.plant import QUICK, has_ended, trainers, until
from tests.support import site

distributed = pytest.importorskip("distributed")

WORKER = """
import asyncio, sys
from distributed import Worker

async def work():
    async with Worker(sys.argv[1], host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0") as worker:
        await worker.finished()

asyncio.run(work())
"""


class Dask:
    def __init__(self, local, folder):
        self.local, self.address, self.folder, self.workers = local, local.scheduler_address, folder, []

    def add_workers(self, count, package=None):
        """`package` is the text of a stand-in for kpcamon, which they import in place of the real one."""
        if package:
            (self.folder / "kpcamon.py").write_text(package)
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        command = [sys.executable, "-c", WORKER, self.address]
        self.workers += [subprocess.Popen(command, cwd=self.folder, env=environment) for _ in range(count)]
        until(lambda: len(self.local.scheduler.workers) == len(self.workers))

    def busy_worker(self):
        return until(lambda: next((worker for worker in self.workers if trainers(worker.pid)), None))


@pytest.fixture
def dask(tmp_path_factory):
    addresses = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **addresses) as local:
        started = Dask(local, tmp_path_factory.mktemp("workers"))
        yield started
        for worker in started.workers:
            worker.kill()
            worker.wait()


def unseen_by_workers(plant, monkeypatch):
    """This path leads to the plant in this process, and elsewhere in every other."""
    if not Path("/proc/self/cwd").exists():
        pytest.skip("needs /proc")
    monkeypatch.chdir(plant.folder)
    plant.manifest = Path("/proc/self/cwd/fleet.yaml")


def test_files_are_sent_and_a_killed_worker_costs_no_asset(plant, dask, monkeypatch):
    plant.write("a", "b", "short")
    plant.history("short").write_text("x,y\n1,2\n3,5\n")
    (dask.folder / "a.csv").write_text("an old copy at the same path")
    unseen_by_workers(plant, monkeypatch)
    dask.add_workers(2)

    def kill_one():
        worker = dask.busy_worker()
        (trainer,) = trainers(worker.pid)
        worker.kill()
        return trainer

    with ThreadPoolExecutor() as threads:
        orphan = threads.submit(kill_one)
        assert plant.run("--scheduler", dask.address) == (
            1,
            {"a": "trained", "b": "trained", "short": "failed"},
        )
    until(lambda: has_ended(orphan.result()))
    assert len(dask.local.scheduler.workers) == 1
    assert "/proc/self/cwd/short.csv has too little history" in plant.out
    for name in "a", "b":
        assert plant.model(name).read_bytes() == kpcamon.train(plant.history(name), **QUICK).content
    plant.write("a", "b")
    assert plant.run() == (0, {"a": "unchanged", "b": "unchanged"})


def test_shared_files_are_not_sent_and_a_killed_trainer_fails_alone(plant, dask, monkeypatch):
    plant.write("killed", "good")
    monkeypatch.setattr(cluster, "MOST_SENT_BYTES", plant.history("good").stat().st_size - 1)
    dask.add_workers(1)
    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: trainers(dask.busy_worker().pid)[0].kill())
        assert plant.run("--scheduler", dask.address) == (1, {"killed": "failed", "good": "trained"})

    unseen_by_workers(plant, monkeypatch)
    assert plant.run("--scheduler", dask.address) == (1, {"killed": "failed", "good": "unchanged"})
    assert "put them on storage that the workers see" in plant.out


@pytest.mark.parametrize(("lose", "message"), [("workers", "has had no workers"), ("scheduler", "was lost")])
def test_a_cluster_that_goes_away_ends_the_run(plant, dask, monkeypatch, lose, message):
    plant.write("a", "b")
    monkeypatch.setattr(cluster, "NO_WORKER_SECONDS", 0.1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    dask.add_workers(1)

    def go_away():
        worker = dask.busy_worker()
        if lose == "scheduler":
            dask.local.close()
        worker.kill()

    with ThreadPoolExecutor() as threads:
        threads.submit(go_away)
        assert plant.run("--scheduler", dask.address) == (1, {"a": "failed", "b": "failed"})
    assert plant.out.count(message) == 2


def test_a_worker_is_sent_a_machines_part_of_a_site(plant, dask):
    pump = site.pump(3, 0, 1)
    site.export({"P1": pump}).write_csv(plant.history("site"))
    plant.manifest.write_text(f"files: site.csv\ntags: {site.TAGS}\nassets:\n- name: P1")
    dask.add_workers(1)
    assert plant.run("--scheduler", dask.address) == (0, {"P1": "trained"})
    assert kpcamon.load(plant.model("P1")).sensors == pump.columns[1:]


def refusal(plant, address):
    plant.write("a")
    assert plant.run("--scheduler", address) == (2, {})
    return plant.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("package", "has"), [("__version__ = '0.0.1'", "has 0.0.1"), ("raise ModuleNotFoundError", "has none")]
)
def test_workers_need_the_same_kpcamon(plant, dask, package, has):
    dask.add_workers(1, package)
    message = refusal(plant, dask.address)
    assert f"need kpcamon {kpcamon.__version__}" in message
    assert has in message


def test_a_worker_that_joins_later_checks_its_own_version():
    answer = msgspec.msgpack.decode(cluster.train_on_worker("0.0.1", b""), type=Answer)
    assert answer.model is None
    assert "install 0.0.1 there" in answer.words


def test_a_scheduler_that_does_not_answer(plant, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert f"no Dask scheduler answers at {address}" in refusal(plant, address)
        assert "unknown address scheme 'http'" in refusal(plant, address.replace("tcp", "http"))


def test_dask_is_needed_for_a_scheduler_alone(plant, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "the `dask` extra" in refusal(plant, "unused")
    plant.history("a").unlink()
    assert plant.run() == (1, {"a": "failed"})
