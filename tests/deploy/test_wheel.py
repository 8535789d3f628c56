"""The built wheel, installed outside the checkout.

Libraries are linked from this environment by the wheel's own requirements, so no index is needed.
"""

import os
import re
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kpcamon.commands.cli import main
from kpcamon.demo.machine import FAULT_SENSOR
from kpcamon_agent.tools.shipped_files import shipped
from tests.support import agent as support
from tests.support.broker import Broker
from tests.support.needs import ROOT


def needed(distribution, extras):
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or any(
            requirement.marker.evaluate({"extra": each}) for each in ("", *extras)
        ):
            library = metadata.distribution(requirement.name)
            yield library
            yield from needed(library, requirement.extras)


def install(wheel, folder, *extras):
    """Returns the new environment's folder of programs."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", wheel], check=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (installed,) = metadata.distributions(path=[str(site)])
    for library in needed(installed, extras):
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(library.locate_file(top))
    return folder / "bin"


def run(*command):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd="/", env=environment, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def gateway(wheel, tmp_path_factory):
    return install(wheel, tmp_path_factory.mktemp("gateway"))


def test_without_the_extra_the_agent_scores_with_no_scipy(gateway, pump, tmp_path, monkeypatch):
    assert "No module named 'scipy'" in run(gateway / "python", "-c", "import scipy").stderr
    monkeypatch.setattr(support, "COMMAND", gateway / "kpcamon-agent")
    assets = [{"name": "pump", "model": pump.model, "topic": "pump"}]
    with Broker(tmp_path) as broker, support.Agent(tmp_path, broker.url, assets) as agent:
        main(["publish", str(pump.faulty), "--url", broker.url, "--topic", "pump", "--speed", "0"])
        assert agent.until(lambda page: page.value("alarm")).value("windows_total") > 0


@pytest.mark.parametrize(
    "command", ["demo", "train h.csv -o m.onnx", "publish h.csv --url mqtt://127.0.0.1 --topic t"]
)
def test_without_the_extra_the_trainer_says_what_to_install(gateway, command):
    done = run(gateway / "kpcamon", *command.split())
    assert done.returncode == 2
    assert re.fullmatch(r"kpcamon: .*\[train\].*\n", done.stderr)


def test_an_installed_copy_has_the_shipped_files(gateway, tmp_path):
    assert run(gateway / "kpcamon-agent", "files", "-o", tmp_path).returncode == 0
    written = {
        path.relative_to(tmp_path): path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()
    }
    assert written == {Path(name): path.read_bytes() for name, path in shipped().items()}


def test_with_the_extra_the_demo_raises_its_alarm(wheel, tmp_path):
    done = run(install(wheel, tmp_path, "train") / "kpcamon", "demo", "--duration", "1")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.index("starts to wear") < done.stdout.index("ALARM")
    assert f"the fault was caught: {FAULT_SENSOR} reads" in done.stdout
    assert done.stdout.index("ALARM") < done.stdout.index("pump: accepted the last")
    assert "\x1b" not in done.stdout
