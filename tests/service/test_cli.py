"""`kpcamon-agent` as a command and as a systemd service."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from kpcamon_agent import __version__
from kpcamon_agent.cli import main
from tests.service import plant
from tests.support.agent import COMMAND, Agent
from tests.support.broker import Broker, free_port


def command(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, timeout=60)


def unstarted(folder, assets, **sections):
    return Agent(folder, f"mqtt://127.0.0.1:{free_port()}", assets, state_dir="state", **sections)


def test_version_and_help_import_nothing_heavy():
    assert command("--version").stdout == f"kpcamon-agent {__version__}\n"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True
    )
    assert all(name in result.stdout for name in ("run", "check", "probe", "record", "files"))
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("name", ["run", "check", "probe", "record", "files"])
def test_each_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"kpcamon-agent {name}" in capsys.readouterr().out


def test_check_describes_a_good_config_and_touches_nothing(tmp_path, entry, capsys):
    agent = unstarted(tmp_path, [entry])
    with socket.create_server(("127.0.0.1", agent.port)):  # as when the service is running
        assert main(["check", "--config", str(agent.config)]) == 0
    said = capsys.readouterr().out
    assert "7 sensors, a step of 1 s, stale after 15 s" in said
    assert "at least every 5 s. If yours comes less often, train with --period" in said
    assert list(tmp_path.iterdir()) == [agent.config]


MISTAKES = {
    "truncated model": ({"model": "cut.onnx"}, "cut.onnx"),
    "damaged model": ({"model": "flipped.onnx"}, "damaged"),
    "missing model": ({"model": "absent.onnx"}, "absent.onnx"),
    "no model": ({"model": None}, "has no model"),
    "unknown key": ({"topik": "a"}, "topik"),
    "unknown sensor": ({"sensors": {"speed": {"scale": 2}}}, "speed_rpm"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_run_and_check_refuse_a_mistake_with_the_same_one_line(tmp_path, entry, mistake, capsys):
    change, words = MISTAKES[mistake]
    content = bytearray(entry["model"].read_bytes())
    (tmp_path / "cut.onnx").write_bytes(content[:-100])
    content[len(content) // 2] ^= 1
    (tmp_path / "flipped.onnx").write_bytes(content)
    config = unstarted(tmp_path, [{key: value for key, value in (entry | change).items() if value}]).config
    result = command("run", "--config", config)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert words in result.stderr
    assert str(tmp_path) in result.stderr
    assert (main(["check", "--config", str(config)]), capsys.readouterr().err) == (2, result.stderr)


def test_a_missing_config_and_a_taken_port_are_one_line_each(tmp_path, entry):
    agent = unstarted(tmp_path, [entry])
    with socket.create_server(("127.0.0.1", agent.port)):
        for config, words in (
            (tmp_path / "absent.yaml", "absent.yaml"),
            (agent.config, f"{agent.port}: Address"),
        ):
            result = command("run", "--config", config)
            assert (result.returncode, result.stderr.count("\n")) == (2, 1)
            assert words in result.stderr


def test_systemd_hears_of_each_phase_with_no_broker(tmp_path, entry):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # an abstract address, since a path may be too long
        systemd.settimeout(30)
        environment = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}", "WATCHDOG_USEC": "300000"}
        agent = unstarted(tmp_path, [entry], environment=environment)

        def next_phase():
            while (line := systemd.recv(4096).decode().splitlines()[0]) == "WATCHDOG=1":
                pass
            return line

        agent.spawn()
        try:
            assert next_phase() == "READY=1"
            assert agent.scrape().value("mqtt_connected") == 0
            assert systemd.recv(4096) == b"WATCHDOG=1"
            agent.process.send_signal(signal.SIGHUP)
            assert [next_phase(), next_phase()] == ["RELOADING=1", "READY=1"]
            agent.process.terminate()
            assert next_phase() == "STOPPING=1"
            assert agent.process.wait(30) == 0
        finally:
            agent.kill()


def test_the_agent_is_small_publishes_nothing_and_opens_nothing_else(tmp_path, entry):
    with Broker(tmp_path, "log_type all") as broker, Agent(tmp_path, broker.url, [entry]) as agent:
        broker.publish(plant.objects(plant.faulty(500)))
        agent.after(500)
        process = Path(f"/proc/{agent.process.pid}")
        assert agent.memory("VmHWM") <= 64
        assert "/scipy/" not in (process / "maps").read_text()
        sockets = {file.readlink().name for file in (process / "fd").iterdir() if file.exists()}
        table = [line.split() for line in (process / "net/tcp").read_text().splitlines()[1:]]
        ours = [row for row in table if f"socket:[{row[9]}]" in sockets]
        assert all(f":{agent.port:04X}" in row[1] or f":{broker.port:04X}" in row[2] for row in ours)
        assert len(ours) >= 2
        assert agent.stop() == 0
    assert "Received PUBLISH from kpcamon" not in broker.log.read_text()
    assert "Received DISCONNECT from kpcamon" in broker.log.read_text()
