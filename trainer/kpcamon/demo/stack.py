"""The demo's broker and agent, and what the agent's /metrics page says."""

import asyncio
import http.client
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml
from amqtt.broker import Broker
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from kpcamon_agent.config.schema import MetricsConfig
from kpcamon_agent.errors import InputError

HOST = "127.0.0.1"
TOPIC = "demo/pump"
PATIENCE = 60.0


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def broker() -> Iterator[str]:
    """Run an MQTT broker on loopback, in a thread, and yield its URL."""
    address = f"{HOST}:{free_port()}"
    started: Future[None] = Future()
    stop = threading.Event()

    async def serve() -> None:
        anyone = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        try:
            server = Broker({"listeners": {"default": {"bind": address}}, "plugins": anyone})
            await server.start()
        except Exception as error:
            started.set_exception(InputError(f"the demo's broker could not start on {address}: {error}"))
            return
        started.set_result(None)
        while not stop.is_set():
            await asyncio.sleep(0.05)
        await server.shutdown()

    for chatty in ("amqtt", "transitions"):
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        started.result()
        yield f"mqtt://{address}"
    finally:
        stop.set()
        thread.join(5)


@dataclass(frozen=True)
class Scrape:
    """One scrape of an agent that has one asset. Names are without their `kpcamon_` prefix."""

    samples: list[Sample]

    def value(self, name: str) -> float | None:
        return next((sample.value for sample in self.samples if sample.name == f"kpcamon_{name}"), None)

    def by(self, label: str, name: str) -> dict[str, float]:
        return {each.labels[label]: each.value for each in self.samples if each.name == f"kpcamon_{name}"}


@dataclass(frozen=True)
class AgentProcess:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/metrics"

    def scrape(self, until: Callable[[Scrape], object] = lambda _: True) -> Scrape:
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            connection = http.client.HTTPConnection(HOST, self.port, timeout=PATIENCE)
            with suppress(ConnectionError), closing(connection):
                connection.request("GET", "/metrics")
                families = text_string_to_metric_families(connection.getresponse().read().decode())
                page = Scrape([sample for family in families for sample in family.samples])
                if until(page):
                    return page
            time.sleep(0.05)
        raise self.failure()

    def connects(self, broker_url: str) -> bool:
        """Asked of its log, because until the agent has its port another program may answer there."""
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            if f"connected to {broker_url}" in self.log.read_text(errors="replace"):
                return True
            time.sleep(0.05)
        return False

    def command(self, program: str, *words: str) -> str:
        """What `kpcamon` or `kpcamon-agent` prints, when it is run in the agent's folder."""
        done = subprocess.run(
            _command(program, *words),
            cwd=self.log.parent,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        if done.returncode:
            raise InputError(f"the demo's `{program} {words[0]}` failed: {done.stderr or done.stdout}")
        return done.stdout.rstrip()

    def reload(self, model_id: str) -> None:
        """As `systemctl reload` does. Returns once the agent scores with that model."""
        self.process.send_signal(signal.SIGHUP)
        self.scrape(until=lambda page: any(model_id in each.labels.values() for each in page.samples))

    def failure(self) -> InputError:
        last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return InputError(f"the demo's agent stopped working; the last line of its log is: {last_line}")


@contextmanager
def agent(model: Path, broker_url: str, port: int = MetricsConfig().address[1]) -> Iterator[AgentProcess]:
    """Run the real agent on `model`, on that port or else a free one, and yield once it has subscribed."""
    for choice in (port, free_port()):
        with _started(model, broker_url, choice) as running:
            if running.connects(broker_url):
                running.scrape(until=lambda page: page.value("mqtt_connected"))
                yield running
                return
    raise running.failure()


@contextmanager
def _started(model: Path, broker_url: str, port: int) -> Iterator[AgentProcess]:
    config, log = model.with_name("agent.yaml"), model.with_name("agent.log")
    settings = {
        "mqtt": {"url": broker_url},
        "metrics": {"listen": f"{HOST}:{port}"},
        "state_dir": "state",
        "assets": [{"name": "pump", "model": model.name, "topic": TOPIC}],
    }
    config.write_text(yaml.safe_dump(settings))
    command = _command("kpcamon-agent", "run", "--config", str(config))
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield AgentProcess(process, port, log)
        finally:
            process.kill()  # its state is about to be deleted, so it has nothing to save


def _command(program: str, *words: str) -> list[str]:
    """By this interpreter, since its scripts need not be on the PATH."""
    return [sys.executable, "-P", "-m", program.replace("-", "_"), *words]
