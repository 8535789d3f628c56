"""The real `kpcamon-agent run`, as a process of its own."""

import http.client
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.broker import free_port, wait_for

# `make test-32-bit` names an agent for another processor.
COMMAND = Path(os.environ.get("KPCAMON_TEST_AGENT") or Path(sys.executable).with_name("kpcamon-agent"))


def fetch(port):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


class Page:
    """One scrape. Names go without `kpcamon_`, and labels are matched as far as they are given."""

    def __init__(self, text):
        self.text = text
        self.samples = [
            sample for family in text_string_to_metric_families(text) for sample in family.samples
        ]

    def find(self, name, **labels):
        names = name, f"kpcamon_{name}"
        return [each for each in self.samples if each.name in names and labels.items() <= each.labels.items()]

    def value(self, name, **labels):
        """The sum of the matching series, or None if there are none."""
        found = self.find(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, name, label, **labels):
        """The matching series that are not zero, by one of their labels."""
        return {sample.labels[label]: sample.value for sample in self.find(name, **labels) if sample.value}


class Agent:
    """`with Agent(tmp_path, broker.url, [{"name": ..., "model": ..., "topic": ...}]) as agent:`

    Further keywords are sections of agent.yaml. Entering waits until the agent has subscribed.
    """

    def __init__(self, folder, url, assets, environment=None, **sections):
        self.port = free_port()
        self.config, self.log = folder / "agent.yaml", folder / "agent.log"
        self.state_home = folder / "state"
        self.environment = {**os.environ, "XDG_STATE_HOME": str(self.state_home)}
        for inherited in ("STATE_DIRECTORY", "NOTIFY_SOCKET"):
            self.environment.pop(inherited, None)
        self.environment |= environment or {}
        self.url, self.process = url, None
        self.configure(assets, **sections)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def configure(self, assets, mqtt=None, metrics=None, **sections):
        settings = {
            "mqtt": {"url": self.url, **(mqtt or {})},
            "metrics": {"listen": f"127.0.0.1:{self.port}", **(metrics or {})},
            "assets": assets,
            **sections,
        }
        self.config.write_text(yaml.dump(settings, Dumper=_Dumper))

    def spawn(self):
        with self.log.open("a") as log:
            command = [COMMAND, "run", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment)

    def start(self, connected=True):
        self.spawn()
        return self.until(lambda page: page.value("mqtt_connected") or not connected, seconds=30)

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def reload(self):
        """Send SIGHUP and return once the agent has said how it went."""

        def outcomes():
            return self.logged().count("reloaded:") + self.logged().count("reload failed")

        before = outcomes()
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: outcomes() > before, explain=self.logged)

    def logged(self):
        return self.log.read_text()

    def fetch(self):
        return fetch(self.port)

    def scrape(self):
        return Page(self.fetch())

    def until(self, condition, seconds=20):
        """The first page for which `condition(page)` holds."""
        pages = [Page("")]

        def holds():
            assert self.process.poll() is None, self.logged()
            with suppress(OSError):
                pages[0] = self.scrape()
                return condition(pages[0])

        def explain():
            series = [line for line in pages[0].text.splitlines() if not line.startswith("#")]
            return "\n".join([*series[:150], self.logged()[-3000:]])

        wait_for(holds, seconds, explain)
        return pages[0]

    def after(self, messages):
        """The first page on which this many messages have been dealt with."""
        return self.until(lambda page: page.value("messages_total") >= messages)

    def memory(self, field="VmRSS"):
        """Resident MiB; VmHWM is the peak."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, _):
        return True


_Dumper.add_multi_representer(Path, lambda dumper, path: dumper.represent_str(str(path)))
