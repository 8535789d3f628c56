import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

from kpcamon.commands.cli import main
from kpcamon_agent.errors import EXIT_BAD_INPUT
from tests.support.agent import COMMAND, Agent
from tests.support.broker import Broker, wait_for
from tests.support.needs import ROOT, program

UNIT = ROOT / "systemd" / "kpcamon-agent.service"


def setting(key):
    return re.findall(rf"^{key}=(.*)$", UNIT.read_text(), re.MULTILINE)


def analyze(*arguments):
    done = subprocess.run([program("systemd-analyze"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def system_calls(names):
    """What systemd's @groups stand for."""
    groups = [name for name in names if name.startswith("@")]
    listed = [analyze("syscall-filter", group).stdout for group in groups]
    members = [system_calls(re.findall(r"^\s+(@?[\w-]+)$", text, re.MULTILINE)) for text in listed]
    return set(names).difference(groups).union(*members)


def test_the_unit_verifies_and_its_exposure_is_at_most_2():
    done = analyze("verify", "--recursive-errors=no", UNIT)
    assert UNIT.name not in done.stdout + done.stderr
    analyze("security", "--offline=true", "--threshold=20", UNIT)


def test_bad_input_is_not_restarted():
    assert setting("RestartPreventExitStatus") == [str(EXIT_BAD_INPUT)]


def test_the_agent_does_nothing_that_the_unit_forbids(tmp_path, pump):
    """Trace a whole life: start, a name look-up, scoring, a scrape, an accept, a reload and stopping."""
    trace, notify = tmp_path / "trace", f"kpcamon-test-{os.getpid()}"
    with Broker(tmp_path) as broker, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{notify}")
        systemd.settimeout(60)
        assets = [{"name": "pump", "model": pump.model, "topic": "pump"}]
        given = {"NOTIFY_SOCKET": f"@{notify}", "STATE_DIRECTORY": str(tmp_path / "lib")}
        agent = Agent(tmp_path, broker.url.replace("127.0.0.1", "localhost"), assets, given)
        # With -D the tracer steps aside, so that this process is the agent itself.
        traced = [
            program("strace"),
            "-D",
            "-f",
            "-o",
            trace,
            sys.executable,
            COMMAND,
            "run",
            "--config",
            agent.config,
        ]
        with agent.log.open("w") as log:
            agent.process = subprocess.Popen(traced, env=agent.environment, stderr=log)
        try:
            assert systemd.recv(4096).startswith(b"READY=1")
            agent.until(lambda page: page.value("mqtt_connected"))
            main(["publish", str(pump.faulty), "--url", broker.url, "--topic", "pump", "--speed", "0"])
            agent.until(lambda page: page.value("alarm"))
            agent.until(lambda page: page.value("windows_total") == 600)
            accept = [COMMAND, "accept", "--config", agent.config, "pump", "--yes"]
            subprocess.run(accept, env=agent.environment, check=True)
            agent.reload()
            agent.process.send_signal(signal.SIGTERM)
            assert agent.process.wait(60) == 0
        finally:
            agent.kill()
    wait_for(lambda: re.search(rf"^{agent.process.pid} +\+\+\+ exited", trace.read_text(), re.MULTILINE))
    calls = re.findall(r"^\d+ +(\w+)\((.*)", trace.read_text(), re.MULTILINE)

    allowed, denied = (system_calls(line.lstrip("~").split()) for line in setting("SystemCallFilter"))
    # OpenBLAS asks for mbind and ignores the answer, so a refusal must be an error and not a kill.
    assert setting("SystemCallErrorNumber") == ["EPERM"]
    assert {name for name, _ in calls} - {"mbind"} <= allowed - denied
    # The C library asks netlink which addresses the machine has, and does without when it is refused.
    families = {rest.split(",")[0] for name, rest in calls if name == "socket"} - {"AF_NETLINK"}
    assert families <= set(setting("RestrictAddressFamilies")[0].split())
    assert not [rest for name, rest in calls if name == "mprotect" and "PROT_EXEC" in rest]
    assert not [rest for name, rest in calls if name == "mmap" and "PROT_WRITE|PROT_EXEC" in rest]
    opened = [
        rest.split('"')[1] for name, rest in calls if name == "openat" and re.search("O_WRONLY|O_RDWR", rest)
    ]
    written = [Path(path) for path in opened if "__pycache__" not in path]
    assert written
    assert all(path.is_relative_to(tmp_path / "lib") for path in written)
