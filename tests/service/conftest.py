import pytest

from tests.support import certificates
from tests.support.agent import Agent
from tests.support.broker import Broker


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def certs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certs")
    certificates.authority(folder, "ca")
    certificates.authority(folder, "other-ca")
    certificates.certificate(folder, "server", "ca")
    certificates.certificate(folder, "client", "ca")
    certificates.certificate(folder, "misnamed", "ca", address="127.0.0.2")
    certificates.certificate(folder, "expired", "ca", days=-1)
    return folder


@pytest.fixture
def entry(pump):
    return {"name": "pump", "model": pump.model, "topic": "plant/pump"}


@pytest.fixture(scope="session")
def stoppable(tmp_path_factory):
    """The file of a pump model that knows when it is off."""
    import kpcamon  # only here, since the 32-bit Python has no trainer
    from kpcamon.demo.machine import simulate

    path = tmp_path_factory.mktemp("stoppable") / "pump.onnx"
    kpcamon.train(simulate(3000, seed=4), off_when="speed_rpm < 100").save(path)
    return path


@pytest.fixture
def agent(tmp_path, broker, entry, monkeypatch):
    with Agent(tmp_path, broker.url, [entry]) as running:
        monkeypatch.setenv("XDG_STATE_HOME", str(running.state_home))  # where commands look for it
        yield running
