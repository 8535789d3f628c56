import pytest

import kpcamon
from kpcamon.demo.machine import simulate
from tests.reporting import scenes


@pytest.fixture(scope="session")
def stopping_pump(tmp_path_factory):
    """The model of a pump that is off below 100 rpm."""
    path = tmp_path_factory.mktemp("stopping") / "pump.onnx"
    kpcamon.train(simulate(3000, seed=1), off_when="speed_rpm < 100").save(path)
    return path


plant = pytest.fixture(scenes.plant_model, scope="session", name="plant")
engine = pytest.fixture(scenes.engine_model, scope="session", name="engine")
