"""The agent in a plant: a model for each machine, and a message a second from each, evenly spread."""

import json
import statistics
import tempfile
import threading
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import kpcamon
from benchmarks import datasets, traffic
from benchmarks.agent import rival_script
from benchmarks.histories import timed
from benchmarks.machines import swing
from benchmarks.table import Row, main
from benchmarks.traffic import CannedTraffic, cpu_seconds, send
from kpcamon_agent.formats.model import load_model
from kpcamon_agent.formats.model_writer import serialise
from tests.support.agent import Agent
from tests.support.broker import Broker, wait_for

WARM_UP = 20  # steps
Packet = Callable[[int], bytes]  # by its number in the traffic


def rows(quick: bool) -> Iterator[Row]:
    seconds = 5 if quick else 30
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tep = traffic.default_model(folder)
        yield _beside_the_script(Path(tempfile.mkdtemp(dir=folder)), tep, 100, seconds)
        count = 100 if quick else 1000
        models, packet = _mixed_plant(Path(tempfile.mkdtemp(dir=folder)), count)
        work = f"{count:,} different models of 6 to 60 sensors"
        yield Row(work, _paced(Path(tempfile.mkdtemp(dir=folder)), models, packet, seconds)[1])
        packet = _tep_packets(count)
        work = f"{count:,} assets that share a model of 52 sensors"
        yield Row(work, _paced(Path(tempfile.mkdtemp(dir=folder)), [tep] * count, packet, seconds)[1])


def _copies(model: Path, folder: Path, count: int) -> list[Path]:
    """Each has another id, so the agent shares nothing between them."""
    loaded, paths = load_model(model), [folder / f"{model.stem}-{n}.onnx" for n in range(count)]
    for n, path in enumerate(paths):
        path.write_bytes(serialise(loaded.with_summary({"notes": [str(n)]})))
    return paths


def _tep_packets(assets: int) -> Packet:
    recording = CannedTraffic("d00_te")

    def packet(number: int) -> bytes:
        """Each asset is at its own place in the recording, so that they do not alarm together."""
        step, asset = divmod(number, assets)
        return recording.as_object(f"plant/a{asset}", step + 7 * asset)

    return packet


def _mixed_plant(folder: Path, count: int) -> tuple[list[Path], Packet]:
    """Ten kinds of machine, whose sensors bend around two loads."""
    models, fields = [], []
    for sensors in range(6, 61, 6):
        rng = np.random.default_rng(sensors)
        loads = np.column_stack([np.tanh(swing(rng, 30, 4000)) for _ in range(2)])
        along = loads @ rng.normal(size=(2, sensors))
        values = 50 + 5 * along + along**2 + 0.2 * rng.normal(size=along.shape)
        frame = timed(traffic.PERIOD, {f"s{n}": column.round(4) for n, column in enumerate(values.T)})
        kpcamon.train(frame[:3000]).save(path := folder / f"{sensors}.onnx")
        models += _copies(path, folder, count // 10)
        fields += [[json.dumps(row)[1:] for row in frame[3000:].drop("time").to_dicts()]] * (count // 10)
    order = np.random.default_rng(0).permutation(count).tolist()

    def packet(number: int) -> bytes:
        step, asset = number // count, order[number % count]
        moment = traffic.START + step * traffic.PERIOD
        return traffic.packet(
            f"plant/a{asset}", f'{{"time": {moment}, {fields[asset][(step + asset) % 1000]}'
        )

    return models, packet


def _beside_the_script(folder: Path, model: Path, count: int, seconds: int) -> Row:
    packet = _tep_packets(count)
    ours, figures = _paced(folder, _copies(model, folder, count), packet, seconds)
    np.save(folder / "training.npy", datasets.tep("d00").drop("time").to_numpy())
    with Broker(folder, "set_tcp_nodelay true") as broker, rival_script(folder, broker) as (pid, _):
        before = cpu_seconds(pid)
        _pace(broker, packet, range(seconds * count), count)
        theirs = (cpu_seconds(pid) - before) / (seconds * count)
    work = f"{count} different models of 52 sensors"
    return Row(
        work, f"{theirs / ours:.1f}×: {figures}", f"scikit-learn script: {theirs * 1e6:.0f} µs a message"
    )


def _paced(folder: Path, models: list[Path], packet: Packet, seconds: int) -> tuple[float, str]:
    """CPU seconds a message, and all figures in words. Cases and history are on, as by default."""
    rate = len(models)
    assets = [{"name": f"a{n}", "model": model, "topic": f"plant/a{n}"} for n, model in enumerate(models)]
    with (
        Broker(folder, "set_tcp_nodelay true") as broker,
        Agent(folder, broker.url, assets, mqtt={"qos": 0}) as agent,
    ):
        for first in range(0, WARM_UP * rate, rate):
            send(broker.port, map(packet, range(first, first + rate)))
            wait_for(lambda first=first: _messages(agent) >= first + rate)
        numbers = range(WARM_UP * rate, (WARM_UP + seconds) * rate)
        earlier, before = agent.scrape().value("windows_total"), cpu_seconds(agent.process.pid)
        _pace(broker, packet, numbers, rate)
        each = (cpu_seconds(agent.process.pid) - before) / len(numbers)
        lost = len(numbers) - (agent.after(numbers.stop).value("windows_total") - earlier)

        before = cpu_seconds(agent.process.pid)
        scrape = statistics.median(timeit.repeat(agent.fetch, number=1, repeat=5))
        scrapes = (cpu_seconds(agent.process.pid) - before) / 5 / 15
        delay = _delay(broker, agent, packet, range(numbers.stop, numbers.stop + len(numbers)), rate)
        memory = agent.memory("VmHWM")
    return each, (
        f"{each * 1e6:.0f} µs a message, {each * rate + scrapes:.1%} of a core with a scrape every 15 s, "
        f"{lost:.0f} lost, 99% within {delay * 1000:.0f} ms, scrape {scrape:.2f} s, peak {memory:.0f} MiB"
    )


def _messages(agent: Agent) -> int:
    return int(float(agent.fetch().partition("\nkpcamon_messages_total ")[2].split()[0]))


def _pace(broker: Broker, packet: Packet, numbers: range, rate: int, sent: list[float] | None = None) -> None:
    with traffic.publisher(broker.port) as stream:
        began = time.monotonic()
        for count, number in enumerate(numbers):
            traffic.sleep_until(began + count / rate)
            if sent is not None:
                sent.append(time.monotonic())
            stream.sendall(packet(number))
        time.sleep(0.1)
        traffic.finish(stream)


def _delay(broker: Broker, agent: Agent, packet: Packet, numbers: range, rate: int) -> float:
    """At 99% of random moments, a scrape that starts then shows every row sent longer ago than this."""
    sent: list[float] = []
    sender = threading.Thread(target=_pace, args=(broker, packet, numbers, rate, sent))
    sender.start()
    ages, random = [], np.random.default_rng(0)
    while sender.is_alive():
        time.sleep(random.uniform(0.1, 0.5))
        asked = time.monotonic()
        shown = _messages(agent) - numbers.start
        ages.append(max(asked - sent[shown], 0) if shown < len(sent) else 0)
    return float(np.quantile(ages, 0.99))


if __name__ == "__main__":
    main(rows)
