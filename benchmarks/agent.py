"""The live agent beside its rivals, each a process of its own on a real mosquitto. Run from the checkout."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

from benchmarks import datasets, traffic
from benchmarks.table import Row, main
from benchmarks.traffic import CannedTraffic, cpu_seconds, send
from tests.support.agent import Agent, Page, fetch
from tests.support.broker import Broker, free_port, wait_for

SENSORS = len(datasets.TEP_SENSORS)


def rows(quick: bool) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = traffic.default_model(folder)
        for measure in (_objects, _single_values, _idle, _flood):
            yield from measure(Path(tempfile.mkdtemp(dir=folder)), model, quick)


def _objects(folder: Path, model: Path, quick: bool) -> Iterator[Row]:
    np.save(folder / "training.npy", datasets.tep("d00").drop("time").to_numpy())
    count = 2000 if quick else 20_000
    for name, recording in (("healthy", CannedTraffic("d00_te")), ("in alarm", CannedTraffic("d01_te", 200))):

        def packets(first: int, count: int, recording: CannedTraffic = recording) -> list[bytes]:
            return [recording.as_published("plant/tep", step) for step in range(first, first + count)]

        with Broker(folder, traffic.UNLIMITED_QUEUE) as broker:
            assets = [{"name": "tep", "model": model, "topic": "plant/tep"}]
            with Agent(folder, broker.url, assets, state_dir=name) as agent:
                ours = _rate(broker, agent.process.pid, agent.port, packets, count, "messages_total")
                memory, page = agent.memory("VmHWM"), agent.scrape()
            assert page.value("windows_total") > page.value("messages_total") - 20, page.text
            with rival_script(folder, broker) as (pid, port):
                rival = _rate(broker, pid, port, packets, count // 20, "windows_total")
                rival_memory = psutil.Process(pid).memory_info().rss / 2**20
        yield Row(
            f"MQTT to metrics, 52-field JSON with ISO times, published at QoS 1, {name}",
            f"{ours:,.0f} windows per CPU-second ({ours / rival:.0f}×), peak {memory:.0f} MiB "
            f"({memory / rival_memory:.0%})",
            f"paho + json + scikit-learn: {rival:,.0f}, {rival_memory:.0f} MiB",
        )


def _single_values(folder: Path, model: Path, quick: bool) -> Iterator[Row]:
    recording, steps = CannedTraffic("d00_te"), 200 if quick else 2000
    for name, timed in (("bare numbers", False), ("each with its time", True)):

        def packets(first: int, count: int, timed: bool = timed) -> list[bytes]:
            return [recording.as_values("plant/tep", step, timed) for step in range(first, first + count)]

        with Broker(folder, traffic.UNLIMITED_QUEUE) as broker:
            assets = [{"name": "tep", "model": model, "topic": "plant/tep/{sensor}"}]
            with Agent(folder, broker.url, assets, state_dir=name) as agent:
                ours = _rate(broker, agent.process.pid, agent.port, packets, steps, "messages_total", SENSORS)
                assert not agent.scrape().value("messages_dropped_total"), agent.logged()
            port = free_port()
            settings = {"MQTT_PORT": broker.port, "PROMETHEUS_PORT": port, "PROMETHEUS_ADDRESS": "127.0.0.1"}

            def subscribed(page: Page, broker: Broker = broker) -> float | None:
                send(broker.port, [traffic.packet("plant/tep/ready", "1")])
                return page.value("mqtt_message_total")

            with _process(
                ["-c", "from mqtt_exporter.main import run; run()"], port, subscribed, settings
            ) as pid:
                rival = _rate(broker, pid, port, packets, steps // 4, "mqtt_message_total", SENSORS)
        yield Row(
            f"One value per topic, {name}",
            f"{ours:,.0f} messages per CPU-second ({ours / rival:.1f}×)",
            f"mqtt-exporter: {rival:,.0f}",
        )


def _rate(
    broker: Broker,
    pid: int,
    port: int,
    packets: Callable[[int, int], list[bytes]],
    steps: int,
    counter: str,
    per_step: int = 1,
) -> float:
    """Messages per CPU-second: the median of three backlogs, each of `steps` steps."""
    rates = []
    for first in range(0, 3 * steps, steps):
        goal = (Page(fetch(port)).value(counter) or 0) + steps * per_step
        before = cpu_seconds(pid)
        send(broker.port, packets(first, steps))
        # Seldom, since a scrape costs the subject CPU too.
        wait_for(lambda goal=goal: time.sleep(0.4) or (Page(fetch(port)).value(counter) or 0) >= goal, 120)
        rates.append(steps * per_step / (cpu_seconds(pid) - before))
    return statistics.median(rates)


@contextmanager
def rival_script(folder: Path, broker: Broker) -> Iterator[tuple[int, int]]:
    """Its process id and its metrics port. It learns from training.npy in the folder."""
    port = free_port()
    script = [Path(__file__).with_name("rival_script.py"), folder / "training.npy", broker.port, port]
    with _process(script, port, lambda page: page.value("mqtt_connected")) as pid:
        yield pid, port


@contextmanager
def _process(
    arguments: list[object],
    port: int,
    ready: Callable[[Page], object],
    settings: dict[str, object] | None = None,
) -> Iterator[int]:
    environment = os.environ | {key: str(value) for key, value in (settings or {}).items()}
    environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:

        def answers() -> object:
            try:
                return ready(Page(fetch(port)))
            except OSError:
                return False

        try:
            wait_for(answers, 60)
            time.sleep(0.2)
            yield process.pid
        finally:
            process.kill()


def _idle(folder: Path, model: Path, quick: bool) -> Iterator[Row]:
    seconds, starts = 3 if quick else 30, []
    with Broker(folder) as broker:
        agent = Agent(folder, broker.url, [{"name": "tep", "model": model, "topic": "plant/tep"}])
        for _ in range(1 if quick else 5):
            began = time.monotonic()
            with agent:
                starts.append(time.monotonic() - began)
        with agent:
            send(broker.port, [CannedTraffic("d00_te").as_object("plant/tep", 0)])
            before = cpu_seconds(agent.process.pid)
            time.sleep(seconds)
            share, memory = (cpu_seconds(agent.process.pid) - before) / seconds, agent.memory()
    start = statistics.median(starts)
    yield Row(
        "Idle, default TEP model",
        f"{share:.2%} of a core, {memory:.0f} MiB, subscribed {start:.2f} s after start",
    )


def _flood(folder: Path, model: Path, quick: bool) -> Iterator[Row]:
    """As fast as mosquitto takes it, for a time or until the rows' times would reach the present."""
    seconds, most, block, recording = 3 if quick else 30, 4_000_000, 9600, CannedTraffic("d00_te")
    template = b"".join(
        recording.as_object("plant/tep", n, traffic.START - n * traffic.PERIOD) for n in range(block)
    )
    template = template.replace(b"%", b"%%").replace(b"%d" % traffic.START, b"%d")
    times = iter(range(traffic.START, traffic.START + most * traffic.PERIOD, traffic.PERIOD))
    assets = [{"name": "tep", "model": model, "topic": "plant/tep"}]
    with Broker(folder) as broker, Agent(folder, broker.url, assets) as agent:
        sent, slowest, began = 0, 0.0, time.monotonic()
        with traffic.publisher(broker.port) as stream:
            while time.monotonic() < began + seconds and sent + block <= most:
                stream.sendall(template % tuple(islice(times, block)))
                sent += block
                slowest = max(slowest, timeit.timeit(agent.fetch, number=1) if sent % (5 * block) == 0 else 0)
        taken, page, memory = time.monotonic() - began, agent.scrape(), agent.memory("VmHWM")
    yield Row(
        f"Flood of {sent / taken:,.0f} messages/s for {taken:.0f} s",
        f"{page.value('windows_total') / taken:,.0f} windows/s, peak {memory:.0f} MiB, slowest scrape "
        f"{slowest:.2f} s, {page.value('messages_dropped_total'):,.0f} dropped by the agent",
    )


if __name__ == "__main__":
    main(rows)
