import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from prometheus_client.samples import Sample
from rich.console import Console
from rich.live import Live

from kpcamon.commands.cli import main
from kpcamon.demo import stack
from kpcamon.demo.show import verdict
from kpcamon.demo.view import View


def page(**values):
    return stack.Scrape(
        [Sample(f"kpcamon_{name}", {"sensor": "oil"}, value) for name, value in values.items()]
    )


ALARMED = page(
    alarm=1, alarms_total=1, contribution_ratio=0.9, sensor_value=7, sensor_expected=5, t2=6, t2_limit=4
)
QUIET = page(alarm=0, alarms_total=0)


@pytest.mark.parametrize(
    ("before", "after", "passes"),
    [(QUIET, ALARMED, True), (QUIET, QUIET, False), (page(alarm=0, alarms_total=1), ALARMED, False)],
)
def test_only_an_alarm_after_the_fault_passes(before, after, passes):
    assert verdict(before, after, QUIET, ALARMED)[0] == passes
    assert not verdict(before, after, ALARMED, ALARMED)[0]
    assert not verdict(before, after, QUIET, QUIET)[0]


def test_the_panel_shows_the_alarm_and_why(capsys):
    console = Console(force_terminal=True, color_system=None, width=80)
    with Live(console=console, auto_refresh=False) as live:
        View(console, live).show(ALARMED, 3, {"oil": 7.0}, "wearing")
    shown = capsys.readouterr().out
    assert "minute   3: ALARM: oil reads 7 where 5 is expected" in shown
    assert "1.5 × limit" in shown


def test_a_taken_port_is_passed_over(tmp_path, pump):
    model = Path(shutil.copy(pump.model, tmp_path))
    with socket.create_server((stack.HOST, 0)) as taken, stack.broker() as url:
        port = taken.getsockname()[1]
        with stack.agent(model, url, port) as agent:
            assert agent.port != port
            assert agent.scrape().value("mqtt_connected") == 1


@pytest.mark.parametrize("duration", ["0", "nan", "1e9"])
def test_a_senseless_duration_is_refused(duration, capsys):
    assert main(["demo", "--duration", duration]) == 2
    assert "--duration must be" in capsys.readouterr().err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_leaves_nothing_behind(tmp_path, pump, stop):
    quickly = f"import kpcamon.commands.cli; kpcamon.train = lambda _: kpcamon.load({str(pump.model)!r})"
    command = [
        sys.executable,
        "-c",
        f"{quickly}; exit(kpcamon.commands.cli.main())",
        "demo",
        "--duration",
        "600",
    ]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as demo:
        try:
            assert any(re.fullmatch(r"Metrics: http://127.0.0.1:\d+/metrics\n", line) for line in demo.stdout)
            demo.send_signal(stop)
            assert "Traceback" not in demo.communicate(timeout=60)[0]
        finally:
            demo.kill()
    assert demo.returncode == 128 + stop
    assert not list(tmp_path.iterdir())
    with pytest.raises(ProcessLookupError):
        os.killpg(demo.pid, 0)
