"""The page, and the server that gives it out."""

import errno
import gzip
import http.client
import math
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kpcamon_agent import __version__
from kpcamon_agent.config.schema import MetricsConfig
from kpcamon_agent.core.lineage import Change
from kpcamon_agent.core.scores import SCORING, STALE, Scores
from kpcamon_agent.core.sensors import Sensor
from kpcamon_agent.errors import InputError
from kpcamon_agent.formats.state import News
from kpcamon_agent.mqtt.tls import server_context
from kpcamon_agent.service import drops, metrics
from kpcamon_agent.service.asset import Report
from kpcamon_agent.service.endpoint import MOST_CONNECTIONS, Endpoint
from tests.service import plant
from tests.support.agent import fetch
from tests.support.broker import free_port, wait_for
from tests.support.needs import ROOT, program

GOLDEN = Path(__file__).with_name("metrics.prom")


def example_page(**changes):
    names = "speed", "flow", 'temp "A"', "vibration"
    model = SimpleNamespace(
        id="0123456789abcdef",
        limits=(30.0, 0.02, 4.0),
        sensors=list(map(Sensor, names)),
        mode_names=("ok", "wear"),
        changes=[Change("fedcba9876543210", 0.0, 99.0, 100, "offset", {"flow": -2.5})],
    )
    numbers = {
        "time": 1767225600.0,
        "state": SCORING,
        "window": True,
        "statistics": [41.5, 0.031, 3.5],
        "over": [True, True, False],
        "alarm": True,
        "broken_limit": 0,
        "widening": 1.0,
        "severity": 1.75,
        "drift_rate": 0.001,
        "time_to_limit": 500.0,
        "components": [0.25, -0.5, 0.125],
        "estimated": [False, True, False, False],
        "blame": [0.0625, 0.0, 0.1875, 0.75],
        "value": [2950.0, 118.0, 61.0, 3.9],
        "expected": [2940.0, 118.0, 58.0, 2.1],
        "residuals": [0.25, 0.0, 0.5, 1.75],
        "warning": True,
        "notices": [-2] * 5,
        "prediction": [80.0, 65.0, 95.0],
        "mode": 1,
    }
    arrays = {name: np.array([[value]]) for name, value in (numbers | changes).items()}
    scores = Scores(**arrays, columns=[tuple((name, name) for name in names)])
    notices = {"setting_changed": "speed", "feed_differs": ""}
    levels = {"vibration": 1767225000.0}, [News(1, 'temp "A"', "another_sensor")], True, notices
    reports = [
        Report(
            "pump",
            model,
            SCORING,
            True,
            1,
            *levels,
            600,
            (40, 35, 0),
            1767225600.0,
            scores,
            0,
            (7, 1767224990.0),
            cases_waiting=2,
            mutes={"flow": 1767830400.0},
            broken_limits={"vibration < 3.5": "vibration"},
        ),
        Report("fan", model, STALE, False, 0, {}, [], False, {}, 0, (0, 0, 0), None, None, 0, None),
    ]
    health = dict.fromkeys(metrics.OF_AGENT, 1) | {
        "messages_total": 603,
        "messages_dropped_total": {"late": 3, "malformed": 0},
        "unreadable_file": {"/var/lib/kpcamon/agent/fan.unreadable": 1},
        "state_errors_total": {"read": 0, "write": 0},
    }
    return metrics.page(reports, health).decode()


def lint(text):
    result = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_page_is_the_golden_file_and_has_every_metric():
    lines = example_page().replace(f'version="{__version__}"', 'version="X"').splitlines(keepends=True)
    assert "".join(line for line in lines if "kpcamon_" in line) == GOLDEN.read_text()
    assert re.findall(r"# TYPE kpcamon_(\w+)", GOLDEN.read_text()) == [*metrics.OF_ASSETS, *metrics.OF_AGENT]


def test_promtool_accepts_the_golden_file_and_a_live_page(broker, agent):
    lint(GOLDEN.read_text())
    broker.publish(plant.objects(plant.faulty(100)))
    page = agent.after(100)
    lint(page.text)
    assert page.value("process_resident_memory_bytes") > 0
    assert all(
        page.find(name) for name in metrics.OF_AGENT if not re.search("session|publishing|unreadable", name)
    )


def test_numbers_that_are_not_finite_are_left_out():
    text = example_page(statistics=[math.nan, math.inf, 1.0], time_to_limit=math.nan)
    assert not re.search(r"NaN|Inf|kpcamon_t2\{|kpcamon_spe\{|time_to_limit", text)
    assert 'kpcamon_drift{asset="pump"} 1.0' in text


def test_the_manual_lists_every_metric_and_drop_reason():
    assert all(
        f"`{name}`" in (ROOT / "docs/metrics.md").read_text() for name in metrics.OF_ASSETS | metrics.OF_AGENT
    )
    assert all(f"`{reason}`" in (ROOT / "docs/operations.md").read_text() for reason in drops.REASONS)


def serving(page, tls=None):
    endpoint = Endpoint(MetricsConfig("127.0.0.1:0"), tls, lambda: page)
    endpoint.start()
    return closing(endpoint)


def test_gzip_on_request_and_nothing_but_metrics():
    with (
        serving(b"a 1\n") as endpoint,
        closing(http.client.HTTPConnection(*endpoint.server_address)) as client,
    ):
        client.request("GET", "/metrics?x=1", headers={"Accept-Encoding": "gzip"})
        assert gzip.decompress(client.getresponse().read()) == b"a 1\n"
        client.request("GET", "/other")
        assert client.getresponse().status == 404


def test_an_address_that_is_not_up_yet_is_tried_until_it_is(monkeypatch, caplog):
    def absent(_):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    monkeypatch.setattr("kpcamon_agent.service.endpoint.RETRY_SECONDS", 0.01)
    settings = MetricsConfig(f"127.0.0.1:{free_port()}")
    with monkeypatch.context() as patch:
        patch.setattr(Endpoint, "server_bind", absent)
        with pytest.raises(InputError, match="Cannot assign"):  # as on a reload, which keeps the old port
            Endpoint(settings, None, bytes)
        endpoint = Endpoint(settings, None, lambda: b"a 1\n", patient=True)
        endpoint.start()
        wait_for(lambda: "monitoring goes on" in caplog.text)
    with closing(endpoint):
        wait_for(lambda: endpoint.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
        assert fetch(settings.address[1]) == "a 1\n"


def test_stalled_scrapers_are_bounded_and_lock_nobody_out():
    with serving(b"a 1\n" * 2_000_000) as endpoint, ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(endpoint.server_address, 10)) for _ in range(40)
        ]
        for asks_and_never_reads in stalled[-5:]:
            asks_and_never_reads.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert len(fetch(endpoint.server_address[1])) == 8_000_000
        assert all(oldest.recv(1) == b"" for oldest in stalled[:-MOST_CONNECTIONS])


def test_tls_with_a_stalled_handshake_beside_it(certs):
    trust = ssl.create_default_context(cafile=certs / "ca.crt")
    with serving(b"a 1\n", server_context(certs / "server.crt", certs / "server.key")) as endpoint:
        address = endpoint.server_address
        with (
            socket.create_connection(address),
            closing(http.client.HTTPSConnection(*address, context=trust)) as client,
        ):
            client.request("GET", "/metrics")
            assert client.getresponse().read() == b"a 1\n"
        with pytest.raises((OSError, http.client.HTTPException)):
            fetch(address[1])
