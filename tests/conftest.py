import os
from types import SimpleNamespace

import pytest

# Before numpy loads: test workers run side by side, and onnxruntime would phone home.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_a_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_a_skip((yield))


def _refuse_a_skip(report):
    """Under KPCAMON_NO_SKIPS, a test may be skipped only for want of the public data."""
    if report.skipped and os.environ.get("KPCAMON_NO_SKIPS") and "public data" not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"KPCAMON_NO_SKIPS is set, and this was skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def pump(tmp_path_factory):
    """A simulated pump at 1 s: its model, 600 healthy rows, and 600 rows with a fault from row 200."""
    import kpcamon
    from kpcamon.demo.machine import simulate

    folder = tmp_path_factory.mktemp("pump")
    files = SimpleNamespace(
        model=folder / "pump.onnx", healthy=folder / "healthy.csv", faulty=folder / "faulty.csv"
    )
    kpcamon.train(simulate(3000, seed=1)).save(files.model)
    simulate(600, seed=2).write_csv(files.healthy)
    simulate(600, seed=3, fault_from=200).write_csv(files.faulty)
    return files


@pytest.fixture(scope="session")
def model():
    """A model of `tests.support.frames.readings`."""
    from tests.support.frames import quick, readings

    return quick(readings(3000, seed=0))
