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


@pytest.fixture
def agent(tmp_path, broker, entry):
    with Agent(tmp_path, broker.url, [entry]) as running:
        yield running
